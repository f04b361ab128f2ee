"""Least squares from moments: the weighted Gram matrix of [1, features, y] in the local basis."""

from dataclasses import replace
from typing import NamedTuple

from fastreg.core.arrays import (
    Array,
    Namespace,
    count_true,
    join,
    matvec,
    nonnegative,
    nonzero,
    squared_norm,
)
from fastreg.core.cholesky import column_norms, inverse_cholesky, kept_columns
from fastreg.core.design import Design
from fastreg.core.precision import Precision
from fastreg.core.wide import rounded


class Factored(NamedTuple):
    """What a fit knows before it sees the response."""

    factor: Array  # W, the inverse Cholesky factor of XᵀX
    norms: Array  # of the design's columns
    total_weight: Array
    centred: Array  # whether the design spans the constant


class Solution(NamedTuple):
    local: Array  # coefficients in the local basis
    rss: Array
    ess: Array  # explained sum of squares, about the mean if the design is centred
    size: Array  # the sum of squares of all that cancels in the residual


def factorise(
    xp: Namespace, design: Design, precision: Precision, gram: Array, origin: Array
) -> Factored:
    """Factor the Gram matrix of [1, features], dropping columns that earlier ones explain."""
    norms = column_norms(xp, gram)
    noise = column_noise(xp, design, precision, norms, origin)
    total_weight = gram[..., 0, 0]
    if design.intercept:
        always = xp.ones_like(norms[..., 0]) > 0.0
        return Factored(inverse_cholesky(xp, gram, noise), norms, total_weight, always)

    # With the constant last, the rank test tells whether the features span it.
    def constant_last(x: Array) -> Array:
        return join(xp, [x[..., 1:], x[..., :1]])

    factor = inverse_cholesky(xp, constant_last(constant_last(gram).mT), constant_last(noise))
    spanned = rounded(factor[..., -1, -1]) == 0.0
    return Factored(factor[..., :-1, :-1], norms[..., 1:], total_weight, spanned)


def solve(xp: Namespace, design: Design, factored: Factored, moments: Array) -> Solution:
    """Fit a response, given its products with [1, features, itself]."""
    total, squares = moments[..., 0], moments[..., -1]
    effects = matvec(factored.factor, moments[..., 0 if design.intercept else 1 : -1])
    local = matvec(factored.factor.mT, effects)
    explained = squared_norm(xp, effects)
    if design.intercept:
        ess = squared_norm(xp, effects[..., 1:])
    else:
        ess = explained - xp.where(factored.centred, total * total / factored.total_weight, 0.0)
    size = rounded(squares) + squared_norm(xp, rounded(local) * factored.norms)
    rss = rounded(squares - explained)
    return Solution(local, nonnegative(xp, rss), nonnegative(xp, rounded(ess)), size)


def refine(xp: Namespace, factor: Array, local: Array, moments: Array) -> tuple[Array, Array]:
    """Better coefficients and their RSS, from the residuals' products with [design, residuals]."""
    effects = matvec(factor, moments[..., :-1])
    rss = rounded(moments[..., -1] - squared_norm(xp, effects))
    return local + matvec(factor.mT, effects), nonnegative(xp, rss)


def residual_df(xp: Namespace, factor: Array, nobs: Array) -> Array:
    return nobs - count_true(xp, kept_columns(xp, factor), nobs)


def raw_spread(xp: Namespace, design: Design, factor: Array, origin: Array) -> Array:
    """The matrix S for which SᵀS is the inverse of XᵀX in the raw basis."""
    return rounded(design.to_raw(xp, factor, origin[..., None, :]))


def variance_inflation(xp: Namespace, factor: Array, norms: Array) -> Array:
    """The sum of the columns' variance inflation factors, about their origin."""
    return xp.sum(squared_norm(xp, factor.mT) * norms**2, axis=-1)


def is_accurate(
    xp: Namespace, precision: Precision, factored: Factored, solution: Solution, df: Array
) -> Array:
    """Whether the working precision was enough for this fit.

    A relative error e in the moments moves the variances by about e·V, where V sums the variance
    inflation factors; the RSS by e·A, where A = size / RSS; and each coefficient by
    e·√(V·A·df) of its standard error. V·A is bounded too, so that the coefficients of a
    collinear design keep their own leading digits even where they are insignificant.
    """
    inflation = variance_inflation(xp, factored.factor, factored.norms)
    cancellation = solution.size / xp.where(solution.size == 0.0, 1.0, solution.rss)
    limit, both = precision.max_amplification, inflation * cancellation
    return (
        (inflation < limit)
        & (cancellation < limit)
        & (both < 25 * limit)
        & (both * df < (5 * limit) ** 2)
    )


def is_in_range(xp: Namespace, precision: Precision, sums: Array, squares: Array) -> Array:
    """Per column, whether its squares neither overflowed nor lost digits to underflow.

    `sums` are other moments of the columns: one that is truly zero has none.
    """
    limit = precision.max_norm**2
    return (squares < limit) & ((squares > 1 / limit) | ((squares == 0.0) & (sums == 0.0)))


def column_noise(
    xp: Namespace, design: Design, precision: Precision, norms: Array, origin: Array
) -> Array:
    """Bounds on the uncertainty in the columns [1, features], from storage and from arithmetic."""
    one, features = norms[..., :1], norms[..., 1:]
    offset = xp.abs(origin) * one
    if design.degree > 1:  # every power is as uncertain, relatively, as the first
        offset = features * (offset / nonzero(xp, features[..., :1]))
    size, noise = features + offset, precision.data_noise
    stored = (
        size * noise[0]
        if len(noise) == 1
        else join(xp, [size[..., j : j + 1] * e for j, e in enumerate(noise)])
    )
    return join(xp, [precision.gram_noise * one, precision.gram_noise * features + stored])


def moment_noise(
    xp: Namespace, design: Design, precision: Precision, gram: Array, origin: Array
) -> Array:
    """`column_noise` for [1, features, y], given their Gram matrix and the origin of x and y."""
    norms = column_norms(xp, gram)
    of_x = column_noise(xp, design, precision, norms[..., :-1], origin[..., :-1])
    as_stored = replace(precision, data=precision.result)
    alone = join(xp, [norms[..., :1], norms[..., -1:]])
    of_y = column_noise(xp, Design(), as_stored, alone, origin[..., -1:])
    return join(xp, [of_x, of_y[..., 1:]])


def residual_floor(xp: Namespace, design: Design, noise: Array, local: Array) -> Array:
    """The length of residuals that `moment_noise` alone could cause. Below it a fit is exact."""
    carried = xp.abs(rounded(local)) * noise[..., int(not design.intercept) : -1]
    return noise[..., -1] + xp.sum(carried, axis=-1)
