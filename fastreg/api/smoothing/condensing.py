"""Local fits on long series, through tables in which stand-ins for runs of rows follow the rows."""

from typing import NamedTuple

from fastreg.api.smoothing.series import Runs, Series
from fastreg.core.arrays import Array, join
from fastreg.core.seams import Rows, Stage, State
from fastreg.models.smoothing.condensed import NODES, Condense, with_weights
from fastreg.models.smoothing.local import FromParts, LocalFit, PartOfFit

_CELL = 2.0  # bandwidths
_BLOCK, _BRANCHES = 64, 8  # rows in the smallest blocks; blocks in one of the next size
_TARGETS = 1 << 14  # whose parts are held at once


def by_cells(
    series: Series, table: Array, runs: Runs, unit: Array, is_near: Array
) -> tuple[Array, Runs]:
    """For a Gaussian kernel: stand-ins for cells of x replace rows wherever they are fewer.

    Far from the data the kernel falls too steeply across a cell, so there the rows stay.
    """
    xp, rows = series.xp, table.shape[1]
    cell = series.ranks(xp.floor((series.x - series.x[:, :1]) * (unit / _CELL)))
    most = rows // NODES
    numbers = xp.astype(series.positions(most + 1), cell.dtype) + xp.zeros_like(unit)
    edges = series.below(cell, numbers)
    table = _with_nodes(series, table, Runs(edges[:, :-1], edges[:, 1:] - edges[:, :-1]))

    first, last = series.pick(cell, runs.start), series.pick(cell, runs.start + runs.length - 1)
    count = NODES * (last - first + 1.0)
    serves = is_near & (last < most) & (count > 0) & (count < xp.astype(runs.length, cell.dtype))
    start, length = (
        xp.where(serves, xp.astype(xp.where(serves, new, 0.0), old.dtype) + shift, old)
        for new, old, shift in ((NODES * first, runs.start, rows), (count, runs.length, 0))
    )
    return table, Runs(start, length)


def fit_by_blocks(
    series: Series, step: LocalFit, table: Array, targets: Array, runs: Runs, frame: State
) -> State:
    """For a kernel that is one polynomial on either side of the target, but ends abruptly."""
    xp, run, count = series.xp, series.run, targets.shape[1]
    part, whole = PartOfFit(**vars(step)), FromParts(**vars(step))
    table, levels = _with_blocks(series, table)
    split = series.below(series.x, targets)
    size, fits = max(1, run.portion(_TARGETS) // max(1, table.shape[0])), []
    for first in range(0, count, size):
        some = slice(None), slice(first, min(first + size, count))
        start, stop = runs.start[some], runs.start[some] + runs.length[some]
        middle = xp.minimum(xp.maximum(split[some], start), stop)
        parts = [*_cover(series, levels, start, middle), *_cover(series, levels, middle, stop)]
        stacked = Runs(*(xp.stack(field, axis=1) for field in zip(*parts, strict=True)))
        own = {name: xp.broadcast_to(value, split.shape)[some] for name, value in frame.items()}
        by_part = {name: value[:, None, :] for name, value in own.items()}
        sums = run.on_runs(part, part.results, table, stacked, by_part)["sums"]
        rows = Rows({"table": (xp.moveaxis(sums, 1, 2),)})
        fits.append(run.plan((Stage((whole,)),), whole.results, rows, own, width=4))
    return {name: join(xp, [fit[name] for fit in fits]) for name in whole.results}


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
    return _with_nodes(series, table, runs), levels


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


def _with_nodes(series: Series, table: Array, runs: Runs) -> Array:
    """The table, and after it `NODES` rows for each of these runs (series, count)."""
    xp, (start, length) = series.xp, runs
    ends = {"low": start, "high": start + length - 1}
    given = {
        name: xp.where(length > 0, series.pick(series.x, at), 0.0) for name, at in ends.items()
    }
    step = Condense(series.run.precision)
    nodes = series.run.on_runs(step, ("nodes",), table, runs, given)["nodes"]
    nodes = xp.reshape(nodes, (nodes.shape[0], nodes.shape[1] * NODES, nodes.shape[-1]))
    return xp.concat([with_weights(xp, table), nodes], axis=1)
