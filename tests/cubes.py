"""A small cube, and a call of every model on it, for the tests of xarray and Dask."""

import numpy as np
import pandas as pd
import xarray as xr

import fastreg as fr

ROWS = 24


def make_cube(seed=0):
    """Predictors and a positive response with gaps, both stored time-first."""
    rng = np.random.default_rng(seed)
    coords = {
        "time": pd.date_range("2001-01-01", periods=ROWS, freq="5D"),
        "lat": ("lat", [30.0, 20.0, 10.0, 0.0], {"units": "degrees_north"}),
        "lon": [1, 2, 3],
    }
    X = xr.DataArray(
        rng.normal(size=(ROWS, 2, 4, 3)),
        {**coords, "driver": ["rain", "sun"]},
        ("time", "driver", "lat", "lon"),
    )
    y = np.exp(0.3 * X.sum("driver") + 0.3 * rng.normal(size=(ROWS, 4, 3)))
    y = y.where(rng.random(y.shape) > 0.1).assign_coords(height=2.0, area=y.lat * y.lon)
    return X, y.rename("growth")


def plain(X, y):
    """The same data, as the array interface takes them."""
    return X.transpose("lat", "lon", "time", ...).values, y.transpose("lat", "lon", "time").values


def first(X):
    return X.isel(driver=0, drop=True) if isinstance(X, xr.DataArray) else X[..., 0]


def growth(x, size, rate):
    return size * np.exp(rate * x)


def plane(x, a, b):
    return 1 + a * x[0] + b * x[1]


CALLS = {
    "ols": fr.ols,
    "linregress": lambda X, y, **o: fr.linregress(first(X), y, **o),
    "polyfit": lambda X, y, **o: fr.polyfit(first(X), y, 2, **o),
    "lowess": lambda X, y, **o: fr.lowess(first(X), y, iterations=1, **o),
    "kernel_smooth": lambda X, y, **o: fr.kernel_smooth(first(X), y, 0.8, **o),
    "spline_smooth": lambda X, y, **o: fr.spline_smooth(first(X), y, 0.5, knots=4, **o),
    "ridge": lambda X, y, **o: fr.ridge(X, y, 0.5, **o),
    "lasso": lambda X, y, **o: fr.lasso(X, y, 0.05, **o),
    "elastic_net": lambda X, y, **o: fr.elastic_net(X, y, 0.05, 0.3, **o),
    "pcr": lambda X, y, **o: fr.pcr(X, y, 1, **o),
    "pls": lambda X, y, **o: fr.pls(X, y, 1, **o),
    "best_subset": fr.best_subset,
    "stepwise": fr.stepwise,
    "prais_winsten": fr.prais_winsten,
    "boxcox": fr.boxcox,
    "influence": fr.influence,
    "adequacy": fr.adequacy,
    "curve_fit": lambda X, y, **o: fr.curve_fit(growth, first(X), y, [1, 0], **o),
    "robust": fr.robust,
    "glm": lambda X, y, **o: fr.glm(X, y, "gamma", "log", **o),
    "logistic": lambda X, y, **o: fr.logistic(X, y > 1, **o),
}


def assert_same(found, expected, rtol=1e-9):
    np.testing.assert_allclose(np.asarray(found), np.asarray(expected), rtol, 1e-12, strict=True)
