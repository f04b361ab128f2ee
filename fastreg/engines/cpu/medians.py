"""The sums of a step that has a median, for fits of any length.

Pieces of a long fit cannot merge their medians, so they hand over their values for NumPy to select.
"""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from fastreg.core.median import HALVES, Median, middle_values
from fastreg.engines import pieces
from fastreg.engines.chunks import Chunk
from fastreg.engines.cpu.launch import Tasks, launch
from fastreg.engines.cpu.sorting import MOST_RANKED
from fastreg.engines.threads import for_each
from fastreg.engines.tracing import SUMS, Program, TracedMedian

_PIECE = 248
_PIECES_AT_ONCE, _PIECES_FOR_A_THREAD = 1 << 13, 1 << 9


def add_rows(summing: Program, chunk: Chunk, tasks: Tasks) -> np.ndarray:
    """The sums by task, each of which is a whole fit."""
    sums = np.empty((tasks.size, summing.rows.size))
    if tasks.start is None or tasks.length is None:
        launch(summing, chunk, tasks, {SUMS: sums})
        return sums
    tables = np.arange(tasks.size) if tasks.fits is None else tasks.fits, tasks.start, tasks.length
    is_long = tasks.length > MOST_RANKED
    short, long = np.flatnonzero(~is_long), np.flatnonzero(is_long)
    if len(short):
        part = sums[short]
        launch(summing, chunk, Tasks(len(short), *(t[short] for t in tables)), {SUMS: part})
        sums[short] = part
    counts = -(-tasks.length[long] // _PIECE)
    for count in np.unique(counts):
        for group in _parts(long[counts == count], _PIECES_AT_ONCE // count):
            sums[group] = _add_long(summing, chunk, *(t[group] for t in tables))
    return sums


def _add_long(
    summing: Program, chunk: Chunk, fits: np.ndarray, start: np.ndarray, length: np.ndarray
) -> np.ndarray:
    """For fits of equally many pieces."""
    median, size, cuts = summing.rows.median, summing.rows.size, pieces.cut(start, length, _PIECE)
    assert median is not None
    tasks = Tasks(len(cuts.owner), fits[cuts.owner], cuts.start, cuts.length)
    records = np.empty((tasks.size, size + len(median.columns) * _PIECE))
    launch(_spilling(summing), chunk, tasks, {SUMS: records})
    by_fit = records.reshape(len(fits), -1, records.shape[-1])
    with np.errstate(all="ignore"):
        sums = pieces.merge(np, cuts, records[:, :size], halves=1)
    most = _PIECES_FOR_A_THREAD // by_fit.shape[1]
    shares = zip(_parts(sums, most), _parts(by_fit, most), strict=True)
    for_each(partial(_select, median), list(shares))
    return sums


def _parts(array: np.ndarray, most: int) -> list[np.ndarray]:
    step = max(1, most)
    return [array[first : first + step] for first in range(0, len(array), step)]


@lru_cache(maxsize=256)
def _spilling(summing: Program) -> Program:
    assert summing.rows.median is not None
    median = summing.rows.median._replace(spilled=_PIECE)
    return replace(summing, rows=replace(summing.rows, median=median))


@np.errstate(all="ignore")
def _select(median: TracedMedian, fits: tuple[np.ndarray, np.ndarray]) -> None:
    """Put the middle values among some fits' sums, from the records of their pieces."""
    sums, records = fits
    middle, size = sums[:, median.place : median.place + 2], sums.shape[1]
    if len(median.columns) == 2:
        values, counts = (a.reshape(len(a), -1, 1) for a in np.dsplit(records[..., size:], 2))
        middle[:] = middle_values(np, [Median(values, counts > 0.0, counts)])
        return
    records[..., :size] = np.inf  # like unused rows, so that the rest needs no copy
    flat, places = records.reshape(len(sums), -1), (middle * HALVES).astype(np.intp)
    lower, upper = places[0]
    if np.all(places == places[0]):
        flat.partition(upper)  # NumPy vectorises this only for a single place
        flat[:, lower] = flat[:, : lower + 1].max(axis=1)
    else:
        flat.sort()
    middle[:] = np.take_along_axis(flat, places, axis=1)
