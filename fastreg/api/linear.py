"""Linear least squares."""

from dataclasses import replace
from typing import Any, Unpack

from fastreg.api.cubes import over_cubes
from fastreg.api.layouts import estimate
from fastreg.api.levels import checked
from fastreg.api.settings import describe, linear_model
from fastreg.core.checks import as_count
from fastreg.inputs.options import LinearOptions, parse_options
from fastreg.inputs.problem import Problem, prepare
from fastreg.inputs.terms import plain_terms
from fastreg.results.linear import LinearFit, LineFit

MAX_DEGREE = 30


@over_cubes
def ols(X: Any, y: Any, **options: Unpack[LinearOptions]) -> LinearFit:
    """Ordinary or weighted least squares, one fit per leading index.

    Args:
        X: Predictors (..., n, k). A 1-D array is one predictor, and None fits the intercept alone.
            Also a formula such as "y ~ x1 + x2", or a data frame of predictors.
        y: Responses (..., n). Leading axes broadcast, so (n, k) with (m, n) shares one design.
            With a formula, the data frame; the options below may then name its columns.
        intercept: Whether to add a constant, as the first coefficient. True by default.
        weights: One per row, (..., n). A row of weight 0 is not counted.
        weight_type: "precision" (inverse variances, the default) or "frequency" (row counts).
        nan_policy: "omit" (the default) drops a row with a missing value from that fit alone;
            also "propagate" and "raise".
        min_rows: Usable rows that a fit needs, if more than it has coefficients.
        cov_type: "classical", "HC0" to "HC3", "HAC" with `lags=`, or "cluster" with `cluster=`.
        by: A key for each row, or a tuple of such. It gives one fit per group, on a first axis.
        window: A count of rows, "expanding" or a duration such as "90d": one fit per input row.
        gap: How many rows before its own a window ends.
        halflife: The rows, or the duration, over which a row's weight in a window halves.
        time: Orders the rows of each group, for windows and HAC. By default, input order does.
        responses: With a formula such as "~ x", the columns to fit, on a last batch axis.
        dim: With xarray DataArrays, the dimension of the rows. The others are batch axes.
        term_dim: The dimension of X that holds the predictors, if X alone has several.
        device: "gpu" streams host arrays through the GPU. By default, fits run where the data lie.
        engine: "auto", or "portable" for array-API operations only.
        progress: A bar: True, False, or by default on a terminal after two seconds.

    >>> fit = ols([0, 1, 2, 3], [[1, 3, 2, 5], [0, 2, 4, 6]])
    >>> fit.coef
    array([[1.1, 1.1],
           [0. , 2. ]])
    """
    return _fit(LinearFit, prepare(X, y, parse_options("ols", options)))


@over_cubes
def linregress(x: Any, y: Any, **options: Unpack[LinearOptions]) -> LineFit:
    """A straight line through each `x` and `y`, both (..., n). The options are those of `ols`.

    >>> float(linregress([0, 1, 2, 3], [1, 3, 2, 5]).slope.round(12))
    1.1
    """
    problem = prepare(x, y, parse_options("linregress", options), one_predictor=True)
    _single_predictor("linregress", problem)
    return _fit(LineFit, problem, one_predictor=True)


@over_cubes
def polyfit(x: Any, y: Any, degree: int, **options: Unpack[LinearOptions]) -> LinearFit:
    """A polynomial in `x`, lowest power first. The options are those of `ols`.

    It centres `x` before taking powers, so raw years and timestamps fit and predict accurately.

    >>> polyfit([0, 1, 2, 3], [1, 2, 5, 10], 2).coef
    array([1., 0., 1.])
    """
    parsed, degree = parse_options("polyfit", options), as_count("degree", degree, most=MAX_DEGREE)
    problem = prepare(x, y, parsed, one_predictor=True)
    name = _single_predictor("polyfit", problem)
    names = tuple(name if power == 1 else f"{name}^{power}" for power in range(1, degree + 1))
    terms = plain_terms(names, intercept=problem.options.intercept)
    problem = problem._replace(terms=terms, baselines=(), levels=None)
    return _fit(LinearFit, problem, degree, one_predictor=True)


def _single_predictor(model: str, problem: Problem) -> str:
    names = [name for term in problem.terms if term.variables for name in term.columns]
    if len(names) != 1:
        raise ValueError(f"{model} takes one predictor, not {len(names)}; for several, use ols")
    return names[0]


def _fit[F: LinearFit](
    result: type[F], problem: Problem, degree: int = 1, *, one_predictor: bool = False
) -> F:
    model = linear_model(problem, degree)
    if problem.library.differentiates and problem.options.halflife is None:
        model = replace(model, carries_exact_rss=True)
    fields = checked(problem, model, estimate(problem, model))
    return result(fields, describe(problem, model, one_predictor=one_predictor))
