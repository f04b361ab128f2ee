"""Restate windows as runs of the rows that they use, so that any common row can anchor them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastreg.core.arrays import Array, Namespace, indicator, to_host
from fastreg.core.seams import Data, Plan, Rows, Stage, State, Step
from fastreg.engines import chunks, gathered
from fastreg.engines.chunks import Batch, Chunk, Sweep
from fastreg.engines.tracing import trace_rows


class Windows(NamedTuple):
    """In turn, as host integers. Neither `start` nor `stop` ever falls."""

    fits: np.ndarray  # positions in the chunk
    start: np.ndarray
    stop: np.ndarray
    order: np.ndarray | None  # if given, the runs index this, and it indexes the rows
    breaks: np.ndarray  # the windows that were given other values than the one before


@dataclass(frozen=True)
class _CanAnchor(Step):
    step: Step

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array]:
        anchor = self.step.anchor(xp, data)
        assert anchor is not None
        return {"count": indicator(xp, anchor[1], anchor[0])}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return {"usable": sums["count"][..., 0] > 0.0}


def slides(step: Step, chunk: Chunk) -> bool:
    """Whether windows are to share this step's sums. They need its trace to lay them out."""
    return step.slides and trace_rows(chunk.signature(step, padded=True)) is not None


def over_usable_rows(sweep: Sweep, step: Step, chunk: Chunk, fits: np.ndarray) -> Windows:
    batch, ranges = chunk.batch, chunk.batch.rows.ranges
    assert ranges is not None
    if batch.usable is None:
        batch.usable = _usable_rows(sweep, step, batch)
    count, order = batch.shape[-1], ranges.order
    series, places = np.divmod(fits, count) if chunk.count > count else (None, fits)
    is_slice = series is None and order is None and fits[-1] - fits[0] < len(fits)
    start, length = (
        table.ravel()[fits[0] : fits[-1] + 1] if is_slice else table.take(places)
        for table in (ranges.start, ranges.length)
    )
    stop = start + length
    breaks = _changes_in_given(chunk, fits)

    low, high = (start[0], stop[-1]) if series is None else (0, batch.rows.length)
    usable = batch.usable[chunk.first // count : (chunk.first + chunk.count) // count]
    usable = usable[:, low:high] if order is None else usable.take(order[low:high], axis=1)
    if series is None and usable.all():
        return Windows(fits, start, stop, order, breaks)

    # One list holds the usable rows of all the chunk's series.
    rows = np.arange(low, high) if order is None else order[low:high]
    before = np.zeros(usable.size + 1, np.int64)
    np.cumsum(usable, out=before[1:])
    shift = -low if series is None else series * high
    order = np.broadcast_to(rows, usable.shape)[usable]
    return Windows(fits, before.take(start + shift), before.take(stop + shift), order, breaks)


def _changes_in_given(chunk: Chunk, fits: np.ndarray) -> np.ndarray:
    changes = np.empty(0, np.int64)
    for name in chunk.batch.given:
        values = to_host(gathered.state_of(chunk, fits)[name])
        differs = np.any(values[1:] != values[:-1], axis=tuple(range(1, values.ndim)))
        changes = np.union1d(changes, np.flatnonzero(differs) + 1)
    return changes


def _usable_rows(sweep: Sweep, step: Step, batch: Batch) -> np.ndarray:
    """(series, rows), from a batch in which every row is a fit."""
    length = batch.rows.length
    columns = {
        name: tuple(block[..., 0, :, None, :] for block in blocks)
        for name, blocks in batch.rows.columns.items()
    }
    rows = Rows(columns, spread_over=(*batch.shape[:-1], length))
    plan = Plan((Stage((_CanAnchor(step),)),), ("usable",), batch.plan.precision)
    return to_host(chunks.run(batch.xp, sweep, plan, rows, {})["usable"]).reshape(-1, length)
