"""Nonlinear least squares."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any, Unpack

import numpy as np

from fastreg.api.cubes import over_cubes
from fastreg.api.layouts import batch_shape, run_in_layout
from fastreg.api.settings import describe, linear_model
from fastreg.core.arrays import Array, float_type, is_traced, join, on_device_of, to_host
from fastreg.core.checks import as_count
from fastreg.core.seams import Rows, State
from fastreg.inputs import series
from fastreg.inputs.curves import predictors
from fastreg.inputs.curves.model import MAX_PARAMETERS, Form, Signature, black_box, trace
from fastreg.inputs.curves.start import as_bounds, as_parameters, check_within, guessed
from fastreg.inputs.libraries import NUMPY
from fastreg.inputs.options import (
    COVARIANCE_OPTIONS,
    WINDOW_OPTIONS,
    LinearOptions,
    Options,
    parse_options,
)
from fastreg.inputs.penalties import beside_alpha
from fastreg.inputs.problem import Problem, prepare, refuse_bad_values
from fastreg.inputs.terms import plain_terms
from fastreg.models.curves.plan import curve_plan
from fastreg.results.curve import CurveFit

_WITHOUT = ("intercept", "time", *WINDOW_OPTIONS, *COVARIANCE_OPTIONS)


@over_cubes
def curve_fit(
    model: Callable[..., Any],
    x: Any,
    y: Any,
    start: Any,
    bounds: Any = None,
    *,
    max_iterations: int = 1000,
    **options: Unpack[LinearOptions],
) -> CurveFit:
    """Least-squares fits of `y = model(x, *params)`, by Levenberg and Marquardt's method.

    Args:
        model: A function of one fit's `x` and its parameters, as for SciPy. Elementwise NumPy,
            CuPy, JAX or PyTorch code is compiled, with exact derivatives. Any other function is
            called once per fit and step, with finite differences.
        x: (..., n), or for several predictors a tuple of such, which the model takes as `x[0]`,
            `x[1]` and so on. Also a formula such as "y ~ x", or a data frame of predictors.
        y: Responses (..., n). With a formula, the data frame.
        start: (..., p), or a function of the batched `(x, y)` that returns that, or a list with
            each parameter's values. In what it is given, a missing row repeats its neighbour.
        bounds: (lower, upper), each a number or (..., p). An infinity is no bound.
        max_iterations: The most points that a fit may try.
        options: `weights`, `weight_type`, `nan_policy`, `min_rows`, `by`, `responses`, `device`,
            `engine` and `progress`, as for `ols`.

    >>> def decay(x, height, rate):
    ...     return height * np.exp(-rate * x)
    >>> x = np.arange(5)
    >>> curve_fit(decay, x, [2 * np.exp(-x), 3 * np.exp(-x / 2)], [1, 1]).coef.round(9)
    array([[2. , 1. ],
           [3. , 0.5]])
    """
    signature, limit = Signature.of(model), as_count("max_iterations", max_iterations, 1)
    parsed = replace(parse_options("curve_fit", options, without=_WITHOUT), intercept=False)
    is_listed = isinstance(start, list | tuple) and start and not np.ndim(start[0])
    size = len(start) if is_listed else (*np.shape(start)[-1:], len(signature.named))[0]
    problem, axis = _prepare(x, y, parsed, cache(partial(predictors.indexed_axis, model, size)))
    with on_device_of(problem.rows.blocks[0]):
        problem = _beside(problem, {"start": start, "bounds": bounds})
        first = (
            guessed(problem, start, axis)
            if callable(start)
            else as_parameters(problem.library, "start", start)
        )
        first = first if first.ndim else first[None]
        names = signature.names(first.shape[-1])
        traced = trace(model, axis, problem.rows.widths["x"], len(names))
        given = {"start": first}
        if not isinstance(traced, str) and traced[1]:
            problem = _beside(problem, {"the model's constants": traced[1]})
            given["constants"] = traced[1]
        given = {name: as_parameters(problem.library, name, v) for name, v in given.items()}
        if bounds is not None:
            given |= as_bounds(problem.library, bounds, len(names))
        given, shape = _lined_up(problem, given)
        if bounds is not None:
            check_within(given, names, is_guess=callable(start))

        if isinstance(traced, str):
            curve = black_box(model, axis, problem.library.xp, *_first_fit(problem, given))
            form = Form(curve, axis, traced)
        else:
            form = traced[0]
        fields = _run(problem, form, given, shape, limit)
    refuse_bad_values(problem, fields["status"])
    about = describe(problem, linear_model(problem), one_predictor=axis is None)
    return CurveFit(fields, about._replace(terms=plain_terms(names, intercept=False), model=form))


def _prepare(
    x: Any, y: Any, options: Options, indexed: Callable[[], int | None]
) -> tuple[Problem, int | None]:
    """The problem, and the axis along which the model takes the predictors."""
    if isinstance(x, str) or series.is_frame(x):
        problem = prepare(x, y, options)
        if not problem.rows.widths["x"]:
            raise ValueError("curve_fit needs a predictor, as in 'y ~ x'")
        axis = predictors.LAST if indexed() == predictors.LAST else None
        return problem, axis or (predictors.FIRST if problem.rows.widths["x"] > 1 else None)
    if predictors.is_several(x):
        return prepare(predictors.as_matrix(x, None), y, options), indexed() or predictors.FIRST
    shapes = _shape("x", x), (len(y),) if series.is_frame(y) else _shape("y", y)
    axis = predictors.axis_in(*shapes, indexed)
    if axis is None:
        is_column = len(shapes[0]) > 1 and shapes[0][-2:] == (*shapes[1][-1:], 1)
        return prepare(x, y, options, one_predictor=not is_column), None
    return prepare(predictors.as_matrix(x, axis), y, options), axis


def _shape(name: str, value: Any) -> tuple[int, ...]:
    return tuple((value if hasattr(value, "shape") else NUMPY.numbers(name, value)).shape)


def _beside(problem: Problem, arguments: dict[str, Any]) -> Problem:
    """Host data follow these arguments, or any array listed in them, into their library."""
    for name, value in arguments.items():
        if isinstance(value, list | tuple):
            for part in value[:MAX_PARAMETERS]:
                problem = _beside(problem, {name: part})
        else:
            problem = beside_alpha(problem, value, name)
    return problem


def _lined_up(problem: Problem, given: State) -> tuple[dict[str, Array], tuple[int, ...]]:
    """With an axis for each of the fits', and their shape."""
    shape = batch_shape(problem)
    for name, value in given.items():
        try:
            shape = np.broadcast_shapes(shape, tuple(value.shape[:-1]))
        except ValueError:
            raise ValueError(
                f"{name if name == 'start' else 'bounds'} of shape {tuple(value.shape)} must be "
                f"(..., p), with leading axes that broadcast against the fits, {shape}"
            ) from None
    return {n: a[(*[None] * (len(shape) + 1 - a.ndim), ...)] for n, a in given.items()}, shape


def _first_fit(problem: Problem, given: State) -> tuple[np.ndarray, np.ndarray]:
    """Its x and its start, on the host. Plausible numbers stand in for what is not known."""

    def first(array: Array, axes: int) -> np.ndarray:
        shape = array.shape[-axes:]
        if is_traced(array) or not math.prod(array.shape):
            return np.linspace(1, 2, math.prod(shape)).reshape(shape)
        return to_host(array[(*[0] * (array.ndim - axes), ...)]).astype(np.float64)

    x = join(np, [first(block, 2) for block in problem.rows.columns["x"]])
    if (runs := problem.layout.runs) is not None and len(runs.length):
        rows = runs.start[0] + np.arange(runs.length[0])
        x = x[rows if runs.order is None else runs.order[rows]]
    start = first(given["start"], 1)
    if "lower" in given and not is_traced(given["lower"]) and not is_traced(given["upper"]):
        start = np.clip(start, first(given["lower"], 1), first(given["upper"], 1))
    return x[~np.isnan(x).any(axis=-1)], start


def _run(
    problem: Problem, form: Form, given: State, shape: tuple[int, ...], limit: int
) -> dict[str, Array]:
    """The fields of the result."""
    library, xp, curve = problem.library, problem.library.xp, form.curve
    arrays = [*problem.rows.blocks, *given.values()]
    # A black box runs on the host in any case, and from there its errors arrive as they are.
    moves = not curve.is_exact and xp.__name__.startswith("jax") and not any(map(is_traced, arrays))
    own, state = problem, given
    if moves:
        columns = {n: tuple(map(to_host, blocks)) for n, blocks in problem.rows.columns.items()}
        precision = replace(problem.precision, work=64)
        own = problem._replace(library=NUMPY, rows=Rows(columns), precision=precision)
        state = {name: to_host(value) for name, value in given.items()}
    linear = linear_model(own)
    plan = curve_plan(linear, curve, "lower" in given, limit)
    spread_over = () if shape == batch_shape(problem) else shape
    fields = run_in_layout(own, linear, lambda *_: plan, state, spread_over)
    if moves:
        fields = {name: xp.asarray(value) for name, value in fields.items()}

    dtype = float_type(xp, problem.precision.result)
    needed = {n: a for n, a in given.items() if n == "constants" or not curve.is_exact}
    needed["origin"] = xp.zeros(problem.rows.widths["x"], dtype=dtype, device=library.device)
    for name, value in needed.items():
        copy = xp.astype(value, dtype, copy=True)
        fields[name] = xp.broadcast_to(copy, (*shape, value.shape[-1]))
    return fields | {"local": fields["coef"][..., :0]}
