"""Run a model in whichever layout a call asks for."""

from collections.abc import Callable

from fastreg.api.settings import run_plan, spread
from fastreg.core.arrays import Array
from fastreg.core.seams import Plan, State
from fastreg.inputs.problem import Problem
from fastreg.models.linear import LinearModel
from fastreg.models.ols.plan import ols_plan

type PlanOf = Callable[[LinearModel, int], Plan]
"""A model's plan, for so many predictors."""


def batch_shape(problem: Problem) -> tuple[int, ...]:
    """The batch axes that the user sees."""
    shape = problem.rows.batch_shape
    if problem.options.is_windowed:
        rows = problem.rows.length
        return (rows, *shape) if problem.has_response_axis else (*shape, rows)
    return problem.rows_by_fit.batch_shape if problem.layout.keys else shape


def run_in_layout(
    problem: Problem,
    model: LinearModel,
    plan_of: PlanOf,
    given: State | None = None,
    spread_over: tuple[int, ...] = (),
) -> dict[str, Array]:
    """The plan's results in any layout, windows too, with the batch axes that the user sees.

    `given` has those axes too. If it makes the batch larger, `spread_over` is the new shape.
    """
    if problem.options.is_windowed:
        from fastreg.api.windows import run_windows

        shape = spread_over or batch_shape(problem)
        return run_windows(problem, model, plan_of, given or {}, shape)
    plan = plan_of(model, problem.rows.widths["x"])
    if spread_over:
        return run_plan(problem, plan, spread(problem.rows_by_fit, spread_over), given or {})
    return run_by_fit(problem, plan, given)


def run_by_fit(problem: Problem, plan: Plan, given: State | None = None) -> dict[str, Array]:
    """Run any plan on stacked, shared or grouped rows. `given` has the batch axes of the result."""
    given = given or {}
    only_reordered = problem.layout.runs is not None and not problem.layout.keys
    if only_reordered:
        given = {name: value[None, ...] for name, value in given.items()}
    fields = run_plan(problem, plan, problem.rows_by_fit, given)
    return {name: value[0, ...] for name, value in fields.items()} if only_reordered else fields


def estimate(problem: Problem, model: LinearModel) -> dict[str, Array]:
    """The fields of `ols`."""

    def plan_of(model: LinearModel, predictors: int) -> Plan:
        if not problem.options.is_windowed:
            return ols_plan(model, predictors, share_design=problem.shares_design)
        from fastreg.models.ols.windows import window_plan

        return window_plan(model, predictors)

    return run_in_layout(problem, model, plan_of)
