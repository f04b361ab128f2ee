"""Plans that reduce rows to a `Part`, and that make new parts of old ones."""

from dataclasses import dataclass, replace
from functools import lru_cache

from fastreg.core.arrays import Array, Namespace, join, nonzero
from fastreg.core.least_squares import is_in_range
from fastreg.core.merging import PART_FIELDS, Part
from fastreg.core.moments import Moments
from fastreg.core.precision import Precision
from fastreg.core.seams import Data, Plan, Products, Stage, State, Step
from fastreg.core.wide import Wide, WideNamespace, power_of_two_near, reportable, rounded, widen
from fastreg.models.linear import Anchored, LinearModel
from fastreg.models.moments import Solver, wide_stage

OWN, OTHER = "own.", "other."

_MAX_CANCELLATION = 100  # in centring, which must leave the sums nearly all of their digits


@lru_cache(maxsize=256)
def part_plan(model: LinearModel, predictors: int) -> Plan:
    """Its results are each fit's `Part`, which serves models with an intercept and without."""
    centred = replace(model, design=replace(model.design, intercept=True))
    surveyed = wide_stage(_Keep(centred, model.precision.work))
    if model.design.degree != 1:  # powers lose too much when measured from the edge of their range
        return _plan(model, predictors, surveyed._replace(where=None))
    return _plan(model, predictors, Stage((_FromAnchor(centred, model.precision.work),)), surveyed)


@lru_cache(maxsize=256)
def merge_plan(model: LinearModel, predictors: int) -> Plan:
    """It is given two parts, under the prefixes `OWN` and `OTHER`."""
    precision = model.precision
    return _plan(
        model, predictors, Stage((_Merge(model.design.degree, precision, precision.work),))
    )


@lru_cache(maxsize=256)
def combine_plan(model: LinearModel, predictors: int) -> Plan:
    """It is given a part under the prefix `OWN`, and the "matrix" of `Part.combined`."""
    return _plan(model, predictors, Stage((_Combine(model.precision, model.precision.work),)))


def _plan(model: LinearModel, predictors: int, *stages: Stage) -> Plan:
    width = 2 * (model.design.size(predictors) + 1)  # as the moments are wide
    return Plan(stages, PART_FIELDS, model.precision, width).unrounded()


@dataclass(frozen=True)
class _FromAnchor(Anchored):
    """One pass, from the first row. It sets "widen" if that was far out, or the units extreme."""

    bits: int  # of the arrays that hold a part: a kernel may work in more

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        xp, anchor, seen = WideNamespace(xp), state["anchor"], self.model.observe(xp, data)
        gram = self.model.gram(xp, seen, anchor, xp.ones_like(anchor))
        others = {"travel": xp.abs(gram.right.high[..., 1:]), **self.model.tallies(xp, seen)}
        return {"gram": gram} | {name: widen(xp, term) for name, term in others.items()}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        xp, precision, anchor = WideNamespace(xp), self.model.precision, state["anchor"]
        plain = {name: rounded(total) for name, total in sums.items()}
        weight, totals = plain["gram"][..., 0, :1], plain["gram"][..., 0, 1:]
        squares, means = xp.linalg.diagonal(plain["gram"])[..., 1:], totals / nonzero(xp, weight)
        counts = self.model.counts(plain, weight[..., 0])
        counted = _counts(
            xp, counts["nobs"], counts.get("log_weight", xp.zeros_like(weight[..., 0]))
        )
        unit = power_of_two_near(xp, xp.sqrt(squares / nonzero(xp, weight)))
        part = Part(sums["gram"], counted, anchor, xp.ones_like(anchor))
        part = part.moved(xp, 1, reportable(xp, anchor + means, precision), unit)

        is_near = (squares - totals * means) * _MAX_CANCELLATION >= squares
        sound = xp.all(is_near & is_in_range(xp, precision, plain["travel"], squares), axis=-1)
        finite = xp.all(xp.isfinite(plain["travel"] + weight), axis=-1)
        return part.to_state(xp, self.bits) | {"widen": finite & ~sound}


@dataclass(frozen=True)
class _Keep(Solver):
    bits: int

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        is_empty = rounded(moments.total_weight)[..., None] == 0.0
        squares = xp.linalg.diagonal(rounded(moments.gram))
        of_values = join(xp, [squares[..., 1 : moments.origin.shape[-1]], squares[..., -1:]])
        counts = _counts(xp, moments.nobs, moments.log_weight)
        origin = xp.where(is_empty, 0.0, moments.origin / moments.scale)
        unit = xp.where(of_values == 0.0, 0.0, 1.0 / moments.scale)
        return Part(moments.gram, counts, origin, unit).to_state(xp, self.bits)


@dataclass(frozen=True)
class _Merge(Step):
    degree: int
    precision: Precision
    bits: int

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        xp = WideNamespace(xp)
        first, second = (Part.recall(xp, state, prefix) for prefix in (OWN, OTHER))
        return first.merged(xp, second, self.degree, self.precision).to_state(xp, self.bits)


@dataclass(frozen=True)
class _Combine(Step):
    precision: Precision
    bits: int

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        xp = WideNamespace(xp)
        part = Part.recall(xp, state, OWN).combined(xp, state["matrix"], self.precision)
        return part.to_state(xp, self.bits)


def _counts(xp: Namespace, nobs: Array, log_weight: Array) -> Wide:
    return widen(xp, join(xp, [nobs[..., None], log_weight[..., None]]))
