"""The pass that ends a search. It alone decides whether a fit has found a minimum."""

import math
from dataclasses import dataclass

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, join, nonnegative, nonzero, squared_norm
from fastreg.core.derivative import UNKNOWNS
from fastreg.core.least_squares import is_in_range, kept_columns, residual_df
from fastreg.core.seams import Data, Products, State
from fastreg.core.status import Status, first_status, has_estimates
from fastreg.core.triangle import pack
from fastreg.core.wide import WideNamespace, rounded, widen
from fastreg.models.curves.linearised import CurveStep, column_norms, newton, without
from fastreg.models.curves.search import Memory, trial_of
from fastreg.models.iteration import endings
from fastreg.models.observations import Observations

_SLACK = {True: 2e-5, False: 1e-4}
"""The most that a further step may change the fitted values, relative to the residuals: with exact
derivatives, and with finite differences."""


@dataclass(frozen=True)
class Summing(CurveStep):
    """The sums at a solution, and the statistics that follow from them."""

    def anchor(self, xp: Namespace, data: Data) -> tuple[Array, Array]:
        seen = self.model.observe(xp, data)
        return seen.y, seen.used

    def terms(
        self, xp: Namespace, state: State, seen: Observations, jacobian: Array, residual: Array
    ) -> dict[str, Array | Products]:
        columns = join(xp, [jacobian, residual])
        y = seen.masked(xp, seen.y - state["anchor"][..., None, :])
        response, tallies = join(xp, [seen.one(xp), y]), self.model.tallies(xp, seen)
        tallies["spread"] = xp.abs(y)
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
        residual_norm = _root(xp, rss)
        return counts | {
            "factor": pack(xp, factor),
            "residual_norm": residual_norm,
            "total_norm": _root(xp, nonnegative(xp, response[..., 1, 1] - of_mean)),
            "stderr": residual_norm[..., None] * _root(xp, variances),
        }


@dataclass(frozen=True)
class Report(Summing):
    """Takes one last, undamped step. Sets "widen" where the Jacobian needs wide numbers."""

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        return self.terms(xp, state, *self.linearise(xp, data, state, trial_of(xp, self, state)))

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        xp, gram, point = WideNamespace(xp), sums["gram"], trial_of(xp, self, state)
        sums = {name: rounded(total) for name, total in sums.items()}
        rss, norms = sums["gram"][..., -1, -1], column_norms(xp, gram)
        pressed = self.pressed(xp, state, point, gram)
        factor = newton(xp, gram, norms * self.resolution).factor
        _, step, decrement = newton(xp, without(xp, gram, pressed), norms * self.resolution)
        fields = self.statistics(xp, sums, factor, nonnegative(xp, rss - decrement))

        response, level = sums["response"], state["anchor"][..., 0]
        squares = response[..., 1, 1] + response[..., 0, 0] * level * level
        floor = self.rounding(xp, squares, point, norms)
        noise = 16.0 * floor * (xp.sqrt(rss) + 4.0 * floor)
        is_stationary = decrement <= _SLACK[self.curve.is_exact] ** 2 * rss + noise
        # A parameter without effect here may have some elsewhere, so a plateau is no minimum.
        is_idle = (norms == 0.0) & beside(xp, ~np.array(self.curve.linear), norms)
        is_flat = xp.any(is_idle, axis=-1) & (rss > noise) & ~xp.any(pressed, axis=-1)

        kept, failed, nobs = kept_columns(xp, factor), endings(state), fields["nobs"]
        size = sums["spread"][..., 0] + xp.abs(level)
        in_range = is_in_range(xp, self.model.precision, size, squares)
        conditions = {
            Status.TOO_FEW_ROWS: nobs < float(max(point.shape[-1], self.model.min_rows)),
            Status.NONFINITE: failed[Status.NONFINITE] | ~in_range,
            Status.NOT_CONVERGED: failed[Status.NOT_CONVERGED] | ~is_stationary | is_flat,
            Status.RANK_DEFICIENT: xp.any(~kept, axis=-1),
        }
        status = first_status(xp, conditions)
        fitted = has_estimates(status)
        known, is_spare = kept & fitted[..., None], residual_df(xp, factor, nobs) > 0.0
        polished = self.clipped(xp, state, point + step)
        unknowns = xp.where(fitted[..., None], polished, Memory.recall(state).point)
        fields |= {
            "status": status,
            UNKNOWNS: unknowns,
            "coef": xp.where(known, unknowns, math.nan),
            "stderr": xp.where(known & is_spare[..., None], fields["stderr"], math.nan),
            "residual_norm": xp.where(fitted, fields["residual_norm"], math.nan),
        }
        if self.bounded:
            fields["at_bound"] = known & (
                (unknowns <= state["lower"]) | (unknowns >= state["upper"])
            )
        if self.wide or not self.curve.is_exact:
            return fields

        inflation = xp.sum(squared_norm(xp, factor.mT) * norms * norms, axis=-1)
        is_tight = xp.any(~kept & (norms > 0.0), axis=-1) | (inflation > self._most_inflation)
        has_ended = ~conditions[Status.TOO_FEW_ROWS] & (state["ending"] == float(Status.OK))
        return fields | {"widen": is_tight & has_ended}

    @property
    def _most_inflation(self) -> float:
        """The variances lose as many digits as this has."""
        return 1e9 if self.model.precision.work == 64 else 1e4


def _root(xp: Namespace, square: Array) -> Array:
    return xp.where(square == 0.0, 0.0, xp.sqrt(nonzero(xp, square)))
