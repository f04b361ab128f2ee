"""Ridge on more columns than rows: b = Zᵀ(ZZᵀ + alpha)⁻¹y, for the centred and weighted rows Z.

The system has a row per observation instead of one per predictor, and its RSS cancels nothing.
"""

from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, join, nonzero, squared_norm
from fastreg.core.cholesky import inverse_cholesky
from fastreg.core.least_squares import kept_columns
from fastreg.core.seams import Data, Products, State
from fastreg.core.status import has_estimates
from fastreg.models.moments import has_constant
from fastreg.models.ols import Solve
from fastreg.models.ols_derivative import finite_or_zero, live_rows
from fastreg.models.penalised import solution_origin, stand_ins, with_valid_penalty
from fastreg.models.shrinkage import Shrunk, Totals, diagonal_matrix, report


@dataclass(frozen=True)
class DualRidge(Solve):
    """Sets "widen" where the working precision was not enough, or alpha is zero."""

    whole_fit = True

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        model, alpha = self.model, state["penalty"][..., None]
        seen = model.observe(xp, data)
        one, values = seen.one(xp), seen.measured(xp, self.origin(xp, state)).values(xp)
        weight = seen.weighted(one)
        share = weight / nonzero(xp, xp.sum(weight, axis=-2, keepdims=True))
        deviations = values - share.mT @ values
        root = one * xp.sqrt(nonzero(xp, weight))
        scaled = root * (deviations if model.design.intercept else values)
        kernel = scaled[..., :-1] @ scaled[..., :-1].mT

        # Unused rows, and the direction that centring removed, get an eigenvalue of ordinary size.
        used = one[..., 0]
        usual = (xp.sum(xp.linalg.diagonal(kernel), axis=-1)[..., None] + alpha) / max(
            used.shape[-1], 1
        )
        matrix = kernel + diagonal_matrix(xp, alpha + usual * (1.0 - used))
        df = used
        if model.design.intercept:
            direction = one * xp.sqrt(nonzero(xp, share))
            matrix = matrix + usual[..., None] * (direction @ direction.mT)
            df = used - share[..., 0] * (usual / nonzero(xp, alpha + usual))
        squares = xp.linalg.diagonal(matrix)
        factor = inverse_cholesky(
            xp, matrix, xp.sqrt(nonzero(xp, squares)) * model.precision.gram_noise
        )
        dual, inverse = factor.mT @ (factor @ scaled[..., -1:]), squared_norm(xp, factor.mT)
        inflation = xp.where(
            kept_columns(xp, factor), inverse * squares, model.precision.max_amplification
        )
        return model.tallies(xp, seen) | {
            "slopes": Products(dual, scaled[..., :-1]),
            "totals": join(xp, [weight, weight * values]),
            "squares": weight * join(xp, [deviations[..., -1:], values[..., -1:]]) ** 2,
            "variation": xp.abs(seen.measured(xp, state["anchor"]).x),
            "rss": (alpha[..., None] * dual) ** 2,
            "df": (df - used * alpha * inverse)[..., None],
            "inflation": inflation[..., None],
        }

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        model, alpha = self.model, state["penalty"]
        totals = with_valid_penalty(xp, self._totals(xp, sums, state), alpha)
        rss, df, inflation = (sums[name][..., 0] for name in ("rss", "df", "inflation"))
        fit = Shrunk(sums["slopes"][..., 0, :], rss, df, xp.zeros_like(rss))
        fields = report(xp, model, totals, fit, {})
        sound = (inflation < model.precision.max_amplification) & (alpha > 0.0) & xp.isfinite(rss)
        return fields | {"alpha": alpha, "widen": has_estimates(fields["status"]) & ~sound}

    def _totals(self, xp: Namespace, sums: State, state: State) -> Totals:
        origin, totals, squares = self.origin(xp, state), sums["totals"], sums["squares"]
        nobs = self.model.counts(sums, totals[..., 0])["nobs"]
        centred = has_constant(xp, self.model, sums, state["anchor"])
        return Totals(
            origin,
            xp.ones_like(origin),
            totals[..., 1:] / nonzero(xp, totals[..., :1]),
            xp.where(centred, squares[..., 0], squares[..., 1]),
            nobs,
            xp.all(xp.isfinite(totals), axis=-1),
            nobs,
        )


@dataclass(frozen=True)
class DualStandIn(DualRidge):
    """The same closed form, on the fits that have estimates, is its own `Derivative`."""

    def origin(self, xp: Namespace, state: State) -> Array:
        return solution_origin(xp, self.model, state)

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        live = has_estimates(state["status"])
        alpha = finite_or_zero(xp, state["penalty"], live)
        return super().row(xp, live_rows(data, live), {**state, "penalty": alpha})

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        totals, rss = self._totals(xp, sums, state), sums["rss"][..., 0]
        slopes, df = sums["slopes"][..., 0, :], sums["df"][..., 0]
        return stand_ins(xp, self.model, state, totals, slopes, rss) | {"df": df}
