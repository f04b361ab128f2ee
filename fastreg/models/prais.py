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

from fastreg.core.arrays import Array, Namespace, float_type, indicator, join, matvec, nonzero
from fastreg.core.least_squares import factorise, kept_columns, solve
from fastreg.core.seams import Data, Plan, Products, Stage, State, Step
from fastreg.core.status import Status, has_estimates
from fastreg.core.triangle import pack, unpack_symmetric
from fastreg.core.wide import WideNamespace, rounded
from fastreg.models.altered import Masked, withdrawn, wrapped
from fastreg.models.linear import LinearModel
from fastreg.models.ols import Solve, ols_plan
from fastreg.models.solved import Solved
from fastreg.models.whitening import SerialModel, Whitened, shifted

_MAX_RHO = 0.9999
_MAX_TURNS = 1000


@lru_cache(maxsize=256)
def prais_plan(model: LinearModel, predictors: int) -> Plan:
    """Its results are those of `ols` with precision weights, and "rho"."""
    serial = SerialModel(**vars(replace(model, weight_type="precision")))
    ols = ols_plan(serial, predictors, share_design=False)
    plain, harder = wrapped(ols.stages[0], Whitened), wrapped(ols.stages[1], _unaliased)
    survey, wide_solve = harder.steps[:2]
    stages = (
        Stage((_Pairs(serial), _WhitenPairs(), _Begin(serial))),
        Stage((_WhitenPairs(), _Turn(serial, "turning")), "turning", _MAX_TURNS),
        Stage((_WhitenRows(serial), _Turn(serial, "turning.rows")), "turning.rows", _MAX_TURNS),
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
    """Sum the moments of [z - p, p] over adjacent rows, and those of rows that begin a run."""

    whole_fit = True

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        seen = self.model.observe(xp, data)
        local = seen.measured(xp, self.origin(xp, state))
        columns = join(xp, [seen.one(xp), local.x, local.y])
        if "weights" in data:
            columns = columns * xp.sqrt(seen.weight)
        previous, follows = shifted(xp, columns), seen.used & shifted(xp, seen.used)
        pairs = xp.where(follows, join(xp, [columns - previous, previous]), 0.0)
        starts = xp.where(follows, 0.0, columns)
        terms: dict[str, Array | Products] = {
            "pairs": Products(pairs, pairs, symmetric=True),
            "starts": Products(starts, starts, symmetric=True),
            "links": indicator(xp, follows, columns),
        }
        if not self.model.design.intercept:
            terms["variation"] = xp.abs(seen.measured(xp, state["anchor"]).x)
        return terms | self.model.tallies(xp, seen)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        packed = {name: pack(xp, sums[name]) for name in ("pairs", "starts")}
        kept = {**sums, **packed, "anchor": state["anchor"]}
        rho = xp.zeros_like(sums["pairs"][..., 0, 0])
        return {f"serial.{name}": value for name, value in kept.items()} | {"serial.rho": rho}


@dataclass(frozen=True)
class _WhitenPairs(Step):
    """The whitened moments, from those of pairs, which treat a gap as a fresh start.

    In terms of z - p, little cancels as rho nears one.
    """

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        pairs, starts = (unpack_symmetric(xp, state[f"serial.{n}"]) for n in ("pairs", "starts"))
        size, rho = starts.shape[-1], state["serial.rho"][..., None, None]
        changes, cross = pairs[..., :size, :size], pairs[..., size:, :size]
        levels = cross + cross.mT + pairs[..., size:, size:] * (1.0 - rho)
        gram = starts + (changes * (1.0 / (1.0 - rho)) + levels) * (1.0 / (1.0 + rho))
        spent = state["serial.links"] * xp.log((1.0 - rho) * (1.0 + rho))[..., 0]
        jacobian = state["serial.log_weight"] - spent
        return {"serial.gram": pack(xp, gram), "serial.jacobian": jacobian}


@dataclass(frozen=True)
class _WhitenRows(Step):
    """The whitened moments, exactly."""

    model: LinearModel

    whole_fit = True

    def row(self, xp: Namespace, data: Data, state: State) -> Mapping[str, Array | Products]:
        own = {"anchor": state["serial.anchor"], "serial.rho": state["serial.rho"]}
        return Whitened(Solve(self.model)).row(xp, data, own)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return {"serial.gram": pack(xp, sums["gram"]), "serial.jacobian": sums["log_weight"]}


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
class _Begin(_Conclude):
    """Choose each fit's way, by how it fares at rho = 0."""

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        ols, links = super().finish(xp, sums, state), state["serial.links"][..., 0]
        turning = has_estimates(ols["status"]) & ~ols["widen"] & (links > 0.0)
        has_gaps = links < ols["nobs"] - 1.0
        return {"serial.hard": ols["widen"], "turning": turning, "turning.rows": turning & has_gaps}


@dataclass(frozen=True)
class _Turn(Step):
    """Solve on the whitened moments, and take rho from the residuals."""

    model: LinearModel
    flag: str

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        design, gram = self.model.design, unpack_symmetric(xp, state["serial.gram"])
        origin = Solve(self.model).origin(xp, {"anchor": state["serial.anchor"]})[..., :-1]
        factored = factorise(xp, design, self.model.precision, gram[..., :-1, :-1], origin)
        weights = _residual_weights(xp, solve(xp, design, factored, gram[..., -1, :]).local)
        first, size = int(not design.intercept), gram.shape[-1]
        products = matvec(unpack_symmetric(xp, state["serial.pairs"])[..., size + first :], weights)
        change = xp.sum(products[..., first:size] * weights, axis=-1)
        earlier = xp.sum(products[..., size + first :] * weights, axis=-1)
        slope = xp.where(earlier > 0.0, 1.0 + change / earlier, 0.0)
        return _moved(xp, self.model, state, slope, self.flag)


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

    whole_fit = True

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array]:
        xp, solved = WideNamespace(xp), Solved.recall(xp, state, wide=True)
        seen = self.model.observe(xp, data)
        root = xp.sqrt(seen.weight)
        residual = rounded(solved.rows(xp, self.model, seen)[2]) * root
        previous = xp.where(seen.used, shifted(xp, residual), 0.0)
        slopes = rounded(solved.local)[..., int(self.model.design.intercept) :]
        parts = _residual_weights(xp, slopes) * solved.scale
        size = xp.abs(seen.masked(xp, seen.values(xp))) @ xp.abs(parts)[..., None] * root
        whitened = self.model.observe(xp, Whitened.rows(data, state))
        return self.model.tallies(xp, whitened) | {
            "lagged": previous * residual,
            "earlier": previous * previous,
            "squares": residual * residual,
            "size": size * size,
        }

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        precision, first = self.model.precision, int(self.model.design.intercept)
        noise = float(xp.finfo(float_type(xp, precision.result)).eps)
        exact = sums["squares"][..., 0] <= noise**2 * sums["size"][..., 0]
        slope = xp.where(exact, 0.0, sums["lagged"][..., 0] / nonzero(xp, sums["earlier"][..., 0]))
        kept = kept_columns(xp, Solved.recall(xp, state, wide=True).factor.high)[..., first:]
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
    """A turn that would move rho too little leaves it, so that it is the one that was solved at."""
    rho = xp.where(slope > _MAX_RHO, _MAX_RHO, xp.where(slope < -_MAX_RHO, -_MAX_RHO, slope))
    precision = model.precision
    tolerance = 1e-4 if precision.work == 32 else 1e-15 * precision.max_amplification
    moves = xp.abs(rho - state["serial.rho"]) > tolerance
    return {"serial.rho": xp.where(moves, rho, state["serial.rho"]), flag: moves}


def _residual_weights(xp: Namespace, coefficients: Array) -> Array:
    """What combines the columns and y into the residual."""
    return join(xp, [-coefficients, xp.sum(coefficients[..., :0], axis=-1)[..., None] + 1.0])
