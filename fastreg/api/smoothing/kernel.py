"""Local polynomials under a Gaussian kernel, and their bandwidth by cross-validation."""

import math
from dataclasses import replace
from functools import partial

from fastreg.api.smoothing.choice import in_turns, least, typical_gap
from fastreg.api.smoothing.condensing import by_cells
from fastreg.api.smoothing.series import Curve, Runs, Series, Smoothed, nearest_to_zero
from fastreg.core.arrays import Array, join, nonzero
from fastreg.core.seams import State
from fastreg.models.smoothing.local import LocalFit

_WORTH_CONDENSING = 400  # rows in a series
_REACH, _REACH_OF_SEARCH = 9.0, 6.5  # bandwidths, where the kernel is 3e-18 and 7e-10
_TIED = 1e-3  # of the mean gap
_POINTS = 1 << 17  # times candidates, in one turn of the search


def kernel_smooth(
    series: Series, bandwidth: Array | None, at: Array | None, degree: int
) -> Smoothed:
    step = LocalFit(series.run.precision, gaussian=True, degree=degree)
    # Fits that rest on few rows magnify rounding, which must not grow with an offset in y.
    xp, y = series.xp, series.y
    low = xp.min(series.used(y, math.inf), axis=-1, keepdims=True)
    level = nearest_to_zero(xp, low, xp.max(series.used(y, -math.inf), axis=-1, keepdims=True))
    series = replace(series, y=series.used(y - level))
    if bandwidth is None:
        bandwidth = _cross_validated(series, replace(step, with_variance=False))
    fits, new = _fit(series, bandwidth, step), None
    own = Curve(fits["value"] + level, fits["variance"], series.weighted(fits["pull"]))
    if at is not None:
        fits = _fit(series, bandwidth, step, at)
        new = Curve(fits["value"] + level, fits["variance"])
    return Smoothed(own, new, bandwidth)


def _fit(
    series: Series, bandwidth: Array, step: LocalFit, at: Array | None = None, reach: float = _REACH
) -> State:
    xp, x, unit = series.xp, series.x, 1.0 / bandwidth
    targets, origin, offset = x, x, xp.zeros_like(unit)
    if at is not None:
        targets, origin = at, series.nearest(at)
        offset = (at - origin) * unit
    radius = bandwidth * xp.sqrt(offset * offset + reach**2)
    start = series.below(x, xp.minimum(targets - radius, origin))
    stop = series.below(x, xp.maximum(targets + radius, origin), inclusive=True)
    runs = Runs(start, xp.where(xp.isfinite(targets + origin), stop - start, 0))

    table = series.table(x, series.weighted(series.y), series.weight)
    if x.shape[1] >= _WORTH_CONDENSING:
        table, runs = by_cells(series, table, runs, unit, xp.abs(offset) < 1.0)
    frame = {"origin": origin, "unit": unit, "offset": offset}
    return series.run.on_runs(step, step.results, table, runs, frame)


def _cross_validated(series: Series, step: LocalFit) -> Array:
    """From a quarter of the usual gap between rows, to where the fit is all but global."""
    xp, x, count = series.xp, series.x, series.count
    low, high = series.extent()
    width = nonzero(xp, high - low)
    middle_half = series.pick(x, 3 * count // 4) - series.pick(x, count // 4)
    # Rows that all but tie must not stretch the search to no purpose.
    gap = xp.maximum(typical_gap(xp, x), _TIED * middle_half / nonzero(xp, series.nobs))
    gap = xp.where(count > 0, gap, 1.0)
    size = max(1, series.run.portion(_POINTS) // max(1, math.prod(x.shape)))
    score = partial(in_turns, xp, partial(_left_out_error, series, step, _jumps(series)), size=size)
    return least(series, score, 0.25 * gap, 2.0 * width)


def _left_out_error(series: Series, step: LocalFit, jumps: Array, bandwidths: Array) -> Array:
    """The weighted squared error of each row's prediction from the others."""
    xp = series.xp

    def repeated(array: Array) -> Array:
        copies = xp.broadcast_to(array[:, None, :], (*bandwidths.shape, array.shape[1]))
        return xp.reshape(copies, (math.prod(bandwidths.shape), array.shape[1]))

    series, jumps = series.select(repeated), repeated(jumps)
    fits = _fit(series, xp.reshape(bandwidths, (-1, 1)), step, reach=_REACH_OF_SEARCH)
    rest = 1.0 - series.weighted(fits["pull"])
    is_reached = rest > step.precision.gram_noise**0.5
    error = xp.where(is_reached, (series.y - fits["value"]) / rest, jumps)
    score = xp.sum(series.weighted(error * error), axis=-1, keepdims=True)
    if step.degree:  # a neighbour's y flatters a polynomial, which would swing wildly there
        score = score * (series.nobs / series.total(xp.astype(is_reached, rest.dtype))) ** 4
    return xp.reshape(score, bandwidths.shape)


def _jumps(series: Series) -> Array:
    """From each y to that of the nearest row, which has to predict it if no other is in reach."""
    xp, x, y = series.xp, series.x, series.y
    gaps, jumps = x[:, 1:] - x[:, :-1], y[:, 1:] - y[:, :-1]
    far = xp.full_like(x[:, :1], math.inf)
    is_left = join(xp, [far, gaps]) <= join(xp, [gaps, far])
    return xp.where(is_left, join(xp, [far, jumps]), join(xp, [jumps, far]))
