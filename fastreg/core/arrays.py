"""Small array-API helpers that the whole package shares."""

import math
import sys
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np
from array_api_compat import array_namespace, is_cupy_array, is_jax_array, is_torch_array

# No static type covers NumPy, CuPy, JAX, PyTorch, wide numbers and symbols at once.
type Array = Any
type DType = Any
type Namespace = Any


def device_of(array: Array) -> Any:
    """Where to make an array that will meet `array`. JAX places uncommitted arrays itself."""
    return None if is_jax_array(array) else array.device


def is_cpu(device: Any) -> bool:
    return "cpu" in str(device).lower()


def beside(xp: Namespace, host: np.ndarray, like: Array) -> Array:
    """A host array of constants, on the device of `like`."""
    return xp.asarray(host, device=device_of(like))


def float_type(xp: Namespace, bits: int) -> DType:
    return xp.float64 if bits == 64 else xp.float32


def indicator(xp: Namespace, condition: Array, like: Array) -> Array:
    """One where `condition` holds and zero elsewhere, in the floating type of `like`."""
    return xp.astype(condition, like.dtype)


def with_floats_as(xp: Namespace, arrays: Mapping[str, Array], bits: int) -> dict[str, Array]:
    """The floating arrays in so many bits, and the others as they are."""
    dtype = float_type(xp, bits)
    return {
        name: xp.astype(a, dtype, copy=False) if xp.isdtype(a.dtype, "real floating") else a
        for name, a in arrays.items()
    }


def with_axes(array: Array, ndim: int) -> Array:
    """With leading axes of size one, up to so many in all."""
    return array[(*[None] * (ndim - array.ndim), ...)]


def count_true(xp: Namespace, flags: Array, like: Array) -> Array:
    """Along the last axis, in the floating type of `like`."""
    return xp.sum(indicator(xp, flags, like), axis=-1)


def join(xp: Namespace, blocks: Sequence[Array]) -> Array:
    """Concatenate along the last axis, broadcasting the others."""
    if len(blocks) == 1:
        return blocks[0]
    leading = np.broadcast_shapes(*(tuple(block.shape[:-1]) for block in blocks))
    return xp.concat([xp.broadcast_to(b, (*leading, b.shape[-1])) for b in blocks], axis=-1)


def column_runs(width: int, few: int) -> list[tuple[Any, slice]]:
    """Indices of columns. A `few` are taken one by one, which XLA fuses into a single loop."""
    if not 0 < width <= few:
        return [(..., slice(None))]
    return [(..., slice(column, column + 1)) for column in range(width)]


def matvec(matrix: Array, vector: Array) -> Array:
    return (matrix @ vector[..., None])[..., 0]


def squared_norm(xp: Namespace, vector: Array) -> Array:
    return xp.sum(vector * vector, axis=-1)


def diagonal_sum(xp: Namespace, matrix: Array) -> Array:
    return xp.sum(xp.linalg.diagonal(matrix), axis=-1)


def diagonal_matrix(xp: Namespace, values: Array) -> Array:
    on_diagonal = beside(xp, np.eye(values.shape[-1], dtype=bool), values)
    return xp.where(on_diagonal, values[..., None, :], 0.0)


def nonnegative(xp: Namespace, value: Array) -> Array:
    """Clamp a sum of squares that rounding has pushed below zero. NaN stays."""
    return xp.where(value < 0.0, 0.0, value)


def nonzero(xp: Namespace, value: Array) -> Array:
    """One in place of zero, for a divisor whose quotient is zero or unused there."""
    return xp.where(value == 0.0, 1.0, value)


def positive(xp: Namespace, value: Array) -> Array:
    """NaN in place of what is not above zero."""
    return xp.where(value > 0.0, value, math.nan)


def clamp(xp: Namespace, value: Array, low: float, high: float) -> Array:
    """As `clip`, which symbols lack. NaN stays."""
    return xp.where(value < low, low, xp.where(value > high, high, value))


def namespace_of(array: Array) -> Namespace:
    return np if isinstance(array, np.ndarray | np.generic) else array_namespace(array)


def is_traced(array: Array) -> bool:
    """Whether JAX is tracing the array, so that its values cannot be looked at."""
    return is_jax_array(array) and isinstance(array, sys.modules["jax"].core.Tracer)


def to_host(array: Array) -> np.ndarray:
    if is_traced(array):
        raise TypeError("this needs the values; return the fit from the traced function first")
    if is_torch_array(array):
        array = array.detach().cpu()
    elif is_cupy_array(array):
        array = array.get()
    return np.asarray(array)


def is_known_to_hold(condition: Array) -> bool:
    """Whether any entry is true. Under a JAX trace, that cannot be known."""
    somewhere = namespace_of(condition).any(condition)
    return not is_traced(somewhere) and bool(somewhere)


def on_device_of(array: Array) -> AbstractContextManager[Any]:
    """CuPy computes on its current device, wherever the operands lie."""
    return array.device if is_cupy_array(array) else nullcontext()


def host_float64(array: Array) -> np.ndarray:
    return to_host(array).astype(np.float64, copy=False)


def polynomial(x: Array, coefficients: Sequence[Array]) -> Array:
    """Lowest power first."""
    total: Array = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total
