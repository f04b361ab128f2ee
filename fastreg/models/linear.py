"""What all steps of a linear model share: its settings, and the fields that it reports."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, join, positive, squared_norm
from fastreg.core.cholesky import kept_columns
from fastreg.core.design import Design
from fastreg.core.least_squares import Solution, raw_spread, residual_df
from fastreg.core.precision import Precision
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.status import Status, first_status
from fastreg.core.triangle import pack
from fastreg.core.wide import rounded
from fastreg.models.observations import Observations, observe


@dataclass(frozen=True)
class LinearModel:
    design: Design
    precision: Precision
    weight_type: str | None = None
    omit_missing: bool = True
    min_rows: int = 0
    cov_type: str = "classical"
    lags: int = 0
    clusters_in_order: bool = False  # whether the rows of each cluster follow one another
    carries_exact_rss: bool = False
    """Adds a field "exact_rss" of zeros, to carry the derivatives that an RSS of zero cannot take
    from its square root."""

    @property
    def is_robust(self) -> bool:
        return self.cov_type != "classical"

    def observe(self, xp: Namespace, data: Data, *, response_gaps: bool = True) -> Observations:
        return observe(xp, data, omit_missing=self.omit_missing, response_gaps=response_gaps)

    def gram(
        self, xp: Namespace, seen: Observations, origin: Array, scale: Array | None = None
    ) -> Products:
        """The weighted products of [1, features, y], as `Observations.measured` gives those."""
        local = seen.measured(xp, origin, scale)
        columns = join(xp, [seen.one(xp), self.design.features(xp, local.x), local.y])
        return Products(seen.weighted(columns), columns, symmetric=True)

    def is_short(self, nobs: Array, coefficients: int) -> Array:
        """Whether a fit has too few rows."""
        return nobs < float(max(coefficients, self.min_rows))

    def tallies(self, xp: Namespace, seen: Observations) -> dict[str, Array]:
        """The terms that `counts` needs beside the total weight."""
        if self.weight_type != "precision":
            return {}
        return {"nobs": seen.one(xp), "log_weight": xp.log(xp.where(seen.used, seen.weight, 1.0))}

    def counts(self, sums: State, total_weight: Array) -> dict[str, Array]:
        if self.weight_type != "precision":
            return {"nobs": total_weight}
        return {"nobs": sums["nobs"][..., 0], "log_weight": sums["log_weight"][..., 0]}


@dataclass(frozen=True)
class Anchored(Step):
    """A step whose anchor is x and y in the first row that the fit uses."""

    model: LinearModel

    def anchor(self, xp: Namespace, data: Data) -> tuple[Array, Array]:
        seen = self.model.observe(xp, data)
        return seen.values(xp), seen.used


class Estimate(NamedTuple):
    """A solved fit, in the units that it was solved in."""

    origin: Array  # of x and y
    factor: Array
    solution: Solution
    nobs: Array
    finite: Array


def has_constant(xp: Namespace, model: LinearModel, sums: State, anchor: Array) -> Array:
    if model.design.intercept:
        return xp.ones_like(anchor[..., 0]) > 0.0
    return xp.any((sums["variation"] == 0.0) & (anchor[..., :-1] != 0.0), axis=-1)


def resolved_ess(xp: Namespace, model: LinearModel, solution: Solution) -> Solution:
    """Without an intercept, centring is a subtraction, which may leave only wide rounding."""
    if model.design.intercept:
        return solution
    is_noise = solution.ess <= model.precision.wide_noise * solution.size
    return solution._replace(ess=xp.where(is_noise, 0.0, solution.ess))


def report_response(
    xp: Namespace, model: LinearModel, estimate: Estimate, scale: Array | None = None
) -> dict[str, Array]:
    """The fields that depend on y, in the user's units if the data were multiplied by `scale`."""
    design, solution = model.design, estimate.solution
    x_origin, y_origin = estimate.origin[..., :-1], estimate.origin[..., -1:]
    local = solution.local
    if design.intercept:
        local = join(xp, [local[..., :1] + y_origin, local[..., 1:]])
    coef, local = rounded(design.to_raw(xp, local, x_origin)), rounded(local)
    spread = xp.sqrt(squared_norm(xp, raw_spread(xp, design, estimate.factor, x_origin).mT))
    residual_norm, explained_norm = xp.sqrt(solution.rss), xp.sqrt(solution.ess)

    if scale is not None:
        # In an exact fit, a coefficient that is only rounding would otherwise test as certain.
        noise = model.precision.wide_noise * xp.sqrt(solution.size)[..., None] * spread
        coef = xp.where(xp.abs(coef) <= noise, 0.0, coef)
        columns, unit = column_scale(xp, design, scale), 1.0 / scale[..., -1]
        coef, local = (part * columns * unit[..., None] for part in (coef, local))
        spread = spread * columns
        residual_norm, explained_norm = residual_norm * unit, explained_norm * unit

    kept, df = kept_columns(xp, estimate.factor), residual_df(xp, estimate.factor, estimate.nobs)
    too_few = model.is_short(estimate.nobs, kept.shape[-1])
    fitted = estimate.finite & ~too_few
    known = kept & fitted[..., None]
    sigma = residual_norm * (1.0 / xp.sqrt(positive(xp, df)))
    conditions = {
        Status.NONFINITE: ~estimate.finite,
        Status.TOO_FEW_ROWS: too_few,
        Status.RANK_DEFICIENT: xp.any(~kept, axis=-1),
    }
    exact = {"exact_rss": xp.zeros_like(residual_norm)} if model.carries_exact_rss else {}
    return exact | {
        "status": first_status(xp, conditions),
        "coef": xp.where(known, coef, math.nan),
        "stderr": xp.where(known, sigma[..., None] * spread, math.nan),
        "local": local[..., : design.moved],
        "residual_norm": xp.where(fitted, residual_norm, math.nan),
        "explained_norm": xp.where(fitted, explained_norm, math.nan),
    }


def report_design(
    xp: Namespace, model: LinearModel, estimate: Estimate, scale: Array | None = None
) -> dict[str, Array]:
    """The fields that fits on one design can share."""
    origin, factor = estimate.origin[..., :-1], rounded(estimate.factor)
    if scale is not None:
        origin = origin / scale[..., :-1]
        factor = factor * column_scale(xp, model.design, scale)[..., None, :]
    return {"origin": origin, "factor": pack(xp, factor)}


def column_scale(xp: Namespace, design: Design, scale: Array) -> Array:
    return design.columns(xp, scale[..., :-1], xp.ones_like(scale[..., -1:]))
