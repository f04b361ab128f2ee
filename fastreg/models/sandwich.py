"""Robust covariances: a second pass that sums the outer products of the scores.

The scores are taken in the basis that makes the design orthonormal, and divided by the norm of
the residuals. Their sum, the "meat", is then well conditioned whatever the design is, and
classical errors are the special case meat = I / df.
"""

import math
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, indicator, join, nonnegative, squared_norm
from fastreg.core.least_squares import raw_spread, residual_df
from fastreg.core.recurrence import IN_ORDER, carried, last_used
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.status import has_estimates
from fastreg.core.triangle import pack
from fastreg.core.wide import WideNamespace, rounded
from fastreg.models.linear import LinearModel
from fastreg.models.observations import Observations
from fastreg.models.solved import Solved, leverage_of, positive_share, residual_unit


def sandwich_steps(model: LinearModel, *, wide: bool) -> tuple[Step, ...]:
    if not model.is_robust:
        return ()
    kind = {"HAC": LaggedSandwich, "cluster": ClusterSandwich}.get(model.cov_type, Sandwich)
    return (kind(model, wide),)


def sandwich_results(model: LinearModel) -> list[str]:
    return ["meat", "effects"] * model.is_robust + ["clusters"] * (model.cov_type == "cluster")


@dataclass(frozen=True)
class Sandwich(Step):
    """HC0 to HC3: every row is independent."""

    model: LinearModel
    wide: bool

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        model, xp = self.model, WideNamespace(xp)
        seen = model.observe(xp, data)
        solved = Solved.recall(xp, state, wide=self.wide)
        columns, y, residual = solved.rows(xp, model, seen)
        basis = columns @ solved.factor.mT
        unit = residual_unit(xp, solved)
        residual = rounded(residual) * unit
        terms: dict[str, Array | Products] = {}

        if model.cov_type in ("HC2", "HC3"):
            room = rounded(-leverage_of(xp, model, seen, basis) + 1.0)
            if self.wide:  # a row that is fitted exactly says nothing about its variance
                room = positive_share(xp, model.precision, room)
            else:
                terms["tight"] = indicator(xp, room < 1 / model.precision.max_amplification, room)
            residual = residual / (room if model.cov_type == "HC3" else xp.sqrt(room))

        basis = rounded(basis)
        targets = seen.weighted(join(xp, [seen.one(xp), rounded(y) * unit]))
        terms["effects"] = Products(targets, basis)
        return terms | self.terms(xp, data, seen, basis * residual)

    def terms(
        self, xp: Namespace, data: Data, seen: Observations, scores: Array
    ) -> dict[str, Array | Products]:
        weighted = seen.weighted(scores)
        # A frequency weight repeats a row's score; a precision weight scales it.
        other = scores if self.model.weight_type == "frequency" else weighted
        return {"meat": Products(weighted, other, symmetric=True)}

    def meat(self, xp: Namespace, sums: State) -> Array:
        return sums["meat"]

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        model, xp = self.model, WideNamespace(xp)
        solved = Solved.recall(xp, state, wide=self.wide)
        nobs, df = solved.nobs, residual_df(xp, solved.factor, solved.nobs)
        meat, fields = self.meat(xp, sums), {}
        if model.cov_type == "HC1":
            meat = meat * (nobs / df)[..., None, None]
        elif model.cov_type == "cluster":
            count = fields["clusters"] = sums["clusters"][..., 0]
            correction = count / xp.where(count > 1.0, count - 1.0, math.nan) * (nobs - 1.0) / df
            meat = meat * correction[..., None, None]
        if "tight" in sums:
            tight = (sums["tight"][..., 0] > 0.0) & has_estimates(state["status"])
            fields["widen"] = state["widen"] | tight

        spread = raw_spread(xp, model.design, solved.factor, solved.origin[..., :-1])
        ratio = xp.sum(spread * (meat @ spread), axis=-2) / squared_norm(xp, spread.mT)
        stderr = state["stderr"] * xp.sqrt(nonnegative(xp, ratio * df[..., None]))
        return fields | {"stderr": stderr, "meat": pack(xp, meat), "effects": sums["effects"]}


@dataclass(frozen=True)
class LaggedSandwich(Sandwich):
    """HAC errors: each score also meets the earlier ones, at Bartlett's weights."""

    whole_fit = IN_ORDER

    def terms(
        self, xp: Namespace, data: Data, seen: Observations, scores: Array
    ) -> dict[str, Array | Products]:
        scores, lags = seen.weighted(scores), self.model.lags
        earlier = xp.zeros_like(scores)
        for steps in range(1, lags + 1):  # the longest lag first, which has the least weight
            earlier = carried(xp, earlier + scores * (2.0 * steps / (lags + 1)))
        return {"meat": Products(scores, scores + earlier)}

    def meat(self, xp: Namespace, sums: State) -> Array:
        return 0.5 * (sums["meat"] + sums["meat"].mT)


@dataclass(frozen=True)
class ClusterSandwich(Sandwich):
    """Cluster errors: scores add up along a cluster, whose sum counts when the next one begins."""

    def __post_init__(self) -> None:
        vars(self).update(whole_fit=IN_ORDER if self.model.clusters_in_order else True)

    def terms(
        self, xp: Namespace, data: Data, seen: Observations, scores: Array
    ) -> dict[str, Array | Products]:
        rows = join(xp, [seen.one(xp), data["cluster"], seen.weighted(scores)])
        if not self.model.clusters_in_order:
            order = xp.broadcast_to(xp.argsort(data["cluster"], axis=-2), rows.shape)
            rows = xp.take_along_axis(rows, order, axis=-2)
        used, marks, scores = rows[..., :1] > 0.0, rows[..., :2], rows[..., 2:]
        begins = used & xp.any(last_used(xp, marks, used) != marks, axis=-1)[..., None]
        ended = xp.where(begins, carried(xp, scores, ~begins), 0.0)
        return {
            "meat": Products(ended, ended, symmetric=True),
            "last": scores - ended,
            "clusters": indicator(xp, begins, scores),
        }

    def meat(self, xp: Namespace, sums: State) -> Array:
        return sums["meat"] + sums["last"][..., :, None] * sums["last"][..., None, :]
