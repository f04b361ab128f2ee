"""How a plan's results change with its data."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, indicator

if TYPE_CHECKING:
    from fastreg.core.seams import Step

UNKNOWNS = "unknowns"


class Derivative(NamedTuple):
    """A model's derivatives in closed form, so that no engine differentiates a solver.

    The steps run at the solution, with the plan's results as their state. Each names some results
    that no earlier step named, and gives for each a stand-in whose *value is ignored*. The
    stand-in's derivative, through the data and through the results of earlier steps, is taken as
    that result's. All other results are held fixed meanwhile.

    For coefficients that solve `score = 0` with Jacobian `-H`, the stand-in is `H⁻¹ @ score`. As
    that holds at every solution, differentiating it again gives the higher derivatives. A model
    that does not have the true H at hand gives only the score, as its `root`.

    Results that no step names, and entries that are not finite, have derivative zero.
    """

    steps: tuple[Step, ...]
    root: Step | None = None
    """Runs before the steps. It reads the result `UNKNOWNS` (..., p), and gives under that name p
    equations that are zero at the solution. The engine finds their Jacobian and applies the
    implicit function theorem. To hold an unknown fixed, make its equation a constant."""


def implicit_system(xp: Namespace, jacobian: Array) -> Array:
    """The matrix that takes a change in the unknowns to the change in the equations it undoes."""
    diagonal = beside(xp, np.eye(jacobian.shape[-1], dtype=bool), jacobian)
    is_usable = xp.all(xp.isfinite(jacobian), axis=(-2, -1))[..., None]
    moves = is_usable & (xp.linalg.diagonal(jacobian) != 0.0)
    held = indicator(xp, diagonal, jacobian)
    return xp.where(moves[..., :, None] & moves[..., None, :], -jacobian, held)
