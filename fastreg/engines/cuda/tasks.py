"""The work for a kernel's lanes: fits, pieces of long fits, or a choice among either."""

from __future__ import annotations

from functools import cache
from typing import NamedTuple

import cupy
import numpy as np

from fastreg.core.arrays import Array, to_host
from fastreg.engines.chunks import Chunk, row_ranges
from fastreg.engines.cuda.launch import WARP, Arguments, launch
from fastreg.engines.cuda.printer import Printer
from fastreg.engines.tracing import multiply_add

PIECE = 512
"""The most rows that one lane sums. It is fixed, so that results depend on no card or batch."""

_RADIX = 32  # pieces that one lane adds up
_MOST_BLOCKS = 1 << 30
_BLOCKS_FOR_A_CHOICE = 1 << 13  # they fill any card, and cost little if nothing was chosen


class Tasks(NamedTuple):
    """Becomes the `Tasks` of device.cuh, which finds each task's fit and rows."""

    size: int
    fits: int
    rows: int  # of the longest fit
    piece: int
    positions: Array | None = None  # in the chunk, by fit, unless they are all of its fits
    starts: Array | None = None  # by fit, where they differ
    lengths: Array | None = None
    first_pieces: Array | None = None  # by fit, where those of different lengths are cut
    chosen: Array | None = None  # a count, and then so many tasks: the only ones to do

    def launch(self, body: str, arguments: Arguments) -> None:
        """Run a kernel that begins with `DECLARE_TASKS`. It must stride over the grid."""
        most = _MOST_BLOCKS if self.chosen is None else _BLOCKS_FOR_A_CHOICE
        launch(body, {**self._asdict(), **arguments}, min(-(-self.size // WARP), most))

    def where(self, flags: Array) -> Tasks:
        """Those of the flagged fits, packed into full warps. Only the device learns how many."""
        chosen = cupy.empty(1 + self.size, cupy.int64)
        chosen[:1].fill(0)
        self.launch(_CHOOSE, {"flags": flags, "list": chosen})
        return self._replace(chosen=chosen)

    def on_host(self) -> np.ndarray:
        """The fits' positions. If the device has chosen them, this waits for it."""
        positions = np.arange(self.fits) if self.positions is None else to_host(self.positions)
        if self.chosen is None:
            return positions
        return positions[np.sort(to_host(self.chosen[1 : 1 + int(self.chosen[0])]))]

    def add_up(self, sums: Array, halves: int) -> Array:
        """One row of sums per fit, from one per piece, added as a tree. It overwrites `sums`."""
        totals, distance = cupy.empty((self.fits, sums.shape[1]), cupy.float64), 1
        arguments = {"sums": sums, "totals": totals, "products": sums.shape[1] // halves}
        while distance * self.piece < self.rows:
            self.launch(_adding(halves), arguments | {"distance": distance})
            distance *= _RADIX
        return totals


DECLARE_TASKS = f"const Tasks tasks{{{', '.join(Tasks._fields)}}};"

_EACH_TASK = (
    "for (i64 i = (i64)blockIdx.x * WARP + threadIdx.x, end = tasks.count(); i < end;"
    " i += (i64)gridDim.x * WARP)"
)
_CHOOSE = f"""    {DECLARE_TASKS}
    {_EACH_TASK}
        if (flags[tasks[i].position]) list[1 + atomicAdd((unsigned long long*)list, 1ULL)] = i;"""


class Work(NamedTuple):
    """A task for each of some fits and, if any of them is long, one for each piece."""

    whole: Tasks
    cut: Tasks | None

    def where(self, flags: Array) -> Work:
        return Work(self.whole.where(flags), self.cut and self.cut.where(flags))


def work_on(chunk: Chunk, positions: Array | None = None) -> Work:
    """The chunk's fits at these positions, which are on the device, or all of them."""
    count = chunk.count if positions is None else len(positions)
    whole = Tasks(count, count, chunk.batch.rows.length, PIECE, positions)
    if chunk.batch.rows.ranges is None:
        pieces = -(-whole.rows // PIECE)
        return Work(whole, whole._replace(size=count * pieces) if pieces > 1 else None)
    return work_on_runs(*row_ranges(chunk, whole.on_host()), positions)


def work_on_runs(starts: np.ndarray, lengths: np.ndarray, positions: Array | None) -> Work:
    """The runs of rows are int64 tables on the host. Several may serve the same position."""
    tables = positions, cupy.asarray(starts), cupy.asarray(lengths)
    whole = Tasks(len(starts), len(starts), int(lengths.max()), PIECE, *tables)
    if whole.rows <= PIECE:
        return Work(whole, None)
    counts = np.maximum(1, -(-lengths // PIECE))
    first_pieces = cupy.asarray(np.cumsum(counts) - counts)
    return Work(whole, whole._replace(size=int(counts.sum()), first_pieces=first_pieces))


@cache
def _adding(halves: int) -> str:
    """One level of the tree: its terms are `distance` pieces apart."""
    p = Printer()
    p(DECLARE_TASKS, f"const i64 width = {halves} * products;")
    with p.block(_EACH_TASK):
        p(
            "const Task task = tasks[i];",
            "const i64 pieces = max(1LL, (task.fit_rows + piece - 1) / piece);",
            f"if (task.rank % ({_RADIX} * distance) || (distance > 1 && pieces <= distance))",
            "    continue;",
            f"const int terms = min({_RADIX}LL, (pieces - task.rank + distance - 1) / distance);",
            "double* const own = sums + task.index * width;",
            f"double* const to = pieces > {_RADIX} * distance ? own : totals + task.fit * width;",
        )
        with p.block("for (int j = 0; j < products; ++j)"):
            p(f"double total[{halves}] = {{}};")
            with p.block("for (int term = 0; term < terms; ++term)"):
                p("const double* const from = own + term * distance * task.spacing * width;")
                p.update(
                    multiply_add,
                    [f"total[{half}]" for half in range(halves)],
                    [f"from[{half} * products + j]" for half in range(halves)],
                    [1.0, 0.0][:halves],
                )
            p(*(f"to[{half} * products + j] = total[{half}];" for half in range(halves)))
    return p.text()
