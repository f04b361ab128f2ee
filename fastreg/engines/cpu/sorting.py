"""Print the median of each lane's rows.

The lanes sort together, by Batcher's merge exchange, whose comparisons do not depend on the data.
"""

import math

from fastreg.core.median import HALVES
from fastreg.engines.cpu.printer import Printer, Value
from fastreg.engines.cpu.rows import Row
from fastreg.engines.cpu.scratch import Scratch
from fastreg.engines.tracing import SUMS, TracedMedian

MOST_RANKED = 512
"""The most rows that one lane sorts. Beyond, selection by NumPy is faster."""


class Ranking:
    """A tile's values, and then any counts, directly after its sums in the scratch space."""

    def __init__(self, scratch: Scratch, median: TracedMedian) -> None:
        self._median, self._middle = median, scratch.starts[SUMS] + median.place
        self._columns = [scratch.reserve(median.spilled or MOST_RANKED) for _ in median.columns]

    def keep(self, p: Printer, index: str, row: Row) -> None:
        for column, value in zip(self._columns, row(self._median.columns), strict=True):
            p.store(value, p.add(column, index))

    def conclude(self, p: Printer, length: str) -> None:
        if not self._median.spilled:
            self._sort(p, length)
            self._pick(p, length)
            return
        with p.loop(length, self._median.spilled) as spare:
            for column, padding in zip(self._columns, (math.inf, 0.0), strict=False):
                p.store(p.number(padding), p.add(column, spare.at))

    def _sort(self, p: Printer, length: str) -> None:
        """Knuth's Algorithm 5.2.2M: row i meets row i + distance if `i & bit` is `first`."""
        last = p.pick("max", p.add(length, -1), 1)
        levels = p(f"sub i64 64, {p(f'call i64 @llvm.ctlz.i64(i64 {last}, i1 true)')}")
        top = p(f"shl i64 1, {levels}")
        with p.loop(1, p.add(levels, 1)) as level, p.loop(0, level.at) as turn:
            bit, span = (p(f"lshr i64 {top}, {shift}") for shift in (level.at, turn.at))
            opening, high = p(f"icmp eq i64 {turn.at}, 0"), p(f"sub i64 0, {bit}")
            first = p(f"select i1 {opening}, i64 0, i64 {bit}")
            distance = p(f"select i1 {opening}, i64 {bit}, i64 {p.add(span, high)}")
            room = p.pick("max", p(f"sub i64 {length}, {p.add(first, distance)}"), 0)
            whole = p(f"and i64 {p(f'lshr i64 {room}, 1')}, {high}")
            pairs = p.add(whole, p.pick("min", p.add(room, p.multiply(whole, -2)), bit))
            bases = [p.offset("%scratch", at, p.vector) for at in (first, p.add(first, distance))]
            with p.loop(0, pairs) as pair:
                self._exchange(p, p.add(pair.at, p(f"and i64 {pair.at}, {high}")), bases)

    def _exchange(self, p: Printer, index: Value, bases: list[str]) -> None:
        rows = [p.offset(base, index, p.vector) for base in bases]
        pairs = [[p.load(column, row) for row in rows] for column in self._columns]
        stays = p.apply("lt", *pairs[0])
        for own, row in enumerate(rows):
            for column, pair in zip(self._columns, pairs, strict=True):
                p.store(p.apply("where", stays, pair[own], pair[1 - own]), column, row)

    def _pick(self, p: Printer, length: str) -> None:
        total, (values, *counts) = p.load(self._middle), self._columns
        limits = [p.apply("mul", total, p.number(half)) for half in HALVES]
        with p.loop(0, length, carried=[p.number(x) for x in (0.0, math.inf, math.inf)]) as loop:
            before, *middle = loop.carried
            value = p.load(p.add(values, loop.at))
            count = p.load(p.add(counts[0], loop.at)) if counts else p.number(1.0)
            loop.carried[:] = [p.apply("add", before, count)] + [
                p.apply("where", p.apply("le", before, limit), value, old)
                for limit, old in zip(limits, middle, strict=True)
            ]
        for i, value in enumerate(loop.carried[1:]):
            p.store(value, self._middle + i)
