"""Linear least squares."""

from typing import Any, TypeVar, Unpack

from fastreg import engines
from fastreg.core.arrays import is_traced
from fastreg.core.checks import as_count
from fastreg.core.design import Design
from fastreg.core.status import Status
from fastreg.inputs.arrays import Problem, from_arrays, refuse_bad_values
from fastreg.inputs.options import LinearOptions, Options, parse_options
from fastreg.models.linear import LinearModel
from fastreg.models.ols import ols_plan
from fastreg.results.description import Description, plain_terms
from fastreg.results.linear import LinearFit, LineFit

F = TypeVar("F", bound=LinearFit)

_MAX_DEGREE = 30


def ols(X: Any, y: Any, **options: Unpack[LinearOptions]) -> LinearFit:
    """Ordinary or weighted least squares, one fit per leading index.

    Args:
        X: Predictors (..., n, k). A 1-D array is one predictor, and None fits the intercept alone.
        y: Responses (..., n). Leading axes broadcast, so (n, k) with (m, n) shares one design.
        intercept: Whether to add a constant, as the first coefficient. True by default.
        weights: One per row, (..., n). A row of weight 0 is not counted.
        weight_type: "precision" (inverse variances, the default) or "frequency" (row counts).
        nan_policy: "omit" (the default) drops a row with a missing value from that fit alone;
            also "propagate" and "raise".
        min_rows: Usable rows that a fit needs, if more than it has coefficients.
        cov_type: "classical", "HC0" to "HC3", "HAC" with `lags=`, or "cluster" with `cluster=`.
        engine: "auto", or "portable" for array-API operations only.
        progress: A bar: True, False, or by default on a terminal after two seconds.

    >>> fit = ols([0, 1, 2, 3], [[1, 3, 2, 5], [0, 2, 4, 6]])
    >>> fit.coef
    array([[1.1, 1.1],
           [0. , 2. ]])
    """
    parsed = parse_options("ols", options)
    problem = from_arrays(X, y, parsed)
    names = tuple(f"x{j + 1}" for j in range(problem.rows.widths["x"]))
    return _fit(LinearFit, problem, parsed, Design(parsed.intercept), names)


def linregress(x: Any, y: Any, **options: Unpack[LinearOptions]) -> LineFit:
    """A straight line through each `x` and `y`, both (..., n). The options are those of `ols`.

    >>> float(linregress([0, 1, 2, 3], [1, 3, 2, 5]).slope.round(12))
    1.1
    """
    parsed = parse_options("linregress", options)
    problem = from_arrays(x, y, parsed, one_predictor=True)
    return _fit(LineFit, problem, parsed, Design(parsed.intercept), ("x",), one_predictor=True)


def polyfit(x: Any, y: Any, degree: int, **options: Unpack[LinearOptions]) -> LinearFit:
    """A polynomial in `x`, lowest power first. The options are those of `ols`.

    It centres `x` before taking powers, so raw years and timestamps fit and predict accurately.

    >>> polyfit([0, 1, 2, 3], [1, 2, 5, 10], 2).coef
    array([1., 0., 1.])
    """
    parsed, degree = parse_options("polyfit", options), as_count("degree", degree)
    if degree > _MAX_DEGREE:
        raise ValueError(f"degree must be at most {_MAX_DEGREE}, not {degree}")
    problem = from_arrays(x, y, parsed, one_predictor=True)
    names = tuple("x" if power == 1 else f"x^{power}" for power in range(1, degree + 1))
    design = Design(parsed.intercept, degree)
    return _fit(LinearFit, problem, parsed, design, names, one_predictor=True)


def _fit(
    result: type[F],
    problem: Problem,
    options: Options,
    design: Design,
    names: tuple[str, ...],
    *,
    one_predictor: bool = False,
) -> F:
    xp, rows = problem.library.xp, problem.rows
    if not names and not design.intercept:
        raise ValueError("there is nothing to fit: no predictors, and intercept=False")
    if options.lags and options.lags >= rows.length:
        raise ValueError(f"lags must be less than the {rows.length} rows, not {options.lags}")
    model = LinearModel(
        design,
        problem.precision,
        None if options.weights is None else options.weight_type,
        options.nan_policy == "omit",
        options.min_rows or 0,
        options.cov_type,
        options.lags or 0,
    )
    plan = ols_plan(model, rows.widths["x"], share_design=problem.shares_design)
    fields = engines.run(
        xp, plan, rows, portable=options.engine == "portable", progress=options.progress
    )

    if options.nan_policy == "raise" or options.weights is not None:
        status = fields["status"]
        if is_traced(status) or xp.any(status == int(Status.NONFINITE)):
            refuse_bad_values(problem, options)
    terms = plain_terms(names, intercept=design.intercept)
    return result(
        fields,
        Description(design, terms, one_predictor, model.weight_type, model.cov_type, model.lags),
    )
