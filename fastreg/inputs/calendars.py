"""Dates of NumPy, and of cftime's calendars, count days since 1970-01-01."""

import sys

import numpy as np

_REAL_CALENDARS = ("standard", "proleptic_gregorian")  # which agree since 1582


def as_days(times: np.ndarray) -> np.ndarray:
    """Dates as days since 1970, and durations as days. NaT becomes NaN."""
    return since_1970(times) / np.timedelta64(1, "D")


def since_1970(times: np.ndarray) -> np.ndarray:
    """Dates as durations, in their own calendar. Durations stay."""
    if times.dtype.kind != "O":
        return times - np.datetime64(0, "D") if times.dtype.kind == "M" else times
    cftime = sys.modules["cftime"]
    known = np.vectorize(lambda time: isinstance(time, cftime.datetime), otypes=[bool])(times)
    spans = np.full(times.shape, np.timedelta64("NaT", "us"))
    spans[known] = cftime.date2num(times[known], "microseconds since 1970-01-01").astype(np.int64)
    return spans


def calendar_of(values: np.ndarray) -> str | None:
    """The calendar of an array of dates, or None for anything else."""
    if values.dtype.kind == "M":
        return _REAL_CALENDARS[0]
    if values.dtype.kind != "O" or (cftime := sys.modules.get("cftime")) is None:
        return None
    first = next((item for item in values.flat if item is not None and item == item), None)
    if not isinstance(first, cftime.datetime):
        return None
    return _REAL_CALENDARS[0] if first.calendar in _REAL_CALENDARS else first.calendar
