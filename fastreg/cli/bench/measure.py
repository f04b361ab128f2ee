"""Time each back end on one batch, and hold its answers against the CPU's."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from fastreg.cli.bench.backends import REFERENCE, Backend, best_time, fit_ols, host_ceiling
from fastreg.cli.console import reason
from fastreg.core.arrays import Array, to_host
from fastreg.engines.threads import for_each, get_num_threads

_SAMPLE_BYTES = 2**27
_SIZE_STEP = 4


@dataclass(frozen=True)
class Batch:
    fits: int
    rows: int
    predictors: int
    dtype: str

    @property
    def bytes_per_fit(self) -> int:
        return self.rows * (self.predictors + 1) * np.dtype(self.dtype).itemsize

    def draw(self) -> tuple[np.ndarray, np.ndarray]:
        """Seeded X and y, uniform about zero."""
        X = self._empty(self.fits, self.rows, self.predictors)
        y = self._empty(self.fits, self.rows)
        step = max(1, 2**22 // self.bytes_per_fit)

        def fill(first: int) -> None:
            random = np.random.default_rng(first).random
            for part in (X[first : first + step], y[first : first + step]):
                random(dtype=part.dtype, out=part)
                part -= 0.5

        for_each(fill, range(0, self.fits, step))
        return X, y

    def _empty(self, *shape: int) -> np.ndarray:
        """Aligned to 64 bytes, so that JAX on the CPU needs no copy of it."""
        spare = np.empty(math.prod(shape) * np.dtype(self.dtype).itemsize + 64, np.uint8)
        return np.ndarray(shape, self.dtype, spare, -spare.ctypes.data % 64)


@dataclass(frozen=True)
class Timing:
    """`seconds` is with the data in place. Both are equal where the call itself moves them."""

    fits: int
    seconds: float
    seconds_with_transfers: float | None


@dataclass(frozen=True)
class Result:
    """One back end. `timings` run from the largest batch down; the rates are the largest's."""

    about: str
    fits_per_second: float
    gb_per_second: float
    ceiling_gb_per_second: float
    difference: float | None
    timings: list[Timing]
    wins_from: int | None
    wins_from_with_transfers: int | None


@dataclass(frozen=True)
class Report:
    batch: Batch
    threads: int
    results: dict[str, Result] = field(default_factory=dict)
    absent: dict[str, str] = field(default_factory=dict)
    cpu_timings: list[Timing] = field(default_factory=list)


def compare(batch: Batch, finders: Mapping[str, Callable[[], Backend]], patience: float) -> Report:
    """Measure every back end that works here, for about `patience` seconds each."""
    report = Report(batch, get_num_threads())
    memory_ceiling = host_ceiling()  # first, so that its probe is freed before the batch is drawn
    X, y = batch.draw()

    @cache
    def cpu_seconds(fits: int) -> float:
        timing, _ = _time(finders[REFERENCE](), X[:fits], y[:fits], patience / 10)
        report.cpu_timings.append(timing)
        return timing.seconds

    def measure(backend: Backend) -> Result:
        fits = batch.fits
        if backend.sampled:
            fits = min(fits, math.ceil(_SAMPLE_BYTES / batch.bytes_per_fit))
        timing, answer = _time(backend, X[:fits], y[:fits], patience)
        timings = [timing]
        while backend.ceiling and timings[-1].seconds < cpu_seconds(fits) and fits > 1:
            fits = max(1, fits // _SIZE_STEP)
            timings.append(_time(backend, X[:fits], y[:fits], patience / 10)[0])

        def wins_from(seconds: Iterable[float | None]) -> int | None:
            smallest = None
            for size, own in zip(timings, seconds, strict=True):
                if not backend.ceiling or own is None or own >= cpu_seconds(size.fits):
                    break
                smallest = size.fits
            return smallest

        rate = timing.fits / timing.seconds
        return Result(
            backend.about,
            rate,
            rate * batch.bytes_per_fit / 1e9,
            (backend.ceiling() if backend.ceiling else memory_ceiling) / 1e9,
            _difference(answer, fit_ols(X[: timing.fits], y[: timing.fits])),
            timings,
            wins_from(size.seconds for size in timings),
            wins_from(size.seconds_with_transfers for size in timings),
        )

    for name, find in finders.items():
        try:
            report.results[name] = measure(find())
        except ModuleNotFoundError as error:
            report.absent[name] = f"{error.name} is not installed"
        except Exception as error:  # each library has its own, for no driver or no memory
            if name == REFERENCE:
                raise
            report.absent[name] = reason(error)
    return report


def _time(
    backend: Backend, X: np.ndarray, y: np.ndarray, patience: float
) -> tuple[Timing, list[np.ndarray]]:
    def put() -> tuple[Array, Array]:
        arrays = backend.put(X), backend.put(y)
        backend.wait(arrays)
        return arrays

    def fit(arrays: tuple[Array, Array]) -> tuple[Array, ...]:
        outputs = backend.fit(*arrays)
        backend.wait(outputs)
        return outputs

    def round_trip() -> list[np.ndarray]:
        return [to_host(output) for output in fit(put())]

    answer = round_trip()  # which also compiles, before any clock is read
    moved = best_time(round_trip, patience) if backend.resident else None
    in_place = put()
    seconds = best_time(lambda: fit(in_place), patience)
    return Timing(len(X), seconds, moved or (seconds if backend.ceiling else None)), answer


def _difference(answer: Sequence[np.ndarray], reference: Sequence[np.ndarray]) -> float | None:
    """The largest gap in a coefficient, relative to the larger of it and its standard error, or
    in a standard error. None if only one of the two has an estimate somewhere."""
    coef, stderr = reference
    scales = np.fmax(abs(coef), stderr), stderr
    largest = 0.0
    for own, expected, scale in zip(answer, reference, scales, strict=False):
        if (np.isfinite(own) != np.isfinite(expected)).any():
            return None
        with np.errstate(all="ignore"):
            gaps = abs(own - expected) / scale
        largest = max(largest, float(gaps.max(initial=0, where=np.isfinite(gaps))))
    return largest
