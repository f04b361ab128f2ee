"""Run a plan on mutable arrays, a chunk of fits at a time, so that temporaries stay small."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from fastreg.core.arrays import Array, DType, Namespace, float_type
from fastreg.core.seams import SHARED, Plan, Ranges, Rows, Stage, State, Step
from fastreg.engines.arrays import output_slots
from fastreg.engines.progress import Progress
from fastreg.engines.threads import for_each
from fastreg.engines.tracing import Signature, Slot

CHUNK_BYTES = 64 << 20
_FILL_BYTES = 4 << 20
_WINDOWS = 1 << 20  # in one sweep, unless they are long
_FRESH_ROWS = 1 << 26  # in one sweep that reads every window's rows


class Chunk:
    """Consecutive fits of a batch, in C order, and their state."""

    def __init__(self, batch: Batch, first: int, count: int) -> None:
        self.batch, self.first, self.count = batch, first, count
        self.fields: dict[str, Array] = {}
        """What steps have written, each contiguous and (count, *its own shape)."""
        self.slots = dict(batch.given_slots)
        self.ready: dict[Hashable, Any] = {}
        """What a sweep has prepared, and may use again on the same rows."""

    def signature(self, step: Step, *, padded: bool) -> Signature:
        widths = tuple(self.batch.rows.widths.items())
        return Signature(step, widths, tuple(self.slots.items()), padded)

    def make_room(self, signature: Signature) -> dict[str, Array]:
        """The fields that a step is about to write, added if they are new."""
        batch, slots = self.batch, output_slots(signature)
        for name, slot in slots.items():
            self.slots[name] = slot
            if name in self.fields:
                continue
            if name in batch.plan.results:
                self.fields[name] = batch.result(name, slot)[self.first : self.first + self.count]
            else:
                self.fields[name] = batch.empty(self.count, slot, batch.work_dtype)
        return {name: self.fields[name] for name in slots}

    def as_seen_by(self, step: Step) -> Chunk:
        """The same fits and fields, less the rows if the step does not read them."""
        if step.reads_rows or not self.batch.rows.columns:
            return self
        return self._with(Rows(spread_over=self.batch.shape))

    def reordered(self, order: np.ndarray | None) -> Chunk:
        """The same fits and fields, with runs of rows that index another table."""
        rows = self.batch.rows
        assert rows.ranges is not None
        chunk = self._with(replace(rows, ranges=rows.ranges._replace(order=order)))
        chunk.ready = {}
        return chunk

    def _with(self, rows: Rows) -> Chunk:
        chunk = _copy(self)
        chunk.batch = _copy(self.batch)
        chunk.batch.rows = rows
        return chunk


def _copy[T](original: T) -> T:
    """As `copy.copy`, in a fifth of its time."""
    twin = object.__new__(type(original))
    vars(twin).update(vars(original))
    return twin


type Sweep = Callable[[Step, Chunk, Array | None], None]
"""Runs a step on the chunk's fits at these positions, or on all of them."""

type Select = Callable[[Chunk, Stage], Any]
"""A conditional stage's fits, in the form that the sweep takes, or None to skip the stage."""


def flagged(chunk: Chunk, stage: Stage) -> Array | None:
    """The plain `Select`: positions in the chunk."""
    assert stage.where is not None
    fits = chunk.batch.xp.nonzero(chunk.fields[stage.where])[0]
    return fits if fits.shape[0] else None


class Batch:
    """One run of a plan. Results are written straight to their final arrays."""

    def __init__(
        self, xp: Namespace, plan: Plan, rows: Rows, given: State, out: State | None = None
    ) -> None:
        self.xp, self.plan, self.rows, self.given = xp, plan, rows, given
        self.shape = rows.batch_shape
        self.size = math.prod(self.shape)
        self.device = (rows.blocks or list(given.values()))[0].device
        self.work_dtype, self.result_dtype = (
            float_type(xp, bits) for bits in (plan.precision.work, plan.precision.result)
        )
        self.given_slots = {
            name: Slot(
                tuple(value.shape[len(self.shape) :]), "b" if value.dtype == xp.bool else "f"
            )
            for name, value in given.items()
        }
        self.usable: np.ndarray | None = None
        """Which rows windows use, once a step that slides has asked."""
        self._out = out or {}
        self._results: dict[str, Array] = {}

    def empty(self, count: int, slot: Slot, floating: DType) -> Array:
        dtype = floating if slot.kind == "f" else self.xp.bool if slot.kind == "b" else self.xp.int8
        return self.xp.empty((count, *slot.shape), dtype=dtype, device=self.device)

    def result(self, name: str, slot: Slot) -> Array:
        """The flat array of one result, begun from its shared values if there are any."""
        if name not in self._results:
            if name in self._out:
                flat = self._out[name].reshape((self.size, *slot.shape))
            else:
                flat = self.empty(self.size, slot, self.result_dtype)
            if SHARED + name in self.given:
                _fill(flat.reshape((*self.shape, *slot.shape)), self.given[SHARED + name])
            self._results[name] = flat
        return self._results[name]

    def results(self) -> dict[str, Array]:
        return {name: self._shaped(name) for name in self.plan.results}

    def chunk_size(self, chunk_bytes: int) -> int:
        """How many fits' temporaries take about so many bytes."""
        ranges = self.rows.ranges
        length = self.rows.length if ranges is None else int(ranges.length.mean())
        # The moments, once per fit and once more for each piece of a long one.
        per_fit = 16 * (self.plan.width + 1) ** 2 * (1 + length // 2048)
        return max(1, chunk_bytes // per_fit)

    def _shaped(self, name: str) -> Array:
        if name in self._out:
            self.result(name, Slot(tuple(self._out[name].shape[len(self.shape) :]), "f"))
        if name in self._results:
            flat = self._results[name]
            return flat.reshape((*self.shape, *flat.shape[1:]))
        shared = self.given[SHARED + name]
        if shared.dtype == self.work_dtype:
            shared = self.xp.astype(shared, self.result_dtype, copy=False)
        return self.xp.broadcast_to(shared, (*self.shape, *shared.shape[len(self.shape) :]))


def _fill(array: Array, values: Array) -> None:
    """`array[...] = values`, on all threads where fresh memory makes that slow."""
    if not isinstance(array, np.ndarray) or array.nbytes <= _FILL_BYTES:
        array[...] = values
        return
    values, step = np.broadcast_to(values, array.shape), -(-_FILL_BYTES // array[:1].nbytes)
    parts = [slice(first, first + step) for first in range(0, len(array), step)]
    for_each(lambda part: np.copyto(array[part], values[part], casting="unsafe"), parts)


def run(
    xp: Namespace,
    sweep: Sweep,
    plan: Plan,
    rows: Rows,
    given: State,
    *,
    out: State | None = None,
    progress: bool | None = False,
    chunk_bytes: int = CHUNK_BYTES,
    select: Select = flagged,
) -> dict[str, Array]:
    """The plan's results, each (*batch, *its own shape), in the contiguous arrays `out` if given.

    Entries of `given` have as many batch axes as `rows`, and broadcast against them.
    """
    if plan.shared is not None:
        designs = rows.without_response()
        shared = run(xp, sweep, plan.shared.unrounded(), designs, {}, select=select)
        given = {**given, **{SHARED + name: value for name, value in shared.items()}}
    batch = Batch(xp, plan, rows, given, out)
    step_size = batch.chunk_size(chunk_bytes) if batch.size > 1 else 1
    with Progress(batch.size, progress) as bar:
        if plan.sliding and (ranges := _whole_series(batch)):
            _run_windows(batch, ranges, sweep, bar)
            return batch.results()
        for first in range(0, max(batch.size, 1), step_size):
            chunk = Chunk(batch, first, min(step_size, batch.size - first))
            _run_stages(chunk, sweep, select)
            bar.advance(chunk.count)
    return batch.results()


def _run_stages(chunk: Chunk, sweep: Sweep, select: Select) -> None:
    for stage in chunk.batch.plan.stages:
        for _ in range(stage.repeat):
            fits = None
            if stage.where is not None and (fits := select(chunk, stage)) is None:
                break
            for step in stage.steps:
                sweep(step, chunk, fits)


def _whole_series(batch: Batch) -> Ranges | None:
    """The ranges, if they are windows and all there: a shard may hold only some of them."""
    ranges = batch.rows.ranges
    is_whole = ranges and ranges.windows and batch.size and batch.shape[-1] == batch.rows.length
    return ranges if is_whole else None


def _run_windows(batch: Batch, ranges: Ranges, sweep: Sweep, bar: Progress) -> None:
    """Sweep windows in turn. That scatters them over their series, so chunks hold whole series."""
    xp, count, turns = batch.xp, batch.shape[-1], ranges.order
    longest = max(1, int(ranges.length.max()))
    portion, fresh = max(_WINDOWS, 4 * longest), max(1, _FRESH_ROWS // longest)
    step_size = count * max(1, portion // count)
    for first in range(0, batch.size, step_size):
        chunk = Chunk(batch, first, min(step_size, batch.size - first))
        for low in range(0, count, portion):
            # Afresh, or the same kernels would be compiled again for the slots that they add.
            chunk.slots, chunk.ready = dict(batch.given_slots), {}
            high = min(low + portion, count)
            windows = np.arange(low, high) if turns is None else turns[low:high]
            if chunk.count > count:
                windows = (np.arange(0, chunk.count, count)[:, None] + windows).reshape(-1)
            _run_in_turn(chunk, sweep, xp.asarray(windows, device=batch.device), fresh)
            bar.advance(len(windows))


def _run_in_turn(chunk: Chunk, sweep: Sweep, windows: Array, fresh: int) -> None:
    """A step that does not slide takes only `fresh` windows at once."""
    spent = None  # a flag that no window had when last asked
    for steps, where, repeat in chunk.batch.plan.sliding:
        for _ in range(0 if where and where == spent else repeat):
            fits = windows if where is None else windows[chunk.fields[where].take(windows)]
            spent = None if len(fits) else where
            if spent:
                break
            for step in steps:
                size = len(fits) if step.slides else fresh
                for first in range(0, len(fits), size):
                    sweep(step, chunk, fits[first : first + size])


def row_ranges(chunk: Chunk, fits: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
    """The first row and the number of rows of the fits at these positions, or of all, on the host.

    They may be views of the layout's own tables.
    """
    batch, ranges = chunk.batch, chunk.batch.rows.ranges
    count = chunk.count if fits is None else len(fits)
    if ranges is None:
        return np.zeros(count, np.int64), np.full(count, batch.rows.length, np.int64)

    def of_fits(table: np.ndarray) -> np.ndarray:
        if table.size == 1:
            return np.full(count, table.item())
        if table.shape == batch.shape and table.flags.c_contiguous:
            own = table.ravel()[chunk.first : chunk.first + chunk.count]
            return own if fits is None else own.take(fits)
        flat = chunk.first + (np.arange(count) if fits is None else fits)
        return np.broadcast_to(table, batch.shape)[np.unravel_index(flat, batch.shape)]

    start, length = of_fits(ranges.start), of_fits(ranges.length)
    return start.astype(np.int64, copy=False), length.astype(np.int64, copy=False)
