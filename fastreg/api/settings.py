"""From a checked problem to the settings of a model, and of its result."""

from fastreg.core.design import Design
from fastreg.inputs.problem import Problem
from fastreg.models.linear import LinearModel
from fastreg.results.description import Description


def linear_model(problem: Problem, degree: int = 1) -> LinearModel:
    options, length = problem.options, problem.rows.length
    if not problem.terms:
        raise ValueError("there is nothing to fit: no predictors, and no intercept")
    if options.lags and options.lags >= length:
        raise ValueError(f"lags must be less than the {length} rows, not {options.lags}")
    return LinearModel(
        Design(options.intercept, degree),
        problem.precision,
        None if options.weights is None else options.weight_type,
        options.nan_policy == "omit",
        options.min_rows or 0,
        options.cov_type,
        options.lags or 0,
    )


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
