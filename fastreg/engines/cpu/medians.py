"""The sums of a step that has a median, for fits of any length.

Pieces of a long fit cannot merge their medians, so they hand over their values for NumPy to select.
"""

from dataclasses import replace
from functools import lru_cache, partial

import numpy as np

from fastreg.core.median import Median, middle_values
from fastreg.engines import pieces
from fastreg.engines.chunks import Chunk
from fastreg.engines.cpu.launch import Tasks, launch
from fastreg.engines.cpu.rows import LONGEST
from fastreg.engines.gathered import similar_lengths
from fastreg.engines.threads import for_each
from fastreg.engines.tracing import SUMS, Program, TracedMedian

_PIECE = 504
_ROWS_AT_ONCE = 1 << 21


def add_rows(summing: Program, chunk: Chunk, tasks: Tasks) -> np.ndarray:
    """The sums by task, each of which is a whole fit."""
    sums = np.empty((tasks.size, summing.rows.size))
    if tasks.start is None or tasks.length is None:
        launch(summing, chunk, tasks, {SUMS: sums})
        return sums
    tables = np.arange(tasks.size) if tasks.fits is None else tasks.fits, tasks.start, tasks.length
    short, long = np.flatnonzero(tasks.length <= LONGEST), np.flatnonzero(tasks.length > LONGEST)
    if len(short):
        part = sums[short]
        launch(summing, chunk, Tasks(len(short), *(t[short] for t in tables)), {SUMS: part})
        sums[short] = part
    for group in similar_lengths(tasks.length[long], _ROWS_AT_ONCE, 1):
        sums[long[group]] = _add_long(summing, chunk, *(t[long[group]] for t in tables))
    return sums


def _add_long(
    summing: Program, chunk: Chunk, fits: np.ndarray, start: np.ndarray, length: np.ndarray
) -> np.ndarray:
    median, size, cuts = summing.rows.median, summing.rows.size, pieces.cut(start, length, _PIECE)
    assert median is not None
    tasks = Tasks(len(cuts.owner), fits[cuts.owner], cuts.start, cuts.length)
    records = np.empty((tasks.size, size + len(median.columns) * _PIECE))
    launch(_spilling(summing), chunk, tasks, {SUMS: records})
    with np.errstate(all="ignore"):
        sums = pieces.merge(np, cuts, records[:, :size], halves=1)
    by_fit = np.split(records, np.flatnonzero(cuts.rank == 0)[1:])
    for_each(partial(_select, median), list(zip(sums, by_fit, strict=True)))
    return sums


@lru_cache(maxsize=256)
def _spilling(summing: Program) -> Program:
    assert summing.rows.median is not None
    median = summing.rows.median._replace(spilled=_PIECE)
    return replace(summing, rows=replace(summing.rows, median=median))


@np.errstate(all="ignore")
def _select(median: TracedMedian, fit: tuple[np.ndarray, np.ndarray]) -> None:
    """Put the middle values among a fit's sums, from the records of its pieces."""
    sums, records = fit
    middle = sums[median.place : median.place + 2]
    if len(median.columns) == 2:
        values, counts = (a.reshape(-1, 1) for a in np.hsplit(records[:, len(sums) :], 2))
        middle[:] = middle_values(np, [Median(values, counts > 0.0, counts)])
        return
    records[:, : len(sums)] = np.inf  # like unused rows, so that the rest needs no copy
    flat, used = records.reshape(-1), int(middle[0])
    flat.partition(used // 2)
    middle[:] = flat[: (used + 1) // 2 or 1].max(), flat[used // 2]
