"""Choose a column per fit, and pivot on it, without data-dependent indices."""

from fastreg.core.arrays import Array, Namespace, indicator
from fastreg.core.cholesky import without_columns
from fastreg.core.wide import rounded


def first_true(xp: Namespace, flags: Array, like: Array) -> Array:
    """Only the first true flag along the last axis. `like` lends its floating type."""
    return flags & (xp.cumulative_sum(indicator(xp, flags, like), axis=-1) == 1.0)


def first_largest(xp: Namespace, values: Array) -> Array:
    """True at the first maximum along the last axis."""
    return first_true(xp, values == xp.max(values, axis=-1)[..., None], values)


def picked(xp: Namespace, values: Array, chosen: Array) -> Array:
    """The entry along the last axis that `chosen` marks, or zero if it marks none."""
    return xp.sum(xp.where(chosen, values, 0.0), axis=-1)


def sweep(xp: Namespace, matrix: Array, chosen: Array) -> Array:
    """Move the column that `chosen` marks, if any, into the regression or back out of it.

    Once the columns A of a Gram matrix G are in, its block A holds minus the inverse of G's; the
    rest of those rows, the other columns' coefficients on A; and the rest, their residual products.
    """
    column = picked(xp, matrix, chosen[..., None, :])
    pivot = picked(xp, column, chosen)[..., None]
    one, sign = xp.ones_like(pivot), rounded(pivot)
    column = xp.where(chosen, xp.where(sign > 0.0, -one, one), column)
    kept = without_columns(xp, matrix, chosen)
    reciprocal = one / xp.where(sign == 0.0, one, pivot)
    return kept - column[..., :, None] * (column * reciprocal)[..., None, :]
