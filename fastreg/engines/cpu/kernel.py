"""Print and compile the kernel for one step on one layout.

Each lane of a vector serves one task: a fit, or a piece of a long one. For each tile of tasks the
kernel loads the state, finds the anchor, sums over the rows, finishes, and stores the results.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import lru_cache
from itertools import count
from typing import NamedTuple

from fastreg.engines.cpu import memory
from fastreg.engines.cpu.finish import print_finish
from fastreg.engines.cpu.machine import Kernel, Machine, compile_kernel
from fastreg.engines.cpu.memory import Operand
from fastreg.engines.cpu.printer import Printer, Value
from fastreg.engines.cpu.rows import Invariants, Runs, Strided, TileRows
from fastreg.engines.cpu.scratch import Scratch
from fastreg.engines.cpu.sums import Summation
from fastreg.engines.tracing import ANCHOR, ROW, SUMS, Program

_FEW = 16  # values of a state entry, which are loaded without a loop
_OPTIMISED_PARTS = 12  # of a finish; optimising takes five times as long


class Spec(NamedTuple):
    """All that a kernel is compiled for. `launch.py` lays out the arguments in the same order."""

    writer: Callable[[Spec], KernelWriter]
    machine: Machine
    program: Program
    axes: int  # of the batch, once those that can be have merged
    selected: bool  # whether a table gives each task's fit
    ranged: bool  # whether tables give each task's rows
    ordered: bool  # whether those index one more table
    blocks: tuple[Operand, ...]  # of rows, broadcast against the batch
    given: tuple[Operand, ...]  # state, broadcast against the batch
    fields: tuple[Operand, ...]  # state, by position in the chunk
    outputs: tuple[Operand, ...]  # by position in the chunk; but sums, by task


class Compiled(NamedTuple):
    kernel: Kernel
    scratch_bytes: int


@lru_cache(maxsize=256)
def compiled(spec: Spec) -> Compiled:
    writer = spec.writer(spec)
    loops, finish = writer.source()
    if len(finish) <= _OPTIMISED_PARTS:
        kernel = compile_kernel("\n".join([*loops, *finish]))
    else:
        declarations = [f"declare void @finish{i}(ptr)" for i in range(len(finish))]
        kernel = compile_kernel("\n".join([*loops, *declarations]), "\n".join(finish))
    return Compiled(kernel, 8 * spec.machine.lanes * writer.scratch.size)


class KernelWriter:
    """Subclasses take further arguments after these, and may do other work on a tile."""

    def __init__(self, spec: Spec) -> None:
        self.spec, self.scratch = spec, Scratch()
        header = "void @kernel(ptr noalias %arguments, ptr noalias %scratch, i64 %low, i64 %high)"
        self.p = Printer(spec.machine.lanes, header)
        self._cursor = count()
        self._loops: list[str] = []
        self._finishes: list[str] = []

        self.first, self.length = self._argument(), self._argument()
        self.fit_table, self.starts, self.lengths, self.order = (
            self._argument("ptr") for _ in range(4)
        )
        self.sizes = [self._argument() for _ in range(spec.axes)]
        self.blocks = [self._strided(operand) for operand in spec.blocks]
        self.given = [self._strided(operand) for operand in spec.given]
        self.fields = [self._argument("ptr") for _ in spec.fields]
        self.outputs = [self._argument("ptr") for _ in spec.outputs]

    def source(self) -> tuple[list[str], list[str]]:
        """The functions that loop, and those of the finish."""
        p, spec = self.p, self.spec
        with p.loop("%low", "%high", p.lanes) as tile:
            tasks = self._tasks(tile.at, "%high")
            fits = self._lookup(self.fit_table, tasks) if spec.selected else tasks
            coordinates = [self._coordinates(fit) for fit in fits]
            self._load_state(fits, coordinates)
            self._origins = [(block, block.origins(p, coordinates)) for block in self.blocks]
            self._tile(tile.at, tasks, fits)
        return [p.text(), *self._loops], self._finishes

    def _tasks(self, tile: str, end: str) -> list[str]:
        """Spare lanes repeat the last task."""
        p = self.p
        return [p.pick("min", p.add(tile, lane), p.add(end, -1)) for lane in range(p.lanes)]

    def _tile(self, tile: str, tasks: list[str], fits: list[str]) -> None:
        spec, program, runs = self.spec, self.spec.program, None
        if spec.ranged:
            runs = self._runs(self._lookup(self.starts, tasks), self._lookup(self.lengths, tasks))
        rows = self._rows(runs)
        if program.finds_anchor:
            self._find_anchor(self._anchor_rows(tasks, rows))
        if program.adds_rows:
            self.scratch.reserve(program.rows.size, SUMS)
            summation = Summation(
                spec.machine, self.scratch, program.rows, self._invariants(rows, tile)
            )
            summation.print(self.p, rows)
            self._loops = summation.functions()
        self._finish(tasks, fits)

    def _finish(self, tasks: list[str], fits: list[str]) -> None:
        """Run the finish, if there is one, and store the outputs."""
        p, scratch, outputs = self.p, self.scratch, self.spec.program.outputs
        if outputs is not None:
            places = {name: scratch.reserve(len(s)) for name, s in outputs.items()}
            slots = {
                places[n] + i: s for n, symbols in outputs.items() for i, s in enumerate(symbols)
            }
            self._finishes = print_finish(p, scratch, slots)
            scratch.starts |= places
        for operand, base in zip(self.spec.outputs, self.outputs, strict=True):
            pointers = self._records(operand, base, tasks if operand.name == SUMS else fits)
            for i in p.each(operand.width):
                value = p.load(p.add(scratch.starts[operand.name], i))
                memory.write(p, operand.dtype, value, self._entries(operand, pointers, i))

    def _lookup(self, table: str, indices: list[str]) -> list[str]:
        return [self.p.element(table, index) for index in indices]

    def _argument(self, kind: str = "i64") -> str:
        return self.p.element("%arguments", next(self._cursor), kind)

    def _strided(self, operand: Operand) -> Strided:
        base = self._argument("ptr")
        batch_strides = [self._argument() for _ in range(self.spec.axes)]
        row_stride, *rest = (self._argument() for _ in range(4))
        known = operand.width * operand.dtype.itemsize
        return Strided(
            operand, base, batch_strides, known if operand.compact else row_stride, *rest
        )

    def _coordinates(self, fit: str) -> list[str]:
        p, rest, inner = self.p, self.p.add(self.first, fit), []
        for size in reversed(self.sizes[1:]):
            inner.append(p(f"urem i64 {rest}, {size}"))
            rest = p(f"udiv i64 {rest}, {size}")
        return [rest, *reversed(inner)]

    def _records(self, operand: Operand, base: str, positions: list[str]) -> list[str]:
        size = operand.width * operand.dtype.itemsize
        return [self.p.offset(base, self.p.multiply(position, size)) for position in positions]

    def _entries(self, operand: Operand, records: list[str], index: Value) -> list[str]:
        distance = self.p.multiply(index, operand.dtype.itemsize)
        return [self.p.offset(record, distance) for record in records]

    def _load_state(self, fits: list[str], coordinates: list[list[str]]) -> None:
        p = self.p
        sources = [(array.operand, array.origins(p, coordinates)) for array in self.given]
        for operand, base in zip(self.spec.fields, self.fields, strict=True):
            sources.append((operand, self._records(operand, base, fits)))
        for operand, records in sources:
            self._load(operand, records)

    def _load(self, operand: Operand, records: list[str]) -> None:
        p, start = self.p, self.scratch.reserve(operand.width, operand.name)
        if operand.width <= _FEW:
            for j, value in enumerate(memory.read_row(p, operand, records, 0)):
                p.store(value, start + j)
            return
        for i in p.each(operand.width):
            value = memory.read(p, operand.dtype, self._entries(operand, records, i))
            p.store(value, p.add(start, i))

    def _runs(self, starts: list[str], lengths: list[str]) -> Runs:
        return Runs(starts, lengths, self.order if self.spec.ordered else None)

    def _rows(self, runs: Runs | None) -> TileRows:
        return TileRows(self.p, self.scratch, self._origins, self.length, runs)

    def _anchor_rows(self, tasks: list[str], rows: TileRows) -> TileRows:
        return rows

    def _invariants(self, rows: TileRows, tile: str) -> Invariants:
        """Print the loop in which the first tile works them out."""
        p, spec, shared = self.p, self.spec, set()
        filled: Counter[str] = Counter()
        named = [(ROW + o.name, o) for o in spec.blocks] + [(o.name, o) for o in spec.given]
        for name, operand in named:
            if operand.shared and not spec.ranged:
                shared |= {(name, filled[name] + i) for i in range(operand.width)}
            filled[name] += operand.width
        invariants = Invariants(self.scratch, spec.program.rows.factors, shared)
        if invariants:
            is_first = p(f"icmp eq i64 {tile}, %low")
            with p.loop(0, p(f"select i1 {is_first}, i64 {rows.length}, i64 0")) as loop:
                invariants.save(p, loop.at, rows.read(loop.at))
        return invariants

    def _find_anchor(self, rows: TileRows) -> None:
        p, trace = self.p, self.spec.program.rows
        start = self.scratch.reserve(trace.anchor_size, ANCHOR)

        def all_found(carried: list[str]) -> str:
            return p(
                f"call i1 @llvm.vector.reduce.and.v{p.lanes}i1({p.mask} {p.to_mask(carried[0])})"
            )

        zeros = [p.number(0.0)] * len(trace.candidate)
        with p.loop(0, rows.length, carried=zeros, until=all_found) as loop:
            usable, *values = rows.read(loop.at)(trace.candidate)
            take = p.apply("and", usable, p.apply("not", p.to_mask(loop.carried[0])))
            pairs = zip([p.number(1.0), *values], loop.carried, strict=True)
            loop.carried[:] = [p.apply("where", take, new, old) for new, old in pairs]
        for i, value in enumerate(loop.carried[1:]):
            p.store(value, start + i)
