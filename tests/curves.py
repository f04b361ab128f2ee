"""The curve that the tests of `curve_fit` share, so that they also share its kernels."""

import numpy as np
from scipy import optimize

START = [1.0, 1.0, 0.0]


def decay(x, a, b, c):
    return a * np.exp(-b * x) + c


def opaque_decay(x, a, b, c):
    return decay(np.asarray(x), a, b, c)


def decays(fits, rows, seed=0):
    """x and y, each (fits, rows)."""
    rng = np.random.default_rng(seed)
    x = np.sort(rng.uniform(0, 4, (fits, rows)))
    a, b, c = rng.uniform([1, 0.7, 0], [3, 2, 1], (fits, 3)).T[..., None]
    return x, decay(x, a, b, c) + 0.03 * rng.normal(size=x.shape)


def by_scipy(x, y, model=decay, start=START, **options):
    """The coefficients and their covariance, from the rows that have no gap."""
    tight = {"xtol": 1e-15, "ftol": 1e-15, "gtol": 1e-15, "method": "trf", "jac": "3-point"}
    return optimize.curve_fit(model, x, y, start, nan_policy="omit", **tight, **options)
