"""Smooth a block of series of one length: sort them, smooth, and put the rows back."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from fastreg.api.smoothing.series import (
    Runner,
    Series,
    Smoothed,
    Smoother,
    may_hold,
    nearest_to_zero,
)
from fastreg.core.arrays import Array, float_type
from fastreg.core.status import Status, first_status
from fastreg.engines import ordering
from fastreg.models.observations import observe
from fastreg.results.base.by_row import ROW

SETTING, AT = "setting", "at"
"""The names of a block's entries beside its columns."""


class Job(NamedTuple):
    run: Runner
    smoother: Smoother
    options: tuple[Any, ...]  # its last arguments
    degree: int  # of the polynomials that it reproduces
    omit_missing: bool
    least_rows: int
    may_share: bool  # whether responses on one x may share a smoother matrix


def smooth_block(job: Job, block: Mapping[str, Array]) -> dict[str, Array]:
    """The result's fields, from arrays (series, width). Those per point begin with `ROW`."""
    xp = job.run.xp
    dtype = float_type(xp, job.run.precision.work)
    columns = {name: xp.astype(value, dtype, copy=False) for name, value in block.items()}
    setting, at = columns.pop(SETTING, None), columns.pop(AT, None)
    x, y, weight, nobs, finite = _usable_rows(job, columns)
    is_fitted = (finite & (nobs >= job.least_rows))[:, None]
    order = None
    if may_hold(xp, x[:, 1:] < x[:, :-1]):
        order = xp.argsort(x, axis=-1, stable=False)
        x, y, weight = (a if a is None else ordering.pick(xp, a, order) for a in (x, y, weight))
    count = xp.astype(xp.where(is_fitted, nobs[:, None], 0.0), ordering.positions(xp, 0, x).dtype)

    low, high = Series(job.run, x, y, weight, count).extent()
    origin = nearest_to_zero(xp, low, high)  # as of timestamps
    unit = _unit(job.run, y)
    series = Series(job.run, x - origin, y if unit is None else y / unit, weight, count)
    smoothed = job.smoother(series, setting, None if at is None else at - origin, *job.options)

    fields = _statistics(series, smoothed)
    value, variance, _ = smoothed.new or smoothed.own
    if unit is not None:
        value = value * unit
        fields |= {"sigma": fields["sigma"] * unit, "rss": fields["rss"] * unit * unit}
    points = {"fitted": value, "stderr": xp.sqrt(variance) * fields["sigma"]}
    if at is None:
        points = {name: series.used(a, math.nan) for name, a in points.items()}
        if order is not None:
            points = dict(zip(points, ordering.put_back(xp, order, *points.values()), strict=True))
        points["resid"] = columns["y"] - points["fitted"]
    else:
        known = is_fitted & xp.isfinite(at)
        points = {name: xp.where(known, a, math.nan) for name, a in points.items()}

    lacks_spread = low == high
    if job.degree > 1:
        lacks_spread = series.pick(series.ranks(x), count - 1) < job.degree
    conditions = {
        Status.NONFINITE: ~finite,
        Status.TOO_FEW_ROWS: nobs < job.least_rows,
        Status.RANK_DEFICIENT: lacks_spread[:, 0] & (job.degree > 0),
    }
    fields = {name: xp.where(is_fitted, a, math.nan)[:, 0] for name, a in fields.items()}
    fields |= {"nobs": nobs, "status": first_status(xp, conditions)}
    return fields | {ROW + name: value for name, value in points.items()}


def _usable_rows(job: Job, columns: Mapping[str, Array]) -> tuple[Array, ...]:
    """x, y and the weight as `Series` has them, and per series `nobs` and whether all is finite."""
    xp, x, y = job.run.xp, columns["x"], columns["y"]
    if len(columns) == 2 and x.shape[1] >= job.least_rows:
        finite = xp.isfinite(xp.sum(x + y, axis=-1))
        if not may_hold(xp, ~finite):
            return x, y, None, xp.full_like(x[:, 0], x.shape[1]), finite

    data = {name: value[..., None] for name, value in columns.items()}
    seen = observe(xp, data, omit_missing=job.omit_missing)
    x, y, used = seen.x[..., 0], seen.y[..., 0], seen.used[..., 0]
    one = xp.astype(used, x.dtype)
    weight = one if seen.weight is None else seen.weight[..., 0]
    finite = xp.all(~used | (xp.isfinite(x) & xp.isfinite(y) & xp.isfinite(weight)), axis=-1)
    nobs = xp.sum(one, axis=-1)
    used = used & (finite & (nobs >= job.least_rows))[:, None]
    return (
        xp.where(used, x, math.inf),
        xp.where(used, y, 0.0),
        xp.where(used, weight, 0.0),
        nobs,
        finite,
    )


def _unit(run: Runner, y: Array) -> Array | None:
    """What to divide y by, if its squares might overflow or vanish."""
    xp, limit = run.xp, run.precision.max_norm
    size = xp.max(xp.abs(y), axis=-1, keepdims=True)
    is_extreme = (size > limit) | ((size < 1 / limit) & (size > 0.0))
    return xp.where(is_extreme, size, 1.0) if may_hold(xp, is_extreme) else None


def _statistics(series: Series, smoothed: Smoothed) -> dict[str, Array]:
    """Each (series, 1). With S the smoother matrix, `df` is its trace, and `df_resid` is the
    expected RSS over sigma²: the trace of (I - S)ᵀ(I - S)."""
    xp, own, trust = series.xp, smoothed.own, smoothed.trust
    resid = series.y - own.value
    squares = series.weighted(resid * resid)
    freedom = series.weighted(own.variance) - 2.0 * own.leverage + 1.0
    rss, df_resid = series.total(squares), series.total(freedom)
    variance = rss / df_resid
    if trust is not None:
        variance = series.total(squares * trust) / series.total(freedom * trust)
    interpolates = df_resid < series.run.precision.gram_noise**0.5 * series.nobs
    fields = {
        "df": series.total(own.leverage),
        "df_resid": xp.where(interpolates, 0.0, df_resid),
        "rss": rss,
        "sigma": xp.where(interpolates, math.nan, xp.sqrt(variance / smoothed.shrinkage)),
    }
    return fields if smoothed.setting is None else fields | {SETTING: smoothed.setting}
