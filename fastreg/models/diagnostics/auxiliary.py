"""The auxiliary regressions behind the tests, from sums over the rows."""

import math
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, count_true, matvec, positive, squared_norm
from fastreg.core.cholesky import inverse_cholesky, kept_columns
from fastreg.core.precision import Precision
from fastreg.core.wide import rounded


class Explained(NamedTuple):
    squares: Array
    rank: Array
    inflation: Array  # how much the solve magnified rounding errors


def explain(
    xp: Namespace, precision: Precision, gram: Array, products: Array, overlap: Array
) -> Explained:
    """Regress on columns with this Gram matrix, given their `products` with the response.

    They come after an orthonormal basis, with which they have the products `overlap`. The response
    must be orthogonal to that, as residuals are.
    """
    squares = xp.linalg.diagonal(rounded(gram))
    gram = gram - overlap @ overlap.mT
    factor = inverse_cholesky(xp, gram, xp.sqrt(squares * precision.gram_noise))
    rank = count_true(xp, kept_columns(xp, factor), squares)
    inflation = xp.sum(squared_norm(xp, rounded(factor).mT) * squares, axis=-1)
    return Explained(squared_norm(xp, matvec(factor, products)), rank, inflation)


def f_test(xp: Namespace, gained: Array, df: Array, left: Array, df_left: Array) -> Array:
    """The statistic and both degrees of freedom, on a last axis."""
    statistic = (gained / positive(xp, df)) / (left / positive(xp, df_left))
    return outcome(xp, statistic, df, df_left)


def outcome(xp: Namespace, statistic: Array, *df: Array) -> Array:
    parts = [xp.where(xp.isnan(statistic), math.nan, part)[..., None] for part in (statistic, *df)]
    return xp.concat(parts, axis=-1)
