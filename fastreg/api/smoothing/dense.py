"""Smooth a block of series of one length: sort them, smooth, and put the rows back."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

from fastreg.api.smoothing.series import Runner, Series, Smoothed, Smoother, may_hold
from fastreg.core.arrays import Array, float_type
from fastreg.core.seams import Rows, Stage
from fastreg.core.status import Status, first_status
from fastreg.engines import ordering
from fastreg.models.observations import observe
from fastreg.models.smoothing.survey import Survey
from fastreg.results.by_row import ROW

SETTING, AT = "setting", "at"
"""The names of a block's entries beside its columns."""


class Job(NamedTuple):
    run: Runner
    smoother: Smoother
    options: tuple[Any, ...]  # its last arguments
    degree: int  # of the polynomials that it reproduces
    omit_missing: bool
    min_rows: int


def smooth_block(job: Job, block: Mapping[str, Array]) -> dict[str, Array]:
    """The result's fields, from arrays (series, width). Those per point begin with `ROW`."""
    xp = job.run.xp
    dtype = float_type(xp, job.run.precision.work)
    columns = {name: xp.astype(value, dtype, copy=False) for name, value in block.items()}
    setting, at = columns.pop(SETTING, None), columns.pop(AT, None)
    data = {name: value[..., None] for name, value in columns.items()}
    rows = Rows({name: (value,) for name, value in data.items()})
    found = job.run.plan((Stage((Survey(job.omit_missing),)),), ("nobs", "finite"), rows, {}, 2)
    nobs, finite = found["nobs"], found["finite"]
    enough = nobs >= max(job.degree + 1, job.min_rows)
    is_fitted = (finite & enough)[:, None]

    x, y, weight = columns["x"], columns["y"], columns.get("weights")
    if may_hold(xp, ~is_fitted | (nobs[:, None] < x.shape[1])):
        used = observe(xp, data, omit_missing=job.omit_missing).used[..., 0] & is_fitted
        x, y = xp.where(used, x, math.inf), xp.where(used, y, 0.0)
        weight = xp.astype(used, dtype) if weight is None else xp.where(used, weight, 0.0)
    order = None
    if may_hold(xp, x[:, 1:] < x[:, :-1]):
        order = xp.argsort(x, axis=-1, stable=False)
        x, y, weight = (a if a is None else ordering.pick(xp, a, order) for a in (x, y, weight))
    count = xp.astype(xp.where(is_fitted, nobs[:, None], 0.0), ordering.positions(xp, 0, x).dtype)

    # An offset, such as that of timestamps, would cost digits. Taking it off rounds nothing away.
    low, high = Series(job.run, x, y, weight, count).extent()
    origin = xp.minimum(xp.clip(low, min=0.0), high)
    series = Series(job.run, x - origin, y, weight, count)
    smoothed = job.smoother(series, setting, None if at is None else at - origin, *job.options)

    fields = _statistics(series, smoothed)
    value, variance, _ = smoothed.new or smoothed.own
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
        Status.TOO_FEW_ROWS: ~enough,
        Status.RANK_DEFICIENT: lacks_spread[:, 0] & (job.degree > 0),
    }
    fields = {name: xp.where(is_fitted, a, math.nan)[:, 0] for name, a in fields.items()}
    fields |= {"nobs": nobs, "status": first_status(xp, conditions)}
    return fields | {ROW + name: value for name, value in points.items()}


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
