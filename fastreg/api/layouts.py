"""Run a linear model in whichever layout a call asks for."""

from collections.abc import Callable

from fastreg.api.settings import run_plan
from fastreg.core.arrays import Array
from fastreg.core.seams import Plan, State
from fastreg.inputs.problem import Problem
from fastreg.models.linear import LinearModel
from fastreg.models.ols import ols_plan


def estimate(
    problem: Problem, model: LinearModel, plan_of: Callable[[LinearModel, int], Plan] | None = None
) -> dict[str, Array]:
    """The fields of the fits, with the batch axes that the user sees.

    `plan_of(model, predictors)` stands in for the plan of `ols`, and has all of its results.
    """
    xp, options = problem.library.xp, problem.options
    if options.is_windowed:
        from fastreg.api.windows import fit_windows

        fields = fit_windows(problem, model, plan_of)
        if problem.has_response_axis:
            return {name: xp.moveaxis(value, 0, 1) for name, value in fields.items()}
        return fields

    if plan_of is not None:
        return run_by_fit(problem, plan_of(model, problem.rows.widths["x"]))
    plan = ols_plan(model, problem.rows.widths["x"], share_design=problem.shares_design)
    return run_by_fit(problem, plan)


def run_by_fit(problem: Problem, plan: Plan, given: State | None = None) -> dict[str, Array]:
    """Run any plan on stacked, shared or grouped rows. `given` has the batch axes of the result."""
    given = given or {}
    only_reordered = problem.layout.runs is not None and not problem.layout.keys
    if only_reordered:
        given = {name: value[None, ...] for name, value in given.items()}
    fields = run_plan(problem, plan, problem.rows_by_fit, given)
    return {name: value[0, ...] for name, value in fields.items()} if only_reordered else fields
