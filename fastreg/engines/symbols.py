"""Straight-line scalar arithmetic, recorded instead of performed.

A `Graph` shares repeated operations, folds constants, and fuses each product into the sum that
takes it, so that every printer emits the same roundings and no compiler needs licence to contract.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Container, Iterable
from typing import Any

BOOLEAN_OPS = frozenset({"truth", "flag", "lt", "le", "eq", "ne", "unordered", "and", "or", "not"})

_FOLD: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "abs": abs,
    "lt": operator.lt,
    "le": operator.le,
    "eq": operator.eq,
    "ne": operator.ne,
    "unordered": lambda a, b: a != a or b != b,
    "not": operator.not_,
}


class TooLargeError(Exception):
    """A step has more operations than are worth compiling."""


def _operator(op: str, *, reflected: bool = False) -> Callable[[Symbol, Any], Symbol]:
    def method(self: Symbol, other: Any) -> Symbol:
        if not isinstance(other, Symbol | int | float):
            return NotImplemented
        return self.graph.apply(op, other, self) if reflected else self.graph.apply(op, self, other)

    return method


class Symbol:
    """The result of one operation. Leaves have no `args`, and a `value`:

    "number" and "truth" are constants; "input" and "flag" are numbers and Booleans to be loaded.
    """

    __slots__ = ("args", "graph", "index", "op", "value")

    def __init__(self, graph: Graph, op: str, args: tuple[Symbol, ...], value: Any = None) -> None:
        self.graph, self.op, self.args, self.value = graph, op, args, value
        self.index = graph.count()

    @property
    def is_constant(self) -> bool:
        return self.op in ("number", "truth")

    @property
    def is_input(self) -> bool:
        return self.op in ("input", "flag")

    @property
    def is_boolean(self) -> bool:
        return self.op in BOOLEAN_OPS

    def __bool__(self) -> bool:
        raise TypeError("a traced value has no truth value: use xp.where instead of a branch")

    __add__, __radd__ = _operator("add"), _operator("add", reflected=True)
    __sub__, __rsub__ = _operator("sub"), _operator("sub", reflected=True)
    __mul__, __rmul__ = _operator("mul"), _operator("mul", reflected=True)
    __truediv__, __rtruediv__ = _operator("div"), _operator("div", reflected=True)

    def __neg__(self) -> Symbol:
        return self.graph.apply("neg", self)

    def __pow__(self, exponent: int) -> Symbol:
        if exponent != 2:
            return NotImplemented
        return self.graph.apply("mul", self, self)


class Graph:
    """The symbols of one trace. It raises `TooLargeError` once it holds `budget` of them."""

    def __init__(self, budget: float = float("inf")) -> None:
        self.budget = budget
        self.size = 0
        self._known: dict[tuple[Any, ...], Symbol] = {}

    def count(self) -> int:
        self.size += 1
        if self.size > self.budget:
            raise TooLargeError
        return self.size

    def leaf(self, op: str, value: Any) -> Symbol:
        key = (op, repr(value))
        if key not in self._known:
            self._known[key] = Symbol(self, op, (), value)
        return self._known[key]

    def lift(self, value: Any) -> Symbol:
        if isinstance(value, Symbol):
            return value
        if isinstance(value, bool):
            return self.leaf("truth", value)
        return self.leaf("number", float(value))

    def apply(self, op: str, *operands: Any) -> Symbol:
        args = tuple(a if a.__class__ is Symbol else self.lift(a) for a in operands)
        if any(not a.args and a.is_constant for a in args):
            simpler = self._simplify(op, args)
            if simpler is not None:
                return simpler
        op, args = _fuse(op, args)
        key = (op, *args)
        known = self._known.get(key)
        if known is None:
            known = self._known[key] = Symbol(self, op, args)
        return known

    def _simplify(self, op: str, args: tuple[Symbol, ...]) -> Symbol | None:
        """Use constant operands. A literal zero is structural, so it erases even a NaN."""
        values = [a.value if a.is_constant else None for a in args]
        if None not in values and op in _FOLD:
            return self.lift(_FOLD[op](*values))
        match op, *values:
            case ("add", 0, _) | ("mul" | "rounded_mul", 1, _):
                return args[1]
            case ("add" | "sub", _, 0) | ("mul" | "rounded_mul" | "div", _, 1):
                return args[0]
            case "sub", 0, _:
                return -args[1]
            case ("mul" | "rounded_mul" | "div", 0, _) | ("mul" | "rounded_mul", _, 0):
                return self.lift(0.0)
            case ("mul_error", 0 | 1, _, _) | ("mul_error", _, 0 | 1, _):
                return self.lift(0.0)
            case "where", bool(condition), _, _:
                return args[1 if condition else 2]
            case "where", _, _, _ if args[1] is args[2]:
                return args[1]
            case ("and", False, _) | ("or", True, _) | ("and", _, True) | ("or", _, False):
                return args[0]
            case (("and" | "or"), _, _):
                return args[1]
        return None


def _fuse(op: str, args: tuple[Symbol, ...]) -> tuple[str, tuple[Symbol, ...]]:
    """Merge two operations that processors do as one."""
    if op in ("add", "sub"):
        first, second = args
        if second.op == "mul":
            return "fma" if op == "add" else "fnma", (*second.args, first)
        if first.op == "mul" and op == "add":
            return "fma", (*first.args, second)
    elif op == "or" and all(a.op == "unordered" and a.args[0] is a.args[1] for a in args):
        return "unordered", (args[0].args[0], args[1].args[0])
    return op, args


def schedule(outputs: Iterable[Symbol], done: Container[Symbol] = ()) -> list[Symbol]:
    """The symbols that `outputs` need, leaves included, in the order that they were made."""
    needed: set[Symbol] = set()
    pending = list(outputs)
    while pending:
        symbol = pending.pop()
        if symbol not in needed and symbol not in done:
            needed.add(symbol)
            pending.extend(symbol.args)
    return sorted(needed, key=operator.attrgetter("index"))
