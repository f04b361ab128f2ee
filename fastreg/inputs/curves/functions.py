"""The functions that a curve may call, in terms of the few that an `Expression` has.

Each takes the tape `t` first, and recorded values or plain numbers after it.
"""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

_LONGEST_PRODUCT = 64  # a larger whole exponent goes through the logarithm

ALIASES = {
    alias: name
    for name, aliases in {
        "subtract": "sub",
        "multiply": "mul",
        "divide": "div true_divide",
        "negative": "neg",
        "positive": "copy",
        "abs": "absolute fabs",
        "power": "pow float_power",
        "remainder": "mod",
        "clip": "clamp",
        "expit": "sigmoid logistic",
        "less": "lt",
        "less_equal": "le",
        "greater": "gt",
        "greater_equal": "ge",
        "equal": "eq",
        "not_equal": "ne",
        "logical_and": "and bitwise_and",
        "logical_or": "or bitwise_or",
        "logical_not": "not invert",
        "radians": "deg2rad",
        "degrees": "rad2deg",
        **{f"a{f}": f"arc{f}" for f in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    }.items()
    for alias in aliases.split()
}


def _power(t: Any, base: Any, exponent: Any) -> Any:
    fixed, fixed_base, base = t.known(exponent), t.known(base), t.lift(base)
    if fixed is not None and abs(fixed) <= _LONGEST_PRODUCT and (2 * fixed).is_integer():
        whole, half = divmod(abs(fixed), 1)
        factors = [t.sqrt(base)] if half else []
        for bit in reversed(f"{int(whole):b}"):
            factors += [base] * int(bit)
            base = base * base
        product = reduce(t.multiply, factors) if factors else 1.0
        return product if fixed >= 0 else t.divide(1.0, product)
    if fixed_base is not None and fixed_base > 0:
        return t.exp(t.multiply(exponent, math.log(fixed_base)))
    if fixed is not None and not fixed.is_integer():
        return t.exp(t.log(base) * fixed)
    exponent = t.lift(exponent)
    size = t.exp(exponent * t.log(t.where((base == 0) & (exponent == 0), 1.0, abs(base))))
    half = 0.5 * exponent
    sign = t.where(t.floor(half) == half, 1.0, t.where(t.floor(half) == half - 0.5, -1.0, math.nan))
    return size * t.where(base < 0, sign, 1.0)


def _tanh(t: Any, x: Any) -> Any:
    side = _side(t, x)
    fall = t.expm1(-2.0 * side * x)
    return -side * fall / (fall + 2.0)


def _asinh(t: Any, x: Any) -> Any:
    side = _side(t, x)
    return side * t.log1p(side * x + x * (x / (1.0 + t.hypot(1.0, x))))


def _atan2(t: Any, y: Any, x: Any) -> Any:
    y, x = t.lift(y), t.lift(x)
    is_steep = abs(y) > abs(x)
    angle = t.atan(t.where(is_steep, -x, y) / t.where(is_steep, y, t.where(x == 0, 1.0, x)))
    return angle + _side(t, y) * t.where(is_steep, 0.5, x < 0) * math.pi


def _logaddexp(t: Any, a: Any, b: Any) -> Any:
    high, low = t.where(t.less(a, b), b, a), t.where(t.less(a, b), a, b)
    return high + t.log1p(t.exp(low - high))


def _sinc(t: Any, x: Any) -> Any:
    angle = math.pi * x
    return t.where(abs(x) < 1e-5, 1.0 - angle * angle / 6.0, t.sin(angle) / angle)


def _clip(t: Any, x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else t.maximum(x, min)
    return x if max is None else t.minimum(x, max)


def _select(t: Any, conditions: Any, choices: Any, default: Any = 0.0) -> Any:
    for condition, choice in reversed(list(zip(conditions, choices, strict=True))):
        default = t.where(condition, choice, default)
    return default


def _piecewise(t: Any, x: Any, conditions: Any, pieces: Any, *args: Any, **options: Any) -> Any:
    """The last condition that holds counts, and a further piece is for where none does."""
    conditions = list(conditions) if isinstance(conditions, list | tuple) else [conditions]
    values = [piece(+x, *args, **options) if callable(piece) else piece for piece in pieces]
    default = values.pop() if len(values) > len(conditions) else 0.0
    return _select(t, conditions[::-1], values[::-1], default)


def _side(t: Any, x: Any) -> Any:
    """The sign, but one at zero, so that functions built from one side keep their slope there."""
    return t.where(x < 0, -1.0, 1.0)


SMOOTH = frozenset({"power", "cbrt", "logaddexp", "xlogy", "sinc", "atan2", "tanh", "asinh"})
"""Their pieces join without a kink."""

COMPOSITE: dict[str, Callable[..., Any]] = {
    "positive": lambda t, x: x,
    "greater": lambda t, a, b: t.less(b, a),
    "greater_equal": lambda t, a, b: t.less_equal(b, a),
    "not_equal": lambda t, a, b: ~t.equal(a, b),
    "isnan": lambda t, x: x != x,
    "isfinite": lambda t, x: abs(x) < math.inf,
    "maximum": lambda t, a, b: t.where(t.less(a, b) | t.not_equal(b, b), b, a),
    "minimum": lambda t, a, b: t.where(t.less(b, a) | t.not_equal(b, b), b, a),
    "clip": _clip,
    "select": _select,
    "piecewise": _piecewise,
    "sign": lambda t, x: t.where(x > 0, 1.0, t.where(x < 0, -1.0, x)),
    "heaviside": lambda t, x, at_zero: t.where(t.equal(x, 0), at_zero, (t.sign(x) + 1.0) * 0.5),
    "ceil": lambda t, x: -t.floor(-x),
    "floor_divide": lambda t, a, b: t.floor(t.divide(a, b)),
    "remainder": lambda t, a, b: t.subtract(a, t.floor_divide(a, b) * b),
    "zeros_like": lambda t, x, dtype=None: 0.0,
    "ones_like": lambda t, x, dtype=None: 1.0,
    "full_like": lambda t, x, value, dtype=None: value,
    "polyval": lambda t, terms, x: reduce(lambda total, term: t.multiply(total, x) + term, terms),
    "power": _power,
    "square": lambda t, x: x * x,
    "reciprocal": lambda t, x: 1.0 / x,
    "rsqrt": lambda t, x: 1.0 / t.sqrt(x),
    "cbrt": lambda t, x: _side(t, x) * abs(x) ** (1 / 3),
    "hypot": lambda t, a, b: t.sqrt(t.multiply(a, a) + t.multiply(b, b)),
    "exp2": lambda t, x: 2.0**x,
    "exp10": lambda t, x: 10.0**x,
    "log2": lambda t, x: t.log(x) * (1 / math.log(2)),
    "log10": lambda t, x: t.log(x) * (1 / math.log(10)),
    "logaddexp": _logaddexp,
    "xlogy": lambda t, x, y: t.where(t.equal(x, 0), 0.0, t.log(y) * x),
    "expit": lambda t, x: 1.0 / (1.0 + t.exp(-x)),
    "logit": lambda t, x: t.log(x / (1.0 - x)),
    "ndtr": lambda t, x: 0.5 * t.erfc(x * -math.sqrt(0.5)),
    "radians": lambda t, x: x * (math.pi / 180),
    "degrees": lambda t, x: x * (180 / math.pi),
    "tan": lambda t, x: t.sin(x) / t.cos(x),
    "sinc": _sinc,
    "asin": lambda t, x: 2.0 * t.atan(x / (1.0 + t.sqrt((1.0 - x) * (1.0 + x)))),
    "acos": lambda t, x: 2.0 * t.atan(t.sqrt((1.0 - x) / (1.0 + x))),
    "atan2": _atan2,
    "sinh": lambda t, x: 0.5 * (t.expm1(x) - t.expm1(-x)),
    "cosh": lambda t, x: 0.5 * (t.exp(x) + t.exp(-x)),
    "tanh": _tanh,
    "asinh": _asinh,
    "acosh": lambda t, x: t.log1p(x - 1.0 + t.sqrt(x - 1.0) * t.sqrt(x + 1.0)),
    "atanh": lambda t, x: 0.5 * (t.log1p(x) - t.log1p(-x)),
}
