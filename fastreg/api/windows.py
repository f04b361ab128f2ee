"""One fit per row, on the window that ends there."""

from collections.abc import Callable

import numpy as np

from fastreg import engines
from fastreg.api.settings import run_plan, spread
from fastreg.core.arrays import Array, Namespace, float_type, with_axes
from fastreg.core.checks import as_count
from fastreg.core.seams import Plan, Rows, Stage, State
from fastreg.inputs import windows
from fastreg.inputs.options import Options
from fastreg.inputs.problem import Problem
from fastreg.models import decay
from fastreg.models.linear import LinearModel
from fastreg.models.moments import with_sliding

SHORT = 16  # rows, up to which fresh fits are quicker than sharing sums


def run_windows(
    problem: Problem,
    model: LinearModel,
    plan_of: Callable[[LinearModel, int], Plan],
    given: State,
    shape: tuple[int, ...],
) -> dict[str, Array]:
    """The plan's results. They and `given` have the batch `shape` that the user sees."""
    xp, decays = problem.library.xp, problem.options.halflife is not None
    rows, clock = _window_rows(problem, model)
    assert rows.ranges is not None
    plan = plan_of(decay.weighted(model) if decays else model, rows.widths["x"])
    is_short = rows.ranges.length.max(initial=0) <= SHORT
    plan = plan._replace(sliding=()) if is_short else with_sliding(plan)
    # Solvers get moments of the effective size. The fields of `ols` are scaled to it afterwards.
    rescales = decays and "stderr" in plan.results
    if decays:
        decayed = decay.decayed_plan(plan, model)
        plan = decayed if rescales else decayed._replace(results=plan.results)

    # Engines want windows on the last axis, where the user sees any responses.
    last = len(shape) - 1
    seen_at = last - problem.has_response_axis
    rows = spread(rows, (*shape[:seen_at], *shape[seen_at + 1 :], shape[seen_at]))
    given = {name: xp.moveaxis(value, seen_at, last) for name, value in given.items()}
    given |= {name: with_axes(a, len(shape)) for name, a in clock.items()}
    fields = run_plan(problem, plan, rows, given)
    if rescales:
        fields = _at_effective_size(xp, problem.options, model, fields)
    return {name: xp.moveaxis(value, last, seen_at) for name, value in fields.items()}


def _window_rows(problem: Problem, model: LinearModel) -> tuple[Rows, dict[str, Array]]:
    """Each window's rows, and what a decayed plan must be given."""
    xp, rows, options = problem.library.xp, problem.rows, problem.options
    window = windows.parse_window(options.window)
    halflife = windows.parse_halflife(options.halflife)
    gap = as_count("gap", options.gap)
    _check_reach(model, window, halflife)
    line = windows.Timeline(rows.length, problem.groups, problem.time)
    bounds = windows.window_bounds(line, window, gap, partial=options.min_rows is not None)

    lead = (None,) * len(rows.batch_shape)
    columns = {
        name: tuple(block[..., None, :, :] for block in blocks)
        for name, blocks in rows.columns.items()
    }
    given = {}
    if halflife is None:
        ranges = windows.rolling_ranges(line, *bounds)
    else:
        reach = decay.horizon(model.precision)
        ranges, clock = windows.decaying_ranges(line, *bounds, halflife, decay.ERA, reach)
        dtype = float_type(np, model.precision.work)
        era, phase, now = (
            xp.asarray(values.astype(dtype, copy=False)[lead], device=problem.library.device)
            for values in clock
        )
        columns |= {"era": (era[..., None, :, None],), "phase": (phase[..., None, :, None],)}
        given = {"era": now}

    ranges = ranges._replace(start=ranges.start[lead], length=ranges.length[lead])
    return Rows(columns, ranges), given


def _at_effective_size(
    xp: Namespace, options: Options, model: LinearModel, fields: State
) -> dict[str, Array]:
    step, raw = decay.AtEffectiveSize(model), {f"raw.{name}": a for name, a in fields.items()}
    plan, shape = Plan((Stage((step,)),), step.results, model.precision), fields["nobs"].shape
    scaled = engines.finish(xp, plan, raw, shape, portable=options.engine == "portable")
    return {name: value for name, value in fields.items() if name not in decay.INTERIM} | {**scaled}


def _check_reach(
    model: LinearModel,
    window: int | windows.Duration | None,
    halflife: float | windows.Duration | None,
) -> None:
    """Refuse what no window could satisfy."""
    if model.weight_type == "frequency":
        if halflife is not None and model.is_robust:
            raise ValueError(
                f"cov_type={model.cov_type!r} cannot combine halflife with frequency weights; "
                "use classical errors, or repeat the rows and give them a time"
            )
        return
    if isinstance(window, int) and model.min_rows > window:
        raise ValueError(f"min_rows must be at most the window of {window}, not {model.min_rows}")
    if isinstance(window, int) and model.lags >= window:
        raise ValueError(f"lags must be less than the window of {window}, not {model.lags}")
    reach = decay.horizon(model.precision)
    if isinstance(halflife, float) and model.min_rows > reach * halflife:
        raise ValueError(
            f"min_rows must be at most {reach * halflife:g}, not {model.min_rows}: "
            f"rows are forgotten after {reach} half-lives"
        )
