"""Nonlinear least squares."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

from array_api_compat import is_jax_namespace

from fastreg.api.cubes import over_cubes
from fastreg.api.layouts import batch_shape, run_in_layout
from fastreg.api.settings import describe, linear_model
from fastreg.core.arrays import Array, float_type, is_traced, on_device_of, to_host
from fastreg.core.checks import as_count
from fastreg.core.curves import Curve
from fastreg.core.seams import Rows, State
from fastreg.inputs.curves.model import Form, black_box, trace
from fastreg.inputs.curves.predictors import indexed_axis, prepare_curve
from fastreg.inputs.curves.signature import Signature
from fastreg.inputs.curves.start import (
    as_bounds,
    as_parameters,
    check_within,
    following,
    guessed,
    lined_up,
)
from fastreg.inputs.libraries import NUMPY
from fastreg.inputs.options import COVARIANCE_OPTIONS, WINDOW_OPTIONS, LinearOptions, parse_options
from fastreg.inputs.problem import Problem, refuse_bad_values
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

    >>> import numpy as np
    >>> def decay(x, height, rate):
    ...     return height * np.exp(-rate * x)
    >>> x = np.arange(5)
    >>> curve_fit(decay, x, [2 * np.exp(-x), 3 * np.exp(-x / 2)], [1, 1]).coef.round(9)
    array([[2. , 1. ],
           [3. , 0.5]])
    """
    signature, limit = Signature.of(model), as_count("max_iterations", max_iterations, 1)
    parsed = replace(parse_options("curve_fit", options, without=_WITHOUT), intercept=False)
    problem, axis = prepare_curve(x, y, parsed, partial(indexed_axis, model, signature, start))
    with on_device_of(problem.rows.blocks[0]):
        problem = following(following(problem, "start", start), "bounds", bounds)
        first = guessed(problem, start, axis) if callable(start) else start
        first = as_parameters(problem.library, "start", first)
        names = signature.names(first.shape[-1])
        traced, constants, obstacle = trace(model, axis, problem.rows.widths["x"], len(names))

        problem = following(problem, "a constant in the model", constants)
        given = {"start": first} | ({"constants": constants} if constants else {})
        given = {name: as_parameters(problem.library, name, a) for name, a in given.items()}
        if bounds is not None:
            given |= as_bounds(problem.library, bounds, len(names))
        given, shape = lined_up(given, batch_shape(problem))
        if bounds is not None:
            check_within(given, names, is_guess=callable(start))

        curve: Curve = traced or black_box(model, axis, problem, given)
        fields = _fit(problem, curve, given, shape, limit)
        fields |= _for_predictions(problem, curve, given, shape)
    refuse_bad_values(problem, fields["status"])
    about = describe(problem, linear_model(problem), one_predictor=axis is None)
    terms, form = plain_terms(names, intercept=False), Form(curve, axis, obstacle)
    return CurveFit(fields, about._replace(terms=terms, model=form))


def _fit(
    problem: Problem, curve: Curve, given: State, shape: tuple[int, ...], limit: int
) -> dict[str, Array]:
    xp, arrays = problem.library.xp, [*problem.rows.blocks, *given.values()]
    if not curve.is_exact and is_jax_namespace(xp) and not any(map(is_traced, arrays)):
        # It runs on the host in any case, and from there its errors arrive as they are.
        columns = {n: tuple(map(to_host, blocks)) for n, blocks in problem.rows.columns.items()}
        precision = replace(problem.precision, work=64)
        problem = problem._replace(library=NUMPY, rows=Rows(columns), precision=precision)
        fields = _fit(problem, curve, {n: to_host(a) for n, a in given.items()}, shape, limit)
        return {name: xp.asarray(value) for name, value in fields.items()}
    if curve.is_differentiable and not curve.is_exact:  # it is JAX code, so XLA must run it
        problem = problem._replace(options=replace(problem.options, engine="portable"))
    model = linear_model(problem)
    plan = curve_plan(model, curve, "lower" in given, limit)
    spread_over = () if shape == batch_shape(problem) else shape
    return run_in_layout(problem, model, lambda *_: plan, given, spread_over)


def _for_predictions(
    problem: Problem, curve: Curve, given: State, shape: tuple[int, ...]
) -> dict[str, Array]:
    """What the curve reads, and an origin that tells a result the number of its predictors."""
    library, xp = problem.library, problem.library.xp
    dtype = float_type(xp, problem.precision.result)
    fields = {n: a for n, a in given.items() if n == "constants" or not curve.is_exact}
    fields["origin"] = xp.zeros(problem.rows.widths["x"], dtype=dtype, device=library.device)
    return {
        name: xp.broadcast_to(xp.astype(value, dtype, copy=True), (*shape, value.shape[-1]))
        for name, value in fields.items()
    }
