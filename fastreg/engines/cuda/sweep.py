"""Choose how the GPU runs one step on one chunk."""

from functools import lru_cache

import cupy
import numpy as np

from fastreg.core.arrays import Array, to_host
from fastreg.core.seams import Stage, State, Step
from fastreg.engines import gathered
from fastreg.engines.chunks import Batch, Chunk, flagged
from fastreg.engines.cuda.operands import run_program, slab_for
from fastreg.engines.cuda.tasks import Tasks, Work, work_on
from fastreg.engines.cuda.windows import slide
from fastreg.engines.tracing import ANCHOR, SUMS, RowTrace, Signature, program, trace_rows
from fastreg.engines.windows import portable
from fastreg.engines.windows.usable import over_usable_rows, slides

_WIDEST = 18  # columns, the constant and the response among them; beyond, most sums would spill
_WIDEST_UNSEEN = 10  # beyond, a stage that no fit needs costs more to compile than to ask about
_BUDGET = 16_000  # symbols in a finish


class Sweeper:
    """The fused `Sweep` and its `Select`, for one run. Large steps run as CuPy operations."""

    def __init__(self) -> None:
        self._all_of = lru_cache(maxsize=1)(work_on)
        self._order: tuple[np.ndarray | None, Array | None] = None, None

    def select(self, chunk: Chunk, stage: Stage) -> Work | Array | None:
        """Where it can, leave the choice on the device: looking at it would stall the stream."""
        assert stage.where is not None
        fuses = chunk.batch.plan.width <= _WIDEST_UNSEEN and _is_narrow(chunk.batch)
        fuses = fuses and not any(step.whole_fit for step in stage.steps)
        if not fuses or stage.repeat > 1 or chunk.count == 0:
            return flagged(chunk, stage)
        return self._all_of(chunk).where(chunk.fields[stage.where])

    def sweep(self, step: Step, chunk: Chunk, fits: Work | Array | None) -> None:
        signature = chunk.signature(step, padded=False)
        trace = trace_rows(signature) if _is_narrow(chunk.batch) else None
        if isinstance(fits, cupy.ndarray) and slides(step, chunk):
            windows = over_usable_rows(self.sweep, step, chunk, to_host(fits))
            fused = None if trace is None else program(signature, "rows", "finish", budget=_BUDGET)
            if fused is None:
                portable.slide(step, chunk, windows)
            else:
                slide(self, signature, fused, chunk, windows)
            return
        if trace is None or chunk.count == 0:
            gathered.sweep(step, chunk, fits.whole.on_host() if isinstance(fits, Work) else fits)
            return
        if not isinstance(fits, Work):
            fits = self._all_of(chunk) if fits is None else work_on(chunk, fits)
        if fits.cut and (trace.median or step.whole_fit):  # pieces could not be merged
            gathered.sweep(step, chunk, fits.whole.on_host())
            return

        outputs = chunk.make_room(signature)
        fused = program(signature, "anchor", "rows", "finish", budget=_BUDGET)
        if fused is not None and fits.cut is None:
            run_program(fused, chunk, fits.whole, outputs, {}, order=self.order(chunk))
            return

        partial = self.anchors(signature, chunk, fits.cut or fits.whole)
        partial[SUMS] = self.sums(signature, chunk, fits, partial)
        if (finish := program(signature, "finish", budget=_BUDGET)) is not None:
            run_program(finish, chunk, fits.whole, outputs, partial)
        else:
            _finish_with_arrays(step, chunk, fits.whole, partial, trace)

    def order(self, chunk: Chunk) -> Array | None:
        """The table that the chunk's runs of rows index, uploaded once."""
        ranges = chunk.batch.rows.ranges
        if ranges is None or ranges.order is None:
            return None
        if ranges.order is not self._order[0]:
            self._order = ranges.order, cupy.asarray(np.ascontiguousarray(ranges.order, np.int64))
        return self._order[1]

    def anchors(self, signature: Signature, chunk: Chunk, tasks: Tasks) -> dict[str, Array]:
        """By fit. Every piece looks for one, so that many missing rows hold nothing up."""
        anchoring = program(signature, "anchor")
        assert anchoring is not None
        if not anchoring.finds_anchor:
            return {}
        # A fit that finds none is left with the last of these, which stays zero.
        found = cupy.zeros((tasks.size + 1, anchoring.rows.anchor_size), cupy.float64)
        earliest = cupy.full(tasks.fits, tasks.size, cupy.int64)
        run_program(
            anchoring, chunk, tasks, {ANCHOR: found}, {}, order=self.order(chunk), earliest=earliest
        )
        return {ANCHOR: found.take(earliest, axis=0)}

    def sums(self, signature: Signature, chunk: Chunk, work: Work, anchors: State) -> Array:
        """By fit."""
        summing, tasks = program(signature, "rows"), work.cut or work.whole
        assert summing is not None
        sums = cupy.empty((tasks.size, summing.rows.size), cupy.float64)
        run_program(summing, chunk, tasks, {SUMS: sums}, anchors, order=self.order(chunk))
        return sums if work.cut is None else work.cut.add_up(sums, summing.rows.halves)


def _is_narrow(batch: Batch) -> bool:
    return batch.plan.width <= _WIDEST and bool(slab_for(batch.rows.blocks, ordered=True))


def _finish_with_arrays(
    step: Step, chunk: Chunk, tasks: Tasks, partial: State, trace: RowTrace
) -> None:
    for name, by_fit in partial.items():
        chunk.fields[name] = cupy.empty((chunk.count, by_fit.shape[1]), cupy.float64)
        chunk.fields[name][... if tasks.positions is None else tasks.positions] = by_fit
    gathered.finish(step, chunk, tasks.on_host(), trace)
    for name in partial:
        del chunk.fields[name]
