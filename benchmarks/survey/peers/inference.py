"""A least-squares fit and then a result method, for all fits at once. The tails are SciPy's."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy.special import fdtrc, stdtr, stdtrit

from .algebra import diagonal, dot, least_squares, solve, times
from .registry import batched


def _estimates(xp, design, y):
    """The coefficients, their covariance and its degrees of freedom."""
    inverse, vector = xp.linalg.inv(design.mT @ design), times(design.mT, y)
    coef, df = times(inverse, vector), design.shape[1] - design.shape[2]
    variance = (dot(xp, y, y) - dot(xp, coef, vector)) / df
    return coef, inverse * variance[:, None, None], df


def _pvalues(coef, cov, df, terms=slice(None)):
    return 2 * stdtr(df, -np.abs(coef[:, terms]) / np.sqrt(diagonal(np, cov)[:, terms]))


def _limits(centre, variance, df):
    margin = float(stdtrit(df, 0.975)) * np.sqrt(variance)
    return np.stack([centre - margin, centre + margin], axis=-1)


@batched("ols.cov")
def cov(xp, design, y):
    return _estimates(xp, design, y)[1]


@batched("ols.predict")
def predict(xp, design, y):
    return times(design, least_squares(xp, design, y))


@batched("ols.residuals")
def residuals(xp, design, y):
    return y - predict(xp, design, y)


@batched("ols.pvalue", portable=False)
def pvalue(xp, design, y):
    return _pvalues(*_estimates(xp, design, y))


@batched("ols.t_test", portable=False)
def t_test(xp, design, y):
    return _pvalues(*_estimates(xp, design, y), terms=1)


@batched("ols.anova", portable=False)
def anova(xp, design, y):
    """Each term is one column, so its F is the square of its t."""
    return _pvalues(*_estimates(xp, design, y), terms=slice(1, None))


@batched("ols.f_test", portable=False)
def f_test(xp, design, y):
    coef, cov, df = _estimates(xp, design, y)
    return fdtrc(2, df, dot(xp, coef[:, 1:3], solve(xp, cov[:, 1:3, 1:3], coef[:, 1:3])) / 2)


@batched("ols.conf_int", portable=False)
def conf_int(xp, design, y):
    coef, cov, df = _estimates(xp, design, y)
    return _limits(coef, diagonal(xp, cov), df)


@batched("ols.predict_interval", portable=False)
def predict_interval(xp, design, y):
    coef, cov, df = _estimates(xp, design, y)
    return _limits(times(design, coef), dot(xp, design @ cov, design), df)


@batched("ols.to_frame", portable=False)
def to_frame(xp, design, y):
    coef, cov, df = _estimates(xp, design, y)
    stderr, limits = np.sqrt(diagonal(xp, cov)), _limits(coef, diagonal(xp, cov), df)
    columns = dict(zip(("fit", "term"), np.indices(coef.shape), strict=True))
    columns |= {"coef": coef, "stderr": stderr, "tvalue": coef / stderr}
    columns |= {"pvalue": _pvalues(coef, cov, df), "low": limits[..., 0], "high": limits[..., 1]}
    return pd.DataFrame({name: a.ravel() for name, a in columns.items()}, copy=False)["pvalue"]


@batched("ols.to_dataset", portable=False)
def to_dataset(xp, design, y):
    coef, cov, df = _estimates(xp, design, y)
    dims, terms = ("fit", "term"), [f"x{j}" for j in range(coef.shape[-1])]
    variables = {"coef": (dims, coef), "pvalue": (dims, _pvalues(coef, cov, df))}
    return xr.Dataset(variables, {"term": terms}).pvalue.data
