"""The kernel for windows. Each lane serves a team.

It goes backwards through the team, adding each window's head to the base and keeping every sum.
Then it goes forwards, adding up the tails, and finishes each window on the two together.
"""

import numpy as np

from fastreg.engines.chunks import Chunk
from fastreg.engines.cpu.kernel import KernelWriter, Spec
from fastreg.engines.cpu.launch import Tasks, launch
from fastreg.engines.cpu.memory import FLOAT64, Operand
from fastreg.engines.cpu.printer import Value
from fastreg.engines.cpu.rows import TileRows
from fastreg.engines.cpu.sums import apply_rule, operands
from fastreg.engines.tracing import SUMS, Program, RowTrace, Signature, multiply_add, program
from fastreg.engines.windows.teams import Runs, base_sums, form_teams
from fastreg.engines.windows.usable import Windows

_KEPT_SUMS = 6000  # for one lane: all lanes' stay in the second-level cache
_AHEAD = 8  # windows
_RUNNING = "running"


def slide(signature: Signature, fused: Program, chunk: Chunk, windows: Windows) -> None:
    trace, outputs = fused.rows, chunk.make_room(signature)
    summing, chunk = program(signature, "anchor", "rows"), chunk.reordered(windows.order)

    def add_up(runs: Runs) -> np.ndarray:
        assert summing is not None
        tasks = Tasks(len(runs.fit), runs.fit, runs.start, runs.length)
        sums = np.empty((tasks.size, trace.size))
        launch(summing, chunk, tasks, {SUMS: sums}, _AnchoredWriter, (runs.anchor,))
        return sums

    teams = form_teams(windows, _team_size(trace))
    bases = base_sums(np, windows, teams, add_up, trace.halves)
    sizes = teams.last + 1 - teams.first
    # Lanes wait for the largest team, and interleaved groups share cache lines.
    alike = np.argsort(sizes * chunk.count + windows.fits[teams.first], kind="stable")
    tasks = Tasks(len(alike), teams.fit[alike], teams.first[alike], sizes[alike])
    further = teams.anchor[alike], alike, bases, windows.fits, windows.start, windows.stop
    launch(fused, chunk, tasks, outputs, _TeamWriter, further)


def _team_size(trace: RowTrace) -> int:
    return min(256, max(32, _KEPT_SUMS // trace.size))


class _AnchoredWriter(KernelWriter):
    """A table gives the row that anchors each task."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.anchors = self._argument("ptr")

    def _anchor_rows(self, tasks: list[str], rows: TileRows | None = None) -> TileRows:
        p, anchors = self.p, self._lookup(self.anchors, tasks)
        return self._rows(self._runs(anchors, [p.pick("min", p.add(a, 1), 1) for a in anchors]))


class _TeamWriter(_AnchoredWriter):
    """A task's start and length count windows instead of rows."""

    def __init__(self, spec: Spec) -> None:
        super().__init__(spec)
        self.teams, self.bases, self.window_fits, self.window_starts, self.window_stops = (
            self._argument("ptr") for _ in range(5)
        )

    def _tile(self, tile: str, tasks: list[str], fits: list[str]) -> None:
        p, scratch, trace = self.p, self.scratch, self.spec.program.rows
        self._find_anchor(self._anchor_rows(tasks))
        base = Operand(_RUNNING, FLOAT64, trace.size)
        self._load(base, self._records(base, self.bases, self._lookup(self.teams, tasks)))
        running, sums = scratch.starts[_RUNNING], scratch.reserve(trace.size, SUMS)
        kept = scratch.reserve(trace.size * _team_size(trace))
        firsts = self._lookup(self.starts, tasks)
        lasts = [p.add(size, -1) for size in self._lookup(self.lengths, tasks)]
        count: Value = 0
        for last in lasts:
            count = p.pick("max", count, p.add(last, 1))

        def windows(rank: Value) -> list[str]:
            """A lane that has run out of windows repeats its last."""
            rank = p.pick("max", rank, 0)
            pairs = zip(firsts, lasts, strict=True)
            return [p.add(first, p.pick("min", rank, last)) for first, last in pairs]

        with p.loop(0, count) as loop:
            after = p(f"sub i64 {count}, {loop.at}")
            rank = p.add(after, -1)
            self._add_rows(
                self.window_starts, windows(rank), windows(after), windows(p.add(rank, -_AHEAD))
            )
            head = p.offset("%scratch", p.add(kept, p.multiply(rank, trace.size)), p.vector)
            for at in range(trace.size):
                p.store(p.load(running + at), at, head)

        for slot in p.each(trace.size):
            p.store(p.number(0.0), p.add(running, slot))
        with p.loop(0, count) as loop:
            current = windows(loop.at)
            self._add_rows(
                self.window_stops,
                windows(p.add(loop.at, -1)),
                current,
                windows(p.add(loop.at, _AHEAD)),
            )
            head = p.offset("%scratch", p.add(kept, p.multiply(loop.at, trace.size)), p.vector)
            for i in range(len(trace.products)):
                slots = range(i, trace.size, len(trace.products))
                parts = [p.load(running + at) for at in slots], [p.load(at, head) for at in slots]
                total = apply_rule(p, multiply_add, *parts, [1.0, 0.0][: trace.halves])
                for at, value in zip(slots, total, strict=True):
                    p.store(value, sums + at)
            self._finish(tasks, self._lookup(self.window_fits, current))

    def _prefetch_rows(self, stops: list[str]) -> None:
        """The row before each lane's stop, which the processor cannot foresee."""
        p = self.p
        rows = self._lookup(self.order, [p.pick("max", p.add(stop, -1), 0) for stop in stops])
        for block, origins in self._origins:
            for lane, row in enumerate(rows):
                p.prefetch(origins[lane % len(origins)], row, str(block.row_stride))

    def _add_rows(self, table: str, earlier: list[str], later: list[str], ahead: list[str]) -> None:
        """Add the rows between two windows' entries in `table` to the running sums."""
        p, trace, running = self.p, self.spec.program.rows, self.scratch.starts[_RUNNING]
        starts, stops = self._lookup(table, earlier), self._lookup(table, later)
        lengths = [p(f"sub i64 {b}, {a}") for a, b in zip(starts, stops, strict=True)]
        rows = self._rows(self._runs(starts, lengths))
        with p.loop(0, rows.length) as loop:
            row = rows.read(loop.at)
            if self.spec.ordered:
                self._prefetch_rows(self._lookup(table, ahead))
            for i, factors in enumerate(trace.products):
                slots = range(running + i, running + trace.size, len(trace.products))
                left, right = (operands(row, number) for number in factors)
                total = apply_rule(p, multiply_add, [p.load(at) for at in slots], left, right)
                for at, value in zip(slots, total, strict=True):
                    p.store(value, at)
