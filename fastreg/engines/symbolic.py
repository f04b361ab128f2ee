"""The array API on NumPy object arrays of symbols: NumPy supplies indexing and broadcasting."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from functools import partial, reduce
from typing import Any, NoReturn

import numpy as np

from fastreg.engines.symbols import Graph, Symbol, TooLargeError


def _elementwise(function: Callable[..., Symbol], *arrays: Any) -> Symbols:
    plain = [a.view(np.ndarray) if isinstance(a, Symbols) else a for a in arrays]
    with np.errstate(all="ignore"):
        result = np.frompyfunc(function, len(arrays), 1)(*plain)
    return np.asarray(result, dtype=object).view(Symbols)


def _record(op: str, *operands: Any) -> Symbol:
    graph = next(a.graph for a in operands if isinstance(a, Symbol))
    return graph.apply(op, *operands)


def _method(op: str, *, swapped: bool = False) -> Any:
    return lambda *arrays: _elementwise(partial(_record, op), *arrays[:: -1 if swapped else 1])


def _matmul(left: Any, right: Any) -> Any:
    """NumPy's own frees an object twice if a product raises, as one does when a budget runs out."""
    rows, columns = np.broadcast_arrays(left[..., :, None, :], right.mT[..., None, :, :])
    product = np.empty(rows.shape[:-1], dtype=object)
    for index in np.ndindex(product.shape):
        product[index] = sum(map(operator.mul, rows[index].tolist(), columns[index].tolist()))
    return product.view(Symbols)


class Symbols(np.ndarray[Any, Any]):
    """An array whose comparisons and logic give symbols too."""

    __lt__, __gt__ = _method("lt"), _method("lt", swapped=True)
    __le__, __ge__ = _method("le"), _method("le", swapped=True)
    __eq__, __ne__ = _method("eq"), _method("ne")
    __and__, __or__, __invert__ = _method("and"), _method("or"), _method("not")
    __matmul__ = _matmul

    def __rmatmul__(self, other: Any) -> Any:
        return _matmul(other, self)


class _Linalg:
    diagonal = staticmethod(np.linalg.diagonal)

    @staticmethod
    def eigh(x: Symbols) -> NoReturn:
        raise TooLargeError  # so the step runs as array operations


class SymbolicNamespace:
    """As much of the array API as steps use. Every number is a float64."""

    linalg = _Linalg
    bool, int8, float32 = np.bool, np.int8, np.float32
    broadcast_to = staticmethod(partial(np.broadcast_to, subok=True))
    moveaxis, reshape = staticmethod(np.moveaxis), staticmethod(np.reshape)
    take = staticmethod(np.take)
    abs, sqrt = staticmethod(_method("abs")), staticmethod(_method("sqrt"))
    exp, log = staticmethod(_method("exp")), staticmethod(_method("log"))
    expm1, log1p = staticmethod(_method("expm1")), staticmethod(_method("log1p"))
    sin, cos = staticmethod(_method("sin")), staticmethod(_method("cos"))
    atan, floor = staticmethod(_method("atan")), staticmethod(_method("floor"))
    carried = staticmethod(_method("carried"))

    def __init__(self, graph: Graph) -> None:
        self.graph = graph

    def inputs(self, name: str, shape: tuple[int, ...], op: str = "input") -> Symbols:
        """Leaves whose values are (name, flat index)."""
        leaves = [self.graph.leaf(op, (name, i)) for i in range(math.prod(shape))]
        return np.array(leaves, dtype=object).reshape(shape).view(Symbols)

    def finfo(self, dtype: Any) -> np.finfo[Any]:
        return np.finfo(np.float64)

    def asarray(self, constants: np.ndarray, device: None = None) -> np.ndarray:
        return constants

    def astype(self, x: Symbols, dtype: Any) -> Symbols:
        apply = self.graph.apply
        return _elementwise(lambda s: apply("where", s, 1.0, 0.0) if s.is_boolean else s, x)

    def full_like(self, x: Symbols, value: float) -> Symbols:
        return np.full(x.shape, self.graph.lift(value), dtype=object).view(Symbols)

    def zeros_like(self, x: Symbols, dtype: Any = None) -> Symbols:
        return self.full_like(x, False if dtype is np.bool else 0.0)

    def ones_like(self, x: Symbols) -> Symbols:
        return self.full_like(x, 1.0)

    def concat(self, arrays: Sequence[Symbols], axis: int) -> Symbols:
        return np.concat(arrays, axis=axis).view(Symbols)

    def where(self, condition: Symbols, x: Any, y: Any) -> Symbols:
        if any(isinstance(a, Symbols) and a.size and a.flat[0].is_boolean for a in (x, y)):
            return (condition & x) | (~condition & y)
        return _elementwise(partial(self.graph.apply, "where"), condition, x, y)

    def isnan(self, x: Symbols) -> Symbols:
        return _method("unordered")(x, x)

    def isfinite(self, x: Symbols) -> Symbols:
        return self.abs(x) < math.inf

    def sum(self, x: Symbols, axis: int) -> Symbols:
        zero: Any = self.graph.lift(0.0)
        return np.add.reduce(x, axis=axis, initial=zero)

    def cumulative_sum(self, x: Symbols, axis: int) -> Symbols:
        return np.add.accumulate(x, axis=axis).view(Symbols)

    def maximum(self, x: Symbols, y: Any) -> Symbols:
        """Unlike NumPy's, it passes on a NaN only from `x`. So does `minimum`."""
        return self.where(x < y, y, x)

    def minimum(self, x: Symbols, y: Any) -> Symbols:
        return self.where(x > y, y, x)

    def max(self, x: Symbols, axis: int) -> Symbols:
        return reduce(self.maximum, np.moveaxis(x, axis, 0))

    def min(self, x: Symbols, axis: int) -> Symbols:
        return reduce(self.minimum, np.moveaxis(x, axis, 0))

    def any(self, x: Symbols, axis: int) -> Symbols:
        return self._pairwise("or", np.moveaxis(x, axis, 0), empty=False)

    def all(self, x: Symbols, axis: int) -> Symbols:
        return self._pairwise("and", np.moveaxis(x, axis, 0), empty=True)

    def two_product(self, a: Symbols, b: Symbols) -> tuple[Symbols, Symbols]:
        """A product that is never fused, and its exact rounding error."""
        product = _method("rounded_mul")(a, b)
        return product, _method("mul_error")(a, b, product)

    def _pairwise(self, op: str, x: Any, *, empty: Any) -> Any:
        if len(x) <= 1:
            return x[0] if len(x) else self.full_like(np.empty(x.shape[1:]).view(Symbols), empty)
        half = 1 << (len(x) - 1).bit_length() - 1
        return _method(op)(*(self._pairwise(op, y, empty=empty) for y in (x[:half], x[half:])))
