"""Run models that depend on the data only through their moments, in any layout."""

from collections.abc import Callable

from fastreg.api.layouts import run_by_fit
from fastreg.api.settings import run_plan
from fastreg.core.arrays import Array
from fastreg.core.seams import Plan, Rows, State
from fastreg.inputs.problem import Problem
from fastreg.models import decay
from fastreg.models.linear import LinearModel
from fastreg.models.moments import moments_plan, with_sliding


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
    plan_of: Callable[[LinearModel, int], Plan],
    given: State | None = None,
    spread_over: tuple[int, ...] = (),
) -> dict[str, Array]:
    """The results of `plan_of(model, predictors)`, with the batch axes that the user sees.

    `given` has those axes too. If it makes the batch larger, `spread_over` is the new shape.
    """
    xp, options, given = problem.library.xp, problem.options, dict(given or {})
    decays = options.halflife is not None
    plan = plan_of(decay.weighted(model) if decays else model, problem.rows.widths["x"])
    if not options.is_windowed:
        if not spread_over:
            return run_by_fit(problem, plan, given)
        return run_plan(problem, plan, _spread(problem.rows_by_fit, spread_over), given)

    from fastreg.api.windows import SHORT, window_rows

    rows, clock = window_rows(problem, model)
    assert rows.ranges is not None
    if rows.ranges.length.max(initial=0) > SHORT:
        plan = with_sliding(plan)
    if decays:
        plan = decay.decayed_plan(plan, model)._replace(results=plan.results)

    # Engines want windows on the last axis, where the user sees any responses.
    shape = spread_over or batch_shape(problem)
    last = len(shape) - 1
    seen_at = last - problem.has_response_axis
    rows = _spread(rows, (*shape[:seen_at], *shape[seen_at + 1 :], shape[seen_at]))
    given = {name: xp.moveaxis(value, seen_at, last) for name, value in given.items()}
    given |= {name: a[(*[None] * (len(shape) - a.ndim), ...)] for name, a in clock.items()}
    fields = run_plan(problem, plan, rows, given)
    return {name: xp.moveaxis(value, last, seen_at) for name, value in fields.items()}


def stored_moments(problem: Problem, model: LinearModel) -> dict[str, Array]:
    """Each fit's moments, as the `given` of a plan that needs no rows."""
    return run_in_layout(problem, model, moments_plan)


def _spread(rows: Rows, shape: tuple[int, ...]) -> Rows:
    """The same rows under a batch of this shape, which may have further leading axes."""
    lead, ranges = (*[None] * (len(shape) - len(rows.batch_shape)), ...), rows.ranges
    if ranges is not None:
        ranges = ranges._replace(start=ranges.start[lead], length=ranges.length[lead])
    columns = {name: tuple(b[lead] for b in blocks) for name, blocks in rows.columns.items()}
    return Rows(columns, ranges, shape)
