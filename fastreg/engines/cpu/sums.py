"""Print the loops that add up a step's products over the rows.

A tile has more sums than the processor has registers. The loop that reads the rows keeps a first
group of them, and buffers a block of rows in cache; each further group then makes its own pass
over that buffer. Adding a block at a time also keeps rounding errors from growing with the rows.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import nullcontext
from itertools import chain

from fastreg.engines.cpu.elementary import log, split
from fastreg.engines.cpu.machine import Machine
from fastreg.engines.cpu.phases import Phases
from fastreg.engines.cpu.printer import Printer
from fastreg.engines.cpu.rows import Invariants, Row, TileRows
from fastreg.engines.cpu.scratch import Scratch, as_number, from_number
from fastreg.engines.cpu.sorting import Ranking
from fastreg.engines.symbols import Symbol
from fastreg.engines.tracing import SUMS, Number, RowTrace, multiply_add, trace_rule

_BUFFER_BYTES = 16 << 10
_Pattern = tuple[tuple[tuple[int, ...], tuple[int, ...]], ...]


class Summation:
    def __init__(
        self, machine: Machine, scratch: Scratch, trace: RowTrace, invariants: Invariants
    ) -> None:
        self._invariants = invariants
        self._machine, self._scratch, self._trace = machine, scratch, trace
        self._first = scratch.starts[SUMS]
        self._ranking = Ranking(scratch, trace.median) if trace.median else None
        self._steady: dict[Symbol, str] = {}
        self._functions: dict[tuple[_Pattern, tuple[int, ...]], tuple[str, str]] = {}

        products = trace.products
        self._logs = [i for i, (left, right) in enumerate(products) if _is_log(left, right)]
        rest = [i for i in range(len(products)) if i not in self._logs]
        capacity = (machine.registers * 3 // 4) // trace.halves**2
        in_logs = [products[i][1][0].args[0] for i in self._logs]

        def factors_of(sums: Iterable[int]) -> list[Symbol]:
            return [symbol for i in sums for number in products[i] for symbol in number]

        self._phases = phases = Phases([*factors_of(rest), *in_logs], set(invariants.symbols))
        # Reading a row takes registers too, so that loop keeps only a few of many sums; and what
        # follows an elementary function takes them all.
        few = 0 if phases.last else min(len(rest) % capacity, capacity * 3 // 4)
        cut = len(rest) if len(rest) < capacity else few
        self._direct = rest[:cut]
        self._groups = [rest[i : i + capacity] for i in range(cut, len(rest), capacity)]

        factors, summed = set(factors_of(rest[cut:])), [*factors_of(self._direct), *in_logs]
        self._handed = [phases.handed_to(phase) for phase in range(phases.last)]
        self._handed.append(phases.handed_to(phases.last, summed))
        kept = dict.fromkeys(chain(sorted(factors, key=lambda s: s.index), *self._handed))
        self._buffered = {symbol: place for place, symbol in enumerate(kept)}
        row_bytes = 8 * machine.lanes * max(1, len(kept))
        self._block = min(128, max(32, _BUFFER_BYTES // row_bytes))
        self._buffer = scratch.reserve(self._block * len(kept))

    def functions(self) -> list[str]:
        return [text for _, text in self._functions.values()]

    def print(self, p: Printer, rows: TileRows) -> None:
        for i in p.each(self._trace.size):
            p.store(p.number(0.0), p.add(self._first, i))
        self._scratch.registers = {s: self._scratch.reserve(1) for s in self._trace.carried}
        for slot in self._scratch.registers.values():
            p.store(p.number(0.0), slot)
        # LLVM would not hoist these: the buffer's stores might, for all it knows, hit their inputs.
        steady = self._phases.steady
        self._steady = dict(zip(steady, Row(p, self._scratch, {})(steady), strict=True))
        with p.loop(0, rows.length, self._block) as block:
            count = p.pick("min", p(f"sub i64 {rows.length}, {block.at}"), self._block)
            # Every pass prefetches its share, so that memory is busy while the arithmetic runs.
            streams, groups = rows.streams(block.at), self._groups
            lent = min(len(groups), len(streams) * 2 // 3 + 1, len(streams))
            shares = {i * len(groups) // lent: streams.pop() for i in range(lent)}

            def read(index: str) -> Row:
                for start, step in streams:
                    p.prefetch(start, index, step)
                rows.prefetch_scattered(p.add(block.at, index))
                row = rows.read(p.add(block.at, index))
                self._invariants.restore(p, p.add(block.at, index), row)
                if self._ranking:
                    self._ranking.keep(p, p.add(block.at, index), row)
                return row

            with p.pooling_numbers(self._scratch.reserve) if self._phases.last else nullcontext():
                for phase in range(self._phases.last):
                    with p.loop(0, count) as loop:
                        self._run_phase(p, phase, loop.at, read)
                self._add_directly(p, count, read)
            for i, group in enumerate(groups):
                self._call_group(p, group, count, shares.get(i, ("%scratch", "0")))
        if self._ranking:
            self._ranking.conclude(p, rows.length)

    def _run_phase(self, p: Printer, phase: int, index: str, read: Callable[[str], Row]) -> Row:
        row = Row(p, self._scratch, {}) if phase else read(index)
        row.known |= self._steady
        buffer = p.offset("%scratch", p.multiply(index, len(self._buffered)), p.vector)
        for symbol in self._handed[phase]:
            value = p.load(self._buffer + self._buffered[symbol], buffer)
            row.known[symbol] = from_number(p, symbol, value)
        for symbol, place in self._buffered.items():
            if self._phases.of(symbol) == phase:
                p.store(as_number(p, symbol, row([symbol])[0]), self._buffer + place, buffer)
        return row

    def _add_directly(self, p: Printer, count: str, read: Callable[[str], Row]) -> None:
        products, halves = self._trace.products, self._trace.halves
        # A sum of logarithms is the logarithm of a product, kept as a mantissa and an exponent.
        initial = [0.0] * halves * len(self._direct) + [1.0, 0.0] * len(self._logs)
        with p.loop(0, count, carried=[p.number(value) for value in initial]) as loop:
            row = self._run_phase(p, self._phases.last, loop.at, read)
            carried, updated = iter(loop.carried), []
            for i in self._direct:
                total = [next(carried) for _ in range(halves)]
                left, right = (operands(row, n) for n in products[i])
                updated += apply_rule(p, multiply_add, total, left, right)
            for i in self._logs:
                argument = row(products[i][1][0].args)
                updated += apply_rule(p, _multiply_parts, [next(carried), next(carried)], argument)
            loop.carried[:] = updated

        carried = iter(loop.carried)
        for i in self._direct:
            self._flush(p, "%scratch", self._first + i, [next(carried) for _ in range(halves)])
        for i in self._logs:
            total = apply_rule(p, _log_of_parts, [next(carried), next(carried)])
            self._flush(p, "%scratch", self._first + i, total)

    def _call_group(
        self, p: Printer, group: list[int], count: str, stream: tuple[str, str]
    ) -> None:
        """Groups that differ only by a shift of their factors share one function."""
        sides = [
            [[self._buffered[s] for s in self._trace.products[i][side]] for i in group]
            for side in (0, 1)
        ]
        lowest = [min(map(min, side)) for side in sides]
        lefts, rights = (
            [tuple(at - low for at in n) for n in side]
            for side, low in zip(sides, lowest, strict=True)
        )
        key = (tuple(zip(lefts, rights, strict=True)), tuple(i - group[0] for i in group))
        if key not in self._functions:
            name = f"@group{len(self._functions)}"
            self._functions[key] = name, self._group_function(name, *key)
        slots = [self._buffer + lowest[0], self._buffer + lowest[1], self._first + group[0]]
        pointers = "".join(f"ptr {p.offset('%scratch', slot, p.vector)}, " for slot in slots)
        prefetch = f"ptr {stream[0]}, i64 {stream[1]}"
        p.do(f"call void {self._functions[key][0]}({pointers}i64 {count}, {prefetch})")

    def _group_function(self, name: str, pattern: _Pattern, places: tuple[int, ...]) -> str:
        halves = self._trace.halves
        parameters = "ptr %left, ptr %right, ptr %sums, i64 %count, ptr %next, i64 %step"
        p = Printer(self._machine.lanes, f"internal void {name}({parameters})")
        with p.loop(0, "%count", carried=[p.number(0.0)] * halves * len(pattern)) as loop:
            p.prefetch("%next", loop.at, "%step")
            distance = p.multiply(loop.at, len(self._buffered))
            rows = [p.offset(side, distance, p.vector) for side in ("%left", "%right")]
            for i, pair in enumerate(pattern):
                left, right = (
                    [p.load(at, row) for at in n] for n, row in zip(pair, rows, strict=True)
                )
                total = slice(i * halves, (i + 1) * halves)
                loop.carried[total] = apply_rule(p, multiply_add, loop.carried[total], left, right)
        for i, place in enumerate(places):
            self._flush(p, "%sums", place, loop.carried[i * halves : (i + 1) * halves])
        return p.text()

    def _flush(self, p: Printer, base: str, slot: int, block: list[str]) -> None:
        """Add a block's sum to the total in memory."""
        slots = [slot + half * len(self._trace.products) for half in range(len(block))]
        total = [p.load(at, base) for at in slots]
        for at, value in zip(
            slots, apply_rule(p, multiply_add, total, block, [1.0, 0.0][: len(block)]), strict=True
        ):
            p.store(value, at, base)


def operands(row: Row, number: Number) -> list[str | float]:
    return [s.value if s.is_constant else row([s])[0] for s in number]


def apply_rule(
    p: Printer, rule: Callable[..., Number], *numbers: Sequence[str | float]
) -> list[str]:
    """Print a rule on tuples of symbols, applied to tuples of LLVM values and constants."""
    return p.evaluate(trace_rule(rule, *numbers), lambda leaf: leaf.value)


def _is_log(left: Number, right: Number) -> bool:
    return len(left) == 1 and left[0].value == 1.0 and right[0].op == "log"


def _multiply_parts(parts: Number, factor: Number) -> Number:
    op, x = factor[0].graph.apply, factor[0]
    mantissa, exponent = split(x)
    regular = op("and", op("lt", 0.0, x), op("lt", x, math.inf))
    return parts[0] * op("where", regular, mantissa, math.nan), parts[1] + exponent


def _log_of_parts(parts: Number) -> Number:
    return (log(parts[0]) + parts[1] * math.log(2),)
