"""Cleveland's lowess: lines through each point's nearest rows, with outliers weighed down."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastreg.api.smoothing.condensing import fit_by_blocks
from fastreg.api.smoothing.series import Curve, Runs, Series, Smoothed, may_hold
from fastreg.core.arrays import Array, beside
from fastreg.core.seams import State
from fastreg.models.smoothing.local import LocalFit

_WORTH_CONDENSING = 1500  # rows in a neighbourhood

_NORMAL_SHRINKAGE = 0.7756
"""The mean of z² under bisquare weights that end at six median absolute z, for a normal z."""


class _Neighbourhoods(NamedTuple):
    targets: Array
    runs: Runs
    frame: State  # as `LocalFit` takes it
    is_long: bool


def lowess(
    series: Series, setting: None, at: Array | None, frac: float, iterations: int
) -> Smoothed:
    xp, rows = series.xp, series.x.shape[1]
    sizes = np.minimum(np.maximum(frac * np.arange(rows + 1) + 1e-10, 2), np.arange(rows + 1))
    size: Array = int(sizes[-1])
    if series.weight is not None:
        size = xp.take(beside(xp, sizes.astype(np.int64), series.x), series.count[:, 0])[:, None]
    is_long = sizes[-1] >= _WORTH_CONDENSING

    near, trust = _neighbourhoods(series, size, series.x, is_long), None
    own = _at_rows(series, near, trust)
    for _ in range(iterations):
        trust = _bisquare(series, own.value)
        own = _at_rows(series, near, trust)
    new = None
    if at is not None:
        near = _neighbourhoods(series, size, at, is_long, between_rows=True)
        fits = _fit(series, near, trust, needs_company=False)
        new = Curve(fits["value"], fits["variance"])
    return Smoothed(own, new, None, trust, _NORMAL_SHRINKAGE if iterations else 1.0)


def _neighbourhoods(
    series: Series, size: Array, targets: Array, is_long: bool, *, between_rows: bool = False
) -> _Neighbourhoods:
    """The `size` rows nearest to each target."""
    xp, x = series.xp, series.x
    # A run gives way to the next once the target passes the middle of the rows that they trade.
    padded = xp.concat([x, xp.full_like(x[:, :1], math.inf)], axis=-1)
    if isinstance(size, int):
        entering = padded[:, size:]
    else:
        entering = series.pick(padded, series.positions(x.shape[1]) + size)
    start = series.below(0.5 * (x[:, : entering.shape[1]] + entering), targets)
    stop = start + size
    low, high = series.pick(x, start), series.pick(x, stop - 1)
    radius = xp.maximum(targets - low, high - targets)

    # With ties, every row may lie on the edge. Then all rows at that distance weigh the same.
    is_flat = radius == 0.0
    if between_rows:
        is_flat = xp.abs(series.nearest(targets) - targets) >= radius
    unit = 1.0 / radius
    if may_hold(xp, is_flat):
        unit = xp.where(is_flat, 0.0, unit)
        beyond = series.pick(padded, series.below(x, high, inclusive=True))
        high = xp.where(is_flat & (beyond - targets == radius), beyond, high)
        start = xp.where(is_flat, series.below(x, low), start)
        stop = xp.where(is_flat, series.below(x, high, inclusive=True), stop)

    if is_long:  # ties on the edge weigh nothing, but would leave their rounding in a block's nodes
        inner = series.below(x, low, inclusive=True), series.below(x, high)
        start = xp.where(~is_flat & (targets - low == radius), inner[0], start)
        stop = xp.where(~is_flat & (high - targets == radius), inner[1], stop)

    frame = {"origin": targets, "unit": unit, "offset": xp.zeros_like(x[:1, :1])}
    if between_rows:
        origin = xp.minimum(xp.maximum(targets, low), high)
        frame |= {"origin": origin, "offset": (targets - origin) * unit}
    length = stop - start
    if between_rows or series.weight is not None:
        length = xp.where(xp.isfinite(targets) & (series.count > 0), length, 0)
    return _Neighbourhoods(targets, Runs(start, length), frame, is_long)


def _at_rows(series: Series, near: _Neighbourhoods, trust: Array | None) -> Curve:
    xp = series.xp
    fits = _fit(series, near, trust, needs_company=trust is not None)
    if trust is None:
        return Curve(fits["value"], fits["variance"], series.weighted(fits["pull"]))
    alone = xp.isnan(fits["value"])  # such a row is its own fit
    return Curve(
        xp.where(alone, series.y, fits["value"]),
        xp.where(alone, 1.0 if series.weight is None else 1.0 / series.weight, fits["variance"]),
        xp.where(alone, 1.0, series.weighted(fits["pull"] * trust)),
    )


def _bisquare(series: Series, fitted: Array) -> Array:
    """Weights that fall to zero at six times the median residual."""
    xp, count = series.xp, series.count
    root = 1.0 if series.weight is None else xp.sqrt(series.weight)
    sizes = series.used(xp.abs(series.y - fitted) * root, math.inf)
    ordered = xp.sort(sizes, axis=-1, stable=False)
    limit = 3.0 * (series.pick(ordered, (count - 1) // 2) + series.pick(ordered, count // 2))
    # In an exact fit the median is only rounding, which must not pass for outliers.
    rounding = 64 * max(series.run.precision.data_noise) * xp.abs(fitted) * root
    share = sizes / xp.maximum(limit, rounding)
    return xp.where(share < 1.0, (1.0 - share * share) ** 2, xp.astype(sizes == 0.0, sizes.dtype))


def _fit(
    series: Series, near: _Neighbourhoods, trust: Array | None, *, needs_company: bool
) -> State:
    weight = series.weight if trust is None else series.weighted(trust)
    table = series.table(
        series.x,
        series.y if weight is None else series.y * weight,
        weight,
        None if trust is None else weight * trust,
    )
    step = LocalFit(series.run.precision, gaussian=False, needs_company=needs_company)
    if near.is_long:
        return fit_by_blocks(series, step, table, near.targets, near.runs, near.frame)
    return series.run.on_runs(step, step.results, table, near.runs, near.frame)
