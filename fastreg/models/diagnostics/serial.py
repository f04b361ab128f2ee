"""The Durbin-Watson and Breusch-Godfrey statistics, which compare residuals with earlier ones.

The steps see pairs of rows: each column from the second row on, and beside it, under the prefix
`EARLIER`, the same column up to the last row but one. As in R and statsmodels, an omitted row
closes up, and residuals before the first count as zero.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

from fastreg.core.arrays import Array, Namespace, indicator, join
from fastreg.core.seams import Data, Plan, Products, Stage, State, Step
from fastreg.core.wide import WideNamespace, rounded
from fastreg.models.diagnostics.auxiliary import explain, outcome
from fastreg.models.diagnostics.reordering import (
    column_major,
    marked_first,
    marked_so_far,
    take_along,
)
from fastreg.models.diagnostics.solution import Carried, Seen, whiten
from fastreg.models.linear import LinearModel

EARLIER = "earlier."


@lru_cache(maxsize=64)
def serial_plan(model: LinearModel, predictors: int, lags: int) -> Plan:
    """It is given "nobs", "df_resid" and the entries "fit.*" of `checks_plan`."""
    stages = (
        Stage((Neighbours(model, lags, wide=False),)),
        Stage((Neighbours(model, lags, wide=True),), "adjacent.wide"),
        Stage((ClosedUp(model, lags, wide=False),), "apart"),
        Stage((ClosedUp(model, lags, wide=True),), "apart.wide"),
    )
    width = model.design.size(predictors) + lags
    return Plan(stages, ("durbin_watson", "breusch_godfrey"), model.precision, width)


@dataclass(frozen=True)
class _Serial(Step):
    model: LinearModel
    lags: int
    wide: bool

    def whitened(self, xp: Namespace, data: Data, state: State) -> tuple[Array, Array]:
        """Which rows are used; and their residuals, of unit norm, followed by their basis."""
        model, xp = self.model, WideNamespace(xp)
        solved, unit = Carried.recall(xp, model.precision, state, wide=self.wide)
        rows = model.observe(xp, data)
        seen = Seen.by(xp, model, solved, rows)
        return rows.used, whiten(xp, model, rows, seen.residual * rounded(unit), seen.basis)

    def applies(self, state: State) -> Array:
        """Not to failed or exact fits; nor to counted rows, whose copies have no order in time."""
        return (state["fit.unit"][..., 0] > 0.0) & (self.model.weight_type != "frequency")

    def terms(
        self, xp: Namespace, paired: Array, now: Array, lagged: Array
    ) -> dict[str, Array | Products]:
        lagged = xp.where(paired, lagged, 0.0)
        step = xp.where(paired, now[..., :1] - lagged[..., :1], 0.0)
        return {
            "pairs": indicator(xp, paired, step),
            "steps": step * step,
            "lagged": Products(lagged, join(xp, [lagged, now])),
        }

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        lags, lagged, precision = sums["lagged"].shape[-2], sums["lagged"], self.model.precision
        gain = explain(
            xp, precision, lagged[..., :lags], lagged[..., lags], lagged[..., lags + 1 :]
        )
        known = self.applies(state)
        testable = known & (gain.rank > 0.0) & (state["df_resid"] > gain.rank)
        statistic = xp.where(testable, state["nobs"] * gain.squares, math.nan)
        return {
            "durbin_watson": xp.where(known, sums["steps"][..., 0], math.nan),
            "breusch_godfrey": outcome(xp, statistic, gain.rank),
        }


@dataclass(frozen=True)
class Neighbours(_Serial):
    """One lag, fused. It sets "apart" where that will not do: for more lags, or across a gap."""

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        (was_used, earlier), (used, now) = (self.whitened(xp, d, state) for d in _sides(data))
        return self.terms(xp, used & was_used, now, earlier[..., :1])

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fields = super().finish(xp, sums, state)
        if self.wide:
            return fields
        known = self.applies(state)
        hard = known & (state["fit.hard"][..., 0] > 0.0)
        apart = known & ((sums["pairs"][..., 0] + 1.0 < state["nobs"]) | (self.lags > 1))
        flags = {"adjacent.wide": hard & ~apart, "apart": ~hard & apart, "apart.wide": hard & apart}
        return {**fields, **flags}


@dataclass(frozen=True)
class ClosedUp(_Serial):
    """Any lags, counted in used rows."""

    whole_fit = True

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        earlier, later = _sides(data)
        whole = {n: xp.concat([earlier[n][..., :1, :], later[n]], axis=-2) for n in later}
        used, values = self.whitened(xp, column_major(xp, whole), state)
        closed_up = take_along(xp, values[..., 0], marked_first(xp, used[..., 0]))
        place = marked_so_far(xp, used[..., 0]) - 1
        lagged = []
        for lag in range(1, self.lags + 1):
            exists = place >= lag
            found = take_along(xp, closed_up, xp.where(exists, place - lag, 0))
            lagged.append(xp.where(exists, found, 0.0))
        return self.terms(xp, used & (place > 0)[..., None], values, xp.stack(lagged, axis=-1))


def _sides(data: Data) -> tuple[Data, Data]:
    """The earlier and the later row of each pair."""
    later = {name: value for name, value in data.items() if not name.startswith(EARLIER)}
    return {name: data.get(EARLIER + name, value) for name, value in later.items()}, later
