"""Wald statistics under a robust covariance, which may be singular."""

import math

from fastreg.core.arrays import Array, Namespace, count_true, diagonal_sum, nonzero, squared_norm
from fastreg.core.cholesky import inverse_cholesky, kept_columns


def standardise(
    xp: Namespace, values: Array, covariance: Array, size: Array
) -> tuple[Array, Array]:
    """Make values independent, in order, and of unit variance; and tell which of them had any.

    `size` is the variance beside which rounding is judged.
    """
    floor = xp.sqrt(size * (1e3 * float(xp.finfo(values.dtype).eps)))[..., None]
    factor = inverse_cholesky(xp, covariance, floor * xp.ones_like(values))
    return xp.sum(factor * values[..., None, :], axis=-1), kept_columns(xp, factor)


def robust_model_wald(
    xp: Namespace, meat: Array, effects: Array, centred: Array, df: Array
) -> Array:
    """The statistic for "the mean is constant", or where not `centred` for "it is zero".

    `effects` (..., 2, p) holds the constant and the response in the design's orthonormal basis.
    """
    constant, response = effects[..., 0, :], effects[..., 1, :]
    constant = constant * (centred / xp.sqrt(nonzero(xp, squared_norm(xp, constant))))[..., None]

    def project(rows: Array) -> Array:
        along = constant[..., None, :]
        return rows - xp.sum(rows * along, axis=-1, keepdims=True) * along

    size = diagonal_sum(xp, meat)
    scores, varies = standardise(
        xp, project(response[..., None, :])[..., 0, :], project(project(meat).mT), size
    )
    testable = count_true(xp, varies, df) == df
    return xp.where(testable, squared_norm(xp, scores), math.nan)
