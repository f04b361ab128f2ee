"""One pass over the rows, a search on their moments, and the chosen model's fit from the same.

Only robust errors, and chosen models that need wide numbers, go back to the rows.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

from fastreg.core.arrays import Namespace, join
from fastreg.core.cholesky import kept_columns
from fastreg.core.derivative import Derivative
from fastreg.core.moments import Moments
from fastreg.core.seams import Plan, Stage, State, Step
from fastreg.core.status import Status, has_estimates
from fastreg.core.triangle import pack, unpack_lower, unpack_symmetric
from fastreg.models.altered import Masked, withdrawn, wrapped
from fastreg.models.moments import FromRows, Solver, wide_stage
from fastreg.models.ols.plain import Solve
from fastreg.models.ols.plan import ols_plan
from fastreg.models.selection.search import Search

_COUNTS = ("nobs", "log_weight")


@lru_cache(maxsize=256)
def selection_plan(search: Search, predictors: int) -> Plan:
    """Its results are those of `ols`, in which a column left out is aliased, and "selected"."""
    model, wide = search.model, replace(search, wide=True)
    ols = ols_plan(model, predictors, share_design=False)
    plain, harder = (wrapped(stage, Masked) for stage in ols.stages)
    searches = [Stage((s,), s.flag, s.rounds) for s in (search, wide) if s.candidates.terms]
    later = (
        wide_stage(_Begin(model, wide)),
        *searches,
        Stage((_Conclude(search), *plain.steps[1:])),
        harder,
        Stage((_Report(search),)),
    )
    assert ols.derivative is not None
    return ols._replace(
        stages=(Stage((_Gather(model, solver=_Begin(model, search)),)), *later),
        sliding=(Stage((_SlidingGather(model, solver=_Begin(model, search)),)), *later),
        results=(*ols.results, "selected"),
        derivative=Derivative(wrapped(Stage(ols.derivative.steps), Masked).steps),
    )


@dataclass(frozen=True)
class _Begin(Solver):
    search: Search

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        goes_on = xp.full_like(moments.nobs, len(self.search.candidates.terms)) > 0.0
        return self.search.begin(xp, moments) | {self.search.flag: goes_on}


@dataclass(frozen=True)
class _Gather(FromRows):
    """Keep the sums, and begin a search or set "widen", as the model of all columns fares."""

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        begun, full = super().finish(xp, sums, state), Solve(self.model).finish(xp, sums, state)
        # Every criterion needs a residual degree of freedom in every model.
        size = float(full["coef"].shape[-1])
        usable = has_estimates(full["status"]) & (begun["search.nobs"] > size)
        kept = {**sums, "gram": pack(xp, sums["gram"]), "anchor": state["anchor"]}
        return {
            **begun,
            **{name: full[name] for name in _COUNTS if name in full},
            **{f"sums.{name}": kept[name] for name in (*_summed(self), "anchor")},
            "search.usable": usable,
            "search.nonfinite": full["status"] == int(Status.NONFINITE),
            "widen": usable & full["widen"],
            "searching": begun["searching"] & usable & ~full["widen"],
            "searching.wide": xp.zeros_like(usable, dtype=xp.bool),
        }


@dataclass(frozen=True)
class _SlidingGather(_Gather):
    slides = True


@dataclass(frozen=True)
class _Conclude(Step):
    """The finish of `ols`, on the sums that it would have had from the selected columns."""

    search: Search

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        usable, solve = state["search.usable"][..., None], Solve(self.search.model)
        selected = self.search.candidates.selected(xp, state["search.chosen"] & usable, usable)
        always = ~xp.zeros_like(usable, dtype=xp.bool)
        used = join(xp, [always, selected, always])
        gram = unpack_symmetric(xp, state["sums.gram"])
        sums = {name: state[f"sums.{name}"] for name in _summed(solve)}
        sums["gram"] = xp.where(used[..., :, None] & used[..., None, :], gram, 0.0)
        anchor = xp.where(used[..., 1:], state["sums.anchor"], 0.0)
        fields = solve.finish(xp, sums, {"anchor": anchor})
        fields = {name: value for name, value in fields.items() if name not in _COUNTS}
        return fields | {"selected": selected, "widen": fields["widen"] & usable[..., 0]}


@dataclass(frozen=True)
class _Report(Step):
    """Only a selected column makes a fit deficient."""

    search: Search

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        kept = kept_columns(xp, unpack_lower(xp, state["factor"]))
        aliased = state["selected"] & ~kept[..., int(self.search.model.design.intercept) :]
        is_whole = has_estimates(state["status"]) & ~xp.any(aliased, axis=-1)
        status = xp.where(is_whole, int(Status.OK), state["status"])
        status = xp.where(state["search.nonfinite"], int(Status.NONFINITE), status)
        failures = {
            Status.TOO_FEW_ROWS: ~state["search.usable"],
            Status.NOT_CONVERGED: state["searching"] | state["searching.wide"],
        }
        return withdrawn(xp, status, state, failures)


def _summed(solve: Solve) -> list[str]:
    model = solve.model
    counts = _COUNTS if model.weight_type == "precision" else ()
    return ["gram", *counts, *["variation"] * (not model.design.intercept)]
