"""Choose a setting for each series, by the least of a score."""

import math
from collections.abc import Callable

from fastreg.api.smoothing.series import Series
from fastreg.core.arrays import Array, Namespace, join, nonzero

_GRID = 16
_STENCILS = (1 / 4, 1 / 32)  # their half-widths, in steps of the grid


def least(series: Series, score: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The setting from `low` to `high` with the least score, all (series, 1).

    `score` takes and gives (series, candidates). Scores have several minima, so a logarithmic grid
    comes first; parabolas through ever closer points then refine its best.
    """
    xp, ratio = series.xp, series.xp.log(high / low) / (_GRID - 1)

    def steps(count: int) -> Array:
        return xp.astype(series.positions(count), low.dtype)

    def scores_at(places: Array) -> Array:
        scores = score(low * xp.exp(places * ratio))
        return xp.where(xp.isnan(scores), math.inf, scores)

    scores = scores_at(steps(_GRID))
    # Of equal scores the smoothest wins.
    best = _GRID - 1 - xp.argmin(xp.flip(scores, axis=-1), axis=-1, keepdims=True)
    stencil = series.pick(scores, best + series.positions(3) - 1)
    on_grid, to_beat = xp.astype(best, low.dtype), stencil[:, 1:2]
    place = on_grid + _vertex(xp, stencil)
    for width in _STENCILS:
        place = xp.clip(place, width, _GRID - 1 - width)
        stencil = scores_at(place + width * (steps(3) - 1.0))
        place = place + width * _vertex(xp, stencil)
    is_better = xp.min(stencil, axis=-1, keepdims=True) < to_beat
    place = xp.where(is_better, xp.clip(place, 0.0, _GRID - 1.0), on_grid)
    return low * xp.exp(place * ratio)


def typical_gap(xp: Namespace, values: Array) -> Array:
    """The geometric mean of the steps between sorted, distinct, finite values, or else one."""
    gaps = values[:, 1:] - values[:, :-1]
    counted = (gaps > 0.0) & xp.isfinite(gaps)
    logs = xp.sum(xp.log(xp.where(counted, gaps, 1.0)), axis=-1, keepdims=True)
    count = xp.sum(xp.astype(counted, logs.dtype), axis=-1, keepdims=True)
    return xp.exp(logs / nonzero(xp, count))


def in_turns(xp: Namespace, work: Callable[[Array], Array], values: Array, size: int) -> Array:
    """`work` on so many columns of `values` at a time, which bounds its temporaries."""
    count = values.shape[1]
    return join(xp, [work(values[:, i : min(i + size, count)]) for i in range(0, count, size)])


def _vertex(xp: Namespace, stencil: Array) -> Array:
    """Where the parabola through scores at -1, 0 and 1 is least, within two steps."""
    before, middle, after = (stencil[:, i : i + 1] for i in range(3))
    bend, fall = before + after - 2.0 * middle, before - after
    step = xp.where(bend > 0.0, 0.5 * fall / bend, xp.sign(fall))
    return xp.where(xp.isfinite(step), xp.clip(step, -2.0, 2.0), 0.0)
