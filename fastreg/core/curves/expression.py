"""A curve as a list of elementary operations, evaluated on dual numbers.

Expressions compare by value. So kernels are cached by what a function computes, and a function
whose globals have changed is never mistaken for its earlier self.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import and_
from typing import Any, ClassVar, NamedTuple

from fastreg.core.arrays import Array, Namespace, join, nonzero
from fastreg.core.gradients import held_unless, is_recorded
from fastreg.core.special import erf, erfc

_ERF_SLOPE = 2 / math.sqrt(math.pi)

# Each gives the value and its slope in every argument. Those without slopes are piecewise constant.
_RULES: dict[str, Callable[..., tuple[Any, ...]]] = {
    "add": lambda xp, a, b: (a + b, 1.0, 1.0),
    "subtract": lambda xp, a, b: (a - b, 1.0, -1.0),
    "multiply": lambda xp, a, b: (a * b, b, a),
    "divide": lambda xp, a, b: (value := a / b, inverse := 1.0 / b, -value * inverse),
    "negative": lambda xp, a: (-a, -1.0),
    "abs": lambda xp, a: (xp.abs(a), xp.where(a < 0.0, -1.0, xp.ones_like(a))),
    "sqrt": lambda xp, a: (root := xp.sqrt(a), xp.where(a == 0.0, 0.0, 0.5 / nonzero(xp, root))),
    "exp": lambda xp, a: (value := xp.exp(a), value),
    "expm1": lambda xp, a: (xp.expm1(a), xp.exp(a)),
    "log": lambda xp, a: (xp.log(a), 1.0 / a),
    "log1p": lambda xp, a: (xp.log1p(a), 1.0 / (1.0 + a)),
    "sin": lambda xp, a: (xp.sin(a), xp.cos(a)),
    "cos": lambda xp, a: (xp.cos(a), -xp.sin(a)),
    "atan": lambda xp, a: (xp.atan(a), 1.0 / (1.0 + a * a)),
    "erf": lambda xp, a: (erf(xp, a), _ERF_SLOPE * xp.exp(-a * a)),
    "erfc": lambda xp, a: (erfc(xp, a), -_ERF_SLOPE * xp.exp(-a * a)),
    "floor": lambda xp, a: (xp.floor(a),),
    "less": lambda xp, a, b: (a < b,),
    "less_equal": lambda xp, a, b: (a <= b,),
    "equal": lambda xp, a, b: (a == b,),
    "logical_and": lambda xp, a, b: (a & b,),
    "logical_or": lambda xp, a, b: (a | b,),
    "logical_not": lambda xp, a: (~a,),
}
OPERATIONS = (*_RULES, "where")

_SATURATING = frozenset({"divide", "exp", "expm1", "atan", "erf", "erfc"})
"""These can be finite at an infinite argument, as a Hill curve is at the logarithm of dose zero.
Their slope is then zero, and must erase the argument's infinite or undefined derivative."""


class Node(NamedTuple):
    """An operation on earlier nodes, or a leaf: a "number", or a column of "x", "parameters" or
    "constants"."""

    op: str
    args: tuple[int, ...] = ()
    leaf: Any = None


class _Dual(NamedTuple):
    value: Array
    tangents: Mapping[int, Array]  # by parameter; those left out are zero


@dataclass(frozen=True)
class Expression:
    nodes: tuple[Node, ...]  # the last is the result
    size: int  # the number of parameters
    may_kink: bool

    is_exact: ClassVar[bool] = True
    is_differentiable: ClassVar[bool] = True
    rounding: ClassVar[float] = 0.0

    @cached_property
    def linear(self) -> tuple[bool, ...]:
        reads: list[set[int]] = []
        bent: set[int] = set()
        for op, args, leaf in self.nodes:
            inputs = [reads[i] for i in args]
            reads.append({leaf} if op == "parameters" else set().union(*inputs))
            if not _keeps_affine(op, inputs):
                bent |= reads[-1]
        return tuple(j not in bent for j in range(self.size))

    @cached_property
    def amplitudes(self) -> tuple[bool, ...]:
        chosen: set[int] = set()
        for j in range(self.size):
            chosen |= {j} if self._is_affine_in(chosen | {j}) else set()
        return tuple(j in chosen for j in range(self.size))

    def _is_affine_in(self, parameters: set[int]) -> bool:
        moves: list[bool] = []
        for op, args, leaf in self.nodes:
            inputs = [moves[i] for i in args]
            if not _keeps_affine(op, inputs):
                return False
            moves.append(any(inputs) or (op == "parameters" and leaf in parameters))
        return True

    def linearise(
        self, xp: Namespace, x: Array, parameters: Array, given: Mapping[str, Array], slopes: bool
    ) -> tuple[Array, Array | None]:
        sources = {**given, "x": x, "parameters": parameters}
        like = parameters[..., :1]
        duals: list[_Dual] = []
        for op, args, leaf in self.nodes:
            if op == "number":
                duals.append(_Dual(xp.full_like(like, leaf), {}))
            elif not args:
                seed = {leaf: xp.ones_like(like)} if slopes and op == "parameters" else {}
                duals.append(_Dual(sources[op][..., leaf : leaf + 1], seed))
            elif op == "where":
                duals.append(_select(xp, *(duals[i] for i in args)))
            else:
                duals.append(_apply(xp, op, [duals[i] for i in args]))
        value, tangents = duals[-1]
        columns = [tangents.get(j, xp.zeros_like(like)) for j in range(self.size)]
        both = join(xp, [x[..., :0], like[..., :0], value, *columns[: slopes * self.size]])
        return both[..., :1], both[..., 1:] if slopes else None


def _keeps_affine(op: str, varies: Sequence[Any]) -> bool:
    """Whether the operation is affine in those of its arguments that vary."""
    if op in ("add", "subtract", "negative") or not any(varies):
        return True
    by_second = op in ("multiply", "divide") and not varies[1]
    return by_second or (op in ("multiply", "where") and not varies[0])


def _select(xp: Namespace, condition: _Dual, a: _Dual, b: _Dual) -> _Dual:
    tangents = {
        j: xp.where(condition.value, a.tangents.get(j, 0.0), b.tangents.get(j, 0.0))
        for j in {**a.tangents, **b.tangents}
    }
    return _Dual(xp.where(condition.value, a.value, b.value), tangents)


def _apply(xp: Namespace, op: str, args: Sequence[_Dual]) -> _Dual:
    values = [arg.value for arg in args]
    value, *slopes = _RULES[op](xp, *values)
    if slopes and is_recorded(value):
        value, *slopes = _guarded(xp, op, values, [value, *slopes])
    tangents: dict[int, Array] = {}
    for slope, arg in zip(slopes, args, strict=False):
        for j, tangent in arg.tangents.items():
            if op in _SATURATING:
                tangent = xp.where(slope == 0.0, 0.0, tangent)
            term = slope * tangent
            tangents[j] = tangents[j] + term if j in tangents else term
    return _Dual(value, tangents)


def _guarded(xp: Namespace, op: str, values: list[Array], results: list[Any]) -> list[Any]:
    """The rule again, as a constant wherever it meets a value that is not finite.

    A library that differentiates it would otherwise spread NaN from there to the whole fit.
    """
    arrays = [part for part in (*values, *results) if not isinstance(part, float)]
    regular = reduce(and_, map(xp.isfinite, arrays))
    if op == "sqrt":
        regular = regular & (values[0] != 0.0)
    value, *slopes = _RULES[op](xp, *(held_unless(regular, value) for value in values))
    return [
        held_unless(regular, value),
        *(s if isinstance(s, float) else xp.where(regular, s, 0.0) for s in slopes),
    ]
