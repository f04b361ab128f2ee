"""Exponentials and logarithms as vector arithmetic. LLVM would call libm once per lane."""

import math
from collections.abc import Callable

from fastreg.engines.symbols import Symbol

_LN2_HIGH = 6.93147180369123816490e-01  # its low bits are zero, so products with it are exact
_LN2_LOW = 1.90821492927058770002e-10
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer


def exp(x: Symbol) -> Symbol:
    op = x.graph.apply
    x = op("where", op("lt", x, -746.0), -746.0, op("where", op("lt", 710.0, x), 710.0, x))
    doublings = x * (1 / math.log(2)) + _ROUNDER - _ROUNDER
    rest = x - doublings * _LN2_HIGH - doublings * _LN2_LOW
    series = _polynomial(rest, [1 / math.factorial(n) for n in range(14)])
    # Two factors, because one cannot reach the subnormal numbers.
    half = doublings * 0.5 + _ROUNDER - _ROUNDER
    return series * op("two_to", half) * op("two_to", doublings - half)


def log(x: Symbol) -> Symbol:
    op = x.graph.apply
    mantissa, exponent = split(x)
    above = op("lt", math.sqrt(2), mantissa)
    mantissa = op("where", above, mantissa * 0.5, mantissa)
    exponent = op("where", above, exponent + 1.0, exponent)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    series = s * _polynomial(s * s, [2 / (2 * n + 1) for n in range(11)])
    value = series + exponent * _LN2_LOW + exponent * _LN2_HIGH
    value = op("where", op("lt", x, math.inf), value, x)
    edge = op("where", op("eq", x, 0.0), -math.inf, math.nan)
    return op("where", op("lt", 0.0, x), value, edge)


def log1p(x: Symbol) -> Symbol:
    op = x.graph.apply
    total = x + 1.0
    lost = (x - (total - 1.0)) / total
    return log(total) + op("where", op("unordered", lost, lost), 0.0, lost)


def split(x: Symbol) -> tuple[Symbol, Symbol]:
    """Positive, finite x as mantissa · 2^exponent, with the mantissa in [1, 2)."""
    op = x.graph.apply
    tiny = op("lt", x, 2.0**-1022)
    x = op("where", tiny, x * 2.0**54, x)
    return op("mantissa", x), op("exponent", x) - op("where", tiny, 1023.0 + 54, 1023.0)


def _polynomial(x: Symbol, coefficients: list[float]) -> Symbol:
    total = x.graph.lift(0.0)
    for coefficient in reversed(coefficients):
        total = total * x + coefficient
    return total


EXPANSIONS: dict[str, Callable[[Symbol], Symbol]] = {"exp": exp, "log": log, "log1p": log1p}
