"""Check `window`, `gap` and `halflife`, and find the rows of each window."""

import math
import re
from datetime import timedelta
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.checks import as_count, is_real
from fastreg.core.seams import Ranges

_NANOSECONDS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_NANOSECONDS |= {"min": _NANOSECONDS["m"], "d": 24 * _NANOSECONDS["h"]}
_NANOSECONDS |= {"D": _NANOSECONDS["d"], "w": 7 * _NANOSECONDS["d"], "W": 7 * _NANOSECONDS["d"]}
_TERM = r"(\d+(?:\.\d+)?)\s*(ns|us|ms|min|s|m|h|d|D|w|W)\s*"
_DURATION = "a duration such as '90d' (in w, d, h, m, s, ms, us or ns; months and years vary)"


class Duration(NamedTuple):
    nanoseconds: Fraction


class Clock(NamedTuple):
    """Each row's time, in input order: `era` whole periods and `phase` half-lives more."""

    era: np.ndarray
    phase: np.ndarray
    now: np.ndarray  # the era of the newest row in the window of each row


class Timeline:
    """The rows, group after group and in time order within each."""

    def __init__(self, count: int, groups: Ranges | None, time: np.ndarray | None) -> None:
        self.count, self.time = count, time
        self.order = None if groups is None else groups.order
        self.firsts = np.zeros(1, np.int64) if groups is None else groups.start
        self.sizes = np.full(1, count) if groups is None else groups.length

    def each_row(self, per_group: np.ndarray) -> np.ndarray:
        return per_group if len(per_group) == 1 else np.repeat(per_group, self.sizes)

    def in_input_order(self, values: np.ndarray) -> np.ndarray:
        if self.order is None:
            return values
        scattered = np.empty_like(values)
        scattered[self.order] = values
        return scattered

    def measure(self, name: str, span: Duration | float) -> tuple[np.ndarray, Fraction]:
        """The time since each row's group began, and `span`: both in ticks of time, or in rows."""
        if not isinstance(span, Duration):
            return np.arange(self.count) - self.each_row(self.firsts), Fraction(span)
        time = self.time
        if time is None or time.dtype.kind not in "mM":
            held = "" if time is None else f", not {time.dtype}"
            raise ValueError(
                f"{name} is a duration, which needs time= with dates or timedeltas{held}; "
                "a number counts rows"
            )
        if np.datetime_data(time.dtype)[0] in ("Y", "M"):
            time = time.astype(f"{time.dtype.kind}8[D]")
        ticks = (time if self.order is None else time[self.order]).astype(np.int64).view(np.uint64)
        tick = _nanoseconds(np.ones((), f"m8[{time.dtype.name.partition('[')[2] or 'D]'}"))
        return ticks - self.each_row(ticks[self.firsts[self.sizes > 0]]), span.nanoseconds / tick

    def within(self, elapsed: np.ndarray, span: Fraction) -> tuple[np.ndarray, np.ndarray]:
        """Where the rows of each row's group with times in (t - span, t] start and stop."""
        elapsed, top = elapsed.astype(np.uint64, copy=False), int(elapsed.max(initial=0))
        earliest = elapsed - np.minimum(elapsed, np.uint64(min(math.ceil(span) - 1, top)))
        if len(self.firsts) > 1:  # lay the groups end to end, so that one search serves all
            if (top + 1) * len(self.firsts) >= 2**64:
                times, ranks = np.unique(elapsed, return_inverse=True)
                earliest = np.searchsorted(times, earliest).astype(np.uint64)
                elapsed, top = ranks.astype(np.uint64), len(times)
            shift = self.each_row(np.arange(len(self.firsts), dtype=np.uint64) * np.uint64(top + 1))
            elapsed, earliest = elapsed + shift, earliest + shift
        ends = np.append(np.flatnonzero(elapsed[1:] != elapsed[:-1]) + 1, self.count)
        return np.searchsorted(elapsed, earliest), np.repeat(ends, np.diff(ends, prepend=0))


def parse_window(window: Any) -> int | Duration | None:
    """None stands for an expanding window."""
    if window is None or (isinstance(window, str) and window == "expanding"):
        return None
    forms = f"a count of rows, 'expanding', or {_DURATION}"
    if isinstance(window, str | timedelta | np.timedelta64):
        return _duration("window", window, forms)
    if isinstance(window, bool) or not isinstance(window, int | np.integer):
        raise TypeError(f"window must be {forms}, not {window!r}")
    return as_count("window", window, least=1)


def parse_halflife(halflife: Any) -> float | Duration | None:
    forms = f"a positive number of rows, or {_DURATION}"
    if halflife is None:
        return None
    if isinstance(halflife, str | timedelta | np.timedelta64):
        return _duration("halflife", halflife, forms)
    if not is_real(halflife):
        raise TypeError(f"halflife must be {forms}, not {halflife!r}")
    if not 0 < float(halflife) < math.inf:
        raise ValueError(f"halflife must be {forms}, not {halflife!r}")
    return float(halflife)


def window_bounds(
    line: Timeline, window: int | Duration | None, gap: int, *, partial: bool
) -> tuple[np.ndarray, np.ndarray]:
    """The start and the stop of each row's window, on the timeline.

    Unless `partial`, a counted window is empty until it has filled.
    """
    first, gap = line.each_row(line.firsts), min(gap, line.count)
    stop = np.arange(1 - gap, line.count + 1 - gap)
    if gap:
        stop = np.maximum(stop, first)
    if window is None:
        return np.broadcast_to(first, stop.shape).copy(), stop
    if isinstance(window, Duration):
        start, ties = line.within(*line.measure("window", window))
        return (start[np.maximum(stop - 1, first)], stop) if gap else (start, ties)
    start = stop - min(window, line.count + 1)
    if not partial:
        np.copyto(stop, first, where=start < first)
    return np.maximum(start, first, out=start), stop


def rolling_ranges(line: Timeline, start: np.ndarray, stop: np.ndarray) -> Ranges:
    """One range per row, in input order. It overwrites `stop`."""
    start, length = map(line.in_input_order, (start, np.subtract(stop, start, out=stop)))
    return Ranges(start, length, line.order, windows=True)


def decaying_ranges(
    line: Timeline,
    start: np.ndarray,
    stop: np.ndarray,
    halflife: float | Duration,
    period: int,
    horizon: int,
) -> tuple[Ranges, Clock]:
    """The same, newest row first, without rows that are `horizon` half-lives old.

    Fits measure from their first row, which must be one that has weight. An era lasts `period`
    half-lives.
    """
    elapsed, span = line.measure("halflife", halflife)
    span = min(max(span, Fraction(1, horizon)), Fraction(10**30))  # beyond, nothing changes
    newest = np.maximum(stop - 1, line.each_row(line.firsts))
    start = np.clip(line.within(elapsed, span * horizon)[0][newest], start, stop)

    ticks = span * period  # as an integer if it can be: floats would round old nanoseconds
    era, rest = np.divmod(elapsed, int(ticks) if ticks % 1 == 0 and ticks < 2**63 else float(ticks))
    # Eras beyond the horizon never meet. Closing such gaps keeps the numbers exact in float32.
    steps = np.abs(np.diff(era, prepend=era[:1]), dtype=np.float64)
    era = np.cumsum(np.minimum(steps, horizon // period + 2))
    clock = Clock(*map(line.in_input_order, (era, rest / float(span), era[newest])))
    order = np.arange(line.count)[::-1].copy() if line.order is None else line.order[::-1].copy()
    start, length = map(line.in_input_order, (line.count - stop, stop - start))
    return Ranges(start, length, order, windows=True), clock


def _duration(name: str, value: str | timedelta | np.timedelta64, forms: str) -> Duration:
    length = Fraction(0)
    if isinstance(value, timedelta):
        micro = Fraction((value.days * 86_400 + value.seconds) * 10**6 + value.microseconds)
        length = 1000 * micro + getattr(value, "nanoseconds", 0)
    elif isinstance(value, np.timedelta64):
        if np.datetime_data(value.dtype)[0] not in ("Y", "M", "generic") and not np.isnat(value):
            length = _nanoseconds(value)
    elif re.fullmatch(f"(?:{_TERM})+", value):
        length += sum(Fraction(n) * _NANOSECONDS[unit] for n, unit in re.findall(_TERM, value))
    if length <= 0:
        raise ValueError(f"{name} must be {forms}, not {value!r}")
    return Duration(length)


def _nanoseconds(span: np.timedelta64 | np.ndarray) -> Fraction:
    unit, multiple = np.datetime_data(span.dtype)
    finer = {"ps": Fraction(1, 10**3), "fs": Fraction(1, 10**6), "as": Fraction(1, 10**9)}
    return Fraction(int(span.astype(np.int64)) * multiple) * (_NANOSECONDS | finer)[unit]
