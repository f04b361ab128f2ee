"""Prais-Winsten: generalised least squares under AR(1) errors, in turns with their correlation.

Given rho, a row z that follows the last usable row p by d places is whitened exactly as

    (z - rho^d p) / √(1 - rho^2d)

and rho is the slope of each residual on the one just before it. Without gaps both follow from the
moments of adjacent rows, so one pass serves all turns. Fits with gaps then go on from their rows,
and those that need wide numbers begin again on them.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache

from fastreg.core.arrays import Array, Namespace, clamp, indicator, join, matvec, nonzero
from fastreg.core.cholesky import kept_columns
from fastreg.core.least_squares import factorise, solve
from fastreg.core.recurrence import IN_ORDER, carried
from fastreg.core.seams import Data, Plan, Products, Stage, State, Step
from fastreg.core.status import Status, has_estimates
from fastreg.core.triangle import pack, unpack_symmetric
from fastreg.core.wide import WideNamespace, rounded
from fastreg.models.altered import Masked, withdrawn, wrapped
from fastreg.models.linear import LinearModel
from fastreg.models.ols.plain import Solve
from fastreg.models.ols.plan import ols_plan
from fastreg.models.solved import Solved
from fastreg.models.transforms.whitening import SerialModel, Whitened

_RHO_RANGE = -0.9999, 0.9999
_MAX_TURNS = 1000
_MAX_LEAP = 0.05  # a longer one might pass over the value that plain turns would settle at
_PAIR_MOMENTS = ("starts", "changes", "levels", "cross")


@lru_cache(maxsize=256)
def prais_plan(model: LinearModel, predictors: int) -> Plan:
    """Its results are those of `ols` with precision weights, and "rho"."""
    serial = SerialModel(**vars(replace(model, weight_type="precision")))
    ols = ols_plan(serial, predictors, share_design=False)
    plain, harder = wrapped(ols.stages[0], Whitened), wrapped(ols.stages[1], _unaliased)
    survey, wide_solve = harder.steps[:2]
    stages = (
        Stage((_Pairs(serial),)),
        Stage((_Turn(serial, "turning"),), "turning", _MAX_TURNS),
        Stage((_RowTurn(serial, "turning.rows"),), "turning.rows", _MAX_TURNS),
        Stage((_Conclude(serial), *plain.steps[1:], _BeginWide())),
        Stage((survey, wide_solve, _WideTurn(serial)), "turning.wide", _MAX_TURNS),
        harder,
        Stage((_Report(),)),
    )
    return Plan(stages, (*ols.results, "rho"), ols.precision, ols.width)


def _unaliased(step: Step) -> Step:
    """Whitening magnifies the rounding in x, so the rank is settled once, at rho = 0."""
    return Masked(Whitened(step))


@dataclass(frozen=True)
class _Pairs(Solve):
    """Sum the moments of z - p and p over adjacent rows, and those of rows that begin a run.

    Then choose each fit's way, by how it fares at rho = 0.
    """

    whole_fit = IN_ORDER

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        seen = self.model.observe(xp, data)
        local = seen.measured(xp, self.origin(xp, state))
        columns = join(xp, [seen.one(xp), local.x, local.y])
        if "weights" in data:
            columns = columns * xp.sqrt(seen.weight)
        previous = seen.masked(xp, carried(xp, columns))
        follows = previous[..., :1] > 0.0
        starts = xp.where(follows, 0.0, columns)
        changes = xp.where(follows, columns - previous, 0.0)
        terms: dict[str, Array | Products] = {
            "starts": Products(starts, starts, symmetric=True),
            "changes": Products(changes, changes, symmetric=True),
            "levels": Products(previous, previous, symmetric=True),
            "cross": Products(previous, changes),
            "links": indicator(xp, follows, columns),
        }
        if not self.model.design.intercept:
            terms["variation"] = xp.abs(seen.measured(xp, state["anchor"]).x)
        return terms | self.model.tallies(xp, seen)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        sums = {**sums, "cross": sums["cross"] + sums["cross"].mT}
        gram, links = sum(sums[name] for name in _PAIR_MOMENTS), sums["links"][..., 0]
        ols = super().finish(xp, {**sums, "gram": gram}, state)
        turning = has_estimates(ols["status"]) & ~ols["widen"] & (links > 0.0)
        kept = {**sums, **{name: pack(xp, sums[name]) for name in _PAIR_MOMENTS}}
        kept |= {"gram": pack(xp, gram), "jacobian": sums["log_weight"], "anchor": state["anchor"]}
        kept |= dict.fromkeys(("rho", "step", "pull"), xp.zeros_like(links))
        kept["hard"] = ols["widen"]
        flags = {"turning": turning, "turning.rows": turning & (links < ols["nobs"] - 1.0)}
        return {f"serial.{name}": value for name, value in kept.items()} | flags


@dataclass(frozen=True)
class _Turn(Step):
    """Solve on the whitened moments, and take rho from the residuals."""

    model: LinearModel
    flag: str

    def whitened(self, xp: Namespace, sums: State, state: State) -> tuple[Array, Array]:
        """The packed moments, and the sum of the logarithms of the rows' precisions.

        Pairs treat a gap as a fresh start. In terms of z - p, little cancels as rho nears one.
        """
        starts, changes, levels, cross = (state[f"serial.{name}"] for name in _PAIR_MOMENTS)
        rho = state["serial.rho"][..., None]
        below, above = 1.0 - rho, 1.0 + rho
        gram = starts + (changes * (1.0 / below) + cross + levels * below) * (1.0 / above)
        return gram, state["serial.log_weight"] - state["serial.links"] * xp.log(below * above)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        packed, jacobian = self.whitened(xp, sums, state)
        design, gram = self.model.design, unpack_symmetric(xp, packed)
        origin = Solve(self.model).origin(xp, {"anchor": state["serial.anchor"]})[..., :-1]
        factored = factorise(xp, design, self.model.precision, gram[..., :-1, :-1], origin)
        local = solve(xp, design, factored, gram[..., -1, :]).local
        residual, first = join(xp, [-local, xp.ones_like(jacobian)]), int(not design.intercept)

        def of_residuals(name: str) -> Array:
            moments = unpack_symmetric(xp, state[f"serial.{name}"])[..., first:, first:]
            return xp.sum(matvec(moments, residual) * residual, axis=-1)

        earlier = of_residuals("levels")
        slope = xp.where(earlier > 0.0, 1.0 + 0.5 * of_residuals("cross") / earlier, 0.0)
        fields = _moved(xp, self.model, state, slope, self.flag)
        return fields | {"serial.gram": packed, "serial.jacobian": jacobian}


@dataclass(frozen=True)
class _RowTurn(_Turn):
    """A turn that whitens the rows themselves, which is exact across gaps."""

    whole_fit = IN_ORDER

    def row(self, xp: Namespace, data: Data, state: State) -> Mapping[str, Array | Products]:
        own = {"anchor": state["serial.anchor"], "serial.rho": state["serial.rho"]}
        return Whitened(Solve(self.model)).row(xp, data, own)

    def whitened(self, xp: Namespace, sums: State, state: State) -> tuple[Array, Array]:
        return pack(xp, sums["gram"]), sums["log_weight"]


@dataclass(frozen=True)
class _Conclude(Step):
    """The finish of `ols`, on the whitened moments."""

    model: LinearModel

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        sums = {
            "gram": unpack_symmetric(xp, state["serial.gram"]),
            "nobs": state["serial.nobs"],
            "log_weight": state["serial.jacobian"],
        }
        if not self.model.design.intercept:
            sums["variation"] = state["serial.variation"]
        return Solve(self.model).finish(xp, sums, {"anchor": state["serial.anchor"]})


@dataclass(frozen=True)
class _BeginWide(Step):
    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        widen = state["widen"] | state["serial.hard"]
        return {
            "serial.rho": xp.where(widen, 0.0, state["serial.rho"]),
            "serial.exact": xp.zeros_like(widen, dtype=xp.bool),
            "selected": ~xp.zeros_like(state["serial.anchor"][..., :-1], dtype=xp.bool),
            "widen": widen,
            "turning.wide": widen,
        }


@dataclass(frozen=True)
class _WideTurn(Step):
    """Take rho from the residuals of a wide solve. Those of an exact fit have none."""

    model: LinearModel

    whole_fit = IN_ORDER

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array]:
        xp, solved = WideNamespace(xp), Solved.recall(xp, state, wide=True)
        seen = self.model.observe(xp, data)
        residual = rounded(solved.rows(xp, self.model, seen)[2]) * xp.sqrt(seen.weight)
        previous = seen.masked(xp, carried(xp, residual))
        whitened = self.model.observe(xp, Whitened.rows(data, state))
        terms = {"lagged": previous * residual, "earlier": previous * previous}
        return terms | self.model.tallies(xp, whitened)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        solved = Solved.recall(xp, state, wide=True)
        exact = (state["serial.rho"] == 0.0) & (solved.residual_norm <= state["wide.floor"])
        slope = xp.where(exact, 0.0, sums["lagged"][..., 0] / nonzero(xp, sums["earlier"][..., 0]))
        kept = kept_columns(xp, solved.factor.high)[..., int(self.model.design.intercept) :]
        fields = _moved(xp, self.model, state, slope, "turning.wide")
        fields["log_weight"] = sums["log_weight"][..., 0]
        return fields | {"serial.exact": exact, "selected": kept}


@dataclass(frozen=True)
class _Report(Step):
    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        exact = state["serial.exact"]
        stuck = (state["turning.rows"] | state["turning"]) & ~state["widen"]
        failures = {
            Status.TOO_FEW_ROWS: (state["serial.links"][..., 0] == 0.0) & ~exact,
            Status.NOT_CONVERGED: stuck | state["turning.wide"],
        }
        fields = withdrawn(xp, state["status"], state, failures)
        known = has_estimates(fields["status"]) & ~exact & (state["residual_norm"] > 0.0)
        return fields | {"rho": xp.where(known, state["serial.rho"], math.nan)}


def _moved(
    xp: Namespace, model: LinearModel, state: State, slope: Array, flag: str
) -> dict[str, Array]:
    """Move rho to the slope, or along the secant to where the slopes are heading.

    A turn that would move it too little leaves it, so that it is the one that was solved at.
    """
    rho, precision = state["serial.rho"], model.precision
    pull = clamp(xp, slope, *_RHO_RANGE) - rho
    gain = state["serial.step"] / (state["serial.pull"] - pull)
    leaps = (gain > 0.5) & (xp.abs(gain * pull) < _MAX_LEAP)
    tolerance = 1e-4 if precision.work == 32 else 1e-15 * precision.max_amplification
    moves = xp.abs(pull) > tolerance
    moved = xp.where(moves, clamp(xp, xp.where(leaps, rho + gain * pull, slope), *_RHO_RANGE), rho)
    return {"serial.rho": moved, "serial.step": moved - rho, "serial.pull": pull, flag: moves}
