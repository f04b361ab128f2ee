"""Ridge on more columns than rows: b = Zᵀ(ZZᵀ + alpha)⁻¹y, for the centred and weighted rows Z.

The system has a row per observation instead of one per predictor, and its RSS cancels nothing.
"""

import math
from dataclasses import dataclass

from fastreg.core.arrays import (
    Array,
    Namespace,
    diagonal_matrix,
    diagonal_sum,
    join,
    nonzero,
    squared_norm,
)
from fastreg.core.cholesky import inverse_cholesky, kept_columns
from fastreg.core.seams import Data, Products, State
from fastreg.core.status import has_estimates
from fastreg.core.wide import WideNamespace, rounded, widen
from fastreg.models.linear import has_constant
from fastreg.models.ols.plain import Solve
from fastreg.models.penalised.derivative import solution_origin, stand_ins
from fastreg.models.penalised.shrinkage import Shrunk, Totals, report
from fastreg.models.penalised.solvers import with_valid_penalty
from fastreg.models.stand_ins import finite_or_zero, live_rows


@dataclass(frozen=True)
class DualRidge(Solve):
    """Sets "widen" where the working precision was not enough, or alpha is zero."""

    wide: bool = False

    whole_fit = True

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        model, alpha = self.model, state["penalty"][..., None]
        seen = model.observe(xp, data)
        one, moves = seen.one(xp), seen.measured(xp, state["anchor"])
        weight = seen.weighted(one)
        share = weight / nonzero(xp, xp.sum(weight, axis=-2, keepdims=True))
        x, y = (values - share.mT @ values for values in (moves.x, moves.y))
        raw_y = seen.masked(xp, seen.y)
        terms = model.tallies(xp, seen) | {
            "weight": weight,
            "x": Products(weight, moves.x),
            "y": weight * join(xp, [moves.y, y * y, raw_y * raw_y]),
        }
        direction = one * xp.sqrt(nonzero(xp, share))
        if not model.design.intercept:
            x, y, direction = seen.masked(xp, seen.x), raw_y, xp.zeros_like(direction)
            terms["variation"] = xp.abs(moves.x)
        root = one * xp.sqrt(nonzero(xp, weight))
        return terms | self._solve(xp, root * x, root * y, alpha, one[..., 0], direction)

    def _solve(
        self, xp: Namespace, z: Array, y: Array, alpha: Array, used: Array, direction: Array
    ) -> dict[str, Array | Products]:
        """Terms by row. Centring has removed the unit vector `direction`."""
        precision = self.model.precision
        if self.wide:
            xp, z, direction = WideNamespace(xp), widen(xp, z), widen(xp, direction)
        kernel = z @ z.mT

        # That direction, and unused rows, get an eigenvalue of ordinary size.
        trace = diagonal_sum(xp, rounded(kernel))[..., None]
        usual = (trace + alpha) / max(used.shape[-1], 1)
        matrix = kernel + diagonal_matrix(xp, alpha + usual * (1.0 - used))
        matrix = matrix + direction * direction.mT * usual[..., None]
        squares = xp.linalg.diagonal(rounded(matrix))
        factor = inverse_cholesky(xp, matrix, xp.sqrt(nonzero(xp, squares)) * precision.gram_noise)
        dual, inverse = factor.mT @ (factor @ y), rounded(squared_norm(xp, factor.mT))

        lent = rounded(direction)[..., 0] ** 2 * (usual / nonzero(xp, alpha + usual))
        inflation = xp.where(kept_columns(xp, factor), inverse * squares, math.inf)
        return {
            "slopes": rounded(dual.mT @ z),  # summed here, as its terms may cancel
            "rss": (alpha[..., None] * rounded(dual)) ** 2,
            "df": (used * (1.0 - alpha * inverse) - lent)[..., None],
            "inflation": inflation[..., None],
        }

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        model, alpha = self.model, state["penalty"]
        totals = with_valid_penalty(xp, self._totals(xp, sums, state), alpha)
        rss, df, inflation = (sums[name][..., 0] for name in ("rss", "df", "inflation"))
        fields = report(xp, model, totals, Shrunk(sums["slopes"], rss, df, xp.zeros_like(rss)), {})
        limit = model.precision.max_amplification / (model.precision.gram_noise if self.wide else 1)
        sound = (inflation < limit) & (alpha > 0.0) & xp.isfinite(rss)
        return fields | {"alpha": alpha, "widen": has_estimates(fields["status"]) & ~sound}

    def _totals(self, xp: Namespace, sums: State, state: State) -> Totals:
        origin, weight, y = self.origin(xp, state), sums["weight"], sums["y"]
        moves = join(xp, [sums["x"][..., 0, :], y[..., :1]]) / nonzero(xp, weight)
        nobs = self.model.counts(sums, weight[..., 0])["nobs"]
        return Totals(
            origin,
            xp.ones_like(origin),
            state["anchor"] - origin + moves,
            xp.where(has_constant(xp, self.model, sums, state["anchor"]), y[..., 1], y[..., 2]),
            nobs,
            xp.all(xp.isfinite(moves), axis=-1),
            nobs,
        )


@dataclass(frozen=True)
class DualStandIn(DualRidge):
    """The same closed form, on the fits that have estimates, is its own `Derivative`.

    That is NaN where the working precision would leave it too few digits.
    """

    def origin(self, xp: Namespace, state: State) -> Array:
        return solution_origin(xp, self.model, state)

    def anchor(self, xp: Namespace, data: Data) -> tuple[Array, Array]:
        values, used = super().anchor(xp, data)
        return xp.where(xp.isfinite(values), values, 0.0), used

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        live = has_estimates(state["status"])
        alpha = finite_or_zero(xp, state["penalty"], live)
        return super().row(xp, live_rows(data, live), {**state, "penalty": alpha})

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        totals, rss = self._totals(xp, sums, state), sums["rss"][..., 0]
        limit = self.model.precision.max_amplification / self.model.precision.gram_noise**0.5
        lost = has_estimates(state["status"]) & ~(sums["inflation"][..., 0] < limit)
        trust = xp.where(lost, math.nan, xp.ones_like(rss))
        fields = stand_ins(
            xp, self.model, state, totals, sums["slopes"] * trust[..., None], rss * trust
        )
        return fields | {"df": sums["df"][..., 0] * trust}
