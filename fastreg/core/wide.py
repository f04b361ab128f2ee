"""Numbers of twice the working precision, as unevaluated sums `high + low`.

`Wide` and `WideNamespace` follow the array API as far as the core needs, so the same code runs
in either precision. They hold arithmetic rules and no statistics.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fastreg.core.arrays import Array, Namespace
from fastreg.core.precision import Precision

_MAX_PRODUCTS = 2**20  # held at once by one matrix product


class Wide:
    """An array of wide numbers. In mixed arithmetic, keep it on the left."""

    __array_ufunc__ = None

    def __init__(self, xp: Namespace, high: Array, low: Array) -> None:
        self.xp, self.high, self.low = xp, high, low

    def each(self, move: Callable[[Array], Array]) -> Wide:
        """Apply an exact operation, such as indexing, to both halves."""
        return Wide(self.xp, move(self.high), move(self.low))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.high.shape)

    @property
    def mT(self) -> Wide:
        return self.each(lambda half: half.mT)

    def __getitem__(self, index: Any) -> Wide:
        return self.each(lambda half: half[index])

    def __neg__(self) -> Wide:
        return self.each(lambda half: -half)

    def __add__(self, other: Array) -> Wide:
        other = self._lift(other)
        return Wide(self.xp, *_add((self.high, self.low), (other.high, other.low)))

    def __sub__(self, other: Array) -> Wide:
        return self + -other

    def __mul__(self, other: Array) -> Wide:
        other = self._lift(other)
        product, error = _two_product(self.xp, self.high, other.high)
        return Wide(self.xp, product, error + self.high * other.low + self.low * other.high)

    def __truediv__(self, other: Array) -> Wide:
        other = self._lift(other)
        quotient = self.high / other.high
        remainder = self - other * quotient
        return Wide(self.xp, *_fast_two_sum(quotient, remainder.high / other.high))

    def __matmul__(self, other: Array) -> Wide:
        rows, inner = self.shape[-2:]
        if inner > 1 and rows * inner * other.shape[-1] > _MAX_PRODUCTS:
            h = inner // 2
            return self[..., :h] @ other[..., :h, :] + self[..., h:] @ other[..., h:, :]
        return (self[..., None, :] * other.mT[..., None, :, :]).sum_last()

    def sum_last(self) -> Wide:
        """The sum along the last axis, for up to a few thousand terms."""
        xp, count = self.xp, self.shape[-1]
        if count <= 1:
            return self.each(lambda half: xp.sum(half, axis=-1))
        if hasattr(xp, "fold_last"):
            return Wide(xp, *xp.fold_last(_add, self.high, self.low))
        if count == 2 or hasattr(xp, "two_product"):  # scalar code, which skips known zeros
            return self[..., : count // 2].sum_last() + self[..., count // 2 :].sum_last()
        # Terms rounded to a common, coarse grid add up exactly in any order (Rump's extraction).
        rest, exact = self.high, []
        for _ in range(2):
            grid = 4.0 * xp.sum(xp.abs(rest), axis=-1)[..., None]
            coarse = (grid + rest) - grid
            rest = rest - coarse
            exact.append(xp.sum(coarse, axis=-1))
        total, error = _two_sum(*exact)
        return Wide(xp, *_two_sum(total, error + xp.sum(rest + self.low, axis=-1)))

    def _lift(self, other: Array) -> Wide:
        if isinstance(other, int | float):
            other = self.xp.full_like(self.high, other)
        return widen(self.xp, other)


class WideNamespace:
    """`xp`, extended to wide arrays. Ordinary arrays pass through to it."""

    def __init__(self, xp: Namespace) -> None:
        self._xp = xp

    def __getattr__(self, name: str) -> Any:
        return getattr(self._xp, name)

    def broadcast_to(self, x: Array, shape: tuple[int, ...]) -> Array:
        return self._moved(lambda half: self._xp.broadcast_to(half, shape), x)

    def reshape(self, x: Array, shape: tuple[int, ...]) -> Array:
        return self._moved(lambda half: self._xp.reshape(half, shape), x)

    def concat(self, arrays: Sequence[Array], axis: int) -> Array:
        return self._moved(lambda *halves: self._xp.concat(halves, axis=axis), *arrays)

    def where(self, condition: Array, x: Array, y: Array) -> Array:
        return self._moved(lambda a, b: self._xp.where(condition, a, b), x, y)

    def zeros_like(self, x: Array, **options: Any) -> Array:
        return self._moved(lambda half: self._xp.zeros_like(half, **options), x)

    def ones_like(self, x: Array) -> Array:
        ones = self._xp.ones_like(rounded(x))
        return widen(self._xp, ones) if isinstance(x, Wide) else ones

    def sum(self, x: Array, axis: int) -> Array:
        if not isinstance(x, Wide):
            return self._xp.sum(x, axis=axis)
        return x.each(lambda half: self._xp.moveaxis(half, axis, -1)).sum_last()

    def sqrt(self, x: Array) -> Array:
        if not isinstance(x, Wide):
            return self._xp.sqrt(x)
        root = widen(self._xp, self._xp.sqrt(x.high))
        return root + (x - root * root).high / (root.high + root.high)

    def _moved(self, move: Callable[..., Array], *arrays: Array) -> Array:
        if not any(isinstance(array, Wide) for array in arrays):
            return move(*arrays)
        wides = [
            Wide(self._xp, a, 0.0) if isinstance(a, float) else widen(self._xp, a) for a in arrays
        ]
        return Wide(self._xp, move(*(w.high for w in wides)), move(*(w.low for w in wides)))


def widen(xp: Namespace, x: Array) -> Wide:
    return x if isinstance(x, Wide) else Wide(xp, x, xp.zeros_like(x))


def rounded(x: Array) -> Array:
    """`x` in the working precision."""
    return x.high + x.low if isinstance(x, Wide) else x


def to_pairs(x: Wide) -> Array:
    """An ordinary array with both halves along a new last axis, for storage."""
    return x.xp.concat([x.high[..., None], x.low[..., None]], axis=-1)


def from_pairs(xp: Namespace, pairs: Array) -> Wide:
    return Wide(xp, pairs[..., 0], pairs[..., 1])


def to_pieces(x: Wide, bits: int) -> Array:
    """As `to_pairs`, for storage in floats of so many bits, which may be fewer than `x` has."""
    if bits == 64:
        return to_pairs(x)
    pieces = []
    for _ in range(4):
        pieces.append(leading_bits(x.xp, rounded(x), 24)[..., None])
        x = x - pieces[-1][..., 0]
    return x.xp.concat(pieces, axis=-1)


def from_pieces(xp: Namespace, pieces: Array) -> Wide:
    total = from_pairs(xp, pieces)
    for later in range(2, pieces.shape[-1]):
        total = total + pieces[..., later]
    return total


def leading_bits(xp: Namespace, x: Array, bits: int) -> Array:
    """`x` rounded to so many significant bits (Veltkamp's splitting)."""
    # A product with a power of two is exact, so a compiler's fused multiply-add changes nothing.
    spread = x * 2.0 ** (_significant_bits(xp, x) - bits) + x
    return spread - (spread - x)


def reportable(xp: Namespace, x: Array, precision: Precision) -> Array:
    """`x` rounded so that a result holds it exactly, as it must an origin."""
    return leading_bits(xp, x, 24) if precision.result < precision.work else x


def power_of_two_near(xp: Namespace, x: Array) -> Array:
    """A power of two within a small factor of positive `x`: a scale that rounds nothing."""
    root = xp.sqrt(x)  # keeps the next line from overflowing
    far = root * 2.0 ** _significant_bits(xp, x)
    step = (far + root) - far
    step = xp.where(step == 0.0, root, step)
    return 0.25 * step * step


def _significant_bits(xp: Namespace, x: Array) -> int:
    return 24 if x.dtype == xp.float32 else 53


def _add(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    total, error = _two_sum(a[0], b[0])
    return _fast_two_sum(total, error + (a[1] + b[1]))


def _two_sum(a: Array, b: Array) -> tuple[Array, Array]:
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _fast_two_sum(large: Array, small: Array) -> tuple[Array, Array]:
    total = large + small
    return total, small - (total - large)


def _two_product(xp: Namespace, a: Array, b: Array) -> tuple[Array, Array]:
    if hasattr(xp, "two_product"):
        return xp.two_product(a, b)
    # Dekker's form, in which every product is exact and so safe from contraction.
    half = _significant_bits(xp, a) // 2
    a_high, b_high = leading_bits(xp, a, half), leading_bits(xp, b, half)
    a_low, b_low = a - a_high, b - b_high
    product, error = _fast_two_sum(a_high * b_high, a_high * b_low + a_low * b_high)
    return product, error + a_low * b_low
