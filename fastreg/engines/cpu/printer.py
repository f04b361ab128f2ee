"""Print LLVM functions: loops, memory accesses, and symbols as vector instructions."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from fastreg.engines.cpu.elementary import EXPANSIONS
from fastreg.engines.symbols import Graph, Symbol, schedule

# V is the vector of numbers, B of Booleans and I of integers; $n is line n of the same recipe.
_RECIPES = {
    "add": "fadd {V} {0}, {1}",
    "sub": "fsub {V} {0}, {1}",
    "mul": "fmul {V} {0}, {1}",
    "rounded_mul": "fmul {V} {0}, {1}",
    "div": "fdiv {V} {0}, {1}",
    "neg": "fneg {V} {0}",
    "fma": "call {V} @llvm.fmuladd.{S}({V} {0}, {V} {1}, {V} {2})",
    "fnma": "fneg {V} {0}; call {V} @llvm.fmuladd.{S}({V} $0, {V} {1}, {V} {2})",
    "mul_error": "fneg {V} {2}; call {V} @llvm.fma.{S}({V} {0}, {V} {1}, {V} $0)",
    "abs": "call {V} @llvm.fabs.{S}({V} {0})",
    "sqrt": "call {V} @llvm.sqrt.{S}({V} {0})",
    "floor": "call {V} @llvm.floor.{S}({V} {0})",
    "lt": "fcmp olt {V} {0}, {1}",
    "le": "fcmp ole {V} {0}, {1}",
    "eq": "fcmp oeq {V} {0}, {1}",
    "ne": "fcmp une {V} {0}, {1}",
    "unordered": "fcmp uno {V} {0}, {1}",
    "and": "and {B} {0}, {1}",
    "or": "or {B} {0}, {1}",
    "not": "xor {B} {0}, splat (i1 true)",
    "where": "select {B} {0}, {V} {1}, {V} {2}",
    # Adding 2^52 to a small whole number puts it in the low bits, and the reverse.
    "two_to": "fadd {V} {0}, splat (double 4503599627371519.0); bitcast {V} $0 to {I};"
    "shl {I} $1, splat (i64 52); bitcast {I} $2 to {V}",
    "exponent": "bitcast {V} {0} to {I}; lshr {I} $0, splat (i64 52);"
    "or {I} $1, splat (i64 u0x4330000000000000); bitcast {I} $2 to {V};"
    "fsub {V} $3, splat (double 4503599627370496.0)",
    "mantissa": "bitcast {V} {0} to {I}; and {I} $0, splat (i64 u0xFFFFFFFFFFFFF);"
    "or {I} $1, splat (i64 u0x3FF0000000000000); bitcast {I} $2 to {V}",
}

Value = str | int
"""An LLVM operand."""


class Loop(NamedTuple):
    at: str
    carried: list[str]  # the values on entry to an iteration; replace them for the next


class Printer:
    """One function under construction. It has `%scratch`, an array of vectors, as an argument."""

    def __init__(self, lanes: int, header: str) -> None:
        self.lanes = lanes
        self.vector, self.mask = f"<{lanes} x double>", f"<{lanes} x i1>"
        self._types = {
            "V": self.vector,
            "B": self.mask,
            "I": f"<{lanes} x i64>",
            "S": f"v{lanes}f64",
        }
        self._lines = [
            f'define {header} noinline nounwind "min-legal-vector-width"="512" {{',
            "entry:",
        ]
        self._block = "entry"
        self._pooled: Callable[[str], int] | None = None

    def text(self) -> str:
        return "\n".join([*self._lines, "ret void", "}"])

    def do(self, instruction: str) -> None:
        self._lines.append(instruction)

    def __call__(self, instruction: str) -> str:
        """Print an instruction, and return its result."""
        name = f"%t{len(self._lines)}"
        self._lines.append(f"{name} = {instruction}")
        return name

    def add(self, a: Value, b: Value) -> str:
        return self(f"add i64 {a}, {b}")

    def multiply(self, a: Value, b: Value) -> str:
        return self(f"mul i64 {a}, {b}")

    def pick(self, which: str, a: Value, b: Value) -> str:
        """The integer "min" or "max"."""
        return self(f"call i64 @llvm.s{which}.i64(i64 {a}, i64 {b})")

    def offset(self, pointer: str, distance: Value, unit: str = "i8") -> str:
        return self(f"getelementptr {unit}, ptr {pointer}, i64 {distance}")

    def element(self, table: str, index: Value, kind: str = "i64") -> str:
        return self(f"load {kind}, ptr {self.offset(table, index, 'i64')}")

    def load(self, slot: Value, base: str = "%scratch") -> str:
        return self(f"load {self.vector}, ptr {self.offset(base, slot, self.vector)}")

    def store(self, value: str, slot: Value, base: str = "%scratch", how: str = "store") -> None:
        self.do(f"{how} {self.vector} {value}, ptr {self.offset(base, slot, self.vector)}")

    def prefetch(self, start: str, index: str, step: str) -> None:
        address = self.offset(start, self.multiply(index, step))
        self.do(f"call void @llvm.prefetch.p0(ptr {address}, i32 0, i32 2, i32 1)")

    def number(self, value: float) -> str:
        literal = f"splat (double 0x{struct.pack('>d', value).hex()})"
        return literal if self._pooled is None else self.load(self._pooled(literal))

    @contextmanager
    def pooling_numbers(self, reserve: Callable[[int], int]) -> Iterator[None]:
        """Meanwhile, constants come from scratch slots, which are filled at this point.

        An instruction takes such an operand as it is. A literal takes two more, to address and
        to spread it, once a loop has too many to keep in registers.
        """
        slots: dict[str, int] = {}

        def slot_of(literal: str) -> int:
            if literal not in slots:
                slots[literal] = reserve(1)
            return slots[literal]

        line, self._pooled = len(self._lines), slot_of
        self.do("")
        yield
        self._pooled = None
        self._lines[line] = "\n".join(
            f"%pool{slot} = getelementptr {self.vector}, ptr %scratch, i64 {slot}\n"
            f"store {self.vector} {literal}, ptr %pool{slot}"
            for literal, slot in slots.items()
        )

    def shuffle(self, kind: str, a: str, b: str, picks: Iterable[int]) -> str:
        indices = [f"i32 {pick}" for pick in picks]
        return self(
            f"shufflevector {kind} {a}, {kind} {b}, <{len(indices)} x i32> <{', '.join(indices)}>"
        )

    def from_lanes(self, scalars: Sequence[str], kind: str = "double") -> str:
        """A vector of these scalars, or of copies of a single one."""
        vector, value = f"<{self.lanes} x {kind}>", "poison"
        for lane, scalar in enumerate(scalars):
            value = self(f"insertelement {vector} {value}, {kind} {scalar}, i32 {lane}")
        return (
            self.shuffle(vector, value, "poison", [0] * self.lanes) if len(scalars) == 1 else value
        )

    def to_mask(self, vector: str) -> str:
        return self.apply("ne", vector, "zeroinitializer")

    def apply(self, op: str, *operands: str) -> str:
        results: list[str] = []
        for line in _RECIPES[op].format(*operands, **self._types).split(";"):
            results.append(
                self(line.replace(f"${len(results) - 1}", results[-1]) if results else line)
            )
        return results[-1]

    def evaluate(
        self,
        outputs: Sequence[Symbol],
        fetch: Callable[[Symbol], str],
        known: dict[Symbol, str] | None = None,
    ) -> list[str]:
        """Print what `outputs` need beyond the `known` symbols, with inputs from `fetch`."""
        known = {} if known is None else known
        for symbol in schedule(outputs, known):
            known[symbol] = fetch(symbol) if symbol.is_input else self.operation(symbol, known)
        return [known[symbol] for symbol in outputs]

    def operation(self, symbol: Symbol, known: dict[Symbol, str]) -> str:
        """Print one symbol whose operands are known."""
        if symbol.op == "number":
            return self.number(symbol.value)
        if symbol.op == "truth":
            return f"splat (i1 {str(symbol.value).lower()})"
        if symbol.op in EXPANSIONS:
            argument = Graph().leaf("input", None)
            value = known[symbol.args[0]]
            return self.evaluate([EXPANSIONS[symbol.op](argument)], lambda _: value)[0]
        return self.apply(symbol.op, *(known[arg] for arg in symbol.args))

    @contextmanager
    def loop(
        self,
        start: Value,
        stop: Value,
        step: int = 1,
        carried: Sequence[str] = (),
        until: Callable[[list[str]], str] | None = None,
    ) -> Iterator[Loop]:
        """A loop that carries vectors. Afterwards, `carried` holds their final values.

        It also ends once `until`, given the carried values, gives true.
        """
        label, before = f"loop{len(self._lines)}", self._block
        self.do(
            f"br i1 {self(f'icmp slt i64 {start}, {stop}')}, label %{label}, label %{label}.end"
        )
        self._begin(label)
        header = len(self._lines)
        names = [self("") for _ in range(len(carried) + 1)]
        loop = Loop(names[0], names[1:])
        yield loop

        following = self.add(loop.at, step)
        again = self(f"icmp slt i64 {following}, {stop}")
        if until is not None:
            again = self(f"select i1 {until(loop.carried)}, i1 false, i1 {again}")
        self.do(f"br i1 {again}, label %{label}, label %{label}.end")
        kinds = ["i64", *[self.vector] * len(carried)]
        phis = [
            f"phi {kind} [{first}, %{before}], [{later}, %{self._block}]"
            for kind, first, later in zip(
                kinds, [start, *carried], [following, *loop.carried], strict=True
            )
        ]
        self._lines[header : header + len(names)] = map("{} = {}".format, names, phis)
        self._begin(f"{label}.end")
        loop.carried[:] = map(self, phis[1:])

    def each(self, count: int) -> Iterator[Value]:
        """The indices below `count`: one by one if there are few, or else as a loop."""
        if count <= 8:
            yield from range(count)
        else:
            with self.loop(0, count) as loop:
                yield loop.at

    def _begin(self, label: str) -> None:
        self.do(f"{label}:")
        self._block = label
