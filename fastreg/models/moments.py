"""Steps that sum the moments as `ols` does, and hand them to any `Solver`."""

from dataclasses import dataclass, field
from functools import lru_cache

from fastreg.core.arrays import Array, Namespace, nonzero
from fastreg.core.derivative import Derivative
from fastreg.core.least_squares import is_in_range
from fastreg.core.moments import STORED_FIELDS, Moments
from fastreg.core.seams import Data, Plan, Products, Stage, State, Step
from fastreg.core.wide import WideNamespace, rounded, widen
from fastreg.models.linear import Anchored, LinearModel, has_constant
from fastreg.models.ols.plain import Solve
from fastreg.models.ols.wide import Survey, WideSolve

_MAX_CANCELLATION = 1e3  # in the centring of moments that are stored


@dataclass(frozen=True)
class Solver:
    """What a model makes of each fit's moments. This one only stores them."""

    model: LinearModel

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        """The entries of the state to write. Under `FromWideRows`, `moments.gram` is wide."""
        return moments.to_state(xp)


@dataclass(frozen=True)
class FromRows(Solve):
    """Solve in the pass that sums the moments."""

    solver: Solver = field(kw_only=True)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        origin = self.origin(xp, state)
        moments = _moments(xp, self.model, sums, origin, xp.ones_like(origin), state["anchor"])
        return self.solver.solve(xp, moments, state)


@dataclass(frozen=True)
class FromWideRows(WideSolve, Anchored):
    """Solve on wide moments, in the units that a `Survey` has chosen."""

    solver: Solver = field(kw_only=True)

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        plain = Solve(self.model).row(xp, data, state)
        others = {name: widen(xp, term) for name, term in plain.items() if name != "gram"}
        return others | super().row(xp, data, state)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        xp, origin, scale = WideNamespace(xp), state["wide.origin"], state["wide.scale"]
        sums = {name: total if name == "gram" else rounded(total) for name, total in sums.items()}
        moments = _moments(xp, self.model, sums, origin, scale, state["anchor"])
        return self.solver.solve(xp, moments, state)


@dataclass(frozen=True)
class FromState(Step):
    """Solve on stored moments, without the rows."""

    solver: Solver

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return self.solver.solve(xp, Moments.recall(xp, state), state)


@dataclass(frozen=True)
class _Sliding(FromRows):
    slides = True


@dataclass(frozen=True)
class _Recentred(FromRows):
    """Measures from the means that a `Survey` has found."""

    def origin(self, xp: Namespace, state: State) -> Array:
        return state["wide.origin"] / state["wide.scale"]


@dataclass(frozen=True)
class _Store(Solver):
    """Also sets "recentre" where the first row, being of little weight, lay far from the rest."""

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        squares = xp.linalg.diagonal(moments.gram)[..., 1:]
        left = xp.linalg.diagonal(moments.scatter(xp, about_means=self.model.design.intercept))
        far = xp.any(left * _MAX_CANCELLATION < squares, axis=-1)
        return {**moments.to_state(xp), "recentre": far}


def storing_stages(model: LinearModel) -> tuple[Stage, ...]:
    """They leave moments that `Moments.recall` and `FromState` read."""
    again = Survey(model), _Recentred(model, solver=Solver(model))
    return Stage((FromRows(model, solver=_Store(model)),)), Stage(again, "recentre")


def wide_stage(solver: Solver) -> Stage:
    """Solve again from the rows, on wide numbers, where the solver has set "widen"."""
    return Stage((Survey(solver.model), FromWideRows(solver.model, solver=solver)), "widen")


@lru_cache(maxsize=256)
def moments_plan(model: LinearModel, predictors: int) -> Plan:
    """Its results, as `given`, are the stored moments of another plan. They have no derivative."""
    sizes = model.precision, predictors + 2
    return Plan(storing_stages(model), STORED_FIELDS, *sizes, derivative=Derivative(())).unrounded()


def with_sliding(plan: Plan) -> Plan:
    """The same plan, in which windows share the sums of its first step if that is `FromRows`."""
    first, *later = plan.stages
    step, *others = first.steps
    if type(step) is not FromRows:
        return plan
    sliding = first._replace(steps=(_Sliding(step.model, solver=step.solver), *others))
    return plan._replace(sliding=(sliding, *later))


def has_sound_range(xp: Namespace, model: LinearModel, moments: Moments) -> Array:
    """Whether no column's squares overflowed or underflowed."""
    gram = rounded(moments.gram)
    traces = xp.sum(xp.abs(gram), axis=-1)
    return xp.all(is_in_range(xp, model.precision, traces, xp.linalg.diagonal(gram)), axis=-1)


def _moments(
    xp: Namespace, model: LinearModel, sums: State, origin: Array, scale: Array, anchor: Array
) -> Moments:
    gram, totals = sums["gram"], rounded(sums["gram"][..., 0])
    counts = model.counts(sums, totals[..., 0])
    nobs = rows = counts["nobs"]
    log_weight = counts.get("log_weight", xp.zeros_like(nobs))
    if "decay" in sums:  # scale it to add up to the effective sample size
        factor = nonzero(xp, sums["decay"][..., 0]) / nonzero(xp, sums["decay"][..., 1])
        gram = gram * factor[..., None, None]
        nobs, log_weight = sums["decay"][..., 0] * factor, log_weight * factor
    centred = has_constant(xp, model, sums, anchor)
    finite = xp.all(xp.isfinite(totals), axis=-1)
    return Moments(gram, origin, scale, nobs, log_weight, finite, rows, centred)
