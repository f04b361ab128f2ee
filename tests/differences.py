"""Derivatives by finite differences of NumPy fits, and the problems to try them on."""

import numpy as np
from oracles import gaussian

import fastreg as fr

FIELDS = ("coef", "stderr", "rss", "r2", "cov", "loglik", "fvalue", "adj_r2", "tvalue")
KEYS = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [6, 7, 35]))
CLUSTERS = np.arange(48) // 5

MODELS = {
    "ols": lambda X, y, w: fr.ols(X, y, weights=w),
    "no-intercept": lambda X, y, w: fr.ols(X, y, weights=w, intercept=False),
    "frequency": lambda X, y, w: fr.ols(X, y, weights=w, weight_type="frequency", cov_type="HC1"),
    "HC3": lambda X, y, w: fr.ols(X, y, weights=w, cov_type="HC3"),
    "HAC": lambda X, y, w: fr.ols(X, y, weights=w, cov_type="HAC", lags=2),
    "cluster": lambda X, y, w: fr.ols(X, y, weights=w, cov_type="cluster", cluster=CLUSTERS),
    "polyfit": lambda X, y, w: fr.polyfit(X[..., 0], y, 2, weights=w),
    "shared": lambda X, y, w: fr.ols(X[0], y, weights=w[0]),
    "groups": lambda X, y, w: fr.ols(X[1], y[2], weights=w[0], by=KEYS),
}


def problem(seed=0):
    """X, y and weights, with a missing x and a missing y."""
    X, y = gaussian(8, 48, 2, seed)
    X[1, 0, 0] = y[2, 5] = np.nan
    return X, y, np.random.default_rng(seed).uniform(0.5, 2, y.shape)


def troubled():
    """Sound, aliased, exact, with no residual df, too short, infinite, and with a constant y."""
    X, y = gaussian(7, 8, 2)
    X[0, 3, 1] = np.nan
    X[1, :, 1] = 2 * X[1, :, 0]
    X[2] = np.round(4 * X[2])
    y[2] = X[2] @ [1, 2]
    y[3, 3:] = y[4, 2:] = np.nan
    X[5, 0, 0], y[6] = np.inf, 3.0
    return X, y, np.random.default_rng(0).uniform(0.5, 2, y.shape)


def directions(arrays, seed=1):
    rng = np.random.default_rng(seed)
    return tuple(rng.standard_normal(array.shape) for array in arrays)


def along(function, arrays, direction, order=1, step=1e-3):
    """The first or second derivative along a direction, with an error of order step⁴."""
    weights = {1: np.array([1, -8, 0, 8, -1]), 2: np.array([-1, 16, -30, 16, -1])}[order]
    values = [
        function(*(a + i * step * d for a, d in zip(arrays, direction, strict=True)))
        for i in range(-2, 3)
    ]
    return np.tensordot(weights, values, 1) / (12 * step**order)


def outputs(xp, model, fields=FIELDS):
    """A function from the data to one vector of all that a fit reports."""

    def flat(*arrays):
        fit = model(*arrays)
        new = np.array([[0.5, -1.0], [2.0, 1.0]])
        by = {"by": np.array([2, 0])} if fit.shape == (3,) else {}
        values = [fit.predict(new[:, 0] if "x^2" in fit.names else new, **by)]
        values += [getattr(fit, name) for name in fields]
        return xp.concat([value.reshape(-1) for value in values])

    return flat
