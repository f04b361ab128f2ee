"""Cleveland's lowess: lines through each point's nearest rows, with outliers weighed down."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastreg.api.smoothing.condensing import with_nodes
from fastreg.api.smoothing.series import Curve, Runs, Series, Smoothed, may_hold
from fastreg.core.arrays import Array, beside, join
from fastreg.core.seams import Rows, Stage, State
from fastreg.models.smoothing.condensed import NODES
from fastreg.models.smoothing.local import RESULTS, FromParts, LocalFit, PartOfFit

_BLOCK, _BRANCHES = 64, 8  # rows in the smallest blocks; blocks in one of the next size
_WORTH_CONDENSING = 1500  # rows in a neighbourhood
_TARGETS = 1 << 14  # whose parts are held at once

_NORMAL_SHRINKAGE = 0.7756
"""The mean of z² under bisquare weights that end at six median absolute z, for a normal z."""


class _Neighbourhoods(NamedTuple):
    targets: Array
    runs: Runs
    frame: State  # as `LocalFit` takes it


def lowess(
    series: Series, setting: None, at: Array | None, frac: float, iterations: int
) -> Smoothed:
    xp, rows = series.xp, series.x.shape[1]
    sizes = np.minimum(np.maximum(frac * np.arange(rows + 1) + 1e-10, 2), np.arange(rows + 1))
    size = xp.take(beside(xp, sizes.astype(np.int64), series.x), series.count[:, 0])[:, None]
    is_long = sizes[-1] >= _WORTH_CONDENSING

    near, trust = _neighbourhoods(series, size, series.x), None
    own = _at_rows(series, near, trust, is_long=is_long)
    for _ in range(iterations):
        trust = _bisquare(series, own.value)
        own = _at_rows(series, near, trust, is_long=is_long)
    new = None
    if at is not None:
        near = _neighbourhoods(series, size, at, between_rows=True)
        fits = _fit(series, near, trust, is_long=is_long, needs_company=False)
        new = Curve(fits["value"], fits["variance"])
    return Smoothed(own, new, None, trust, _NORMAL_SHRINKAGE if iterations else 1.0)


def _neighbourhoods(
    series: Series, size: Array, targets: Array, *, between_rows: bool = False
) -> _Neighbourhoods:
    """The `size` rows nearest to each target."""
    xp, x = series.xp, series.x
    # A run gives way to the next once the target passes the middle of the rows that they trade.
    padded = join(xp, [x, xp.full_like(x[:, :1], math.inf)])
    entering = series.pick(padded, series.positions(x.shape[1]) + size)
    start = series.below(0.5 * (x + entering), targets)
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

    frame = {"origin": targets, "unit": unit, "offset": xp.zeros_like(x[:1, :1])}
    if between_rows:
        origin = xp.minimum(xp.maximum(targets, low), high)
        frame |= {"origin": origin, "offset": (targets - origin) * unit}
    length = stop - start
    if between_rows or series.weight is not None:
        length = xp.where(xp.isfinite(targets) & (series.count > 0), length, 0)
    return _Neighbourhoods(targets, Runs(start, length), frame)


def _at_rows(series: Series, near: _Neighbourhoods, trust: Array | None, *, is_long: bool) -> Curve:
    xp = series.xp
    fits = _fit(series, near, trust, is_long=is_long, needs_company=trust is not None)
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
    series: Series,
    near: _Neighbourhoods,
    trust: Array | None,
    *,
    is_long: bool,
    needs_company: bool,
) -> State:
    weight = series.weight if trust is None else series.weighted(trust)
    table = series.table(
        series.x,
        series.y if weight is None else series.y * weight,
        weight,
        None if trust is None else weight * trust,
    )
    settings = series.run.precision, False, 1, needs_company
    if not is_long:
        return series.run.on_runs(LocalFit(*settings), RESULTS, table, near.runs, near.frame)

    xp, run, count = series.xp, series.run, near.targets.shape[1]
    table, levels = _with_blocks(series, table)
    split, size = (
        series.below(series.x, near.targets),
        max(1, run.portion(_TARGETS) // table.shape[0]),
    )
    fits = []
    for first in range(0, count, size):
        some = slice(None), slice(first, min(first + size, count))
        start, stop = near.runs.start[some], near.runs.start[some] + near.runs.length[some]
        middle = xp.minimum(xp.maximum(split[some], start), stop)
        parts = [*_cover(series, levels, start, middle), *_cover(series, levels, middle, stop)]
        runs = Runs(*(xp.stack(field, axis=1) for field in zip(*parts, strict=True)))
        frame = {n: xp.broadcast_to(a, split.shape)[some] for n, a in near.frame.items()}
        by_part = {name: value[:, None, :] for name, value in frame.items()}
        sums = run.on_runs(PartOfFit(*settings), ("sums",), table, runs, by_part)["sums"]
        rows = Rows({"table": (xp.moveaxis(sums, 1, 2),)})
        fits.append(run.plan((Stage((FromParts(*settings),)),), RESULTS, rows, frame, width=4))
    return {name: join(xp, [fit[name] for fit in fits]) for name in RESULTS}


class _Level(NamedTuple):
    first: int  # its place in the table
    rows: int  # that one of its items takes there
    branches: int  # its items in one of the next level


def _with_blocks(series: Series, table: Array) -> tuple[Array, list[_Level]]:
    """Adds stand-ins for aligned blocks of rows, of ever larger sizes."""
    xp, rows = series.xp, table.shape[1]
    levels, blocks, size, place = [_Level(0, 1, _BLOCK)], [], _BLOCK, rows
    while 4 * size <= rows:
        start = size * series.positions(rows // size)
        length = xp.where(start + size <= series.count, size, xp.zeros_like(start))
        blocks.append((xp.broadcast_to(start, length.shape), length))
        levels.append(_Level(place, NODES, _BRANCHES))
        size, place = size * _BRANCHES, place + NODES * (rows // size)
    runs = Runs(*(join(xp, field) for field in zip(*blocks, strict=True)))
    return with_nodes(series, table, runs), levels


def _cover(series: Series, levels: list[_Level], low: Array, high: Array) -> list[Runs]:
    """Runs of the table that stand for the rows from `low` to `high`, by the largest blocks."""
    xp, (level, *larger) = series.xp, levels

    def run(start: Array, stop: Array) -> Runs:
        return Runs(level.first + level.rows * start, level.rows * (stop - start))

    if not larger:
        return [run(low, high)]
    first, last = -(-low // level.branches), high // level.branches
    last = xp.maximum(first, last)
    left, right = (xp.minimum(level.branches * end, high) for end in (first, last))
    return [run(low, left), run(right, high), *_cover(series, larger, first, last)]
