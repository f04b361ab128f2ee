"""Finite differences that find their own step.

A parameter's size is a poor guide to it: a narrow peak may lie far from zero, and an offset that
starts at zero may belong near 1e12. So each difference estimates its error, and a poor one is
taken again.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

_RETRIES = 6
_SMALLEST_SCALE = 1e-3  # of a parameter, relative to its start
_USELESS = 0.1  # a relative error


@dataclass(frozen=True)
class Differences:
    """Of `function(x, points)`, which has `values` (fits, rows) at `points` (fits, p)."""

    function: Callable[[np.ndarray, np.ndarray], np.ndarray]
    rounding: float
    x: np.ndarray
    points: np.ndarray
    values: np.ndarray
    start: np.ndarray
    lower: np.ndarray | None = None
    upper: np.ndarray | None = None

    def slopes(self, j: int) -> np.ndarray:
        """(fits, rows), in parameter j."""
        size, start = np.abs(self.points[:, j]), np.abs(self.start[:, j])
        typical = np.maximum(size, _SMALLEST_SCALE * np.where(start == 0.0, 1.0, start))
        step = self.rounding ** (1 / 3) / 4 * typical
        # Further away, the function may fail or take for ever.
        reach = np.where(start == 0.0, np.maximum(1.0, 1e-6 * self._height), start)
        shortest, longest = 1e-15 * size, 0.1 * np.maximum(size, reach)

        slopes, error, factor = self._difference(slice(None), j, step)
        fits = np.arange(len(step))
        for _ in range(_RETRIES):
            better = np.clip(step[fits] * factor, shortest[fits], longest[fits])
            again = (error[fits] > self.rounding**0.4) & (np.abs(better / step[fits] - 1) > 0.5)
            if not len(fits := fits[again]):
                break
            step[fits] = better[again]
            found, own, factor = self._difference(fits, j, step[fits])
            wins = own < error[fits]
            slopes[fits[wins]], error[fits[wins]] = found[wins], own[wins]
            factor = np.where(wins | (error[fits] == _USELESS), factor, 1.0)
        return slopes

    @cached_property
    def _height(self) -> Any:
        return np.abs(self.values).max(axis=-1)

    def _difference(self, fits: Any, j: int, step: np.ndarray) -> tuple[Any, Any, Any]:
        """The slopes of a parabola through three points, their relative error, and the factor by
        which the step should change."""
        x, points, values = self.x[fits], self.points[fits], self.values[fits]
        centre, offsets = points[:, j], (-step, step)
        if self.lower is not None and self.upper is not None:
            below, above = centre - self.lower[fits, j], self.upper[fits, j] - centre
            step = np.minimum(step, np.maximum(below, above) / 3)
            offsets = np.where(below < step, 2, -1) * step, np.where(above < step, -2, 1) * step
        secants, spans = [], []
        for offset in offsets:
            moved = points.copy()
            moved[:, j] += offset
            spans.append((moved[:, j] - centre)[:, None])
            secants.append((self.function(x, moved) - values) / spans[-1])
        change = secants[1] - secants[0]
        slopes = secants[0] - change * (spans[0] / (spans[1] - spans[0]))

        steepness, bend = np.abs(slopes).max(axis=-1), np.abs(change).max(axis=-1)
        noise = self.rounding * self._height[fits] / step
        error = np.fmin(noise / steepness + (bend / steepness) ** 2, _USELESS)
        factor = np.where(bend <= noise, math.inf, np.cbrt(noise * steepness / bend**2))
        return slopes, error, np.fmin(np.fmax(factor, 1e-3), 1e4)
