"""From a checked problem to the settings of a model, of its run, and of its result."""

from dataclasses import replace

from fastreg import engines
from fastreg.core.arrays import Array
from fastreg.core.design import Design
from fastreg.core.precision import Precision
from fastreg.core.seams import Plan, Rows, State
from fastreg.inputs.options import Options
from fastreg.inputs.problem import Problem
from fastreg.models.linear import LinearModel
from fastreg.results.base.description import Description


def linear_model(problem: Problem, degree: int = 1) -> LinearModel:
    options, length = problem.options, problem.rows.length
    if not problem.terms:
        raise ValueError("there is nothing to fit: no predictors, and no intercept")
    if options.lags and options.lags >= length:
        raise ValueError(f"lags must be less than the {length} rows, not {options.lags}")
    model = model_of(options, problem.precision, degree)
    return replace(model, clusters_in_order=True) if problem.layout.by_cluster else model


def model_of(options: Options, precision: Precision, degree: int = 1) -> LinearModel:
    return LinearModel(
        Design(options.intercept, degree),
        precision,
        None if options.weights is None else options.weight_type,
        options.nan_policy == "omit",
        options.min_rows or 0,
        options.cov_type,
        options.lags or 0,
    )


def run_plan(problem: Problem, plan: Plan, rows: Rows, given: State) -> dict[str, Array]:
    """Run on the engine and the device that the call asks for."""
    options = problem.options
    if problem.moments is not None:
        from fastreg.models.replay import without_rows

        plan, rows, given = without_rows(plan, rows, given, problem.moments)
    return engines.run(
        problem.library.xp,
        plan,
        rows,
        given,
        portable=options.engine == "portable",
        progress=options.progress,
        device=options.device,
    )


def spread(rows: Rows, shape: tuple[int, ...]) -> Rows:
    """The same rows under a batch of this shape, which may have further leading axes."""
    lead, ranges = (*[None] * (len(shape) - len(rows.batch_shape)), ...), rows.ranges
    if ranges is not None:
        ranges = ranges._replace(start=ranges.start[lead], length=ranges.length[lead])
    columns = {name: tuple(b[lead] for b in blocks) for name, blocks in rows.columns.items()}
    return Rows(columns, ranges, shape)


def describe(problem: Problem, model: LinearModel, *, one_predictor: bool = False) -> Description:
    return Description(
        model.design,
        problem.terms,
        one_predictor,
        model.weight_type,
        model.cov_type,
        model.lags,
        problem.labels(),
        problem.source,
        problem.dates,
    )
