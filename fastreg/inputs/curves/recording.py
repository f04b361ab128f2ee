"""Values that record the arithmetic done on them, by NumPy, SciPy, CuPy or PyTorch.

They have no shape and no truth value. So a function that combines rows, or branches on its
arguments, raises an error instead of being recorded wrongly.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from copy import copy
from typing import Any, NoReturn

import numpy as np

from fastreg.core.arrays import Array, to_host
from fastreg.core.curves.expression import OPERATIONS, Expression, Node
from fastreg.core.gradients import is_recorded
from fastreg.inputs.curves.functions import ALIASES, COMPOSITE, SMOOTH

_COMPARISONS = ("less", "less_equal", "equal")
_LOGIC = ("logical_and", "logical_or", "logical_not")
_PIECEWISE = ("where", "abs", "floor")  # their first argument picks the piece
_ON_BOOLEANS = {"add": "logical_or", "multiply": "logical_and"}  # as in NumPy


class UntraceableError(Exception):
    """The function does something that an `Expression` cannot hold."""


class Tape:
    """The operations of one call. Its attributes are the functions that it can record."""

    def __init__(self) -> None:
        self._places: dict[Node, int] = {}
        self._constants: list[Any] = []
        self._may_kink = False
        self.refusal: str | None = None

    def __getattr__(self, name: str) -> Callable[..., Value]:
        return lambda *arguments: self.call(name, *arguments)

    def call(self, name: str, *arguments: Any, out: Any = None, **options: Any) -> Value:
        name = ALIASES.get(name, name)
        if out is not None:
            self.refuse("it writes to an array")
        reads = frozenset[str]().union(*(value.reads for value in _values_in(arguments)))
        if name in COMPOSITE:
            kinked_before = self._may_kink
            result = self.lift(COMPOSITE[name](self, *arguments, **options))
            self._may_kink = kinked_before if name in SMOOTH else self._may_kink
            return Value(self, result.place, result.is_boolean, reads)
        if name not in OPERATIONS or options:
            self.refuse(f"it calls {name}")
        values = [self.lift(argument) for argument in arguments]
        if all(value.is_boolean for value in values):
            name = _ON_BOOLEANS.get(name, name)
        truths = len(values) if name in _LOGIC else int(name == "where")
        values = [v.astype(bool if i < truths else float) for i, v in enumerate(values)]
        self._may_kink |= name in _PIECEWISE and "parameters" in values[0].reads
        return self.add_node(Node(name, tuple(value.place for value in values)), reads)

    def refuse(self, reason: str) -> NoReturn:
        self.refusal = reason
        raise UntraceableError(reason)

    def add_node(self, node: Node, reads: frozenset[str] | None = None) -> Value:
        place = self._places.setdefault(node, len(self._places))
        return Value(self, place, node.op in _COMPARISONS + _LOGIC, reads or frozenset([node.op]))

    def lift(self, value: Any) -> Value:
        """Small round numbers are compiled in. Others are inputs, so that a new value of a
        closure needs no new kernel, and JAX can differentiate by one."""
        if isinstance(value, np.ndarray) and value.dtype == object and value.ndim == 0:
            value = value.item()
        if isinstance(value, Value):
            return value
        number = self.known(value)
        if number is not None and (not math.isfinite(number) or _is_round(number)):
            return self.add_node(Node("number", leaf=number))
        seen = [c if isinstance(c, float) else None for c in self._constants]
        if number is None or number not in seen:
            self._constants.append(value.reshape(()) if number is None else number)
            return self.add_node(Node("constants", leaf=len(seen)))
        return self.add_node(Node("constants", leaf=seen.index(number)))

    def known(self, value: Any) -> float | None:
        """The number, if it is neither ours to record nor another library's."""
        if isinstance(value, Value):
            return None
        if isinstance(value, int | float):
            return float(value)
        if math.prod(getattr(value, "shape", (0,))) != 1 or "complex" in str(value.dtype):
            self.refuse("it computes with an array or a complex number of its own")
        return None if is_recorded(value) else float(to_host(value).item())

    def expression(self, result: Any, size: int) -> tuple[Expression, list[Array]]:
        """What leads to the result, and the constants that it reads."""
        needed, nodes = {self.lift(result).astype(float).place}, list(self._places)
        for place in reversed(range(len(nodes))):
            if place in needed:
                needed.update(nodes[place].args)
        moved = {old: new for new, old in enumerate(sorted(needed))}
        kept = [nodes[old]._replace(args=tuple(moved[i] for i in nodes[old].args)) for old in moved]
        return Expression(tuple(kept), size, self._may_kink), self._constants


def _is_round(number: float) -> bool:
    return abs(number) <= 10 and (2 * number).is_integer()


def _operator(name: str) -> Any:
    return lambda self, *others, **options: self.tape.call(name, self, *others, **options)


def _both_ways(name: str) -> tuple[Any, Any]:
    return _operator(name), lambda self, other: self.tape.call(name, other, self)


def _in_place(name: str) -> Any:
    """As in NumPy, an array changes under all its names, and a scalar is replaced."""

    def update(self: Value, other: Any) -> Value:
        result = self.tape.call(name, self, other)
        if "x" not in self.reads:
            return result
        self.place, self.is_boolean, self.reads = result.place, result.is_boolean, result.reads
        return self

    return update


def _refusal(reason: str) -> Any:
    return lambda self, *_, **__: self.tape.refuse(reason)


def _values_in(arguments: Any) -> list[Value]:
    flat = [part for a in arguments for part in (a if isinstance(a, list | tuple) else [a])]
    return [part for part in flat if isinstance(part, Value)]


def _dispatch(name: str, arguments: Any, options: Any) -> Value:
    return _values_in(arguments)[0].tape.call(name, *arguments, **(options or {}))


class Value:
    """A parameter, a predictor, or anything computed from them."""

    __slots__ = ("is_boolean", "place", "reads", "tape")

    def __init__(self, tape: Tape, place: int, is_boolean: bool, reads: frozenset[str]) -> None:
        self.tape, self.place, self.is_boolean = tape, place, is_boolean
        self.reads = reads  # the kinds of leaf that it comes from

    __add__, __radd__ = _both_ways("add")
    __sub__, __rsub__ = _both_ways("subtract")
    __mul__, __rmul__ = _both_ways("multiply")
    __truediv__, __rtruediv__ = _both_ways("divide")
    __floordiv__, __rfloordiv__ = _both_ways("floor_divide")
    __mod__, __rmod__ = _both_ways("remainder")
    __pow__, __rpow__ = _both_ways("power")
    __and__, __rand__ = _both_ways("logical_and")
    __or__, __ror__ = _both_ways("logical_or")
    __lt__, __gt__ = _both_ways("less")
    __le__, __ge__ = _both_ways("less_equal")
    __eq__, __ne__ = _operator("equal"), _operator("not_equal")
    __neg__, __pos__, __abs__ = _operator("negative"), _operator("positive"), _operator("abs")
    __invert__, clip = _operator("logical_not"), _operator("clip")
    copy = flatten = _operator("positive")
    __iadd__, __isub__, __imul__ = map(_in_place, ("add", "subtract", "multiply"))
    __itruediv__, __ifloordiv__ = map(_in_place, ("divide", "floor_divide"))
    __imod__, __ipow__ = map(_in_place, ("remainder", "power"))
    __iand__, __ior__ = map(_in_place, ("logical_and", "logical_or"))

    __bool__ = _refusal("it branches on its arguments")
    __array__ = _refusal("it makes an array of its arguments")
    __float__ = __int__ = _refusal("it turns an argument into a Python number")
    __len__ = __getitem__ = __setitem__ = _refusal("it indexes or counts the rows")

    def ravel(self) -> Value:
        return self

    def astype(self, dtype: Any) -> Value:
        kind = np.dtype(dtype).kind
        if kind == "b":
            return copy(self) if self.is_boolean else self != 0.0
        if self.is_boolean:
            return self.tape.where(self, 1.0, 0.0)
        if kind != "f":
            self.tape.refuse(f"it converts to {np.dtype(dtype)}")
        return copy(self)

    def __array_namespace__(self, *, api_version: str | None = None) -> Any:
        return np

    def __array_ufunc__(self, ufunc: Any, method: str, *arguments: Any, **options: Any) -> Value:
        name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
        return _dispatch(name, arguments, options)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Value:
        return _dispatch(function.__name__, args, kwargs)

    def __cupy_override_elementwise_kernel__(self, kernel: Any, *args: Any, **options: Any) -> Any:
        name = kernel.name.removeprefix("cupyx_scipy_").removeprefix("cupy_")
        return _dispatch(name.removeprefix("special_"), args, options)

    @classmethod
    def __torch_function__(cls, function: Any, types: Any, args: Any, kwargs: Any = None) -> Value:
        return _dispatch(function.__name__.removeprefix("special_"), args, kwargs)
