"""Print CUDA C: statements, blocks, and symbols as operations on doubles."""

import math
import struct
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from fastreg.engines.symbols import Symbol, schedule
from fastreg.engines.tracing import Number, trace_rule

_RECIPES = {
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "rounded_mul": "{0} * {1}",
    "div": "{0} / {1}",
    "neg": "-{0}",
    "fma": "fma({0}, {1}, {2})",
    "fnma": "fma(-{0}, {1}, {2})",
    "mul_error": "fma({0}, {1}, -{2})",
    "abs": "fabs({0})",
    **{
        name: name + "({0})"
        for name in ("sqrt", "floor", "exp", "expm1", "log", "log1p", "sin", "cos", "atan")
    },
    "lt": "{0} < {1}",
    "le": "{0} <= {1}",
    "eq": "{0} == {1}",
    "ne": "{0} != {1}",
    "unordered": "({0} != {0}) | ({1} != {1})",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "not": "!{0}",
    "where": "{0} ? {1} : {2}",
}


class Printer:
    """The body of one kernel, under construction."""

    def __init__(self) -> None:
        self._lines: list[str] = []
        self._depth = 1

    def text(self) -> str:
        return "\n".join(self._lines)

    def __call__(self, *lines: str) -> None:
        self._lines += ["    " * self._depth + line for line in lines]

    @contextmanager
    def block(self, header: str, after: str = "") -> Iterator[None]:
        self(header + " {")
        self._depth += 1
        yield
        self._depth -= 1
        self("}" + after)

    def let(self, expression: str, kind: str = "double") -> str:
        """Print a new constant, and return its name."""
        name = f"t{len(self._lines)}"
        self(f"const {kind} {name} = {expression};")
        return name

    def evaluate(
        self,
        outputs: Sequence[Symbol],
        fetch: Callable[[Symbol], str],
        known: dict[Symbol, str] | None = None,
    ) -> list[str]:
        """Print what `outputs` need beyond the `known` symbols, with inputs from `fetch`."""
        names = {} if known is None else known

        def name(symbol: Symbol) -> str:
            if symbol.is_constant:
                return _literal(symbol.value)
            if symbol not in names:  # an input: loading it late keeps a register free
                names[symbol] = self.let(fetch(symbol), _kind(symbol))
            return names[symbol]

        for symbol in schedule(outputs, names):
            if symbol.op == "carried":
                register, (value, keeps) = f"carried{symbol.index}", map(name, symbol.args)
                names[symbol] = self.let(register, "double")
                self(f"{register} = ({keeps} ? {register} : 0.0) + {value};")
            elif symbol.args:
                operation = _RECIPES[symbol.op].format(*map(name, symbol.args))
                names[symbol] = self.let(operation, _kind(symbol))
        return list(map(name, outputs))

    def update(
        self, rule: Callable[..., Number], total: Sequence[str], *others: Sequence[str | float]
    ) -> None:
        """Print `total = rule(total, *others)`, for numbers whose halves are C or constants."""
        values = self.evaluate(trace_rule(rule, total, *others), lambda leaf: leaf.value)
        self(*(f"{half} = {value};" for half, value in zip(total, values, strict=True)))


def _kind(symbol: Symbol) -> str:
    return "bool" if symbol.is_boolean else "double"


def _literal(value: float) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if math.isfinite(value):
        return f"({value!r})"
    return f"__longlong_as_double(0x{struct.pack('>d', value).hex()}ULL)"  # NVRTC has no math.h
