"""`halflife`, against weighted fits in statsmodels and against pandas."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracles import assert_close, gaussian

import fastreg as fr

X, Y = (a[0] for a in gaussian(1, 500, 2))
DESIGN = sm.add_constant(X)


def assert_decayed(fit, row, decay, weights=1.0, counts=1.0):
    """Decay factors, scaled to add up to the effective sample size, are frequencies."""
    size = np.sum(counts * decay) ** 2 / np.sum(counts * decay**2)
    frequency = counts * decay * size / np.sum(counts * decay)
    oracle = sm.GLM(Y, DESIGN, freq_weights=frequency, var_weights=weights * np.ones(500))
    oracle = oracle.fit(scale="X2")
    assert_close(fit.nobs[row], size)
    assert_close(fit.coef[row], oracle.params)
    assert_close(fit.stderr[row], oracle.bse)
    assert_close(fit.cov[row], oracle.cov_params())
    assert_close(fit.rss[row], oracle.deviance)
    variance = oracle.deviance / size / weights
    assert_close(fit.loglik[row], -0.5 * np.sum(frequency * np.log(2 * np.pi * np.e * variance)))


@pytest.mark.parametrize("halflife", [2.5, 40])
def test_expanding_by_default(halflife, engine):
    fit = fr.ols(X, Y, halflife=halflife, engine=engine)
    for row in (9, 200, 499):
        age = row - np.arange(500)
        assert_decayed(fit, row, (age >= 0) * 0.5 ** (np.abs(age) / halflife))


@pytest.mark.parametrize("weight_type", ["precision", "frequency"])
def test_with_weights_groups_a_window_and_a_gap(weight_type, engine):
    rng = np.random.default_rng(1)
    by, days, weights = rng.integers(2, size=500), rng.permutation(500), rng.integers(1, 4, 500)
    fit = fr.ols(
        X, Y, by=by, time=days.astype("M8[D]"), window=90, gap=2, halflife="12d",
        weights=weights, weight_type=weight_type, engine=engine,
    )  # fmt: skip
    for row in np.argsort(days)[[300, 411, 499]]:
        earlier = np.sort(days[(by == by[row]) & (days <= days[row])])[-92:-2]
        decay = np.isin(days, earlier) * 0.5 ** ((days[row] - days) / 12)
        assert_decayed(
            fit, row, decay, **{"weights" if weight_type == "precision" else "counts": weights}
        )


def test_slope_is_pandas_covariance_over_variance():
    x, y = pd.Series(X[:, 0]), pd.Series(Y).mask(np.arange(500) % 7 == 3)
    x = x.mask(y.isna())
    slope = x.ewm(halflife=3).cov(y) / x.ewm(halflife=3).var()
    assert_close(fr.linregress(x.to_numpy(), y.to_numpy(), halflife=3).slope, slope)


@pytest.mark.parametrize("cov_type", ["HC0", "HC1", "HC3"])
def test_robust_errors(cov_type):
    decay = 0.5 ** (np.arange(500)[::-1] / 30)
    fit = fr.ols(X, Y, halflife=30, cov_type=cov_type)[-1]
    cov = sm.WLS(Y, DESIGN, decay).fit(cov_type=cov_type.replace("1", "0")).cov_params()
    if cov_type == "HC1":
        cov = cov * fit.nobs / (fit.nobs - 3)
    assert_close(fit.cov, cov)
    assert_close(fit.stderr, np.sqrt(np.diag(cov)))


def test_min_rows_counts_rows_and_errors_need_an_effective_size():
    fit = fr.ols(X, Y, halflife=0.9, min_rows=20)
    assert np.flatnonzero(~fit.ok).tolist() == list(range(19))
    assert np.isnan(fit.stderr).all()


def test_old_outlier_fades_and_a_trend_stays_exact(engine):
    x = 1.7e9 + np.arange(600.0)
    y, x[0] = 3 * x - 1, 1e18
    fit = fr.linregress(x, y, halflife=3, engine=engine)
    np.testing.assert_array_equal(fit.slope[400:], 3)
    np.testing.assert_array_equal(fit.stderr[400:], 0)


def test_nanoseconds_long_after_the_first_row():
    time = np.datetime64("2020-01-01", "ns") + np.arange(500) * np.timedelta64(7, "ns")
    time[0] = np.datetime64("1990-01-01")
    fit = fr.ols(X, Y, halflife="70ns", time=time)
    assert_close(fit.coef[1:], fr.ols(X[1:], Y[1:], halflife=10).coef, rtol=1e-8)
