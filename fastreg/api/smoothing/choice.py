"""Choose a setting for each series, by the least of a score."""

import math
from collections.abc import Callable

from fastreg.api.smoothing.series import Series
from fastreg.core.arrays import Array, Namespace, join, nonzero

_GRID = 16
_STENCIL = 1 / 24  # its half-width, in steps of the grid


def least(series: Series, score: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """The setting from `low` to `high` with the least score, all (series, 1).

    `score` takes and gives (series, candidates). Scores have several minima, so a logarithmic grid
    comes first. Around its best follow a grid three times as fine, and then two parabolas.
    """
    xp, ratio = series.xp, series.xp.log(high / low) / (_GRID - 1)

    def steps(count: int) -> Array:
        return xp.astype(series.positions(count), low.dtype)

    def scores_at(places: Array) -> Array:
        scores = score(low * xp.exp(places * ratio))
        return xp.where(xp.isnan(scores), math.inf, scores)

    def best_of(scores: Array) -> tuple[Array, Array]:
        """Its position, and the scores around it. Of equal ones the smoothest wins."""
        last = scores.shape[1] - 1
        best = last - xp.argmin(xp.flip(scores, axis=-1), axis=-1, keepdims=True)
        return xp.astype(best, low.dtype), series.pick(scores, best + series.positions(3) - 1)

    place, known = best_of(scores_at(steps(_GRID)))
    thirds = join(xp, [steps(2) - 2.0, steps(2) + 1.0]) / 3.0
    new = scores_at(xp.clip(place + thirds, 0.0, _GRID - 1.0))
    best, known = best_of(
        join(xp, [known[:, :1], new[:, :2], known[:, 1:2], new[:, 2:], known[:, 2:]])
    )
    safe = place + (best - 3.0) / 3.0

    place = xp.clip(safe + _vertex(xp, known) / 3.0, _STENCIL, _GRID - 1 - _STENCIL)
    stencil = scores_at(place + _STENCIL * (steps(3) - 1.0))
    place = place + _STENCIL * _vertex(xp, stencil)
    # The safe point may beat the whole stencil just by lying nearer to the same minimum.
    is_better = xp.min(stencil, axis=-1, keepdims=True) < known[:, 1:2]
    place = xp.where(is_better | (xp.abs(place - safe) < _STENCIL), place, safe)
    return low * xp.exp(xp.clip(place, 0.0, _GRID - 1.0) * ratio)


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
