"""Run a plan on host arrays by passing them through the GPU, a portion of the batch at a time.

Portions alternate between two streams, so that one is copied while the other is fitted.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import cycle
from typing import Any, NamedTuple

import array_api_compat.cupy as xp
import cupy
import numpy as np

from fastreg.core.arrays import Array
from fastreg.core.seams import Plan, Ranges, Rows, State
from fastreg.engines import chunks, cuda, gathered
from fastreg.engines.cuda.transfers import Transfers, distinct
from fastreg.engines.progress import Progress

_PORTION_BYTES = 128 << 20
_RESIDENT_SHARE = 4  # of the card: room for two portions, and for their temporaries


def stream(
    plan: Plan, rows: Rows, given: State, *, portable: bool, progress: bool | None
) -> dict[str, np.ndarray]:
    """As `cuda.run` on the current device, but from NumPy arrays and to NumPy arrays."""
    device, shape = cupy.cuda.Device().id, rows.batch_shape
    resident = cuda.card_bytes(device) // _RESIDENT_SHARE
    whole = _Portion(tuple(slice(0, size) for size in shape), rows, given, plan.width)
    # The card gathers shuffled rows faster than the host, if it can hold them all.
    at_once = rows.ranges is not None and rows.ranges.order is not None and whole.bytes <= resident
    portions = [whole] if at_once else whole.split(min(_PORTION_BYTES, resident), resident)

    results: dict[str, Array] = {}
    with Progress(math.prod(shape), progress) as bar, Transfers() as transfers:
        for portion, lane in zip(portions, cycle(_streams(device))):
            with lane:
                state = {name: transfers.upload(value) for name, value in portion.given.items()}
                count = math.prod(portion.rows.batch_shape)
                if count == 1 and portion.bytes > resident:
                    remote = _remote(portion.rows, transfers)
                    fits = chunks.run(xp, gathered.sweep, plan, remote, state)
                else:
                    uploaded = _each(_own(portion.rows), transfers.upload)
                    fits = cuda.run(plan, uploaded, state, portable=portable)
                for name, value in fits.items():
                    if name not in results:
                        results[name] = np.empty((*shape, *value.shape[len(shape) :]), value.dtype)
                    transfers.download(value, results[name][(*portion.place, ...)])
            bar.advance(count)
    return results


class _Portion(NamedTuple):
    """A box of the batch, and views of what its fits read."""

    place: tuple[slice, ...]
    rows: Rows
    given: State
    width: int

    @property
    def bytes(self) -> int:
        """About how much of the card its input and its results take."""
        rows = self.rows
        share = 1.0 if rows.ranges is None else rows.ranges.length.sum() / max(rows.length, 1)
        read = min(1.0, share) * sum(distinct(block).nbytes for block in rows.blocks)
        return int(read) + 8 * (self.width + 1) ** 2 * math.prod(rows.batch_shape)

    def split(self, wanted: int, most: int) -> Iterator[_Portion]:
        """Halve it towards `wanted` bytes, unless that mostly repeats what the halves share."""
        shape, ranges, size = self.rows.batch_shape, self.rows.ranges, self.bytes
        if ranges is not None and ranges.windows:  # its windows share their sums
            shape = shape[:-1]
        ways = [self._halves(axis) for axis, n in enumerate(shape) if n > 1 and size > wanted]
        costs = [sum(half.bytes for half in halves) for halves in ways]
        if ways and (size > most or min(costs) <= 1.25 * size):
            for half in ways[costs.index(min(costs))]:
                yield from half.split(wanted, most)
        else:
            yield self

    def _halves(self, axis: int) -> list[_Portion]:
        size = self.rows.batch_shape[axis]
        return [self._part(axis, 0, size // 2), self._part(axis, size // 2, size)]

    def _part(self, axis: int, low: int, high: int) -> _Portion:
        def part(array: np.ndarray) -> np.ndarray:
            index = (*[slice(None)] * axis, slice(low, high))
            return array if array.shape[axis] == 1 else array[index]

        place, rows = list(self.place), _each(self.rows, part)
        place[axis] = slice(place[axis].start + low, place[axis].start + high)
        if (ranges := rows.ranges) is not None:
            ranges = ranges._replace(start=part(ranges.start), length=part(ranges.length))
        spread = rows.spread_over and tuple(along.stop - along.start for along in place)
        rows = replace(rows, ranges=ranges, spread_over=spread)
        return _Portion(tuple(place), rows, {n: part(a) for n, a in self.given.items()}, self.width)


def _own(rows: Rows) -> Rows:
    """Without the rows that only other portions use."""
    ranges = rows.ranges
    if ranges is None or ranges.windows or ranges.length.sum() >= rows.length:
        return rows
    start, length = (table.ravel() for table in np.broadcast_arrays(ranges.start, ranges.length))
    packed = np.cumsum(length) - length
    shifts, total = start - packed, int(length.sum())
    used: slice | np.ndarray = slice(int(shifts[0]), int(shifts[0]) + total) if total else slice(0)
    if total and np.ptp(shifts):
        used = np.repeat(shifts, length) + np.arange(total)
    if ranges.order is not None:
        used = ranges.order[used]
    rows = _each(rows, lambda block: block[..., used, :])
    return replace(rows, ranges=Ranges(packed.reshape(ranges.start.shape), ranges.length))


class _RemoteBlock:
    """One fit's rows, left on the host. Each pass over them uploads them again, slab by slab."""

    def __init__(self, block: np.ndarray, order: np.ndarray | None, transfers: Transfers) -> None:
        self._block, self._order, self._transfers = block, order, transfers
        length = block.shape[-2] if order is None else len(order)
        self.shape, self.device = (*block.shape[:-2], length, block.shape[-1]), cupy.cuda.Device()

    def __getitem__(self, index: tuple[Any, slice, slice]) -> Array:
        slab = index[1] if self._order is None else self._order[index[1]]
        return self._transfers.upload(self._block[..., slab, :])


def _remote(rows: Rows, transfers: Transfers) -> Rows:
    order = None
    if (ranges := rows.ranges) is not None:
        run = slice(ranges.start.item(), ranges.start.item() + ranges.length.item())
        if ranges.order is None:
            rows = _each(rows, lambda block: block[..., run, :])
        else:
            order = ranges.order[run]
    return Rows(_each(rows, lambda block: _RemoteBlock(block, order, transfers)).columns)


def _each(rows: Rows, change: Callable[[np.ndarray], Array]) -> Rows:
    return replace(rows, columns={n: tuple(map(change, b)) for n, b in rows.columns.items()})


@cache
def _streams(device: int) -> list[Any]:
    """They are kept, because CuPy pools memory by stream."""
    return [cupy.cuda.Stream(non_blocking=True) for _ in range(2)]
