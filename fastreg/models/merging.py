"""Plans that reduce rows to a `Part`, and that make new parts of old ones."""

from dataclasses import dataclass, replace
from functools import lru_cache

from fastreg.core.arrays import Namespace, join
from fastreg.core.merging import PART_FIELDS, Part
from fastreg.core.moments import Moments
from fastreg.core.precision import Precision
from fastreg.core.seams import Plan, Stage, State, Step
from fastreg.core.wide import WideNamespace, rounded, widen
from fastreg.models.linear import LinearModel
from fastreg.models.moments import Solver, wide_stage

OWN, OTHER = "own.", "other."


@lru_cache(maxsize=256)
def part_plan(model: LinearModel, predictors: int) -> Plan:
    """Its results are each fit's `Part`, which serves models with an intercept and without."""
    centred = replace(model, design=replace(model.design, intercept=True))
    return _plan(model, predictors, *wide_stage(_Keep(centred, model.precision.work)).steps)


@lru_cache(maxsize=256)
def merge_plan(model: LinearModel, predictors: int) -> Plan:
    """It is given two parts, under the prefixes `OWN` and `OTHER`."""
    precision = model.precision
    return _plan(model, predictors, _Merge(model.design.degree, precision, precision.work))


@lru_cache(maxsize=256)
def combine_plan(model: LinearModel, predictors: int) -> Plan:
    """It is given a part under the prefix `OWN`, and the "matrix" of `Part.combined`."""
    return _plan(model, predictors, _Combine(model.precision, model.precision.work))


def _plan(model: LinearModel, predictors: int, *steps: Step) -> Plan:
    width = 2 * (model.design.size(predictors) + 1)  # as the moments are wide
    return Plan((Stage(steps),), PART_FIELDS, model.precision, width).unrounded()


@dataclass(frozen=True)
class _Keep(Solver):
    bits: int  # of the arrays that hold a part: a kernel may work in more

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        is_empty = rounded(moments.total_weight)[..., None] == 0.0
        squares = xp.linalg.diagonal(rounded(moments.gram))
        of_values = join(xp, [squares[..., 1 : moments.origin.shape[-1]], squares[..., -1:]])
        counts = join(xp, [moments.nobs[..., None], moments.log_weight[..., None]])
        origin = xp.where(is_empty, 0.0, moments.origin / moments.scale)
        unit = xp.where(of_values == 0.0, 0.0, 1.0 / moments.scale)
        return Part(moments.gram, widen(xp, counts), origin, unit).to_state(xp, self.bits)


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
