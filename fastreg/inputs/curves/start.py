"""Where the search begins, and the bounds that it keeps to."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fastreg.core.arrays import (
    Array,
    Namespace,
    beside,
    float_type,
    is_known_to_hold,
    is_traced,
    join,
    with_axes,
)
from fastreg.core.seams import Data, State
from fastreg.inputs.curves.predictors import as_called
from fastreg.inputs.curves.signature import MAX_PARAMETERS
from fastreg.inputs.libraries import Library, is_on_host, without_mask
from fastreg.inputs.per_fit import in_library_of
from fastreg.inputs.problem import Problem


def following(problem: Problem, name: str, value: Any) -> Problem:
    """Host data follow this argument, or any array listed in it, into its library."""
    if not isinstance(value, list | tuple):
        return in_library_of(problem, name, value)
    for part in value[:MAX_PARAMETERS]:
        problem = following(problem, name, part)
    return problem


def as_parameters(library: Library, name: str, value: Any) -> Array:
    """(..., p). A list with a scalar in it has an entry for each parameter, which may be an array
    over the fits."""
    if isinstance(value, list | tuple) and not all(isinstance(v, int | float) for v in value):
        if 0 in map(np.ndim, value):
            return _stacked(library, name, value)
        if not all(map(is_on_host, value)):
            return library.xp.stack([_floats(library, name, part) for part in value])
    array = _floats(library, name, value)
    return array if array.ndim else array[None]


def lined_up(given: State, batch: tuple[int, ...]) -> tuple[dict[str, Array], tuple[int, ...]]:
    """With an axis for each of the fits', and their shape."""
    for name, value in given.items():
        try:
            batch = np.broadcast_shapes(batch, tuple(value.shape[:-1]))
        except ValueError:
            raise ValueError(
                f"{name if name == 'start' else 'bounds'} of shape {tuple(value.shape)} must be "
                f"(..., p), with leading axes that broadcast against the fits, {batch}"
            ) from None
    return {n: with_axes(a, len(batch) + 1) for n, a in given.items()}, batch


def as_bounds(library: Library, bounds: Any, size: int) -> dict[str, Array]:
    """The entries "lower" and "upper", (..., p), from a pair or a `scipy.optimize.Bounds`."""
    pair = (bounds.lb, bounds.ub) if hasattr(bounds, "lb") else bounds
    usage = f"(lower, upper), each one number or {size}, with inf for no bound"
    if not hasattr(pair, "__len__") or len(pair) != 2:
        raise ValueError(f"bounds must be {usage}, not {bounds!r}")
    limits = {}
    for name, side in zip(("lower", "upper"), pair, strict=True):
        limit = as_parameters(library, "bounds", side)
        if limit.shape[-1] not in (1, size):
            raise ValueError(f"bounds must be {usage}, but {name} has shape {tuple(limit.shape)}")
        limits[name] = library.xp.broadcast_to(limit, (*limit.shape[:-1], size))
    return limits


def check_within(given: dict[str, Array], names: tuple[str, ...], *, is_guess: bool) -> None:
    """A guess that a function made may stray, and is moved to the nearest bound."""
    lower, upper, start = given["lower"], given["upper"], given["start"]
    strays = (start < lower) | (start > upper)
    faults = {"bounds must have lower < upper, but not so for {}": ~(lower < upper)}
    faults |= {} if is_guess else {"start must lie within the bounds, but {} does not": strays}
    for message, holds in faults.items():
        if is_known_to_hold(holds):
            name = next(n for j, n in enumerate(names) if is_known_to_hold(holds[..., j]))
            raise ValueError(message.format(name))


def guessed(problem: Problem, guess: Callable[..., Any], axis: int | None) -> Array:
    """`guess(x, y)` for all fits: on stacks at once, and on groups once for each size of group."""
    library, xp = problem.library, problem.library.xp
    data = {name: join(xp, blocks) for name, blocks in problem.rows.columns.items()}
    ranges = problem.rows_by_fit.ranges if problem.layout.keys else None
    if ranges is None:
        if math.prod(data["x"].shape[:-2]) == 1 < math.prod(problem.rows.batch_shape):
            data["x"] = xp.reshape(data["x"], data["x"].shape[-2:])  # shared, as it was given
        return _guess(library, guess, axis, data, problem.rows.batch_shape)
    first, length, batch = ranges.start.ravel(), ranges.length.ravel(), problem.rows.batch_shape
    ranking = np.argsort(length, kind="stable")
    parts = []
    for groups in np.split(ranking, np.flatnonzero(np.diff(length[ranking])) + 1):
        rows = first[groups, None] + np.arange(length[groups].max(initial=1))
        index = beside(
            xp, (rows if ranges.order is None else ranges.order[rows]).ravel(), data["y"]
        )
        own = {}
        for name, column in data.items():
            shape = (*column.shape[:-2], *rows.shape, column.shape[-1])
            own[name] = xp.moveaxis(xp.reshape(xp.take(column, index, axis=-2), shape), -3, 0)
        part = _guess(library, guess, axis, own, (len(groups), *batch))
        parts.append(xp.broadcast_to(part, (len(groups), *batch, part.shape[-1])))
    return xp.take(xp.concat(parts), beside(xp, np.argsort(ranking), parts[0]), axis=0)


def _guess(
    library: Library,
    guess: Callable[..., Any],
    axis: int | None,
    data: Data,
    batch: tuple[int, ...],
) -> Array:
    xp = library.xp
    x, y = (_gaps_as_nan(library, data, name) for name in ("x", "y"))
    no_x = xp.any(xp.isnan(x), axis=-1, keepdims=True)
    unused = no_x | xp.isnan(y)
    if "weights" in data:
        unused = unused | ~(_gaps_as_nan(library, data, "weights") > 0.0)
    x, y = _filled(xp, x, no_x), _filled(xp, y, unused)
    start = guess(as_called(x, axis), y[..., 0])
    name = "what start returned"
    start = (_stacked if isinstance(start, list | tuple) else as_parameters)(library, name, start)
    sizes = zip(start.shape[-2::-1], batch[::-1], strict=False)
    if start.ndim > len(batch) + 1 or any(own not in (1, size) for own, size in sizes):
        raise ValueError(
            f"for a y of shape {tuple(y.shape[:-1])}, start must return (..., p), or a list of the "
            f"p parameters' values, but it returned shape {tuple(start.shape)}"
        )
    return start


def _gaps_as_nan(library: Library, data: Data, name: str) -> Array:
    xp, values = library.xp, data[name]
    if not xp.isdtype(values.dtype, "real floating"):
        values = xp.astype(values, float_type(xp, library.widest_float))
    return xp.where(data[name + ".mask"], math.nan, values) if name + ".mask" in data else values


def _filled(xp: Namespace, values: Array, unused: Array) -> Array:
    """Each unused row repeats the last used one, or the first: a guess then needs no care."""
    if not (is_traced(unused) or is_known_to_hold(unused)):
        return values
    values, unused = xp.broadcast_arrays(values, unused)
    used_first = xp.argsort(xp.astype(unused, xp.int8), axis=-2, stable=True)
    so_far = xp.cumulative_sum(xp.astype(~unused, used_first.dtype), axis=-2)
    source = xp.take_along_axis(used_first, xp.clip(so_far - 1, 0, None), axis=-2)
    return xp.take_along_axis(values, source, axis=-2)


def _stacked(library: Library, name: str, values: Any) -> Array:
    parts = [_floats(library, name, value)[..., None] for value in values]
    try:
        return join(library.xp, parts)
    except ValueError:
        shapes = [tuple(part.shape[:-1]) for part in parts]
        raise ValueError(
            f"the entries of {name} must broadcast, but have shapes {shapes}"
        ) from None


def _floats(library: Library, name: str, value: Any) -> Array:
    if value is None or isinstance(value, str | dict):
        raise TypeError(f"{name} must hold a number for each parameter, in order, not {value!r}")
    array = without_mask(library.numbers(name, value))
    return library.xp.astype(array, float_type(library.xp, library.widest_float), copy=False)
