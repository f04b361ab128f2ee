"""How a plan's results change with its data."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from fastreg.core.seams import Step


class Derivative(NamedTuple):
    """A model's derivatives in closed form, so that no engine differentiates a solver.

    The steps run at the solution, with the plan's results as their state. Each names some results
    that no earlier step named, and gives for each a stand-in whose *value is ignored*. The
    stand-in's derivative, through the data and through the results of earlier steps, is taken as
    that result's. All other results are held fixed meanwhile.

    For coefficients that solve `score = 0` with Jacobian `-H`, the stand-in is `H⁻¹ @ score`. As
    that holds at every solution, differentiating it again gives the higher derivatives.

    Results that no step names, and entries that are not finite, have derivative zero.
    """

    steps: tuple[Step, ...]
