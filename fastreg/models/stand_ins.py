"""What the derivatives of all models share.

Whatever is undefined is replaced by `where` on its way in. A NaN then reaches no derivative, in
either direction, whereas a product with zero would pass it on.
"""

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside
from fastreg.core.seams import Data
from fastreg.core.triangle import pack


def live_rows(data: Data, live: Array) -> Data:
    """The rows of the `live` fits."""
    present = live[..., None, None]
    return {**data, "present": data["present"] & present if "present" in data else present}


def finite_or_zero(xp: Namespace, value: Array, live: Array) -> Array:
    return xp.where(live & xp.isfinite(value), value, 0.0)


def factor_stand_in(xp: Namespace, gram: Array, factor: Array) -> Array:
    """Stands in for the packed `factor`, given the Gram matrix that it makes the identity."""
    return pack(xp, -half_lower(xp, gram) @ factor)


def half_lower(xp: Namespace, matrix: Array) -> Array:
    """The lower triangle with half the diagonal: how a Cholesky factor follows its matrix."""
    size = matrix.shape[-1]
    lower = xp.astype(beside(xp, np.tri(size) - np.eye(size) / 2, matrix), matrix.dtype)
    return xp.broadcast_to(lower, matrix.shape) * matrix


def root_stand_in(xp: Namespace, square: Array, root: Array) -> Array:
    """Stands in for `root`, the square root of `square`. At its kink the derivative is zero."""
    positive = root > 0.0
    return xp.where(positive, square, 0.0) / xp.where(positive, 2.0 * root, 1.0)
