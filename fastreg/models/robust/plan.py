"""The stages of a robust fit: least squares, the loop, the loop on wide numbers, and the report."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

from fastreg.core.arrays import Array, Namespace, join, nonzero
from fastreg.core.derivative import UNKNOWNS
from fastreg.core.design import all_local
from fastreg.core.least_squares import residual_df
from fastreg.core.losses import Loss
from fastreg.core.seams import Plan, Stage, State, Step
from fastreg.core.status import has_estimates
from fastreg.core.triangle import unpack_lower
from fastreg.core.wide import WideNamespace, rounded, to_pairs, widen
from fastreg.models.altered import withdrawn
from fastreg.models.iteration import begin, endings
from fastreg.models.linear import LinearModel
from fastreg.models.ols.plain import Solve
from fastreg.models.ols.wide import Refine, Survey, WideSolve
from fastreg.models.robust.derivative import robust_derivative
from fastreg.models.robust.residuals import Position
from fastreg.models.robust.reweighting import WIDE, Rank, Reweight, resting


@lru_cache(maxsize=256)
def robust_plan(model: LinearModel, predictors: int, loss: Loss, limit: int) -> Plan:
    stages = (
        Stage((_Start(model, for_sharing=True),)),
        Stage((Survey(model), WideSolve(model, for_sharing=True), _StartWide(model)), "widen"),
        Reweight(model, loss, wide=False, limit=limit).stage(Rank(model, wide=False)),
        Reweight(model, loss, wide=True, limit=limit, flag=WIDE).stage(Rank(model, wide=True)),
        Stage((_Report(model),)),
    )
    results = ["status", "coef", "stderr", "local", "residual_norm", "origin", "factor", "nobs"]
    results += ["scale", "resolution", "iterations", UNKNOWNS]
    results += ["centred"] * (not model.design.intercept)
    width, derivative = model.design.size(predictors) + 1, robust_derivative(model, loss)
    return Plan(stages, tuple(results), model.precision, width, derivative=derivative)


@dataclass(frozen=True)
class _Start(Solve):
    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fields = super().finish(xp, sums, state)
        nobs = fields["nobs"]
        position, can_move = _from_least_squares(xp, fields, nobs)
        loop = begin(xp, can_move & ~fields["widen"], nobs) | resting(xp, fields["coef"])
        return {**fields, **position, **loop}


@dataclass(frozen=True)
class _StartWide(Refine):
    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fields, nobs = super().finish(xp, sums, state), state["wide.nobs"]
        position, can_move = _from_least_squares(xp, fields, nobs)
        return {**fields, **position, **begin(xp, can_move, nobs, WIDE)}


def _from_least_squares(xp: Namespace, fields: State, nobs: Array) -> tuple[State, Array]:
    """A `Position`, which unlike the results is never rounded, and where there is more to do."""
    local = all_local(xp, fields)
    position = {
        "robust.origin": fields["origin"],
        "robust.factor": fields["factor"],
        "robust.local": to_pairs(widen(xp, xp.where(xp.isnan(local), 0.0, local))),
    }
    df = residual_df(xp, unpack_lower(xp, fields["factor"]), nobs)
    return position, has_estimates(fields["status"]) & (fields["residual_norm"] > 0.0) & (df > 0.0)


@dataclass(frozen=True)
class _Report(Step):
    """Replace the results of least squares, where the loop has run."""

    model: LinearModel

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        design, precision, nobs = self.model.design, self.model.precision, state["nobs"]
        origin, factor, local = Position.recall(xp, state)
        coef, local = rounded(design.to_raw(WideNamespace(xp), local, origin)), rounded(local)
        scale, has_run = state["robust.scale"], state["iterations"] > 0.0
        is_exact, df = scale == 0.0, residual_df(xp, factor, nobs)
        per_norm = state["stderr"] / nonzero(xp, state["residual_norm"])[..., None]

        # In an exact fit, a coefficient that is only rounding would otherwise test as certain.
        size = xp.sum(xp.abs(local) * state["norms"], axis=-1)
        noise = (2 * precision.epsilon * size * xp.sqrt(df))[..., None] * per_norm
        coef = xp.where(is_exact[..., None] & (xp.abs(coef) <= noise), 0.0, coef)
        coef = xp.where(has_run[..., None] & ~xp.isnan(state["coef"]), coef, state["coef"])

        # Any data can be fitted exactly on as many rows as there are coefficients.
        norm = xp.where(has_run & (2.0 * df < nobs), math.nan, xp.zeros_like(scale))
        norm = xp.where(is_exact, norm, state["robust.residual_norm"])
        estimates = {"coef": coef, "stderr": per_norm * norm[..., None], "residual_norm": norm}
        fields = withdrawn(
            xp, state["status"], estimates | {"explained_norm": norm}, endings(state)
        )
        scale = xp.where(has_estimates(fields["status"]), scale, math.nan)
        stored = replace(precision, work=precision.result)
        return fields | {
            "local": local[..., : design.moved],
            "scale": scale,
            "resolution": 64 * stored.epsilon * size / xp.sqrt(nobs),
            UNKNOWNS: join(xp, [local, scale[..., None]]),
        }
