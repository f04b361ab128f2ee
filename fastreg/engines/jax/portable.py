"""Run a plan as plain XLA operations."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp

from fastreg.core.arrays import Array
from fastreg.core.seams import Plan, Rows, State
from fastreg.engines.functional import Engine
from fastreg.engines.jax.task import Operands, Task
from fastreg.engines.ragged import Halves

_HOST_VALUES = 1 << 18  # in one part of a batch: its temporaries stay in cache
_DEVICE_VALUES = 1 << 25  # there, each operation must be worth its launch
_GATHERED_ROWS = 1 << 20


@dataclass(frozen=True)
class Traced(Engine):
    part_values: int | None = None  # None keeps a batch whole

    def branch(self, condition: Array, yes: Callable[[], State], no: Callable[[], State]) -> State:
        return jax.lax.cond(condition, yes, no)

    def in_parts(self, add: Callable[[Array], Halves], fits: Array, rows: int) -> Halves:
        """Overlapping ranges repeat their rows, so a gradient gathers them afresh."""
        size = max(1, _GATHERED_ROWS // rows)
        if len(fits) <= size:
            return add(fits)
        parts = jnp.pad(fits, (0, -len(fits) % size), mode="edge").reshape(-1, size)
        sums = jax.lax.map(jax.checkpoint(add), parts)
        return jax.tree.map(lambda a: a.reshape(parts.size, *a.shape[2:])[: len(fits)], sums)

    def run_stages(self, plan: Plan, rows: Rows, state: State) -> dict[str, Array]:
        """A part at a time: temporaries stay small, and a hard fit slows only its own part."""
        run, shape = partial(super().run_stages, plan), rows.batch_shape
        if self.part_values is None or rows.ranges is not None or not shape or 0 in shape:
            return run(rows, state)
        axis = shape.index(max(shape))
        per_slice = math.prod(shape) // shape[axis] * max(rows.length, plan.width) * plan.width
        size = max(1, self.part_values // per_slice)
        if size >= shape[axis]:
            return run(rows, state)

        @jax.jit
        def run_part(first: Array) -> dict[str, Array]:
            def cut(a: Array) -> Array:
                return (
                    jax.lax.dynamic_slice_in_dim(a, first, size, axis) if a.shape[axis] > 1 else a
                )

            columns, own = jax.tree.map(cut, (rows.columns, state))
            return run(Rows(columns, spread_over=_with_size(shape, axis, size)), own)

        def write_part(index: Array, results: dict[str, Array]) -> dict[str, Array]:
            first = index * size  # XLA moves the last part back until it fits
            write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=axis)
            return jax.tree.map(write, results, run_part(first))

        empty = jax.tree.map(
            lambda part: jnp.zeros_like(part, shape=_with_size(part.shape, axis, shape[axis])),
            run_part(jnp.asarray(0) * size),
        )
        return jax.lax.fori_loop(0, -(-shape[axis] // size), write_part, empty)


def run(task: Task, operands: Operands, *, on_cpu: bool, partitioned: bool) -> dict[str, Array]:
    """XLA can only partition a batch that stays whole."""
    part_values = None if partitioned else _HOST_VALUES if on_cpu else _DEVICE_VALUES
    with jax.default_matmul_precision("highest"):
        engine = Traced(jnp, task.buckets, part_values)
        return engine.run(task.plan, operands.rows(task.shape), operands.given)


def _with_size(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])
