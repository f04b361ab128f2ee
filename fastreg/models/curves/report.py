"""The pass that ends a search. It alone decides whether a fit has found a minimum."""

import math
from dataclasses import dataclass

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, join, nonnegative, nonzero, squared_norm
from fastreg.core.cholesky import kept_columns
from fastreg.core.derivative import UNKNOWNS
from fastreg.core.gradients import safe_root
from fastreg.core.least_squares import is_in_range, residual_df, variance_inflation
from fastreg.core.seams import Data, Products, State
from fastreg.core.status import Status, first_status, has_estimates
from fastreg.core.triangle import pack
from fastreg.core.wide import WideNamespace, rounded, widen
from fastreg.models.curves.kinks import begin_slide, blended, linearise
from fastreg.models.curves.linearised import CurveStep, jacobian_norms, newton, without
from fastreg.models.curves.search import Memory, trial_of
from fastreg.models.iteration import endings
from fastreg.models.observations import Observations

_SLACK = {True: 2e-5, False: 1e-4}
"""The most that a further step may change the fitted values, relative to the residuals: with exact
derivatives, and with finite differences."""

_CANCELLATION = 30.0  # of the parameters' terms to y


@dataclass(frozen=True)
class Summing(CurveStep):
    """The sums at a solution, and the statistics that follow from them."""

    def anchor(self, xp: Namespace, data: Data) -> tuple[Array, Array]:
        seen = self.model.observe(xp, data)
        return seen.y, seen.used

    def terms(
        self,
        xp: Namespace,
        state: State,
        seen: Observations,
        jacobian: Array,
        residual: Array,
        **further: Array,
    ) -> dict[str, Array | Products]:
        columns = join(xp, [jacobian, residual])
        y = seen.masked(xp, seen.y - state["anchor"][..., None, :])
        response, tallies = join(xp, [seen.one(xp), y]), self.model.tallies(xp, seen) | further
        if self.wide:
            columns, response = widen(xp, columns), widen(xp, response)
            tallies = {name: widen(xp, term) for name, term in tallies.items()}
        return tallies | {
            "gram": Products(seen.weighted(columns), columns, symmetric=True),
            "response": Products(seen.weighted(response), response, symmetric=True),
        }

    def statistics(self, xp: Namespace, sums: State, factor: Array, rss: Array) -> dict[str, Array]:
        """Their roots are taken so that zeros have derivatives."""
        response = sums["response"]
        counts = self.model.counts(sums, response[..., 0, 0])
        of_mean = response[..., 0, 1] ** 2 / nonzero(xp, response[..., 0, 0])
        df = residual_df(xp, factor, counts["nobs"])
        variances = squared_norm(xp, factor.mT) / xp.where(df > 0.0, df, 1.0)[..., None]
        residual_norm = safe_root(xp, rss)
        return counts | {
            "factor": pack(xp, factor),
            "residual_norm": residual_norm,
            "total_norm": safe_root(xp, nonnegative(xp, response[..., 1, 1] - of_mean)),
            "stderr": residual_norm[..., None] * safe_root(xp, variances),
        }


@dataclass(frozen=True)
class Report(Summing):
    """Takes one last, undamped step. Sets "widen" where the Jacobian needs wide numbers, and
    "stuck" where a kink may have stopped the search."""

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        point = trial_of(xp, self, state)
        seen, jacobian, residual, terms = linearise(xp, self, data, state, point)
        sizes = join(xp, [xp.sum(xp.abs(seen.x), axis=-1)[..., None], xp.abs(seen.y)])
        return self.terms(
            xp, state, seen, jacobian, residual, sizes=seen.masked(xp, sizes), **terms
        )

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        xp, gram, point = WideNamespace(xp), sums["gram"], trial_of(xp, self, state)
        if self.two_sided:
            gram, on_kink = blended(xp, self, sums, state, point)
        sums = {name: rounded(total) for name, total in sums.items()}
        rss, norms = sums["gram"][..., -1, -1], jacobian_norms(xp, gram)
        response, level = sums["response"], state["anchor"][..., 0]
        squares = response[..., 1, 1] + response[..., 0, 0] * level * level
        floor = self.rounding(xp, squares, point, norms)
        noise = 16.0 * floor * (xp.sqrt(rss) + 4.0 * floor)

        is_exact = rss <= noise
        idle = self._idle(xp, state["start"], point, norms, xp.where(is_exact, 16.0 * floor, 0.0))
        gram, pressed = without(xp, gram, idle), self.pressed(xp, state, point, gram)
        factor = newton(xp, gram, norms * self.resolution).factor
        _, step, decrement = newton(xp, without(xp, gram, pressed), norms * self.resolution)
        fields = self.statistics(xp, sums, factor, nonnegative(xp, rss - decrement))

        is_stationary = decrement <= _SLACK[self.curve.is_exact] ** 2 * rss + noise
        is_plateau = xp.any(idle, axis=-1) & ~is_exact & ~xp.any(pressed, axis=-1)
        in_range = is_in_range(xp, self.model.precision, sums["sizes"][..., 1], squares)
        is_finite = in_range & xp.isfinite(sums["sizes"][..., 0])
        too_few = self.model.is_short(fields["nobs"], point.shape[-1])
        kept, failed = kept_columns(xp, factor), endings(state)
        if not self.curve.is_exact:
            # Without wide numbers, a run to infinity ends where its huge terms seem aliased.
            cancels = squared_norm(xp, point * norms) > _CANCELLATION**2 * squares
            is_stationary = is_stationary & ~(cancels & xp.any(~kept, axis=-1) & ~is_exact)
        conditions = {
            Status.TOO_FEW_ROWS: too_few,
            Status.NONFINITE: failed[Status.NONFINITE] | ~is_finite,
            Status.NOT_CONVERGED: failed[Status.NOT_CONVERGED] | ~is_stationary | is_plateau,
            Status.RANK_DEFICIENT: xp.any(~kept, axis=-1),
        }
        fields["status"] = first_status(xp, conditions)
        fields |= self._estimates(xp, state, fields, factor, self.clipped(xp, state, point + step))
        has_ended = is_finite & ~too_few & (state["ending"] == float(Status.OK))
        if self.two_sided:
            on_kink = on_kink & has_estimates(fields["status"])
            fields["across"] = xp.where(on_kink[..., None], state["across"], 0.0)
        elif self.curve.may_kink:
            width = xp.sqrt(decrement / rss)
            fields |= begin_slide(xp, state, has_ended & ~is_stationary, step, width)
        if self.wide or not self.curve.is_exact:
            return fields

        inflation = variance_inflation(xp, factor, norms)
        is_tight = xp.any(~kept & ~idle & (norms > 0.0), axis=-1)
        is_tight = is_tight | (inflation > self._most_inflation)
        return fields | {"widen": is_tight & has_ended}

    def _idle(self, xp: Namespace, start: Array, point: Array, norms: Array, floor: Array) -> Array:
        """The parameters that have no effect here, though they may have some elsewhere."""
        typical = xp.maximum(xp.abs(point), nonzero(xp, xp.abs(start)))
        is_nonlinear = beside(xp, ~np.array(self.curve.linear), norms)
        return (norms * typical <= floor[..., None]) & is_nonlinear

    def _estimates(
        self, xp: Namespace, state: State, fields: State, factor: Array, point: Array
    ) -> dict[str, Array]:
        """With NaN for what the status says is not known."""
        fitted = has_estimates(fields["status"])
        known = kept_columns(xp, factor) & fitted[..., None]
        has_spare_rows = residual_df(xp, factor, fields["nobs"])[..., None] > 0.0
        estimates = {
            UNKNOWNS: xp.where(fitted[..., None], point, Memory.recall(state).point),
            "coef": xp.where(known, point, math.nan),
            "stderr": xp.where(known & has_spare_rows, fields["stderr"], math.nan),
            "residual_norm": xp.where(fitted, fields["residual_norm"], math.nan),
        }
        if self.bounded:
            estimates["at_bound"] = known & ((point <= state["lower"]) | (point >= state["upper"]))
        return estimates

    @property
    def _most_inflation(self) -> float:
        """The variances lose as many digits as this has."""
        return 1e9 if self.model.precision.work == 64 else 1e4
