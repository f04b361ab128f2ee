"""A user's function of x and some parameters, in a form that steps can evaluate."""

from collections.abc import Hashable, Mapping
from typing import Protocol

from fastreg.core.arrays import Array, Namespace

GIVEN = ("constants", "start", "lower", "upper")
"""What a curve may read beside its parameters."""


class Curve(Hashable, Protocol):
    """An `Expression` if possible, and otherwise a `BlackBox`."""

    @property
    def is_exact(self) -> bool:
        """Whether it is arithmetic on one row at a time, with exact derivatives."""

    @property
    def is_differentiable(self) -> bool:
        """Whether JAX and PyTorch can differentiate what `linearise` gives."""

    @property
    def may_kink(self) -> bool:
        """Whether its derivatives may jump as the parameters change."""

    @property
    def rounding(self) -> float:
        """The relative error of its values, beyond that of the working precision."""

    @property
    def linear(self) -> tuple[bool, ...]:
        """Per parameter, whether its derivative is known to depend on x alone."""

    @property
    def amplitudes(self) -> tuple[bool, ...]:
        """Parameters in all of which it is known to be affine, while the others are held."""

    def linearise(
        self, xp: Namespace, x: Array, parameters: Array, given: Mapping[str, Array], slopes: bool
    ) -> tuple[Array, Array | None]:
        """The values (..., rows, 1) at `x` (..., rows, k), and with `slopes` the Jacobian.

        The parameters and what is `given` beside them are (..., 1 or rows, width). That is the
        "constants" of an expression; or the "start", and any "lower" and "upper", of a black box.
        """
