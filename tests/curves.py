"""The curves that the tests of `curve_fit` share, so that they also share their kernels."""

import numpy as np
from scipy import optimize

START = [1.0, 1.0, 0.0]
HINGE_START = [0.0, 1.0, -1.0, 4.2]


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


def hinge(x, a, b, c, joint):
    return a + b * x + c * (x - joint).clip(min=0)


def hinges(fits):
    """One x, in steps of a half, and y (fits, rows)."""
    x = np.linspace(0, 10, 21)
    return x, hinge(x, 1, 0.5, -1.5, 5) + 0.5 * np.random.default_rng(1).normal(size=(fits, 21))
