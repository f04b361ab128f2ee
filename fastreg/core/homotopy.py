"""The lasso's exact path, a knot at a time.

For ½‖y - Xb‖² + λ‖b‖₁, the active coefficients and the other columns' products with the residual
are linear in λ, until a coefficient reaches zero or a product reaches ±λ. The cost does not grow
with collinearity, as that of coordinate descent does.
"""

from __future__ import annotations

from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, join, matvec, nonzero
from fastreg.core.pivoting import first_largest, sweep


class Path(NamedTuple):
    swept: Array  # the products of [x, y], swept on the active columns
    signs: Array  # of the coefficients: zero unless active
    level: Array  # λ

    def lines(self) -> tuple[Array, Array]:
        """Per column, its coefficient or else its product: the value at λ = 0, and the slope."""
        return self.swept[..., -1, :-1], matvec(self.swept[..., :-1, :-1], self.signs)

    def rss(self, xp: Namespace) -> Array:
        pull = self.level * xp.sum(self.signs * self.lines()[1], axis=-1)
        return self.swept[..., -1, -1] - self.level * pull

    def advance(self, xp: Namespace, target: Array, noise: Array) -> Path:
        """Lower λ to the next knot, or to `target`. `noise` is in the norms of [x, y]."""
        (value, slope), active = self.lines(), self.signs != 0.0
        side = xp.where(value < 0.0, -1.0, xp.ones_like(value))
        is_new = xp.linalg.diagonal(self.swept) > noise * noise
        closing = xp.where(active, -side * slope, 1.0 - side * slope)
        arrives = xp.where(active, side != self.signs, is_new[..., :-1] & is_new[..., -1:])
        knots = xp.where(arrives & (closing > 0.0), xp.abs(value) / nonzero(xp, closing), 0.0)

        nearest = xp.minimum(xp.max(knots, axis=-1), self.level)
        chosen = first_largest(xp, knots) & (nearest > target)[..., None]
        signs = xp.where(chosen, xp.where(active, 0.0, side), self.signs)
        swept = sweep(
            xp, self.swept, join(xp, [chosen, xp.zeros_like(chosen[..., :1], dtype=xp.bool)])
        )
        return Path(swept, signs, xp.maximum(nearest, target))
