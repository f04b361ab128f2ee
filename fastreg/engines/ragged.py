"""Sum a step's rows over ranges of any lengths, in a few dense arrays of fixed shapes.

Fits are ranked by length and cut into buckets, each padded to its own longest, so the work is
proportional to the rows. Only the buckets' rounded shapes are fixed; the ranges may be traced.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from fastreg.core.arrays import Array, DType, Namespace, device_of, join
from fastreg.core.seams import Data, Rows, State, Step
from fastreg.core.wide import Wide
from fastreg.engines import arrays
from fastreg.engines.tracing import LazyState

_RATIO = 4  # of the longest fit in a bucket to the shortest: each bucket is compiled apart

type Halves = dict[str, tuple[Array, ...]]
"""Sums as plain arrays: one each, or two if wide."""

type InParts = Callable[[Callable[[Array], Halves], Array, int], Halves]
"""Applies a function to positions of fits with so many rows each, perhaps a part at a time."""


class Bucket(NamedTuple):
    end: int  # how many of the ranges lie in this bucket and the earlier ones
    rows: int


def aligned(rows: Rows) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
    """The ranges' starts and lengths, in one shape with every batch axis, and their order."""
    assert rows.ranges is not None
    ones = np.ones((1,) * len(rows.batch_shape))
    start, length, _ = np.broadcast_arrays(rows.ranges.start, rows.ranges.length, ones)
    return start, length, rows.ranges.order


def buckets_of(length: np.ndarray) -> tuple[Bucket, ...]:
    """Longest first. Their sizes are rounded up, so that similar data share a program."""
    buckets: list[Bucket] = []
    ranked, end = np.sort(length, axis=None)[::-1], 0
    while end < len(ranked):
        rows = _rounded_up(max(int(ranked[end]), 1))
        end = _rounded_up(int(np.count_nonzero(ranked >= rows // _RATIO)))
        buckets.append(Bucket(min(end, len(ranked)), rows))
    return tuple(buckets) or (Bucket(0, 1),)


def add_rows(
    xp: Namespace,
    step: Step,
    rows: Rows,
    state: State,
    dtype: DType,
    buckets: tuple[Bucket, ...],
    in_parts: InParts,
) -> dict[str, Array]:
    """As `arrays.add_rows`, for rows whose ranges are arrays of `xp`."""
    assert rows.ranges is not None
    shape = rows.batch_shape
    length = xp.reshape(xp.broadcast_to(rows.ranges.length, shape), (-1,))
    repeats = math.prod(shape) // max(buckets[-1].end, 1)

    def add(fits: Array, longest: int) -> Halves:
        own = LazyState(state, lambda name: _select(xp, state[name], shape, fits))
        slab = _slab(xp, rows, fits, longest, dtype)
        sums = arrays.add_rows(xp, step, lambda: [slab], own)
        return {name: (s.high, s.low) if isinstance(s, Wide) else (s,) for name, s in sums.items()}

    if len(buckets) == 1:
        ranking = place = xp.arange(length.shape[0], device=device_of(length))
    else:
        ranking = xp.argsort(-length)
        place = xp.argsort(ranking)
    starts = [0, *(bucket.end for bucket in buckets)]
    parts = [
        in_parts(partial(add, longest=longest), ranking[first * repeats : end * repeats], longest)
        for first, (end, longest) in zip(starts, buckets, strict=False)
    ]

    def collect(name: str) -> Array:
        halves = [xp.concat(h, axis=0) for h in zip(*(part[name] for part in parts), strict=True)]
        halves = [_take(xp, half, 1, xp.reshape(place, shape)) for half in halves]
        return Wide(xp, *halves) if len(halves) == 2 else halves[0]

    return {name: collect(name) for name in parts[0]}


def _slab(xp: Namespace, rows: Rows, fits: Array, longest: int, dtype: DType) -> Data:
    """The rows of the fits at these flat positions, padded."""
    assert rows.ranges is not None
    shape, order, fits = rows.batch_shape, rows.ranges.order, fits[:, None]
    start, length = (_select(xp, a, shape, fits) for a in (rows.ranges.start, rows.ranges.length))
    steps = xp.arange(longest if rows.length else 0, device=device_of(fits))
    present = steps < length
    table = xp.where(present, start + steps, 0)
    table = table if order is None else _take(xp, order, 1, table)

    def gather(block: Array) -> Array:
        places = _place(xp, block, shape, fits) * rows.length + table
        return xp.astype(_take(xp, block, len(shape) + 1, places), dtype, copy=False)

    columns = {name: join(xp, list(map(gather, blocks))) for name, blocks in rows.columns.items()}
    return columns | {"present": present[..., None]}


def _select(xp: Namespace, array: Array, shape: tuple[int, ...], fits: Array) -> Array:
    """The entries for these flat positions of the batch."""
    return _take(xp, array, len(shape), _place(xp, array, shape, fits))


def _place(xp: Namespace, array: Array, shape: tuple[int, ...], fits: Array) -> Array:
    """Flat positions of the batch, as flat positions in an array that broadcasts against it."""
    place = xp.zeros_like(fits)
    for axis, size in enumerate(array.shape[: len(shape)]):
        if size > 1:
            place = place * size + fits // max(math.prod(shape[axis + 1 :]), 1) % size
    return place


def _take(xp: Namespace, array: Array, axes: int, places: Array) -> Array:
    """Index so many leading axes as if they were one."""
    flat = xp.reshape(array, (math.prod(array.shape[:axes]), *array.shape[axes:]))
    taken = xp.take(flat, xp.reshape(places, (-1,)), axis=0)
    return xp.reshape(taken, (*places.shape, *array.shape[axes:]))


def _rounded_up(count: int) -> int:
    """The next number of three significant bits."""
    unit = 1 << max(count.bit_length() - 3, 0)
    return -(-count // unit) * unit
