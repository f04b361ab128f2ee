"""Robust covariances: a second pass that sums the outer products of the scores.

The scores are taken in the basis that makes the design orthonormal, and divided by the norm of
the residuals. Their sum, the "meat", is then well conditioned whatever the design is, and
classical errors are the special case meat = I / df.
"""

import math
from dataclasses import dataclass

from fastreg.core.arrays import (
    Array,
    Namespace,
    indicator,
    join,
    nonnegative,
    nonzero,
    squared_norm,
)
from fastreg.core.least_squares import raw_spread, residual_df
from fastreg.core.pooling import cluster_sums, moving_sums
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.status import has_estimates
from fastreg.core.triangle import pack
from fastreg.core.wide import WideNamespace, rounded
from fastreg.models.linear import LinearModel
from fastreg.models.observations import Observations
from fastreg.models.solved import Solved


def sandwich_steps(model: LinearModel, *, wide: bool) -> tuple[Step, ...]:
    if not model.is_robust:
        return ()
    pooled = model.cov_type in ("HAC", "cluster")
    return (PooledSandwich(model, wide) if pooled else Sandwich(model, wide),)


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
        unit = 1.0 / nonzero(xp, solved.residual_norm)[..., None, None]
        residual = rounded(residual) * unit
        terms: dict[str, Array | Products] = {}

        if model.cov_type in ("HC2", "HC3"):
            leverage = squared_norm(xp, basis)[..., None]
            if model.weight_type == "precision":
                leverage = leverage * seen.weight
            room = rounded(-leverage + 1.0)
            if self.wide:  # a row that is fitted exactly says nothing about its variance
                room = xp.where(room > model.precision.gram_noise, room, math.nan)
            else:
                terms["tight"] = indicator(xp, room < 1 / model.precision.max_amplification, room)
            residual = residual / (room if model.cov_type == "HC3" else xp.sqrt(room))

        basis = rounded(basis)
        targets = seen.weighted(join(xp, [seen.one(xp), rounded(y) * unit]))
        terms["effects"] = Products(targets, basis)
        return terms | self.meat(xp, data, seen, basis * residual)

    def meat(
        self, xp: Namespace, data: Data, seen: Observations, scores: Array
    ) -> dict[str, Array | Products]:
        weighted = seen.weighted(scores)
        # A frequency weight repeats a row's score; a precision weight scales it.
        other = scores if self.model.weight_type == "frequency" else weighted
        return {"meat": Products(weighted, other, symmetric=True)}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        model, xp = self.model, WideNamespace(xp)
        solved = Solved.recall(xp, state, wide=self.wide)
        nobs, df = solved.nobs, residual_df(xp, solved.factor, solved.nobs)
        meat, fields = sums["meat"], {}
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
class PooledSandwich(Sandwich):
    """HAC and cluster errors: the scores of dependent rows are added up first."""

    whole_fit = True

    def meat(
        self, xp: Namespace, data: Data, seen: Observations, scores: Array
    ) -> dict[str, Array | Products]:
        scores = seen.weighted(scores)
        if self.model.cov_type == "HAC":
            # Bartlett's weight for a lag is the share of moving windows that hold both rows.
            pooled = moving_sums(xp, scores, self.model.lags + 1)
            return {"meat": Products(pooled / (self.model.lags + 1), pooled, symmetric=True)}
        pooled = cluster_sums(xp, join(xp, [scores, seen.one(xp)]), data["cluster"])
        scores, used = pooled[..., :-1], pooled[..., -1:] > 0.5
        meat = Products(scores, scores, symmetric=True)
        return {"meat": meat, "clusters": indicator(xp, used, scores)}
