"""The error function, which the array API lacks, as straight-line arithmetic."""

import math

from fastreg.core.arrays import Array, Namespace, polynomial
from fastreg.core.distributions import mills_ratio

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
    tail = xp.exp(-size * size) * mills_ratio(xp, size * math.sqrt(2)) * math.sqrt(2 / math.pi)
    return xp.where(x < 0.0, 2.0 - tail, tail)
