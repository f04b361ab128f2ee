"""Sweep a chunk with array operations, on small dense copies of its fits' rows."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from array_api_compat import is_numpy_namespace

from fastreg.core.arrays import Array, join, to_host
from fastreg.core.seams import Data, State, Step
from fastreg.engines import arrays
from fastreg.engines.chunks import Chunk, row_ranges
from fastreg.engines.threads import for_each
from fastreg.engines.tracing import SUMS, LazyState, RowTrace

_HOST_VALUES = 1 << 17  # in one dense copy: it stays in cache
_DEVICE_VALUES = 1 << 24  # there, each operation must be worth its launch


def sweep(step: Step, chunk: Chunk, fits: Array | None) -> None:
    """The portable `Sweep`."""
    xp, chunk = chunk.batch.xp, chunk.as_seen_by(step)
    chunk.make_room(chunk.signature(step, padded=False))
    positions = np.arange(chunk.count) if fits is None else to_host(fits)
    start, length = row_ranges(chunk, positions)
    budget = budget_of(chunk) // (chunk.batch.plan.width + 1)

    def sweep_group(group: np.ndarray) -> None:
        longest = int(length[group].max())
        step_size = max(1, longest if step.whole_fit else min(longest, budget))
        read = partial(slab, chunk, positions[group], start[group], length[group])
        slabs = [range(row, min(row + step_size, longest)) for row in range(0, longest, step_size)]
        state = state_of(chunk, positions[group])
        with np.errstate(all="ignore"):
            outputs = arrays.sweep(xp, step, lambda: map(read, slabs or [range(0)]), state)
            store(chunk, positions[group], outputs)

    each(chunk, sweep_group, list(similar_lengths(length, budget, chunk.batch.plan.width)))


def finish(step: Step, chunk: Chunk, positions: np.ndarray, trace: RowTrace) -> None:
    """Only the last part of a step, on the anchor and the sums in the chunk's fields."""
    xp = chunk.batch.xp
    size = max(1, 4 * budget_of(chunk) // chunk.batch.plan.width**2)

    def finish_group(first: int) -> None:
        group = positions[first : first + size]
        state = state_of(chunk, group)
        with np.errstate(all="ignore"):
            store(chunk, group, step.finish(xp, trace.unpack(xp, state[SUMS]), state))

    each(chunk, finish_group, range(0, len(positions), size))


def state_of(chunk: Chunk, positions: np.ndarray) -> State:
    batch = chunk.batch

    def fetch(name: str) -> Array:
        if name in chunk.fields:
            value = chunk.fields[name][batch.xp.asarray(positions, device=batch.device)]
        else:
            value = batch.given[name][_batch_index(chunk, batch.given[name], positions)]
        floating = batch.xp.isdtype(value.dtype, "real floating")
        return batch.xp.astype(value, batch.work_dtype, copy=False) if floating else value

    return LazyState({**batch.given, **chunk.fields}, fetch)


def store(chunk: Chunk, positions: np.ndarray, outputs: State) -> None:
    xp = chunk.batch.xp
    index = xp.asarray(positions, device=chunk.batch.device)
    for name, value in outputs.items():
        chunk.fields[name][index] = xp.astype(value, chunk.fields[name].dtype, copy=False)


def similar_lengths(length: np.ndarray, rows: int, least: int) -> Iterator[np.ndarray]:
    """Groups of fits that hold about so many rows, and that padding at most doubles."""
    octave = np.frexp(length)[1]
    for size in np.unique(octave):
        members = np.flatnonzero(octave == size)
        step = max(1, rows // max(least, int(length[members].max())))
        yield from (members[first : first + step] for first in range(0, len(members), step))


def slab(
    chunk: Chunk, positions: np.ndarray, start: np.ndarray, length: np.ndarray, rows: range
) -> Data:
    batch, xp, ranges = chunk.batch, chunk.batch.xp, chunk.batch.rows.ranges
    data = {}
    if ranges is not None:
        present = np.asarray(rows, dtype=np.intp) < length[:, None]
        table = np.where(present, start[:, None] + np.asarray(rows, dtype=np.intp), 0)
        table = xp.asarray(
            table if ranges.order is None else ranges.order[table], device=batch.device
        )
        data["present"] = xp.asarray(present[..., None], device=batch.device)

    def copy(block: Array) -> Array:
        if ranges is None:
            part = block[..., rows.start : rows.stop, :][_batch_index(chunk, block, positions)]
        else:
            part = block[(*_batch_index(chunk, block, positions[:, None]), table)]
            part = xp.reshape(part, (*table.shape, block.shape[-1]))
        return xp.astype(part, batch.work_dtype, copy=False)

    return data | {name: join(xp, list(map(copy, b))) for name, b in batch.rows.columns.items()}


def _batch_index(chunk: Chunk, array: Array, positions: np.ndarray) -> tuple[Array, ...]:
    """Selects fits from an array that broadcasts against the batch. A shared one is kept once."""
    batch = chunk.batch
    sizes = tuple(array.shape[: len(batch.shape)])
    if all(size == 1 for size in sizes):
        return (None, *[0] * len(sizes))
    index = np.unravel_index(chunk.first + positions, batch.shape)
    return tuple(
        batch.xp.asarray(i % n, device=batch.device) for i, n in zip(index, sizes, strict=True)
    )


def budget_of(chunk: Chunk) -> int:
    return _HOST_VALUES if str(chunk.batch.device) == "cpu" else _DEVICE_VALUES


def each(chunk: Chunk, work: Callable[..., None], tasks: "list[np.ndarray] | range") -> None:
    """Only NumPy needs our threads: other libraries have their own, and streams to respect."""
    if is_numpy_namespace(chunk.batch.xp):
        for_each(work, tasks)
    else:
        for task in tasks:
            work(task)
