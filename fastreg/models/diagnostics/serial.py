"""The Durbin-Watson and Breusch-Godfrey statistics, which compare residuals with earlier ones.

As in R and statsmodels, an omitted row closes up, and residuals before the first count as zero.
"""

import math
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, join
from fastreg.core.recurrence import IN_ORDER, last_used
from fastreg.core.seams import Data, Products, State
from fastreg.core.wide import WideNamespace
from fastreg.models.diagnostics.auxiliary import explain, outcome
from fastreg.models.diagnostics.solution import Examine, whiten
from fastreg.models.solved import residual_unit


@dataclass(frozen=True)
class Serial(Examine):
    lags: int

    whole_fit = IN_ORDER

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        xp = WideNamespace(xp)
        rows, solved, seen = self.look(xp, data, state)
        now = whiten(xp, self.model, rows, seen.residual * residual_unit(xp, solved), seen.basis)
        errors = [now[..., :1]]
        for _ in range(self.lags):
            errors.append(last_used(xp, errors[-1], rows.used))
        follows = rows.used & (last_used(xp, rows.one(xp), rows.used) > 0.0)
        step = xp.where(follows, errors[0] - errors[1], 0.0)
        lagged = rows.masked(xp, join(xp, errors[1:]))
        return {
            "steps": step * step,
            "lagged": Products(lagged, lagged, symmetric=True),
            "cross": Products(lagged, now),
        }

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        cross = sums["cross"]
        gain = explain(xp, self.model.precision, sums["lagged"], cross[..., 0], cross[..., 1:])
        # The copies of a counted row have no order in time.
        known = (state["residual_norm"] > 0.0) & (self.model.weight_type != "frequency")
        testable = known & (gain.rank > 0.0) & (state["df_resid"] > gain.rank)
        statistic = xp.where(testable, state["nobs"] * gain.squares, math.nan)
        return {
            "durbin_watson": xp.where(known, sums["steps"][..., 0], math.nan),
            "breusch_godfrey": outcome(xp, statistic, gain.rank),
        }
