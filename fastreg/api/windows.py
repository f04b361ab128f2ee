"""One linear fit per row, on the window that ends there."""

from collections.abc import Callable

import numpy as np
from array_api_compat import is_cupy_namespace

from fastreg import engines
from fastreg.api.settings import run_plan
from fastreg.core.arrays import Array, Namespace, float_type
from fastreg.core.checks import as_count
from fastreg.core.seams import Plan, Rows, Stage, State
from fastreg.inputs import windows
from fastreg.inputs.options import Options
from fastreg.inputs.problem import Problem
from fastreg.models import decay
from fastreg.models.linear import LinearModel
from fastreg.models.ols import ols_plan
from fastreg.models.ols_windows import window_plan

SHORT = 16  # rows, up to which fresh fits are quicker than sharing sums


def fit_windows(
    problem: Problem,
    model: LinearModel,
    plan_of: Callable[[LinearModel, int], Plan] | None = None,
) -> dict[str, Array]:
    """The fields of the fits, with batch shape (*lead, rows)."""
    xp, options = problem.library.xp, problem.options
    decays = options.halflife is not None
    rows, given = window_rows(problem, model)
    assert rows.ranges is not None
    solved = decay.weighted(model) if decays else model
    if plan_of is not None:
        plan = plan_of(solved, rows.widths["x"])
    elif model.is_robust or rows.ranges.length.max(initial=0) <= SHORT:
        plan = ols_plan(solved, rows.widths["x"], share_design=False)
    else:
        plan = window_plan(solved, rows.widths["x"])
    fields = run_plan(problem, decay.decayed_plan(plan, model) if decays else plan, rows, given)
    return _at_effective_size(xp, options, model, fields) if decays else fields


def window_rows(problem: Problem, model: LinearModel) -> tuple[Rows, dict[str, Array]]:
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
    if options.engine == "auto" and (xp is np or is_cupy_namespace(xp)):
        plan = Plan((Stage((step,)),), step.results, model.precision)
        scaled: State = engines.run(xp, plan, Rows(spread_over=fields["nobs"].shape), raw)
    else:  # plain operations, which JAX and PyTorch can differentiate
        with np.errstate(all="ignore"):
            scaled = step.finish(xp, {}, raw)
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
