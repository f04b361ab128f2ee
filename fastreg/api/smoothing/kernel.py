"""Local polynomials under a Gaussian kernel, and their bandwidth by cross-validation."""

import math
from functools import partial

from fastreg.api.smoothing.choice import in_turns, least
from fastreg.api.smoothing.condensing import with_nodes
from fastreg.api.smoothing.series import Curve, Runs, Series, Smoothed
from fastreg.core.arrays import Array, join, nonzero
from fastreg.core.seams import State
from fastreg.models.smoothing.condensed import NODES
from fastreg.models.smoothing.local import GAUSSIAN_REACH, RESULTS, LocalFit

_WORTH_CONDENSING = 400  # rows in a series
_CELL = 2.0  # bandwidths
_POINTS = 1 << 17  # times candidates, in one turn of the search


def kernel_smooth(
    series: Series, bandwidth: Array | None, at: Array | None, degree: int
) -> Smoothed:
    if bandwidth is None:
        bandwidth = _cross_validated(series, degree)
    own, new = _at_rows(series, bandwidth, degree), None
    if at is not None:
        fits = _fit(series, bandwidth, degree, at)
        new = Curve(fits["value"], fits["variance"])
    return Smoothed(own, new, bandwidth)


def _at_rows(series: Series, bandwidth: Array, degree: int) -> Curve:
    fits = _fit(series, bandwidth, degree)
    return Curve(fits["value"], fits["variance"], series.weighted(fits["pull"]))


def _fit(series: Series, bandwidth: Array, degree: int, at: Array | None = None) -> State:
    xp, x, unit = series.xp, series.x, 1.0 / bandwidth
    targets, origin, offset = x, x, xp.zeros_like(unit)
    if at is not None:
        targets, origin = at, series.nearest(at)
        offset = (at - origin) * unit
    reach = bandwidth * xp.sqrt(offset * offset + GAUSSIAN_REACH**2)
    start = series.below(x, xp.minimum(targets - reach, origin))
    stop = series.below(x, xp.maximum(targets + reach, origin), inclusive=True)
    runs = Runs(start, xp.where(xp.isfinite(targets + origin), stop - start, 0))

    table = series.table(x, series.weighted(series.y), series.weight)
    if x.shape[1] >= _WORTH_CONDENSING:
        table, runs = _by_cells(series, table, runs, unit, xp.abs(offset) < 1.0)
    step = LocalFit(series.run.precision, True, degree)
    frame = {"origin": origin, "unit": unit, "offset": offset}
    return series.run.on_runs(step, RESULTS, table, runs, frame)


def _by_cells(
    series: Series, table: Array, runs: Runs, unit: Array, is_near: Array
) -> tuple[Array, Runs]:
    """Stand-ins for cells of x take the place of rows wherever they are fewer.

    Far from the data the kernel falls too steeply across a cell, so there the rows stay.
    """
    xp, rows = series.xp, table.shape[1]
    cell = series.ranks(xp.floor((series.x - series.x[:, :1]) * (unit / _CELL)))
    most = rows // NODES
    numbers = xp.astype(series.positions(most + 1), cell.dtype) + xp.zeros_like(unit)
    edges = series.below(cell, numbers)
    table = with_nodes(series, table, Runs(edges[:, :-1], edges[:, 1:] - edges[:, :-1]))

    first, last = series.pick(cell, runs.start), series.pick(cell, runs.start + runs.length - 1)
    count = NODES * (last - first + 1.0)
    serves = is_near & (last < most) & (count > 0) & (count < xp.astype(runs.length, cell.dtype))
    start, length = (
        xp.where(serves, xp.astype(xp.where(serves, new, 0.0), old.dtype) + shift, old)
        for new, old, shift in ((NODES * first, runs.start, rows), (count, runs.length, 0))
    )
    return table, Runs(start, length)


def _cross_validated(series: Series, degree: int) -> Array:
    """From half the usual gap between rows, up to where the fit is all but one polynomial."""
    xp, x, count = series.xp, series.x, series.count
    low, high = series.extent()
    width = nonzero(xp, high - low)
    middle_half = series.pick(x, 3 * count // 4) - series.pick(x, count // 4)
    gap = xp.where(middle_half > 0.0, middle_half, 0.5 * width) / xp.clip(series.nobs, min=1.0)
    size = max(1, series.run.portion(_POINTS) // max(1, math.prod(x.shape)))
    score = partial(in_turns, xp, partial(_left_out_error, series, degree), size=size)
    return least(series, score, gap, 2.0 * width)


def _left_out_error(series: Series, degree: int, bandwidths: Array) -> Array:
    """The weighted squared error of each row's prediction from the others."""
    xp, series = series.xp, series.repeated(bandwidths.shape[1])
    own = _at_rows(series, xp.reshape(bandwidths, (-1, 1)), degree)
    rest, x, y = 1.0 - own.leverage, series.x, series.y
    # Where no other row is within reach, the nearest has to predict it.
    gaps, jumps = x[:, 1:] - x[:, :-1], y[:, 1:] - y[:, :-1]
    far = xp.full_like(x[:, :1], math.inf)
    is_left = join(xp, [far, gaps]) <= join(xp, [gaps, far])
    jump = xp.where(is_left, join(xp, [far, jumps]), join(xp, [jumps, far]))
    error = xp.where(rest > series.run.precision.gram_noise**0.5, (y - own.value) / rest, jump)
    return xp.reshape(xp.sum(series.weighted(error * error), axis=-1), bandwidths.shape)
