"""Checks on scalar arguments, with errors that name them."""

import math
import operator
from collections.abc import Collection
from numbers import Real
from typing import Any

import numpy as np


def check_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not isinstance(value, str | int | np.integer | None) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}")


def as_flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def is_real(value: Any) -> bool:
    """Whether it is a single number. A Boolean is none."""
    return isinstance(value, Real) and not isinstance(value, bool)


def as_count(name: str, value: Any, least: int = 0, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer):
        raise TypeError(f"{name} must be an integer, not {value!r}")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    if value > most:
        raise ValueError(f"{name} must be at most {most}, not {value}")
    return operator.index(value)


def as_level(level: Any) -> float:
    if not isinstance(level, Real) or not 0 < float(level) < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, not {level!r}")
    return float(level)
