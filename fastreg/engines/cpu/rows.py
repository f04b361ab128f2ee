"""Print the loads of a tile's rows, and the prefetches of a later tile's."""

from collections.abc import Iterable, Sequence
from functools import reduce
from typing import NamedTuple

from fastreg.engines.cpu import memory
from fastreg.engines.cpu.memory import Operand
from fastreg.engines.cpu.printer import Printer, Value
from fastreg.engines.cpu.scratch import Scratch, as_number, from_number
from fastreg.engines.symbols import Symbol, schedule
from fastreg.engines.tracing import PRESENT, ROW, is_cell

LONGEST = 4096
"""The most rows that one lane sums. Longer fits are cut into pieces."""

_CACHE_LINE = 64
_ROWS_AHEAD = 128


class Strided(NamedTuple):
    """An array as a kernel's arguments describe it."""

    operand: Operand
    base: str
    batch_strides: list[str]
    row_stride: Value
    column_stride: str
    ahead: str  # how far beyond this tile's rows to prefetch
    pace: str  # and how much further for each row

    def origins(self, p: Printer, coordinates: Sequence[Sequence[str]]) -> list[str]:
        """Where each lane's fit begins, or a single pointer if they all begin there."""
        if self.operand.shared:
            return [self.base]
        distances = (reduce(p.add, map(p.multiply, at, self.batch_strides)) for at in coordinates)
        return [p.offset(self.base, distance) for distance in distances]


class Runs(NamedTuple):
    """Each lane's rows, where they differ."""

    starts: list[str]
    lengths: list[str]
    order: str | None


class Row:
    """One row of every lane. Evaluates symbols on it, each once."""

    def __init__(self, p: Printer, scratch: Scratch, columns: dict[str, list[str]]) -> None:
        self._p, self._scratch, self._columns = p, scratch, columns
        self.known: dict[Symbol, str] = {}

    def __call__(self, symbols: Sequence[Symbol]) -> list[str]:
        for register in [s for s in schedule(symbols, self.known) if s.op == "carried"]:
            self._carry(register)
        return self._p.evaluate(symbols, self._fetch, self.known)

    def _carry(self, register: Symbol) -> None:
        p, slot = self._p, self._scratch.registers[register]
        value, keeps = p.evaluate(register.args, self._fetch, self.known)
        held = self.known[register] = p.load(slot)
        if register.args[1].value is not False:
            value = p.apply("add", p.apply("where", keeps, held, p.number(0.0)), value)
        p.store(value, slot)

    def _fetch(self, leaf: Symbol) -> str:
        name, index = leaf.value
        if name in self._columns:
            return self._columns[name][index]
        return from_number(self._p, leaf, self._p.load(self._scratch.slot_of(leaf)))


class Invariants:
    """Values of a row that are the same for every fit, worked out once instead of once a tile."""

    def __init__(
        self, scratch: Scratch, outputs: Iterable[Symbol], shared: set[tuple[str, int]]
    ) -> None:
        outputs = list(outputs)
        program = schedule(outputs)
        same: set[Symbol] = set()
        by_row: set[Symbol] = set()
        for symbol in program:
            is_pure = symbol.op != "carried" and same.issuperset(symbol.args)
            if symbol.value in shared if symbol.is_input else is_pure:
                same.add(symbol)
            if is_cell(symbol) or by_row.intersection(symbol.args):
                by_row.add(symbol)
        needed = {arg for symbol in program if symbol not in same for arg in symbol.args}
        needed = needed.union(outputs) & same & by_row if needed else set()
        self.symbols = [symbol for symbol in program if symbol in needed and symbol.args]
        self._table = scratch.reserve(
            LONGEST * len(self.symbols) // 2
        )  # a vector holds two or more

    def __bool__(self) -> bool:
        return bool(self.symbols)

    def save(self, p: Printer, index: str, row: Row) -> None:
        for symbol, value, at in zip(
            self.symbols, row(self.symbols), self._places(p, index), strict=True
        ):
            memory.write(p, memory.FLOAT64, as_number(p, symbol, value), [at])

    def restore(self, p: Printer, index: str, row: Row) -> None:
        for symbol, at in zip(self.symbols, self._places(p, index), strict=True):
            row.known[symbol] = from_number(p, symbol, memory.read(p, memory.FLOAT64, [at]))

    def _places(self, p: Printer, index: str) -> list[str]:
        table = p.offset("%scratch", self._table, p.vector)
        first = p.offset(table, p.multiply(index, len(self.symbols)), "double")
        return [p.offset(first, i, "double") for i in range(len(self.symbols))]


class TileRows:
    def __init__(
        self,
        p: Printer,
        scratch: Scratch,
        blocks: Sequence[tuple[Strided, list[str]]],
        length: str,
        runs: Runs | None,
    ) -> None:
        """`blocks` pairs each array with its `origins`. With an order, `length` is that table's."""
        self._p, self._scratch, self._blocks, self._runs = p, scratch, blocks, runs
        self.length = self._table_length = length
        if runs is not None:
            self.length = reduce(lambda a, b: p.pick("max", a, b), runs.lengths)
            self._limits = p.from_lanes([p(f"sitofp i64 {n} to double") for n in runs.lengths])

    def read(self, index: str) -> Row:
        p, runs = self._p, self._runs
        columns: dict[str, list[str]] = {}
        rows = [index]
        if runs is not None:  # a lane that has run out of rows reads the first, and marks it absent
            rows = [
                p(f"select i1 {p(f'icmp slt i64 {index}, {n}')}, i64 {p.add(start, index)}, i64 0")
                for start, n in zip(runs.starts, runs.lengths, strict=True)
            ]
            if runs.order is not None:
                rows = [p.element(runs.order, row) for row in rows]
            position = p.from_lanes([p(f"sitofp i64 {index} to double")])
            columns[PRESENT] = [p.apply("lt", position, self._limits)]
        for block, origins in self._blocks:
            distances = [p.multiply(row, block.row_stride) for row in rows]
            pointers = [
                p.offset(origins[lane % len(origins)], distances[lane % len(rows)])
                for lane in range(max(len(origins), len(rows)))
            ]
            vectors = memory.read_row(p, block.operand, pointers, block.column_stride)
            columns.setdefault(ROW + block.operand.name, []).extend(vectors)
        return Row(p, self._scratch, columns)

    def prefetch_scattered(self, index: str) -> None:
        """Where an order scatters the rows, prefetch those that it lists a few tiles later."""
        p, runs = self._p, self._runs
        if runs is None or runs.order is None:
            return
        for start, length in zip(runs.starts, runs.lengths, strict=True):
            later = p.add(p.add(start, p.pick("min", index, length)), _ROWS_AHEAD)
            row = p.element(runs.order, p.pick("min", later, p.add(self._table_length, -1)))
            for block, origins in self._blocks:
                p.prefetch(origins[0], row, str(block.row_stride))

    def streams(self, index: str) -> list[tuple[str, str]]:
        """Addresses to prefetch at this row, and their steps: one for each cache line of a row.

        Short fits end before the processor's own prefetcher has seen a pattern.
        """
        p, runs, streams = self._p, self._runs, []
        for block, origins in self._blocks:
            first: Value = 0
            if runs is not None and runs.order is None:
                first = p.multiply(runs.starts[0], block.row_stride)
            elif block.operand.shared:  # any other moves on with the fits, whatever the order
                continue
            distance = p.add(p.add(first, block.ahead), p.multiply(index, block.pace))
            size = p.lanes * block.operand.width * block.operand.dtype.itemsize
            start = p.offset(origins[0], distance)
            streams += [(p.offset(start, line), block.pace) for line in range(0, size, _CACHE_LINE)]
        return streams
