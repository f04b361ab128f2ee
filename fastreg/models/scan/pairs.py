"""Every candidate against every response, as one matrix product.

Once the covariates are projected out of both (Frisch, Waugh and Lovell), a pair's fit follows from
the cosine between the two residuals. Each residual carries a bound on how much it magnifies
rounding errors, which tells the pairs that this serves from those that need a fit of their own.

Vectors are (..., count, rows), in the working precision.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, count_true, indicator, nonzero, squared_norm
from fastreg.core.cholesky import inverse_cholesky, kept_columns
from fastreg.core.seams import Data, State
from fastreg.core.status import Status, first_status, has_estimates
from fastreg.core.triangle import unpack_lower
from fastreg.models.linear import LinearModel

_RANK_MARGIN = 8.0  # a vector this near to the rank test's threshold is left to that test
_GATHER_COST = 64  # of one pair's product alone, in pairs of a matrix product


class Basis(NamedTuple):
    """The span of the covariates on some rows. Scalars are (..., 1), one for all vectors."""

    vectors: Array  # orthonormal, but zero for an aliased covariate
    used: Array  # (..., 1, rows)
    root: Array  # (..., 1, rows): the square roots of the weights, zero where unused
    count: Array  # (..., 1, rows): how many observations each row stands for
    rank: Array
    nobs: Array  # the sum of `count`
    amplification: Array  # of rounding errors, in a projection
    blur: Array  # how far storage may have moved the span, in units of the data's epsilon


class Projected(NamedTuple):
    """What the covariates leave of some vectors."""

    unit: Array  # of length one, or zero for a constant
    norm: Array
    amplification: Array  # NaN where a value is missing

    def take(self, xp: Namespace, index: Array) -> Projected:
        return Projected(*(xp.take(part, index, axis=0) for part in self))


def span(xp: Namespace, model: LinearModel, data: Data, fit: State | None) -> Basis:
    """The basis for the rows of `data`, given their least-squares fit if there are covariates."""
    seen = model.observe(xp, data)
    used, weight = seen.used.mT, seen.weighted(seen.one(xp)).mT
    root, count = xp.sqrt(weight), weight if model.weight_type == "frequency" else seen.one(xp).mT
    nobs = xp.sum(count, axis=-1)
    one = xp.ones_like(nobs)
    if fit is None:
        return Basis(root[:0, :], used, root, count, 0.0 * one, nobs, one, 0.0 * one)

    x = seen.masked(xp, seen.x - fit["origin"])
    columns = model.design.columns(xp, x, seen.one(xp)).mT * root
    factor = unpack_lower(xp, fit["factor"])
    vectors, rank, _ = _orthonormal(xp, factor @ columns)  # the second pass takes out rounding

    reach, norms = xp.sqrt(squared_norm(xp, factor.mT)), xp.sqrt(squared_norm(xp, columns))
    offsets = model.design.columns(xp, xp.abs(fit["origin"]), 0.0 * one) * norms[:1]
    amplification = xp.where(has_estimates(fit["status"]), xp.sum(reach * norms), math.inf)
    blur = xp.sum(reach * (norms + offsets))
    return Basis(vectors, used, root, count, rank, nobs, amplification * one, blur * one)


def project(xp: Namespace, model: LinearModel, basis: Basis, values: Array) -> Projected:
    """Take the covariates out of `values`."""
    first = xp.argmax(xp.astype(basis.used, xp.int8), axis=-1, keepdims=True)
    anchor = xp.take_along_axis(values, first, axis=-1)
    if model.design.intercept:  # from the first row in use, so that a constant is exactly zero
        values = values - anchor
    values = xp.where(basis.used, values, 0.0)
    if model.weight_type is not None:
        values = values * basis.root
    effects = values @ basis.vectors.mT
    residual = values - effects @ basis.vectors
    constant = xp.all(values == 0.0, axis=-1)
    norm = xp.sqrt(xp.where(constant, 1.0, xp.vecdot(residual, residual)))
    size = xp.sqrt(norm * norm + squared_norm(xp, effects))
    return Projected(
        residual * (1.0 / norm[..., None]),
        xp.where(constant, 0.0, norm),
        amplification_of(xp, model, basis, size, norm, xp.where(constant, 0.0, anchor[..., 0])),
    )


def project_finite(xp: Namespace, model: LinearModel, basis: Basis, values: Array) -> Projected:
    """Bad values are replaced before the arithmetic, so that they reach no other's gradient."""
    finite = xp.isfinite(values)
    spoiled = xp.any(basis.used & ~finite, axis=-1)
    projected = project(xp, model, basis, xp.where(finite, values, 0.0))
    return projected._replace(amplification=xp.where(spoiled, math.inf, projected.amplification))


def amplification_of(
    xp: Namespace, model: LinearModel, basis: Basis, size: Array, norm: Array, anchor: Array
) -> Array:
    """For vectors of length `size` from their `anchor`, of which the covariates leave `norm`.

    It passes the limit where the rank test might drop the vector, or its squares lose digits.
    """
    precision = model.precision
    raw_size = size + xp.abs(anchor) * xp.sqrt(squared_norm(xp, basis.root))
    stored = precision.data_noise[0] * basis.blur * size + precision.data_noise[-1] * raw_size
    error = basis.amplification * size + _RANK_MARGIN * precision.max_amplification * stored
    out_of_range = (size > precision.max_norm) | (norm < 1 / precision.max_norm)
    return xp.where(out_of_range, math.inf, error / norm)


class Pairs(NamedTuple):
    """What their fits follow from. The fields broadcast against one another."""

    cosine: Array
    x_norm: Array
    y_norm: Array
    amplifications: tuple[Array, Array]


def pair_complete(x: Projected, y: Projected) -> Pairs:
    """Candidates down and responses across."""
    amplifications = x.amplification[:, None], y.amplification
    return Pairs(x.unit @ y.unit.mT, x.norm[:, None], y.norm, amplifications)


def pair_listed(
    xp: Namespace, x: Projected, y: Projected, i: Array, j: Array, product: Array
) -> Pairs:
    """Candidate i[k] with response j[k], for each k. A float32 `product` is not trusted."""
    across, rows = y.unit.shape
    is_rough = product.dtype != x.unit.dtype
    if is_rough and i.shape[0] * max(_GATHER_COST, rows // 4) < x.unit.shape[0] * across:
        cosine = xp.vecdot(xp.take(x.unit, i, axis=0), xp.take(y.unit, j, axis=0))
    else:
        product = x.unit @ y.unit.mT if is_rough else product
        cosine = xp.take(xp.reshape(product, (-1,)), i * across + j)
    amplifications = xp.take(x.amplification, i), xp.take(y.amplification, j)
    return Pairs(cosine, xp.take(x.norm, i), xp.take(y.norm, j), amplifications)


def pair_with_gaps(
    xp: Namespace,
    model: LinearModel,
    basis: Basis,
    values: Array,
    partners: Projected,
    *,
    are_candidates: bool,
) -> tuple[Basis, Pairs]:
    """Values that lack some rows down, and partners that lack none across.

    Each of the values gets a basis of its own, which costs a product for each covariate.
    """
    used = basis.used & ~xp.isnan(values[:, None, :])
    present = indicator(xp, used, values)
    vectors, rank, stretch = _orthonormal(xp, basis.vectors * present)
    stretch = xp.where(rank == basis.rank, stretch, math.inf)
    count = basis.count * present
    own = basis._replace(vectors=vectors, used=used, count=count, nobs=xp.sum(count, axis=-1))
    projected = project(xp, model, own, values[:, None, :])

    # The share of each partner that is left on those rows, and after that basis.
    flat = xp.reshape(vectors, (vectors.shape[0] * vectors.shape[1], vectors.shape[2]))
    effects = xp.reshape(flat @ partners.unit.mT, (*vectors.shape[:2], partners.unit.shape[0]))
    explained = xp.sum(effects * effects, axis=1)
    left = present[:, 0, :] @ (partners.unit * partners.unit).mT - explained
    left = xp.where(partners.norm == 0.0, 1.0, left)

    share = xp.sqrt(left)
    cosine = projected.unit[:, 0, :] @ partners.unit.mT / share
    x_norm, y_norm = (projected.norm, partners.norm * share)[:: 1 if are_candidates else -1]
    growth = xp.where(left > 0.0, stretch / left, math.inf)
    amplifications = projected.amplification * growth, partners.amplification * growth
    return own, Pairs(cosine, x_norm, y_norm, amplifications)


def estimate(xp: Namespace, model: LinearModel, basis: Basis, pairs: Pairs) -> dict[str, Array]:
    """Fields that broadcast against the pairs, with "sound" where they can be trusted."""
    df, aliased = spare_rows(xp, model, basis), pairs.x_norm == 0.0
    unexplained = 1.0 - pairs.cosine * pairs.cosine
    least_x, least_y = (_least_unexplained(model, a) for a in pairs.amplifications)
    sound = (unexplained > xp.where(df > 0.0, least_x, math.inf)) & (unexplained > least_y)

    scale = pairs.y_norm / nonzero(xp, pairs.x_norm)
    coef, stderr = pairs.cosine * scale, xp.sqrt(xp.where(sound, unexplained, 1.0)) * scale
    stderr *= xp.where(df > 0.0, df, 1.0) ** -0.5
    # Adding NaN, unlike multiplying by it, leaves the gradients of other pairs finite.
    unknown = xp.where(aliased, math.nan, xp.zeros_like(pairs.x_norm))
    coef += unknown
    stderr += unknown
    deficient = aliased | (basis.rank < float(basis.vectors.shape[-2]))
    return {
        "coef": coef,
        "stderr": stderr,
        "status": first_status(xp, {Status.RANK_DEFICIENT: deficient}),
        "nobs": basis.nobs,
        "df_resid": df + indicator(xp, aliased, df),
        "sound": sound,
    }


def spare_rows(xp: Namespace, model: LinearModel, basis: Basis) -> Array:
    """The residual df of a pair on this basis, or zero if it has too few rows."""
    enough = basis.nobs >= float(max(basis.vectors.shape[-2] + 1, model.min_rows))
    return xp.where(enough, basis.nobs - basis.rank - 1.0, 0.0)


def is_sound_up_to(model: LinearModel, vectors: Projected, cosine: float) -> Array:
    """Vectors among which every pair with a smaller cosine has a sound and testable fit."""
    is_sound = 1.0 - cosine**2 > _least_unexplained(model, vectors.amplification)
    return is_sound & (vectors.norm > 0.0)


def _least_unexplained(model: LinearModel, amplification: Array) -> Array:
    """The 1 - cosine² that a vector needs. Each of a pair gets half of the errors allowed."""
    return amplification * (2.0 / model.precision.max_amplification)


def _orthonormal(xp: Namespace, vectors: Array) -> tuple[Array, Array, Array]:
    """Orthonormal vectors of the same span, its rank, and a bound on the squared stretch."""
    gram = vectors @ vectors.mT
    if vectors.shape[-2] == 0:
        none = xp.sum(xp.linalg.diagonal(gram), axis=-1, keepdims=True)
        return vectors, none, none + 1.0
    factor = inverse_cholesky(xp, gram, xp.zeros_like(gram[..., 0]))
    rank = count_true(xp, kept_columns(xp, factor), gram)[..., None]
    stretch = xp.sum(squared_norm(xp, factor), axis=-1, keepdims=True) - rank + 1.0
    return factor @ vectors, rank, stretch
