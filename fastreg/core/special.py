"""The error function, which the array API lacks, as straight-line arithmetic."""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from fastreg.core.arrays import Array, Namespace

_CENTRE = 3.75  # of the map from [0, ∞) to [-1, 1); any value near it does as well
_DEGREE = 23
_SMALL = 0.5
_FAR = 30.0  # beyond, erfc has underflowed


def erf(xp: Namespace, x: Array) -> Array:
    is_small = xp.abs(x) < _SMALL
    near = xp.where(is_small, x, 0.0)
    terms = [2 / math.sqrt(math.pi) / math.factorial(n) / (2 * n + 1) for n in range(13)]
    return xp.where(is_small, near * polynomial(-near * near, terms), 1.0 - erfc(xp, x))


def erfc(xp: Namespace, x: Array) -> Array:
    size = xp.where(x < 0.0, -x, x)  # `abs` would have the derivative zero at zero
    size = xp.where(size > _FAR, _FAR, size)
    tail = xp.exp(-size * size) * erfcx(xp, size)
    return xp.where(x < 0.0, 2.0 - tail, tail)


def erfcx(xp: Namespace, x: Array) -> Array:
    """exp(x²) erfc(x), for x ≥ 0."""
    mapped = 1.0 - 2 * _CENTRE / (x + _CENTRE)
    return polynomial(mapped, _erfcx_coefficients()) / (1.0 + 2.0 * x)


@cache
def _erfcx_coefficients() -> list[float]:
    """Of (1 + 2x) erfcx(x), which is smooth all the way to infinity."""
    from scipy import special

    nodes = np.polynomial.chebyshev.chebpts1(8 * _DEGREE)
    x = _CENTRE * (1 + nodes) / (1 - nodes)
    series = np.polynomial.chebyshev.chebfit(nodes, (1 + 2 * x) * special.erfcx(x), _DEGREE)
    return np.polynomial.chebyshev.cheb2poly(series).tolist()


def polynomial(x: Array, coefficients: Sequence[float]) -> Array:
    """Lowest power first."""
    total: Array = coefficients[-1]
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total
