"""Run a plan as plain XLA operations."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp

from fastreg.core.arrays import Array
from fastreg.core.seams import Rows, Stage, State
from fastreg.engines.functional import Engine
from fastreg.engines.jax.namespace import REDUCTIONS
from fastreg.engines.jax.task import Operands, Task
from fastreg.engines.ragged import Halves

_HOST_VALUES = 1 << 18  # in one part of a batch: its temporaries stay in cache
_DEVICE_VALUES = 1 << 25  # there, each operation must be worth its launch
_GATHERED_ROWS = 1 << 20


def run(
    task: Task, operands: Operands, *, on_cpu: bool, partitioned: bool, eager: bool = False
) -> dict[str, Array]:
    """The plan's results. A batch that XLA is to partition has to stay whole."""
    part_values = None if partitioned else _HOST_VALUES if on_cpu else _DEVICE_VALUES
    kind = _StageByStage if eager else Traced
    engine = kind(REDUCTIONS, task.plan.precision.work, task.buckets, part_values)
    with jax.default_matmul_precision("highest"):
        return engine.run(task.plan, operands.rows(task.shape), operands.given)


@dataclass(frozen=True)
class Traced(Engine):
    part_values: int | None = None  # None keeps a batch whole

    def repeat(self, update: Callable[[State], State], state: State, flag: str, most: int) -> State:
        if most == 1:  # XLA would hoist the work out of a loop, and do it for nobody
            return jax.lax.cond(state[flag].any(), update, dict, state)
        return jax.lax.while_loop(
            lambda carry: (carry[0] < most) & carry[1][flag].any(),
            lambda carry: (carry[0] + 1, update(carry[1])),
            (0, state),
        )[1]

    def in_parts(self, add: Callable[[Array], Halves], fits: Array, rows: int) -> Halves:
        """Overlapping ranges repeat their rows, so a gradient gathers them afresh."""
        size = max(1, _GATHERED_ROWS // rows)
        if len(fits) <= size:
            return add(fits)
        parts = jnp.pad(fits, (0, -len(fits) % size), mode="edge").reshape(-1, size)
        sums = jax.lax.map(jax.checkpoint(add), parts)
        return jax.tree.map(lambda a: a.reshape(parts.size, *a.shape[2:])[: len(fits)], sums)

    def run_stages(self, stages: tuple[Stage, ...], width: int, rows: Rows, state: State) -> State:
        """A part at a time: temporaries stay small, and a hard fit slows only its own part."""
        run, shape = partial(super().run_stages, stages, width), rows.batch_shape
        if self.part_values is None or rows.ranges is not None or math.prod(shape) <= 1:
            return run(rows, state)
        axis = shape.index(max(shape))
        per_slice = math.prod(shape) // shape[axis] * max(rows.length, width) * width
        size = max(1, self.part_values // per_slice)
        if size >= shape[axis]:
            return run(rows, state)

        # XLA would copy a whole array that entered the loop as a view, such as y[..., None].
        whole = rows.columns, dict(state)
        bare = jax.tree.map(lambda a: a[..., 0] if a.shape[-1] == 1 else a, whole)

        @jax.jit
        def run_part(first: Array) -> State:
            def cut(array: Array, source: Array) -> Array:
                if array.shape[axis] == 1:
                    return array
                part = jax.lax.dynamic_slice_in_dim(source, first, size, axis)
                return part.reshape(_with_size(array.shape, axis, size))

            columns, own = jax.tree.map(cut, whole, bare)
            return run(Rows(columns, spread_over=_with_size(shape, axis, size)), own)

        def write_part(index: Array, results: State) -> State:
            first = index * size  # XLA moves the last part back until it fits
            write = partial(jax.lax.dynamic_update_slice_in_dim, start_index=first, axis=axis)
            return jax.tree.map(write, results, run_part(first))

        empty = jax.tree.map(
            lambda part: jnp.zeros_like(part, shape=_with_size(part.shape, axis, shape[axis])),
            run_part(jnp.asarray(0)),
        )
        return jax.lax.fori_loop(0, -(-shape[axis] // size), write_part, empty)


class _StageByStage(Traced):
    """Outside a trace, a stage that no fit needs is never compiled."""

    def run_stages(self, stages: tuple[Stage, ...], width: int, rows: Rows, state: State) -> State:
        engine = Traced(self.xp, self.bits, self.buckets, self.part_values)
        operands = Operands(dict(rows.columns), dict(state), *(rows.ranges or ())[:3])
        for stage in stages:
            if stage.where is None or operands.given[stage.where].any():
                written = _run_stage(engine, stage, width, rows.batch_shape, operands)
                operands = operands._replace(given={**operands.given, **written})
        return operands.given


@partial(jax.jit, static_argnums=(0, 1, 2, 3))
def _run_stage(
    engine: Traced, stage: Stage, width: int, shape: tuple[int, ...], operands: Operands
) -> State:
    return engine.run_stages((stage,), width, operands.rows(shape), operands.given)


def _with_size(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])
