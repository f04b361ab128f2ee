"""Choose how the CPU runs one step on one chunk."""

import numpy as np

from fastreg.core.seams import Step
from fastreg.engines import gathered, pieces
from fastreg.engines.chunks import Chunk, row_ranges
from fastreg.engines.cpu import medians
from fastreg.engines.cpu.launch import Tasks, launch
from fastreg.engines.cpu.rows import LONGEST
from fastreg.engines.cpu.sorting import MOST_RANKED
from fastreg.engines.cpu.windows import slide
from fastreg.engines.tracing import ANCHOR, SUMS, Signature, program, trace_rows
from fastreg.engines.windows import portable
from fastreg.engines.windows.usable import over_usable_rows, slides

_PIECE = 2040  # not a power of two, so that the lanes do not fight over cache sets
_UNCUT = 1 << 62
_WIDEST = 96  # columns; beyond, BLAS beats one fit per lane

# Symbols in a finish. Compiling the larger number takes seconds, which only a large batch repays.
_QUICK_BUDGET, _LARGE_BUDGET, _LARGE_BATCH = 12_000, 250_000, 2000


def sweep(step: Step, chunk: Chunk, fits: np.ndarray | None) -> None:
    """The fused `Sweep`. Whatever is too large to trace runs as array operations."""
    chunk = chunk.as_seen_by(step)
    batch, rows = chunk.batch, chunk.batch.rows
    tasks = Tasks(chunk.count if fits is None else len(fits), fits)
    if slides(step, chunk):
        _sweep_windows(step, chunk, tasks)
        return
    longest = rows.length
    if rows.ranges is not None:
        start, length = row_ranges(chunk, fits)
        tasks, longest = tasks._replace(start=start, length=length), length.max(initial=0)
    is_long = longest > LONGEST
    # A step of a loop meets the same arrays again, unless another has added to them meanwhile.
    key = id(step), fits is None, len(chunk.fields)
    if key in chunk.ready and longest <= chunk.ready[key][0]:
        chunk.ready[key][1].run(tasks)
        return
    signature = chunk.signature(step, padded=is_long or rows.ranges is not None)
    trace = trace_rows(signature)
    if trace is None or tasks.size == 0 or (batch.plan.width > _WIDEST and trace.halves == 1):
        gathered.sweep(step, chunk, fits)
        return
    if trace.median is not None and longest > MOST_RANKED:
        is_long, signature = True, signature._replace(padded=True)

    outputs = chunk.make_room(signature)
    budget = _budget(chunk, tasks)
    fused = None if is_long else program(signature, "anchor", "rows", "finish", budget=budget)
    if fused is not None:
        chunk.ready[key] = longest, launch(fused, chunk, tasks, outputs), step  # keeps its id
        return

    _sum_in_pieces(signature, chunk, tasks)
    if (finish := program(signature, "finish", budget=budget)) is not None:
        launch(finish, chunk, Tasks(tasks.size, fits), outputs)
    else:
        gathered.finish(step, chunk, _positions(tasks), trace)
    del chunk.fields[SUMS], chunk.fields[ANCHOR]


def _budget(chunk: Chunk, tasks: Tasks) -> int:
    is_large = tasks.size * chunk.batch.size * chunk.batch.plan.runs >= _LARGE_BATCH * chunk.count
    return _LARGE_BUDGET if is_large else _QUICK_BUDGET


def _sweep_windows(step: Step, chunk: Chunk, tasks: Tasks) -> None:
    signature = chunk.signature(step, padded=True)
    windows = over_usable_rows(sweep, step, chunk, _positions(tasks))
    fused = program(signature, "anchor", "rows", "finish", budget=_budget(chunk, tasks))
    if fused is None:
        portable.slide(step, chunk, windows)
    else:
        slide(signature, fused, chunk, windows)


def _sum_in_pieces(signature: Signature, chunk: Chunk, tasks: Tasks) -> None:
    """Leave the anchor and the sums in the chunk's fields."""
    summing, positions = program(signature, "rows"), _positions(tasks)
    anchoring = program(signature, "anchor")
    assert summing is not None
    assert anchoring is not None
    trace = summing.rows
    chunk.fields[ANCHOR] = np.empty((chunk.count, trace.anchor_size))
    chunk.fields[SUMS] = np.empty((chunk.count, trace.size))
    if signature.padded:
        start, length = row_ranges(chunk, positions)
        tasks = tasks._replace(start=start, length=length)
    if anchoring.finds_anchor:
        launch(anchoring, chunk, tasks, {ANCHOR: chunk.fields[ANCHOR]})
    if trace.median is not None:
        chunk.fields[SUMS][positions] = medians.add_rows(summing, chunk, tasks)
        return

    if signature.padded:
        cuts = pieces.cut(start, length, _UNCUT if signature.step.whole_fit else _PIECE)
        tasks = Tasks(len(cuts.owner), positions[cuts.owner], cuts.start, cuts.length)
    sums = np.empty((tasks.size, trace.size))
    launch(summing, chunk, tasks, {SUMS: sums})
    with np.errstate(all="ignore"):
        chunk.fields[SUMS][positions] = (
            pieces.merge(np, cuts, sums, trace.halves) if signature.padded else sums
        )


def _positions(tasks: Tasks) -> np.ndarray:
    return np.arange(tasks.size) if tasks.fits is None else tasks.fits
