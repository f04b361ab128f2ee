"""What all steps of a curve fit share: the linear problem at a point, and how far to trust it."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, join, matvec, squared_norm
from fastreg.core.cholesky import inverse_cholesky, without_columns
from fastreg.core.curves import GIVEN, Curve
from fastreg.core.seams import Data, State, Step
from fastreg.core.wide import rounded
from fastreg.models.linear import LinearModel
from fastreg.models.observations import Observations


class Newton(NamedTuple):
    """The solution of a linear problem."""

    factor: Array
    step: Array
    decrement: Array  # how much the step would take off the RSS


@dataclass(frozen=True)
class CurveStep(Step):
    """With `wide`, the products are summed and solved on wide numbers. For `two_sided`, see
    kinks.py."""

    model: LinearModel
    curve: Curve
    bounded: bool
    wide: bool = False
    two_sided: bool = False

    @property
    def whole_fit(self) -> bool:  # type: ignore[override]
        return not self.curve.is_exact

    @property
    def epsilon(self) -> float:
        return max(self.curve.rounding, self.model.precision.epsilon)

    @property
    def resolution(self) -> float:
        """The relative length below which a column cannot be told from those before it."""
        return self.model.precision.gram_noise if self.wide else 2 * math.sqrt(self.epsilon)

    def linearise(
        self, xp: Namespace, data: Data, state: State, point: Array
    ) -> tuple[Observations, Array, Array]:
        """The rows, their Jacobian and their residuals. Both are zero on unused rows."""
        seen = self.model.observe(xp, data)
        x = seen.x
        if self.whole_fit and "present" in data:
            x = xp.where(data["present"], x, math.nan)
        given = {name: state[name][..., None, :] for name in GIVEN if name in state}
        value, jacobian = self.curve.linearise(xp, x, point[..., None, :], given, True)
        return seen, seen.masked(xp, jacobian), seen.masked(xp, seen.y - value)

    def rounding(self, xp: Namespace, squares: Array, point: Array, norms: Array) -> Array:
        """The length of residuals that rounding alone could cause, given the squares of y."""
        return self.epsilon * xp.sqrt(squares + squared_norm(xp, point * norms))

    def clipped(self, xp: Namespace, state: State, point: Array) -> Array:
        if not self.bounded:
            return point
        return xp.minimum(xp.maximum(point, state["lower"]), state["upper"])

    def pressed(self, xp: Namespace, state: State, point: Array, gram: Array) -> Array:
        """The parameters that lie on a bound, and would go beyond it."""
        downhill = rounded(gram[..., -1, :-1])
        if not self.bounded:
            return xp.zeros_like(downhill, dtype=xp.bool)
        below = (point <= state["lower"]) & (downhill < 0.0)
        return below | ((point >= state["upper"]) & (downhill > 0.0))


def jacobian_norms(xp: Namespace, gram: Array) -> Array:
    """Of the Jacobian, from the products of [Jacobian, residuals]."""
    return xp.sqrt(xp.linalg.diagonal(rounded(gram))[..., :-1])


def without(xp: Namespace, gram: Array, held: Array) -> Array:
    """The products, as if these parameters had no effect."""
    held = join(xp, [held, xp.zeros_like(held[..., :1], dtype=xp.bool)])
    return without_columns(xp, gram, held)


def newton(xp: Namespace, gram: Array, noise: Array) -> Newton:
    factor = inverse_cholesky(xp, gram[..., :-1, :-1], noise)
    effects = matvec(factor, gram[..., -1, :-1])
    step = rounded(matvec(factor.mT, effects))
    return Newton(rounded(factor), step, squared_norm(xp, rounded(effects)))
