"""Print the kernel for one program on one layout.

Each lane of a warp serves one task, and keeps its sums in registers. The warp fetches its tasks'
rows together, a slab at a time, through tiles of shared memory, and writes results likewise.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import NamedTuple

from fastreg.core.median import HALVES
from fastreg.engines.cuda.printer import Printer
from fastreg.engines.cuda.tasks import DECLARE_TASKS
from fastreg.engines.symbols import Symbol, schedule
from fastreg.engines.tracing import ANCHOR, ROW, SUMS, Number, Program, is_cell, multiply_add

_OUTBOX = 16  # values of each task that are written together
_REGISTERS = 72  # doubles that a lane can keep from row to row, and still have room to work
_MOST_PARKED = 72  # doubles per lane in shared memory


class Block(NamedTuple):
    """How the lanes read one array of rows."""

    column: str
    kind: str  # its C type
    width: int
    team: int  # lanes that fetch a task's values together; 0 if each reads them in place
    by_column: bool  # whether memory runs down its columns


class Spec(NamedTuple):
    """All that a kernel is printed for. `operands.py` supplies the arguments that it names."""

    program: Program
    axes: int  # of the batch, once those that can be have merged
    slab: int  # rows of each task in a tile
    ordered: bool  # whether the tasks' rows index the table "order"
    blocks: tuple[Block, ...]
    given: tuple[str, ...]  # state, broadcast against the batch
    fields: tuple[tuple[str, int], ...]  # state and its width, by position in the chunk
    partial: tuple[tuple[str, int], ...]  # likewise, but by fit: an anchor, or sums so far
    ranked: int = 0  # the most rows of a task, if the program has a median


@lru_cache(maxsize=256)
def body(spec: Spec) -> str:
    """Without a finish it writes the sums, or else the anchor, by task instead of by position."""
    return _KernelWriter(spec).text()


class _KernelWriter:
    def __init__(self, spec: Spec) -> None:
        self.spec, self.trace, self.p = spec, spec.program.rows, Printer()
        self.tiled = {f"block{i}": block for i, block in enumerate(spec.blocks) if block.team}
        self.cells: dict[tuple[str, int], str] = {}
        """The C for each input of row `r` of the slab."""
        self.state: dict[str, Callable[[int], str]] = {}
        """The same for the other inputs, by flat index."""
        self.parked: dict[tuple[str, int], str] = {}
        """Those of them that wait in shared memory."""

    def text(self) -> str:
        p, program = self.p, self.spec.program
        self._declare_shared_memory()
        p(DECLARE_TASKS)
        with p.block("for (i64 warp = blockIdx.x; warp * WARP < tasks.count(); warp += gridDim.x)"):
            p(
                "const i64 i = warp * WARP + own_lane(), last = tasks.count() - 1;",
                "const bool active = i <= last;",
                "const Task task = tasks[min(i, last)];",
            )
            self._locate_state()
            if program.reads_rows:
                self._locate_rows()
            if program.finds_anchor:
                self._find_anchor()
            if program.adds_rows:
                self._add_rows()
            self._write_results()
        return p.text()

    def _declare_shared_memory(self) -> None:
        p, spec = self.p, self.spec
        with p.block("__shared__ union", " memory;"):
            with p.block("struct", " tiles;"):
                p("int rows[WARP];")
                if spec.ordered:
                    p(f"Tile<i64, {spec.slab}, 1, {spec.slab}, false> order;")
                for name, block in self.tiled.items():
                    shape = f"{spec.slab}, {block.width}, {block.team}, {int(block.by_column)}"
                    p(f"Tile<{block.kind}, {shape}> {name};")
            p(f"Outbox<{_OUTBOX}> outbox;")
        p("auto& outbox = memory.outbox;")

    def _locate_state(self) -> None:
        p, spec = self.p, self.spec
        p("[[maybe_unused]] i64 at0 = first_fit + task.position;")
        for axis in range(spec.axes - 1, 0, -1):
            p(f"const i64 at{axis} = at0 % size{axis};", f"at0 /= size{axis};")
        for i, name in enumerate(spec.given):
            self.state[name] = f"*moved({self._origin(f'given{i}')}, {{}} * given{i}_step)".format
        for i, (name, width) in enumerate(spec.fields):
            self.state[name] = f"field{i}[task.position * {width} + {{}}]".format
        for i, (name, width) in enumerate(spec.partial):
            self.state[name] = f"partial{i}[task.fit * {width} + {{}}]".format

    def _origin(self, array: str, *more: str) -> str:
        along = [f"at{axis} * {array}_stride{axis}" for axis in range(self.spec.axes)]
        return f"moved({array}, {' + '.join([*along, *more])})"

    def _locate_rows(self) -> None:
        p, spec = self.p, self.spec
        p("auto& tiles = memory.tiles;")
        p("const int own_rows = active ? task.rows : 0;", "int fetched = -1;")
        p("__syncwarp();", "tiles.rows[own_lane()] = own_rows;")
        if spec.ordered:
            p("tiles.order.origins[own_lane()] = order + task.start;")
        filled = dict.fromkeys((block.column for block in spec.blocks), 0)
        for i, block in enumerate(spec.blocks):
            name = f"block{i}"
            origin = self._origin(name, *[f"task.start * {name}_row"] * (not spec.ordered))
            if block.team:
                p(f"tiles.{name}.origins[own_lane()] = {origin};")
                cell = f"tiles.{name}.own(r, {{}})"
            else:
                origin = p.let(origin, "auto")
                cell = f"*moved({origin}, (first + r) * {name}_row + {{}} * {name}_column)"
            for j in range(block.width):
                self.cells[ROW + block.column, filled[block.column] + j] = cell.format(j)
            filled[block.column] += block.width

    @contextmanager
    def _each_row(self, wanted: str = "true") -> Iterator[None]:
        """Loop over the lane's rows. The warp goes on fetching while any lane wants more."""
        p, slab = self.p, self.spec.slab
        more = f"__any_sync(ALL_LANES, first < own_rows && {wanted})"
        with p.block(f"for (int first = 0; {more}; first += {slab})"):
            with p.block("if (fetched != first)"):  # the anchor's slab is usually the first
                p("fetched = first;", "__syncwarp();")
                order = "tiles.order.values" if self.spec.ordered else "nullptr"
                if self.spec.ordered:
                    p("tiles.order.fetch(tiles.rows, first, nullptr, 8, 0);", "await_copies();")
                for name in self.tiled:
                    p(f"tiles.{name}.fetch(tiles.rows, first, {order}, {name}_row, {name}_column);")
                p("await_copies();")
            p(f"const int count = min({slab}, own_rows - first);", "#pragma unroll 1")
            with p.block(f"for (int r = 0; r < count && {wanted}; ++r)"):
                yield

    def _fetch(self, leaf: Symbol) -> str:
        name, index = leaf.value
        return self.cells[leaf.value] if name.startswith(ROW) else self.state[name](index)

    def _find_anchor(self) -> None:
        p = self.p
        p(f"double anchor[{self.trace.anchor_size}] = {{}};", "bool found = false;")
        with self._each_row("!found"):
            usable, *values = p.evaluate(self.trace.candidate, self._fetch)
            with p.block(f"if ({usable})"):
                p("found = true;", *(f"anchor[{j}] = {value};" for j, value in enumerate(values)))
        self.state[ANCHOR] = "anchor[{}]".format

    def _add_rows(self) -> None:
        p, trace = self.p, self.trace
        steady = _steady(trace.factors)
        known = dict(zip(steady, p.evaluate(steady, self._fetch), strict=True))
        self._park(steady[: max(0, trace.size + len(steady) - _REGISTERS)], known)

        def operand(number: Number) -> list[str | float]:
            names = p.evaluate(number, self._fetch, known)
            return [s.value if s.is_constant else n for s, n in zip(number, names, strict=True)]

        begun = map(self.state[SUMS], range(trace.size)) if SUMS in self.state else ()
        p(f"double sums[{max(1, trace.size)}] = {{{', '.join(begun)}}};")
        if median := trace.median:
            p(f"Ranking<{self.spec.ranked}, {len(median.columns)}> ranking;")
        p(*(f"double carried{symbol.index} = 0.0;" for symbol in trace.carried))
        with self._each_row():
            for j, (left, right) in enumerate(trace.products):
                total = [f"sums[{at}]" for at in range(j, trace.size, len(trace.products))]
                p.update(multiply_add, total, operand(left), operand(right))
            for j, value in enumerate(
                p.evaluate(median.columns, self._fetch, known) if median else ()
            ):
                p(f"ranking.columns[{j}][first + r] = {value};")
        if median:
            p("ranking.sort(own_rows);")
            for j, half in enumerate(HALVES, median.place):
                p(f"sums[{j}] = ranking.last_within({half!r} * sums[{j}], own_rows);")
        self.state[SUMS] = "sums[{}]".format

    def _park(self, symbols: Sequence[Symbol], known: dict[Symbol, str]) -> None:
        """Keep values in shared memory, not registers: the compiler must read them at each use."""
        for symbol in symbols[:_MOST_PARKED]:
            value, place = known[symbol], f"parked{symbol.index}[threadIdx.x]"
            self.p(f"__shared__ volatile double parked{symbol.index}[WARP];", f"{place} = {value};")
            known[symbol] = "(bool)" * symbol.is_boolean + place
            if not symbol.args:
                self.parked[symbol.value] = known[symbol]

    def _write_results(self) -> None:
        p, program = self.p, self.spec.program
        place = "task.index" if program.outputs is None else "task.position"
        p("__syncwarp();", f"outbox.places[own_lane()] = active ? {place} : -1;")
        if program.outputs is not None:
            self._finish(program.outputs)
        elif program.adds_rows:
            self._write("output0", list(map(self.state[SUMS], range(self.trace.size))))
        else:
            with p.block("if (found && task.index < earliest[task.fit])"):
                p("atomicMin(earliest + task.fit, task.index);")
            self._write("output0", list(map(self.state[ANCHOR], range(self.trace.anchor_size))))

    def _finish(self, outputs: dict[str, list[Symbol]]) -> None:
        p, symbols = self.p, schedule(s for output in outputs.values() for s in output)
        inputs = [symbol for symbol in symbols if symbol.is_input]
        known = {s: self.parked[s.value] for s in inputs if s.value in self.parked}
        p.evaluate([s for s in inputs if s.value[0] in outputs], self._fetch, known)  # old values

        # The cheapest first, which frees their registers. The trace's own order keeps whole
        # matrices alive, so a finish that starts with full registers takes one value at a time.
        for i, output in sorted(enumerate(outputs.values()), key=lambda o: len(schedule(o[1]))):
            for symbol in output if len(inputs) > _REGISTERS else ():
                p.evaluate([symbol], self._fetch, known)
            self._write(f"output{i}", p.evaluate(output, self._fetch, known))

    def _write(self, array: str, values: Sequence[str]) -> None:
        if len(values) == 1:
            self.p(f"outbox.send_one({array}, {values[0]});")
            return
        for first in range(0, len(values), _OUTBOX):
            part = values[first : first + _OUTBOX]
            own = ", ".join(f"(double){value}" for value in part)
            self.p(f"outbox.send<{len(part)}>({array} + {first}, {len(values)}, {{{own}}});")


def _steady(factors: set[Symbol]) -> list[Symbol]:
    """The values that rows use and that are the same on every row, constants aside."""
    symbols = schedule(factors)
    varying: set[Symbol] = set()
    for symbol in symbols:
        if is_cell(symbol) or symbol.op == "carried" or varying.intersection(symbol.args):
            varying.add(symbol)
    used = factors.union(*(symbol.args for symbol in varying)) - varying
    return [symbol for symbol in symbols if symbol in used and not symbol.is_constant]
