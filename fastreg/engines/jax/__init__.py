# mypy: allow-untyped-calls
"""Run a plan on JAX arrays.

A plan is one primitive, which becomes fused kernels or plain XLA when it is lowered, and one
`custom_jvp` around that takes its derivatives from the model.
"""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from fastreg.core.arrays import Array, is_traced
from fastreg.core.seams import Plan, Rows, State
from fastreg.engines import ragged
from fastreg.engines.jax.derivative import solve
from fastreg.engines.jax.sharding import with_automatic_axes
from fastreg.engines.jax.task import Operands, Task

_LARGEST_CONSTANT = 4096  # entries of a host array that a program may hold as a literal


def run(plan: Plan, rows: Rows, given: State, *, portable: bool) -> dict[str, Array]:
    """The plan's results, each (*batch, *its own shape)."""
    task = Task(plan, rows.batch_shape, portable)
    operands = Operands(dict(rows.columns), dict(given))
    if rows.ranges is not None and isinstance(rows.ranges.start, jax.Array):
        # Runs that depend on the data. Unless their lengths are known, each may take all the rows.
        start, length = jnp.broadcast_arrays(*rows.ranges[:2])
        known = isinstance(rows.ranges.length, np.ndarray)
        longest = int(rows.ranges.length.max()) if known else rows.length
        task = task._replace(buckets=(ragged.Bucket(start.size, longest),))
        operands = operands._replace(start=start, length=length)
    elif rows.ranges is not None:
        host = ragged.aligned(rows)
        task = task._replace(buckets=ragged.buckets_of(host[1]), traits=tuple(rows.ranges[3:]))
        ranges = _as_operands(host, rows.length, portable=portable)
        operands = Operands(operands.columns, operands.given, *ranges)
    if portable and all(jax.typeof(a).sharding.mesh.empty for a in jax.tree.leaves(operands)):
        return solve(task, operands)  # unless the caller stages it, only what is needed compiles
    return _staged(task, operands)


@partial(jax.jit, static_argnums=0)
def _staged(task: Task, operands: Operands) -> dict[str, Array]:
    return with_automatic_axes(partial(solve, task), operands, len(task.shape))


def _as_operands(host: Any, rows: int, *, portable: bool) -> Any:
    """A tree of host integers as inputs of the program, which so serves all of these shapes."""
    dtype = jax.dtypes.canonicalize_dtype(np.int64)
    if rows > np.iinfo(dtype).max // 2:
        raise ValueError(f"groups and windows over {rows:,} rows need jax_enable_x64")
    host = jax.tree.map(lambda array: array.astype(dtype), host)
    if not is_traced(_anything()):
        return jax.device_put(host)
    if portable or sum(array.size for array in jax.tree.leaves(host)) <= _LARGEST_CONSTANT:
        return jax.lax.optimization_barrier(host)  # or XLA would index with them as it compiles
    return jax.pure_callback(lambda: host, host)


@jax.jit
def _anything() -> Array:
    """A tracer exactly when a program is being staged."""
    return jnp.zeros(())
