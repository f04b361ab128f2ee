"""Nonparametric regression on one predictor."""

import math
from datetime import timedelta
from typing import Any, Unpack

import numpy as np

from fastreg.api.cubes import over_cubes
from fastreg.api.settings import describe, model_of
from fastreg.api.smoothing import kernel, spline
from fastreg.api.smoothing import lowess as nearest_rows
from fastreg.api.smoothing.dense import AT, SETTING, Job
from fastreg.api.smoothing.layouts import smooth_all
from fastreg.api.smoothing.series import Runner, Smoother
from fastreg.core.arrays import Array, device_of, float_type, is_known_to_hold, on_device_of
from fastreg.core.checks import as_count, is_real
from fastreg.inputs.frames import series
from fastreg.inputs.frames.tables import Table
from fastreg.inputs.libraries import without_mask
from fastreg.inputs.options import COVARIANCE_OPTIONS, WINDOW_OPTIONS, LinearOptions, parse_options
from fastreg.inputs.per_fit import in_library_of, is_chosen, line_up_setting
from fastreg.inputs.problem import Problem, prepare, refuse_bad_values
from fastreg.results.base.by_row import ROW, RowIndex
from fastreg.results.smooth import Method, SmoothFit

_WITHOUT = (*WINDOW_OPTIONS, *COVARIANCE_OPTIONS, "time", "intercept", "weight_type")
_MAX_DEGREE, _MAX_KNOTS, _MAX_ITERATIONS = 3, 1000, 100


@over_cubes
def lowess(
    x: Any,
    y: Any,
    frac: float = 2 / 3,
    iterations: int = 3,
    at: Any = None,
    **options: Unpack[LinearOptions],
) -> SmoothFit:
    """Cleveland's robust locally weighted regression, one curve per leading index.

    Args:
        x: The predictor (..., n), in any order and with any ties. Also a formula such as "y ~ x".
        y: Responses (..., n), or the formula's data frame. Leading axes broadcast.
        frac: The share of a fit's rows that each local line is fitted to.
        iterations: How many times to refit with less weight on outliers.
        at: New points (..., q) to give the curve at, in place of the rows. With a formula, they
            are values of its term, such as log(x), or else a data frame.
        options: `weights`, `nan_policy`, `min_rows`, `by`, `responses`, `device`, `engine` and
            `progress`, as for `ols`.

    >>> lowess([3, 0, 2, 1, 4], [7, 1, 5, 3, 9], frac=1, at=[0.5, 2.5]).fitted
    array([2., 6.])
    """
    if not is_real(frac) or not 0 < float(frac) <= 1:
        raise ValueError(f"frac must be a number above 0 and at most 1, not {frac!r}")
    iterations = as_count("iterations", iterations, most=_MAX_ITERATIONS)
    smoother = nearest_rows.lowess, (float(frac), iterations)
    method = Method("Lowess", f"frac {float(frac):.4g}, {iterations} robust iterations")
    return _smooth(_read("lowess", x, y, options), smoother, method, at, is_linear=not iterations)


@over_cubes
def kernel_smooth(
    x: Any,
    y: Any,
    bandwidth: Any = "cv",
    degree: int = 1,
    at: Any = None,
    **options: Unpack[LinearOptions],
) -> SmoothFit:
    """Local polynomials under a Gaussian kernel. The other arguments are those of `lowess`.

    Args:
        bandwidth: The kernel's standard deviation, in the units of x or as a duration. An array
            broadcasts against the fits. "cv" chooses it for each by leave-one-out cross-validation.
        degree: From 0, the Nadaraya-Watson mean, to 3.

    >>> kernel_smooth([0, 1, 2, 3], [0, 1, 4, 9], 1.0, degree=2, at=[1.5]).fitted
    array([2.25])
    """
    degree = as_count("degree", degree, most=_MAX_DEGREE)
    chosen = is_chosen("bandwidth", bandwidth, "cv")
    if isinstance(bandwidth, timedelta):
        bandwidth = bandwidth / timedelta(days=1)
    detail = f"degree {degree}" + ", bandwidth by cross-validation" * chosen
    method = Method("Kernel regression", detail, "bandwidth")
    problem, given = _read("kernel_smooth", x, y, options), None if chosen else bandwidth
    return _smooth(problem, (kernel.kernel_smooth, (degree,)), method, at, given, degree)


@over_cubes
def spline_smooth(
    x: Any,
    y: Any,
    penalty: Any = "gcv",
    at: Any = None,
    *,
    knots: int | None = None,
    **options: Unpack[LinearOptions],
) -> SmoothFit:
    """The cubic spline f with the least RSS + penalty · ∫f''². The other arguments are those of
    `lowess`.

    Args:
        penalty: A positive number, or an array that broadcasts against the fits. "gcv" chooses it
            for each by generalised cross-validation.
        knots: The most knots, which lie at quantiles of the distinct x. By default 24 to 768,
            by each series' length and need. With one at every distinct x, f is the smoothing
            spline.

    >>> spline_smooth([0, 1, 2, 3], [1, 3, 2, 5], 1e6).fitted.round(4)
    array([1.1, 2.2, 3.3, 4.4])
    """
    chosen = is_chosen("penalty", penalty, "gcv")
    knots = None if knots is None else as_count("knots", knots, 2, _MAX_KNOTS)
    method = Method("Penalised spline", "cubic" + ", penalty by GCV" * chosen, "penalty")
    problem, given = _read("spline_smooth", x, y, options), None if chosen else penalty
    return _smooth(problem, (spline.spline_smooth, (knots,)), method, at, given)


def _read(model: str, x: Any, y: Any, options: LinearOptions) -> Problem:
    problem = prepare(x, y, parse_options(model, options, _WITHOUT), one_predictor=True)
    terms = tuple(term for term in problem.terms if term.variables)
    if (count := sum(len(term.columns) for term in terms)) != 1:
        raise ValueError(f"{model} takes one predictor, not {count}")
    if not problem.options.intercept:
        raise ValueError(f"{model} has no intercept to leave out; write the formula as 'y ~ x'")
    if problem.levels is not None or problem.baselines:
        raise TypeError(f"{model} needs a number as its predictor, but {terms[0].name} is a factor")
    name = terms[0].columns[0]
    is_dated = name in problem.dates and _holds_dates(y if isinstance(x, str) else x, problem)
    return problem._replace(terms=terms, dates=(name,) * is_dated)


def _holds_dates(source: Any, problem: Problem) -> bool:
    """Durations count days too, but tables must not show them as dates."""
    if problem.source is not None:
        (column,) = Table("x", source).read(problem.source.predictors.variables).values()
        source = series.to_numpy(column[:1])
    return source.dtype.kind == "M"


def _smooth(
    problem: Problem,
    smoother: tuple[Smoother, tuple[Any, ...]],
    method: Method,
    at: Any,
    setting: Any = None,
    degree: int = 1,
    *,
    is_linear: bool = False,
) -> SmoothFit:
    """With a `setting`, every smoother is linear in y."""
    name, at = method.setting or "", _from_frame(problem, at)
    problem = in_library_of(in_library_of(problem, name, setting), "at", at)
    xp, options, layout = problem.library.xp, problem.options, problem.layout
    own = shape = problem.rows_by_fit.batch_shape
    per_fit = {}
    if setting is not None:
        setting, shape = line_up_setting(problem, name, setting, shape)
        if is_known_to_hold(setting == 0.0):
            raise ValueError(f"{name} must be positive, not 0")
        per_fit[SETTING] = setting[..., None]
    if at is not None:
        per_fit[AT], shape = _line_up_points(problem, at, shape)
    if layout.keys and shape != own:
        raise ValueError(
            f"with by=, the fits have shape {own}, and {name + ' and ' * bool(name)}at cannot add "
            f"to it as they do here, to {shape}"
        )

    run = Runner(
        xp, problem.precision, options.engine == "portable", options.device, math.prod(shape)
    )
    may_share = (is_linear or setting is not None) and not problem.library.differentiates
    least_rows = max(degree + 1, options.min_rows or 0)
    job = Job(run, *smoother, degree, options.nan_policy == "omit", least_rows, may_share)
    fields = smooth_all(problem, job, per_fit, shape)
    refuse_bad_values(problem, fields["status"])
    fields[ROW + "x"] = _copy_of_points(problem, per_fit.get(AT), fields[ROW + "fitted"])
    fields = {
        name if key == SETTING else key: value[..., None] if key.startswith(ROW) else value
        for key, value in fields.items()
    }
    with on_device_of(sigma := fields["sigma"]):
        fields["coef"] = xp.zeros((*sigma.shape, 0), dtype=sigma.dtype, device=device_of(sigma))
    owner = layout.owners() if at is None else None
    about = describe(problem, model_of(options, problem.precision), one_predictor=True)
    method = method._replace(predictor=about.names[0], points="row" if at is None else "point")
    return SmoothFit(fields, about._replace(terms=(), model=method), RowIndex(owner))


def _from_frame(problem: Problem, at: Any) -> Any:
    """New points in a frame go through the formula, as the rows did."""
    if not series.is_frame(at):
        return at
    if problem.source is None:
        raise TypeError("at is a data frame, but x is not; pass the column of new points")
    recipe = problem.source.predictors
    return recipe.apply(Table("at", at).read(recipe.variables)).dense()[:, 0]


def _line_up_points(
    problem: Problem, at: Any, batch: tuple[int, ...]
) -> tuple[Array, tuple[int, ...]]:
    points = without_mask(problem.library.numbers("at", at))
    points = points if points.ndim else points[None]
    if not points.shape[-1]:
        raise ValueError("at must hold at least one point")
    try:
        return points, np.broadcast_shapes(tuple(points.shape[:-1]), batch)
    except ValueError:
        raise ValueError(
            f"at has shape {tuple(points.shape)}, but must be (q,) or (..., q) with leading axes "
            f"that broadcast against the fits, {batch}"
        ) from None


def _copy_of_points(problem: Problem, at: Array | None, fitted: Array) -> Array:
    """Points that fits share are stored once. Dates keep all their digits."""
    xp, columns, precision = problem.library.xp, problem.rows.columns, problem.precision
    with on_device_of(fitted):
        points = columns["x"][0][..., 0] if at is None else at
        if at is None and "x.mask" in columns:
            points = xp.where(columns["x.mask"][0][..., 0], np.nan, points)
        dtype = float_type(xp, precision.work if problem.dates else precision.result)
        return xp.broadcast_to(xp.astype(points, dtype, copy=True), fitted.shape)
