"""Elementary functions as vector arithmetic. LLVM would call libm once per lane."""

import math
from collections.abc import Callable

from fastreg.core.arrays import polynomial
from fastreg.engines.symbols import Symbol

_LN2_HIGH = 6.93147180369123816490e-01  # its low bits are zero, so products with it are exact
_LN2_LOW = 1.90821492927058770002e-10
_HALF_PI = math.pi / 2, 6.123233995736766e-17  # and what that lacks
_ROUNDER = 1.5 * 2.0**52  # adding it rounds to an integer


def exp(x: Symbol) -> Symbol:
    op = x.graph.apply
    doublings, rest = _in_doublings(x, lowest=-746.0)
    series = _expm1_series(rest) + 1.0
    # Two factors, because one cannot reach the subnormal numbers.
    half = doublings * 0.5 + _ROUNDER - _ROUNDER
    return series * op("two_to", half) * op("two_to", doublings - half)


def expm1(x: Symbol) -> Symbol:
    doublings, rest = _in_doublings(x, lowest=-40.0)
    half = x.graph.apply("two_to", doublings - 1.0)  # the whole power may overflow
    return (_expm1_series(rest) * half + (half - 0.5)) * 2.0


def log(x: Symbol) -> Symbol:
    op = x.graph.apply
    mantissa, exponent = split(x)
    above = op("lt", math.sqrt(2), mantissa)
    mantissa = op("where", above, mantissa * 0.5, mantissa)
    exponent = op("where", above, exponent + 1.0, exponent)
    s = (mantissa - 1.0) / (mantissa + 1.0)
    series = s * polynomial(s * s, [2 / (2 * n + 1) for n in range(11)])
    value = series + exponent * _LN2_LOW + exponent * _LN2_HIGH
    value = op("where", op("lt", x, math.inf), value, x)
    edge = op("where", op("eq", x, 0.0), -math.inf, math.nan)
    return op("where", op("lt", 0.0, x), value, edge)


def log1p(x: Symbol) -> Symbol:
    op = x.graph.apply
    total = x + 1.0
    lost = (x - (total - 1.0)) / total
    return log(total) + op("where", op("unordered", lost, lost), 0.0, lost)


def sin(x: Symbol, quarter_turns: float = 0.0) -> Symbol:
    """NaN beyond 2^50, where neighbouring numbers lie a good part of a turn apart."""
    op = x.graph.apply
    quarters = x * (2 / math.pi) + _ROUNDER - _ROUNDER
    rest = -op("mul_error", quarters, _HALF_PI[0], x) - quarters * _HALF_PI[1]
    even, odd = (
        polynomial(rest * rest, [(-1) ** n / math.factorial(2 * n + first) for n in range(10)])
        for first in (0, 1)
    )
    halves = (quarters + quarter_turns) * 0.5
    value = op("where", op("eq", op("floor", halves), halves), rest * odd, even)
    value = op("where", op("lt", halves - op("floor", halves * 0.5) * 2.0, 1.0), value, -value)
    return op("where", op("lt", op("abs", x), 2.0**50), value, math.nan)


def cos(x: Symbol) -> Symbol:
    return sin(x, quarter_turns=1.0)


def atan(x: Symbol) -> Symbol:
    """Measured from the nearest multiple of π/4."""
    op = x.graph.apply
    size = op("abs", x)
    is_low, is_high = op("lt", size, math.sqrt(2) - 1), op("lt", math.sqrt(2) + 1, size)

    def pick(low: Symbol | float, middle: Symbol | float, high: Symbol | float) -> Symbol:
        return op("where", is_low, low, op("where", is_high, high, middle))

    rest = pick(size, size - 1.0, -1.0) / pick(1.0, size + 1.0, size)
    series = polynomial(rest * rest, [(-1) ** n / (2 * n + 1) for n in range(21)])
    value = pick(0.0, math.pi / 4, math.pi / 2) + rest * series
    return op("where", op("lt", x, 0.0), -value, value)


def split(x: Symbol) -> tuple[Symbol, Symbol]:
    """Positive, finite x as mantissa · 2^exponent, with the mantissa in [1, 2)."""
    op = x.graph.apply
    tiny = op("lt", x, 2.0**-1022)
    x = op("where", tiny, x * 2.0**54, x)
    return op("mantissa", x), op("exponent", x) - op("where", tiny, 1023.0 + 54, 1023.0)


def _expm1_series(x: Symbol) -> Symbol:
    """By Estrin's scheme: Horner's is one chain, and the processor would wait on every link."""
    terms, power = [x.graph.lift(1 / math.factorial(n)) for n in range(2, 14)], x
    while len(terms) > 1:
        terms = [polynomial(power, terms[i : i + 2]) for i in range(0, len(terms), 2)]
        power = power * power
    return terms[0] * (x * x) + x


def _in_doublings(x: Symbol, lowest: float) -> tuple[Symbol, Symbol]:
    """x as a whole multiple of log 2 and a rest, within the range where exp(x) still matters."""
    op = x.graph.apply
    x = op("where", op("lt", x, lowest), lowest, x)
    x = op("where", op("lt", 710.0, x), 710.0, x)
    doublings = x * (1 / math.log(2)) + _ROUNDER - _ROUNDER
    return doublings, x - doublings * _LN2_HIGH - doublings * _LN2_LOW


EXPANSIONS: dict[str, Callable[[Symbol], Symbol]] = {
    function.__name__: function for function in (exp, expm1, log, log1p, sin, cos, atan)
}
