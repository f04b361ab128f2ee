"""Penalised splines: their knots, and their penalty by generalised cross-validation."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from fastreg.api.smoothing.choice import least, typical_gap
from fastreg.api.smoothing.series import Curve, Runs, Series, Smoothed, Smoother, may_hold
from fastreg.core.arrays import Array, beside, is_traced, nonzero
from fastreg.core.seams import Rows, Stage, State
from fastreg.models.smoothing import spline

_KNOTS = np.array([24, 48, 96, 192])
_DISTINCT = np.array([250, 2_500, 25_000])  # beyond each, the next number of knots
_FINER = 4  # times as many knots, for a series that is short of them
_SATURATED = 0.8  # degrees of freedom per knot
_PATTERN = 2.5  # of `_agreement`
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
    """By default on few knots, and then on more for the series that turn out to need them."""
    xp, ranks = series.xp, series.ranks(series.x)
    if knots is not None:
        return _fit(series, penalty, at, ranks, xp.full_like(series.count, knots), knots)
    distinct = series.pick(ranks, series.count - 1) + 1.0
    tier = xp.sum(xp.astype(distinct > beside(xp, _DISTINCT, ranks), series.count.dtype), axis=-1)
    wanted = xp.take(beside(xp, _KNOTS, ranks), tier)[:, None]
    most = int(_KNOTS[np.count_nonzero(ranks.shape[1] > _DISTINCT)])
    fit = _fit(series, penalty, at, ranks, wanted, most)

    count = xp.astype(wanted, ranks.dtype)
    is_short = series.total(fit.own.leverage) > _SATURATED * count
    if penalty is None:
        # A missed wave may pass for noise, at few degrees of freedom. Many may be an overfit.
        is_short = _agreement(series, fit.own.value) > xp.where(is_short, 0.0, _PATTERN)
    is_short = (is_short & (distinct > count) & (series.count > 0))[:, 0]
    if ranks.shape[1] <= _KNOTS[0] or not may_hold(xp, is_short):
        return fit
    finer = partial(_fit, most=_FINER * most)
    return _redone(series, fit, is_short, finer, penalty, at, ranks, _FINER * wanted)


def _redone(
    series: Series, fit: Smoothed, chosen: Array, smoother: Smoother, *arguments: Array | None
) -> Smoothed:
    """`fit`, with the chosen series smoothed anew. The arguments have a line for each series."""
    xp = series.xp
    which = place = series.positions(chosen.shape[0])[0, :]
    if not is_traced(chosen):  # or else all are smoothed, and the others discarded
        which = xp.nonzero(chosen)[0]
        place = xp.clip(xp.cumulative_sum(xp.astype(chosen, which.dtype)) - 1, min=0)

    def some(array: Array | None) -> Array:
        return None if array is None else xp.take(array, which, axis=0)

    def merged(old: Any, new: Any) -> Any:
        if isinstance(old, tuple):
            return type(old)(*map(merged, old, new))
        if old is None or isinstance(old, float):
            return old
        return xp.where(chosen[:, None], xp.take(new, place, axis=0), old)

    few = replace(series.select(some), run=replace(series.run, fits=which.shape[0]))
    return merged(fit, smoother(few, *map(some, arguments)))


def _agreement(series: Series, fitted: Array) -> Array:
    """The correlation of neighbouring residuals, in its standard errors."""
    xp, resid = series.xp, series.y - fitted
    resid = resid if series.weight is None else series.used(resid * xp.sqrt(series.weight))
    products = xp.sum(resid[:, 1:] * resid[:, :-1], axis=-1, keepdims=True)
    return products * xp.sqrt(series.nobs) / series.total(resid * resid)


def _fit(
    series: Series, penalty: Array | None, at: Array | None, ranks: Array, wanted: Array, most: int
) -> Smoothed:
    """On the knots `wanted` for each series, of which none has more than `most`."""
    xp, run = series.xp, series.run
    # The work is on x from 0 to 1, and on y less its mean.
    low, high = series.extent()
    width = nonzero(xp, high - low)
    x = (series.x - low) / width
    total_weight = series.nobs if series.weight is None else series.total(series.weight)
    total_weight = nonzero(xp, total_weight)
    mean = series.total(series.weighted(series.y)) / total_weight

    places, count, runs = _choose_knots(series, x, ranks, wanted, most)
    table = series.table(x, series.y - mean, series.weight)
    given = {"knots": spline.windows(xp, places, 6)}
    segments = run.on_runs(spline.SegmentMoments(), ("gram",), table, runs, given)["gram"]
    real = xp.astype(series.positions(segments.shape[1]) < count - 1, x.dtype)
    moments = spline.assemble(xp, segments)
    moments |= {"knots": places, "real": real, "nobs": series.nobs[:, 0]}

    if penalty is None:
        gap = typical_gap(xp, xp.where(places[:, 2:-2] <= 1.0, places[:, 2:-2], math.inf))
        mass = series.nobs / xp.sum(real, axis=-1, keepdims=True)  # of a segment
        if series.weight is not None:  # by the geometric mean, which no heavy row dominates
            mass = mass * xp.exp(series.total(xp.log(series.weight)) / nonzero(xp, series.nobs))
        loosest = _LOOSEST * nonzero(xp, mass) * gap**3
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


def _choose_knots(series: Series, x: Array, ranks: Array, wanted: Array, most: int) -> _Knots:
    """At evenly spaced ranks of the distinct x, or at all of them if they are few."""
    xp, rows = series.xp, x.shape[1]
    last = xp.where(series.count > 0, series.pick(ranks, series.count - 1), 0.0)
    last = xp.astype(last, series.count.dtype)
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
