"""Distributions as straight-line arithmetic, so that they compile like any other step."""

import math
from functools import cache

import numpy as np

from fastreg.core.arrays import Array, Namespace, polynomial

_SERIES_TERMS = 40
_FRACTION_TERMS = 32
_GAMMA_SHIFT = 10
_MILLS_TERMS, _MILLS_CENTRE = 24, 5.0


def t_tail(xp: Namespace, t: Array, df: Array, *, log: bool = False) -> Array:
    """P(|T| > |t|), or its logarithm, which never underflows.

    With a = df/2, x = df/(df + t²) and y = 1 - x, it is the incomplete beta function I_x(a, 1/2).
    Near the centre a power series gives its complement. Further out, Gauss's continued fraction
    for 2F1(1/2, 1; a + 1; -x/y) gives the tail itself. All terms of both are positive.
    """
    a = 0.5 * df
    odds, y, log_x = _beta_point(xp, t, df)
    central = (t * t < 9.0) & (odds < 1 / 3)
    scale, exponent = _beta_term(xp, a, y, log_x)
    factor = scale * xp.where(central, 2.0 * _series(a, y), _fraction(a, 1.0 / odds) / (a * y))
    value = xp.exp(exponent) * factor
    if log:
        return xp.where(central, xp.log1p(-value), exponent + xp.log(factor))
    return xp.where(central, 1.0 - value, value)


def t_quantile_step(xp: Namespace, t: Array, df: Array, log_tail: Array) -> Array:
    """Newton's step in log t, towards the t > 0 at which `t_tail` has this logarithm.

    That logarithm is concave in log t, so the steps converge from any start.
    """
    _, y, log_x = _beta_point(xp, t, df)
    scale, exponent = _beta_term(xp, 0.5 * df, y, log_x)  # t times the density
    own = t_tail(xp, t, df, log=True)
    return (own - log_tail) * xp.exp(own - exponent) / (2.0 * scale)


def f_tail(xp: Namespace, statistic: Array, df: Array, df_resid: Array, most: int) -> Array:
    """P(F > statistic), for whole `df` from 1 to `most`.

    It is I_x(a, df/2), which positive terms raise from I_x(a, 0) = 0 or from the t tail.
    """
    t, a, half = xp.sqrt(statistic * df), 0.5 * df_resid, 0.5 * df
    total = t_tail(xp, t, df_resid)
    if most > 1:
        _, y, log_x = _beta_point(xp, t, df_resid)
        scale, exponent = _beta_term(xp, a, y, log_x)
        is_odd = xp.floor(half) != half
        term = xp.where(is_odd, 2.0 * scale * xp.exp(exponent), xp.exp(a * log_x))
        total = xp.where(is_odd, total, 0.0)
        for whole in range(most // 2):
            b = xp.where(is_odd, whole + 0.5, float(whole))
            total = total + xp.where(b < half, term, 0.0)
            term = term * (y * (a + b)) * xp.where(is_odd, 1 / (whole + 1.5), 1 / (whole + 1))
    return xp.where(df > 0.0, xp.where(total > 1.0, 1.0, total), math.nan)


def normal_tail(xp: Namespace, z: Array, *, log: bool = False) -> Array:
    """P(|Z| > |z|), or its logarithm."""
    scale = xp.minimum(mills_ratio(xp, xp.abs(z)) * math.sqrt(2 / math.pi), xp.ones_like(z))
    return xp.log(scale) - 0.5 * z * z if log else scale * xp.exp(-0.5 * z * z)


def mills_ratio(xp: Namespace, z: Array) -> Array:
    """The normal tail beyond z ≥ 0, over the density at z."""
    shrunk = _MILLS_CENTRE / (z + _MILLS_CENTRE)
    position = 1.0 - 2.0 * shrunk
    return polynomial(position, _mills_polynomial()) * shrunk


@cache
def _mills_polynomial() -> list[float]:
    """Fitted at Chebyshev's points, once the half-line has been shrunk to (-1, 1)."""
    from scipy.special import erfcx

    position = np.polynomial.chebyshev.chebpts1(8 * _MILLS_TERMS)
    shrunk = (1 - position) / 2
    z = _MILLS_CENTRE / shrunk - _MILLS_CENTRE
    values = erfcx(z / math.sqrt(2)) * math.sqrt(math.pi / 2) / shrunk
    series = np.polynomial.chebyshev.chebfit(position, values, _MILLS_TERMS - 1)
    return np.polynomial.chebyshev.cheb2poly(series).tolist()


def poisson_peak(xp: Namespace, count: Array) -> Array:
    """The logarithm of a count's probability when it is also the mean: n log n - n - log n!."""
    is_small = count < float(_GAMMA_SHIFT)
    small = xp.where(is_small & (count > 0.0), count, 1.0)
    shifted, rising = xp.where(is_small, small + float(_GAMMA_SHIFT), count), small + 1.0
    for step in range(2, _GAMMA_SHIFT + 1):
        rising = rising * (small + float(step))
    inverse, log_shifted = 1.0 / shifted, xp.log(shifted)
    series = polynomial(
        inverse * inverse, (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
    )
    stirling = -0.5 * (log_shifted + math.log(2 * math.pi)) - series * inverse
    shift = small * xp.log(small) - shifted * log_shifted + float(_GAMMA_SHIFT) + xp.log(rising)
    return xp.where(count == 0.0, 0.0, stirling + xp.where(is_small, shift, 0.0))


def _beta_point(xp: Namespace, t: Array, df: Array) -> tuple[Array, Array, Array]:
    """y / x, y and log x."""
    root = xp.abs(t) / xp.sqrt(df)
    odds, huge = root * root, root > 1e100  # there, the square may overflow, and 1 + odds is odds
    log_x = -xp.log1p(xp.where(huge, root, odds)) * xp.where(huge, 2.0, 1.0)
    return odds, xp.where(huge, 1.0, odds / (1.0 + odds)), log_x


def _beta_term(xp: Namespace, a: Array, y: Array, log_x: Array) -> tuple[Array, Array]:
    """xᵃ √y / B(a, 1/2), as `scale * exp(exponent)`."""
    ratio, correction = _gamma_ratio(xp, a)
    return ratio * xp.sqrt(y) / math.sqrt(math.pi), a * log_x + correction


def _gamma_ratio(xp: Namespace, a: Array) -> tuple[Array, Array]:
    """Γ(a + 1/2) / Γ(a) as `ratio * exp(correction)`, by Stirling's series at a larger a."""
    above = below = 1.0
    for step in range(_GAMMA_SHIFT):
        above, below = above * (a + step), below * (a + (step + 0.5))
    inverse = 1.0 / (a + _GAMMA_SHIFT)
    series = polynomial(
        inverse * inverse, (-1 / 8, 1 / 192, -1 / 640, 17 / 14336, -31 / 18432, 691 / 180224)
    )
    return xp.sqrt(a + _GAMMA_SHIFT) * above / below, series * inverse


def _series(a: Array, y: Array) -> Array:
    """2F1(a + 1/2, 1; 3/2; y)."""
    total: Array = 1.0
    for n in reversed(range(_SERIES_TERMS)):
        total = 1.0 + (a * y + (n + 0.5) * y) * (1 / (n + 1.5)) * total
    return total


def _fraction(a: Array, z: Array) -> Array:
    """2F1(1/2, 1; a + 1; -z), from the last term backwards, with no division per term."""
    unit = 1.0 / (a + _FRACTION_TERMS)  # keeps the recurrence in range
    z = z * unit
    top: Array = 0.0
    bottom: Array = 1.0
    for n in range(_FRACTION_TERMS, 0, -1):
        shift = (n - 1) / 2
        numerator = (0.5 * n) * z * ((a + shift) * unit if n > 1 else 1.0)
        top, bottom = numerator * bottom, (a + n) * unit * bottom + top
    return bottom / (bottom + top)
