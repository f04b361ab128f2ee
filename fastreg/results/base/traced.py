# mypy: allow-untyped-calls
"""Values that are read from a result while it is being traced or differentiated."""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import wraps
from typing import Any, NoReturn

import numpy as np
from array_api_compat import is_jax_array, is_torch_array

from fastreg.core.arrays import Array, is_traced, namespace_of, to_host
from fastreg.core.gradients import held_unless, is_recorded


def differentiable(compute: Callable[[Any], Array]) -> Callable[[Any], Array]:
    """Give a fit's derived value the derivative zero wherever it is not finite.

    Masking such a value is not enough for a caller: the chain rule multiplies the mask's zero by
    NaN, and that would reach every parameter that the batch shares.
    """

    @wraps(compute)
    def guarded(fit: Any) -> Array:
        with _full_precision(fit.coef):
            value = compute(fit)
            if not is_recorded(value):
                return value
            xp, (fields, *metadata) = namespace_of(value), fit.__reduce__()[1]
            finite = xp.isfinite(value)
            own_axes = tuple(range(len(fit.shape), value.ndim))
            live = xp.any(finite, axis=own_axes) if own_axes else finite
            fields = {name: held_unless(live, array) for name, array in fields.items()}
            return held_unless(finite, compute(type(fit)(fields, *metadata)))

    return guarded


def on_host(compute: Callable[..., np.ndarray], *arrays: Array) -> Array:
    """An elementwise function of NumPy arrays. Inside a trace, JAX calls back for it."""
    if not any(map(is_traced, arrays)):
        return compute(*map(to_host, arrays))
    import jax

    dtype = jax.dtypes.canonicalize_dtype(np.float64)

    def callback(*values: Array) -> np.ndarray:
        return np.asarray(compute(*map(np.asarray, values)), dtype)

    @jax.custom_vjp
    def call(*values: Array) -> Array:
        result = jax.ShapeDtypeStruct(np.broadcast_shapes(*(v.shape for v in values)), dtype)
        return jax.pure_callback(callback, result, *values, vmap_method="broadcast_all")

    def refuse(*_: Any) -> NoReturn:
        raise TypeError("p-values have no derivatives; differentiate tvalue or fvalue instead")

    call.defvjp(lambda *values: (call(*values), None), refuse)
    return call(*arrays)


def _full_precision(array: Array) -> AbstractContextManager[Any]:
    """JAX on recent GPUs, and PyTorch under autocast, would round the factors of products."""
    if is_torch_array(array):
        return sys.modules["torch"].autocast(array.device.type, enabled=False)
    if is_jax_array(array):
        return sys.modules["jax"].default_matmul_precision("highest")
    return nullcontext()
