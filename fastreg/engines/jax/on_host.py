# mypy: allow-untyped-calls
"""Run a NumPy function as one operation of a JAX program on the CPU.

XLA takes seconds to compile the hundreds of small operations between a smoother's plans, for each
shape, and a trace cannot skip the work that the data do not need.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from fastreg.core.arrays import Array
from fastreg.engines.jax import fused
from fastreg.engines.jax.derivative import NO_DERIVATIVES
from fastreg.engines.jax.sharding import with_automatic_axes
from fastreg.engines.jax.task import Operands
from fastreg.engines.threads import get_num_threads

type Fields = dict[str, Array]
type Function = Callable[[Fields, tuple[int, ...]], Fields]
"""From arrays (..., width) and the batch shape that they broadcast to, gives (*batch, ...)."""


def serves() -> bool:
    return jax.default_backend() == "cpu"


@partial(jax.jit, static_argnums=(0, 2))
def call(function: Function, arrays: Fields, shape: tuple[int, ...]) -> Fields:
    """`function(arrays, shape)`. Equal functions share a compiled program."""
    fused.start_workers(get_num_threads())
    arrays = {name: jax.lax.broadcast_to_rank(a, len(shape) + 1) for name, a in arrays.items()}
    return with_automatic_axes(
        lambda operands: _call(function, shape, operands.given), Operands({}, arrays), len(shape)
    )


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _call(function: Function, shape: tuple[int, ...], arrays: Fields) -> Fields:
    no_fits = {name: np.zeros((0, a.shape[-1]), a.dtype) for name, a in arrays.items()}
    types = {
        name: jax.ShapeDtypeStruct(shape + a.shape[1:], a.dtype)
        for name, a in function(no_fits, (0,)).items()
    }

    def fill(_: Any, out: dict[str, Any], buffers: dict[str, Any]) -> None:
        out, buffers = jax.tree.map(np.asarray, (out, buffers))
        axes = next(iter(buffers.values())).ndim - 1  # with those of any `vmap`
        for name, value in function(buffers, next(iter(out.values())).shape[:axes]).items():
            out[name][...] = value

    return buffer_callback(fill, types, vmap_method="expand_dims")(arrays)


@_call.defjvp
def _refuse_derivatives(*_: Any) -> Any:
    raise NotImplementedError(NO_DERIVATIVES)
