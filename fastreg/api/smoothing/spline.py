"""Penalised splines: their knots, and their penalty by generalised cross-validation."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastreg.api.smoothing.choice import least, typical_gap
from fastreg.api.smoothing.series import Curve, Runs, Series, Smoothed
from fastreg.core.arrays import Array, beside, nonzero
from fastreg.core.seams import Rows, Stage, State
from fastreg.models.smoothing import spline

_KNOTS = np.array([24, 48, 96, 192])
_DISTINCT = np.array([250, 2_500, 25_000])  # beyond each, the next number of knots
_ROUNDS = 4  # of solving, in a search
_LOOSEST = 1e-4  # the penalty that lets the curve use every knot, in units of their spacing


class _Knots(NamedTuple):
    """Series that need fewer than others are filled up with segments beyond their data."""

    places: Array  # with two more at either end
    count: Array
    runs: Runs  # the rows of each segment


def spline_smooth(
    series: Series, penalty: Array | None, at: Array | None, knots: int | None
) -> Smoothed:
    xp, run = series.xp, series.run
    # The work is on x from 0 to 1, and on y less its mean.
    low, high = series.extent()
    width = nonzero(xp, high - low)
    x = (series.x - low) / width
    total_weight = series.nobs if series.weight is None else series.total(series.weight)
    total_weight = nonzero(xp, total_weight)
    mean = series.total(series.weighted(series.y)) / total_weight

    places, count, runs = _choose_knots(series, x, knots)
    table = series.table(x, series.y - mean, series.weight)
    given = {"knots": spline.windows(xp, places, 6)}
    segments = run.on_runs(spline.SegmentMoments(), ("gram",), table, runs, given)["gram"]
    real = xp.astype(series.positions(segments.shape[1]) < count - 1, x.dtype)
    moments = spline.assemble(xp, segments)
    moments |= {"knots": places, "real": real, "nobs": series.nobs[:, 0]}

    if penalty is None:
        gap = typical_gap(xp, xp.where(places[:, 2:-2] <= 1.0, places[:, 2:-2], math.inf))
        loosest = _LOOSEST * total_weight / xp.sum(real, axis=-1, keepdims=True) * gap**3
        scaled = least(
            series, lambda p: _solve(series, moments, p, "score")["score"], loosest, total_weight
        )
    else:
        scaled = penalty / width**3
    solved = _solve(series, moments, scaled, "curve")
    pieces = spline.segment_table(
        xp, places, solved["coef"][:, 0, :], solved["covariance"][:, 0, ...]
    )

    def curve_at(points: Array) -> Curve:
        segment = xp.minimum(series.below(places[:, 3:-2], points), count - 2)
        rows = Runs(segment, np.ones((1, 1), np.int64))
        found = run.on_runs(spline.Evaluate(), ("value", "variance"), pieces, rows, {"x": points})
        return Curve(found["value"] + mean, found["variance"])

    own, penalty = curve_at(x), solved["applied"] * width**3
    new = None if at is None else curve_at((at - low) / width * xp.sign(high - low))
    return Smoothed(own._replace(leverage=series.weighted(own.variance)), new, penalty)


def _choose_knots(series: Series, x: Array, asked: int | None) -> _Knots:
    """At evenly spaced ranks of the distinct x, or at all of them if they are few."""
    xp, rows = series.xp, x.shape[1]
    ranks = series.ranks(x)
    last = xp.where(series.count > 0, series.pick(ranks, series.count - 1), 0.0)
    last = xp.astype(last, series.count.dtype)
    if asked is None:
        most = int(_KNOTS[np.count_nonzero(rows > _DISTINCT)])
        tier = xp.sum(xp.astype(last >= beside(xp, _DISTINCT, x), last.dtype), axis=-1)
        wanted = xp.take(beside(xp, _KNOTS, x), tier)[:, None]
    else:
        most, wanted = asked, xp.full_like(last, asked)
    gaps = xp.clip(xp.minimum(wanted - 1, last), min=1)

    number = series.positions(max(2, min(most, rows)) + 4) - 2
    rank = number * (last // gaps) + (number * (last % gaps) + gaps // 2) // gaps
    row = series.below(ranks, xp.astype(rank, x.dtype))
    row = xp.where(number < gaps, row, series.count)
    even = xp.astype(number, x.dtype) / xp.astype(gaps, x.dtype)
    places = xp.where((number > 0) & (number < gaps), series.pick(x, row), even)
    return _Knots(places, gaps + 1, Runs(row[:, 2:-3], row[:, 3:-2] - row[:, 2:-3]))


def _solve(series: Series, moments: State, penalties: Array, goal: str) -> State:
    """At each of the penalties (series, count)."""
    precision = series.run.precision
    stages = (
        Stage((spline.Penalise(precision, goal),)),
        Stage((spline.Penalise(precision, goal, wide=True),), "widen"),
    )
    given = {name: value[:, None, ...] for name, value in moments.items()} | {"penalty": penalties}
    results = ("score",) if goal == "score" else ("coef", "covariance", "applied")
    rows = Rows(spread_over=tuple(penalties.shape))
    runs = _ROUNDS * series.run.fits // max(1, penalties.shape[0])
    return series.run.plan(stages, results, rows, given, moments["products"].shape[-1], runs)
