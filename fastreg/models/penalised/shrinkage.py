"""What ridge, lasso, PCR and PLS share: the problem without its intercept, and the report."""

from __future__ import annotations

import math
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, join, nonnegative, squared_norm
from fastreg.core.cholesky import column_norms
from fastreg.core.least_squares import Factored, Solution, column_noise, is_accurate
from fastreg.core.moments import Moments
from fastreg.core.status import Status, first_status, has_estimates
from fastreg.core.wide import Wide, rounded
from fastreg.models.linear import LinearModel, column_scale
from fastreg.models.moments import has_sound_range

RESULTS = ("status", "coef", "local", "origin", "nobs", "residual_norm", "total_norm", "df")


class Centred(NamedTuple):
    """Moments with any intercept taken out."""

    gram: Array  # of x
    products: Array  # of x with y
    squares: Array  # of y
    norms: Array  # of x before centring: rounding errors are relative to them
    noise: Array  # bounds the norm of each column's uncertainty

    @classmethod
    def of(cls, xp: Namespace, model: LinearModel, moments: Moments) -> Centred:
        scatter = moments.scatter(xp, about_means=model.design.intercept)
        norms = column_norms(xp, moments.gram)[..., :-1]
        noise = column_noise(xp, model.design, model.precision, norms, moments.origin[..., :-1])
        parts = scatter[..., :-1, :-1], scatter[..., -1, :-1], scatter[..., -1, -1]
        return cls(*parts, norms[..., 1:], noise[..., 1:])


class Shrunk(NamedTuple):
    """A solved fit, in the units of its moments."""

    slopes: Array
    rss: Array
    df: Array  # of the slopes
    size: Array  # the sum of squares of all that cancels in the residual

    @classmethod
    def of(
        cls, xp: Namespace, moments: Moments, norms: Array, slopes: Array, rss: Array, df: Array
    ) -> Shrunk:
        size = rounded(moments.gram[..., -1, -1]) + squared_norm(xp, rounded(slopes) * norms)
        return cls(slopes, nonnegative(xp, rounded(rss)), rounded(df), size)


class Totals(NamedTuple):
    """What a report needs of the moments."""

    origin: Array
    scale: Array
    means: Array  # less the origin
    squares: Array  # that R² refers to
    nobs: Array
    finite: Array
    rows: Array

    @classmethod
    def of(cls, xp: Namespace, moments: Moments) -> Totals:
        sums = moments.local_means(xp), moments.total_squares(xp)
        return cls(moments.origin, moments.scale, *sums, moments.nobs, moments.finite, moments.rows)


def needs_wide(
    xp: Namespace, model: LinearModel, moments: Moments, fit: Shrunk, factor: Array, sound: Array
) -> Array:
    """Whether the working precision failed a fit that solved its equations by `factor`."""
    if isinstance(moments.gram, Wide):
        return xp.zeros_like(sound, dtype=xp.bool)
    norms = column_norms(xp, moments.gram)[..., 1:-1]
    factored = Factored(factor, norms, moments.total_weight, moments.centred)
    solution = Solution(fit.slopes, fit.rss, fit.rss, fit.size)
    accurate = is_accurate(xp, model.precision, factored, solution, xp.ones_like(fit.rss))
    return ~(sound & accurate & has_sound_range(xp, model, moments))


def coefficients(
    xp: Namespace, model: LinearModel, totals: Totals, slopes: Array
) -> dict[str, Array]:
    """The fields "coef", "local" and "origin", in the user's units."""
    design, (origin, scale, means) = model.design, totals[:3]
    local = slopes
    if design.intercept:
        height = means[..., -1:] - xp.sum(slopes * means[..., :-1], axis=-1)[..., None]
        local = join(xp, [height + origin[..., -1:], slopes])
    units = column_scale(xp, design, scale) / scale[..., -1:]
    return {
        "coef": rounded(design.to_raw(xp, local, origin[..., :-1])) * units,
        "local": (rounded(local) * units)[..., : design.moved],
        "origin": origin[..., :-1] / scale[..., :-1],
    }


def report(
    xp: Namespace, model: LinearModel, totals: Totals, fit: Shrunk, faults: dict[Status, Array]
) -> dict[str, Array]:
    """The fields `RESULTS`. `faults` are the model's own."""
    conditions = {
        Status.NONFINITE: ~totals.finite,
        Status.TOO_FEW_ROWS: (totals.rows == 0.0) | (totals.rows < float(model.min_rows)),
    }
    status = first_status(xp, conditions | faults)
    fitted, unit = has_estimates(status), 1.0 / totals.scale[..., -1]
    floor = model.precision.wide_noise * fit.size
    statistics = {
        "residual_norm": xp.sqrt(xp.where(fit.rss <= floor, 0.0, fit.rss)) * unit,
        "total_norm": xp.sqrt(xp.where(totals.squares <= floor, 0.0, totals.squares)) * unit,
        "df": fit.df + float(model.design.intercept),
    }
    fields = coefficients(xp, model, totals, fit.slopes)
    coef = xp.where(fields["coef"] == 0.0, 0.0, fields["coef"])  # tables would print -0
    fields["coef"] = xp.where(fitted[..., None], coef, math.nan)
    fields |= {name: xp.where(fitted, value, math.nan) for name, value in statistics.items()}
    return fields | {"status": status, "nobs": totals.nobs}
