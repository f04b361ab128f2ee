"""Box and Cox's family of powers, which is smooth where it passes through the logarithm."""

import math

from fastreg.core.arrays import Array, Namespace, nonzero, polynomial

_NEAR = 0.25
_TERMS = 10


def powers(xp: Namespace, logs: Array, power: Array) -> tuple[Array, Array, Array]:
    """(y^λ - 1) / λ and its first two derivatives in λ, from u = log y.

    The n-th is u^(n+1) times the integral of sⁿ exp(λus) from 0 to 1. Integrating by parts links
    each to the next, stably upwards for large λu, and downwards from a series for small.
    """
    t = logs * power
    grown, near, inverse = xp.exp(t), xp.abs(t) < _NEAR, 1.0 / nonzero(xp, power)
    value = (grown - 1.0) * inverse
    first = (logs * grown - value) * inverse
    second = (logs * logs * grown - 2.0 * first) * inverse

    top = polynomial(t, [1 / (math.factorial(n) * (n + 3)) for n in range(_TERMS)])
    middle = 0.5 * (grown - t * top)
    return (
        xp.where(near, logs * (grown - t * middle), value),
        xp.where(near, logs * logs * middle, first),
        xp.where(near, logs * logs * logs * top, second),
    )


def inverse_power(xp: Namespace, value: Array, power: Array) -> Array:
    """The logarithm of the y whose transform is `value`. Beyond the range, y is 0 or infinite."""
    t = value * power
    logs = xp.log1p(xp.where(t < -1.0, -1.0, t)) / nonzero(xp, power)
    return xp.where(power == 0.0, value, logs)
