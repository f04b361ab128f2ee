"""Independent answers, and data to ask them about."""

from fractions import Fraction
from functools import partial

import mpmath
import numpy as np

BASE_X = np.array([0.0, 1, 2, 3])
BASE_Y = np.array([1.0, 3, 2, 5])

assert_close = partial(np.testing.assert_allclose, rtol=1e-10, atol=1e-12)


def gaussian(fits, rows, predictors, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((fits, rows, predictors)) + rng.standard_normal(predictors)
    return X, X @ rng.standard_normal(predictors) + 2 + rng.standard_normal((fits, rows))


def lstsq(X, y):
    """Coefficients with an intercept, from LAPACK's SVD, on the rows without NaN."""
    keep = ~np.isnan(X).any(axis=1) & ~np.isnan(y)
    return np.linalg.lstsq(np.column_stack([np.ones(len(y)), X])[keep], y[keep])[0]


def exact_fit(design, y, weights=None):
    """Coefficients and standard errors of a full-rank design, in rational arithmetic."""
    fractions = np.frompyfunc(Fraction, 1, 1)
    design, y = fractions(design), fractions(y)
    weights = fractions(np.ones(len(y)) if weights is None else weights)
    rows, size = design.shape
    weighted = design.T * weights
    system = np.column_stack([weighted @ design, weighted @ y, fractions(np.eye(size))])
    for pivot in range(size):
        system[pivot] /= system[pivot, pivot]
        for other in set(range(size)) - {pivot}:
            system[other] -= system[other, pivot] * system[pivot]
    coef = system[:, size]
    variances = (
        weights @ (y - design @ coef) ** 2 / (rows - size) * system[:, size + 1 :].diagonal()
    )
    stderr = [float(mpmath.sqrt(mpmath.mpf(v.numerator) / v.denominator)) for v in variances]
    return coef.astype(float), np.array(stderr)


def digits(value, exact, scale=None):
    """The fewest correct digits, relative to `scale` or else to the exact value."""
    error = np.abs(value - exact) / np.abs(exact if scale is None else scale)
    return -np.log10(np.maximum(error.max(), 1e-17))
