"""Box-Cox: least squares on the power of the response that has the greatest likelihood.

With g the geometric mean of y and u = log(y / g), the steps fit z = (exp(λu) - 1) / λ, in which no
digits are lost, and whose RSS is least where the likelihood is greatest. Only the results are moved
to the usual scale, (y^λ - 1) / λ. Without an intercept to take up the difference, g stays one.
"""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

from fastreg.core.arrays import Array, Namespace, clamp, join, nonzero
from fastreg.core.powers import powers
from fastreg.core.seams import Data, Plan, Products, Stage, State, Step
from fastreg.core.status import Status, has_estimates
from fastreg.core.triangle import unpack_lower
from fastreg.models.altered import Altered, withdrawn, wrapped
from fastreg.models.linear import LinearModel
from fastreg.models.ols.plan import ols_plan

_START = 0.5  # between the logarithm and no transform
_MAX_PASSES = 100


@lru_cache(maxsize=256)
def boxcox_plan(model: LinearModel, predictors: int, bounds: tuple[float, float]) -> Plan:
    """Its results are those of `ols`, and those that `_Report` adds."""
    ols = ols_plan(model, predictors, share_design=False)
    untransformed = ols_plan(replace(model, cov_type="classical"), predictors, share_design=False)
    stages = (
        *untransformed.stages,  # for the design's factor, which no power changes
        Stage((_Begin(model, bounds),)),
        Stage((_Newton(model, bounds),), "searching", _MAX_PASSES),
        *(wrapped(stage, _Transformed) for stage in ols.stages),
        Stage((_Report(model),)),
    )
    results = (*ols.results, "power", "log_unit", "excess", "log_jacobian")
    return Plan(stages, results, ols.precision, ols.width + 2)


@dataclass(frozen=True)
class _Begin(Step):
    model: LinearModel
    bounds: tuple[float, float]

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array]:
        seen = self.model.observe(xp, data)
        logs = xp.log(xp.where(seen.used, seen.y, 1.0))
        if self.model.weight_type == "frequency":
            return {"count": seen.weight, "logs": seen.weight * logs}
        return {"count": seen.one(xp), "logs": logs}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        (low, high), mean = self.bounds, sums["logs"][..., 0] / nonzero(xp, sums["count"][..., 0])
        searching = has_estimates(state["status"]) & xp.isfinite(mean)
        return {
            "search.mean_log": mean,
            "search.log_unit": mean if self.model.design.intercept else xp.zeros_like(mean),
            "search.power": xp.full_like(mean, min(max(_START, low), high)),
            "search.low": xp.full_like(mean, -math.inf),
            "search.high": xp.full_like(mean, math.inf),
            "search.step": xp.full_like(mean, math.inf),
            "searching": searching if low < high else xp.zeros_like(searching, dtype=xp.bool),
        }


@dataclass(frozen=True)
class _Newton(Step):
    """One step towards the least RSS, within a bracket that is halved where Newton's is no good."""

    model: LinearModel
    bounds: tuple[float, float]

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        seen = self.model.observe(xp, data)
        x = seen.masked(xp, seen.x - state["origin"][..., None, :])
        columns = self.model.design.columns(xp, x, seen.one(xp))
        logs = seen.masked(xp, _logs(xp, seen.y, state))
        z = join(xp, powers(xp, logs, state["search.power"][..., None, None]))
        weighted = seen.weighted(z)
        return {"moments": Products(weighted, columns), "squares": Products(weighted[..., :2], z)}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        effects = sums["moments"] @ unpack_lower(xp, state["factor"]).mT
        squares, power = sums["squares"], state["search.power"]
        left = squares - effects[..., :2, :] @ effects.mT  # of z and its two derivatives
        rss, cross = left[..., 0, 0], left[..., 0, 1]
        # The Jacobian multiplies the RSS by exp(-2λm).
        m = state["search.mean_log"] - state["search.log_unit"]
        slope = cross - m * rss
        curvature = left[..., 1, 1] + left[..., 0, 2] - m * (4.0 * cross - 2.0 * m * rss)

        # Where the powers overflow, the way is back towards zero.
        rises = (slope > 0.0) | (~xp.isfinite(slope) & (power > 0.0))
        low = xp.where(rises, state["search.low"], power)
        high = xp.where(rises, power, state["search.high"])
        newton = clamp(xp, power - slope / curvature, *self.bounds)
        step, is_convex = xp.abs(newton - power), curvature > 0.0
        precision = self.model.precision
        tolerance = 1e-6 if precision.work == 64 else 1e-3  # the error is about its square
        arrived = is_convex & (step < tolerance)
        gains = is_convex & (newton > low) & (newton < high) & (step < 0.75 * state["search.step"])
        low_end, high_end = clamp(xp, low, *self.bounds), clamp(xp, high, *self.bounds)
        moved = xp.where(arrived | gains, newton, 0.5 * (low_end + high_end))

        # If the design fits every power exactly, none is called for.
        noise = 1e-13 if precision.work == 64 else 1e-5
        flat = xp.all(xp.linalg.diagonal(left[..., :2] - noise * squares[..., :2]) <= 0.0, axis=-1)
        return {
            "search.power": xp.where(flat, clamp(xp, xp.ones_like(power), *self.bounds), moved),
            "search.low": low,
            "search.high": high,
            "search.step": xp.abs(moved - power),
            "searching": ~(arrived | flat | (high_end - low_end < 1e-3 * tolerance)),
        }


@dataclass(frozen=True)
class _Transformed(Altered):
    """A response outside the domain becomes infinite, which spoils the fit."""

    def alter(self, xp: Namespace, x: Array, y: Array, state: State) -> tuple[Array, Array]:
        logs = _logs(xp, y, state)
        z = powers(xp, logs, state["search.power"][..., None, None])[0]
        return x, xp.where(xp.isnan(y) | xp.isfinite(z + logs), z, math.inf)


@dataclass(frozen=True)
class _Report(Step):
    """Move to the usual scale, g^λ z + (g^λ - 1) / λ. "excess" is "local" without the last term."""

    model: LinearModel

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        power, log_unit = state["search.power"], state["search.log_unit"]
        stretch, shift = xp.exp(power * log_unit), powers(xp, log_unit, power)[0][..., None]
        failures = {
            Status.NONFINITE: ~((stretch > 0.0) & xp.isfinite(stretch)),
            Status.NOT_CONVERGED: state["searching"],
        }
        fields = withdrawn(xp, state["status"], state, failures)
        for name in ("residual_norm", "explained_norm"):
            fields[name] = fields[name] * stretch
        coef, stderr, excess = (
            part * stretch[..., None] for part in (fields["coef"], fields["stderr"], state["local"])
        )
        return fields | {
            "coef": join(xp, [coef[..., :1] + shift, coef[..., 1:]]),
            "stderr": stderr,
            "local": excess + shift,
            "excess": excess,
            "power": xp.where(has_estimates(fields["status"]), power, math.nan),
            "log_unit": log_unit,
            "log_jacobian": (power - 1.0) * state["search.mean_log"] * state["nobs"],
        }


def _logs(xp: Namespace, y: Array, state: State) -> Array:
    return xp.log(y * xp.exp(-state["search.log_unit"])[..., None, None])
