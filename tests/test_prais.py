"""Prais-Winsten against statsmodels' GLS on the explicit correlation matrix."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from backends import load
from oracles import assert_close, gaussian
from scipy.signal import lfilter

import fastreg as fr


def correlated(fits, rows, predictors, seed=0):
    X, _ = gaussian(fits, rows, predictors, seed)
    shocks = np.random.default_rng(seed + 1).standard_normal((fits, rows))
    rhos = np.linspace(0.85, -0.6, fits)
    errors = [lfilter([1], [1, -rho], own) for rho, own in zip(rhos, shocks, strict=True)]
    return X, 1 + X.sum(axis=-1) + errors


def iterated_gls(X, y, weights=None, intercept=True, **fitting):
    weights = np.ones(len(y)) if weights is None else weights
    at = np.flatnonzero(~np.isnan(X.sum(axis=1) + y) & (weights > 0))
    design, root = (sm.add_constant(X) if intercept else X)[at], np.sqrt(weights[at])
    adjacent, rho = np.diff(at) == 1, 0.0
    while True:
        covariance = rho ** np.abs(at[:, None] - at) / np.outer(root, root)
        fit = sm.GLS(y[at], design, covariance).fit(**fitting)
        earlier, later = (fit.resid * root)[:-1][adjacent], (fit.resid * root)[1:][adjacent]
        last, rho = rho, earlier @ later / (earlier @ earlier)
        if abs(rho - last) < 1e-12:
            return rho, fit


def assert_is_gls(fit, rho, gls):
    assert fit.ok
    pairs = [(fit.rho, rho), (fit.coef, gls.params), (fit.stderr, gls.bse), (fit.r2, gls.rsquared)]
    pairs += [(fit.sigma**2, gls.scale), (fit.loglik, gls.llf), (fit.aic, gls.aic + 2)]
    for ours, theirs in [*pairs, (fit.fvalue, gls.fvalue), (fit.df_resid, gls.df_resid)]:
        assert_close(ours, theirs, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("weighted", [False, True])
def test_is_gls_at_its_own_rho_and_omitted_rows_keep_their_place(weighted, intercept):
    X, y = correlated(4, 40, 2)
    y[1, [0, 1, 39]] = y[2, [5, 6, 7, 20]] = X[3, 11, 0] = np.nan
    weights = np.random.default_rng(0).choice([0, 0.5, 1, 1, 2, 3], 40) if weighted else None
    engine = "portable" if weighted or not intercept else "auto"
    fits = fr.prais_winsten(X, y, weights=weights, intercept=intercept, engine=engine)
    for i, fit in enumerate(fits):
        assert_is_gls(fit, *iterated_gls(X[i], y[i], weights, intercept))


def test_robust_errors_are_those_of_the_whitened_rows():
    X, y = correlated(2, 40, 2)
    y[1, 9] = np.nan
    for i, fit in enumerate(fr.prais_winsten(X, y, cov_type="HC3")):
        assert_is_gls(fit, *iterated_gls(X[i], y[i], cov_type="HC3"))


def test_time_orders_the_rows_of_each_group():
    X, y = correlated(3, 30, 1)
    y[0, 4] = np.nan
    days = np.datetime64("2020-01-01") + np.tile(np.arange(30), 3).astype("m8[D]")
    frame = pd.DataFrame({"g": np.repeat(list("abc"), 30), "t": days, "x": X.ravel()})
    frame = frame.assign(y=y.ravel())[:-7].sample(frac=1, random_state=0)
    fits = fr.prais_winsten("y ~ x", frame, by="g", time="t", engine="portable")
    for i, rows in enumerate([30, 30, 23]):
        assert_is_gls(fits[i], *iterated_gls(X[i, :rows], y[i, :rows]))
    alone = fr.prais_winsten("y ~ x", frame[frame.g == "b"], time="t", engine="portable")
    assert_close(alone.coef, fits.group("b").coef)
    assert_close(fits.to_frame("fits")["rho"], fits.rho)
    assert "rho" in alone.summary()


def test_a_shared_design():
    X, y = correlated(3, 30, 2)
    y[2, 8] = np.nan
    for i, fit in enumerate(fr.prais_winsten(X[0], y, engine="portable")):
        assert_is_gls(fit, *iterated_gls(X[0], y[i]))


def test_hard_designs_lose_no_digits(engine):
    (X,), (y,) = correlated(1, 40, 2)
    X, y[7] = np.round(X * 64), np.nan
    rho, gls = iterated_gls(X, y)
    rounded_sum = np.column_stack([X / 3 + 1e3, (X / 3 + 1e3).sum(axis=1)])
    aliased = fr.prais_winsten(rounded_sum, y, engine=engine)
    assert aliased.status == fr.Status.RANK_DEFICIENT
    assert_close(aliased.coef[1:], [*gls.params[1:] * 3, np.nan], rtol=1e-8)
    for hard in (X + 1.7e12, X @ [[1, 2**24], [0, 1]]):
        fit = fr.prais_winsten(hard, y, engine=engine)
        expected = [rho, gls.params[2], gls.bse[2], gls.llf]
        assert_close([fit.rho, fit.coef[2], fit.stderr[2], fit.loglik], expected, rtol=1e-8)


@pytest.mark.parametrize("name", ["numpy", "strict", "jax", "torch", "cupy", "cupy-emulated"])
def test_bad_fits_harm_no_other(name):
    X, y = correlated(7, 40, 2)
    y[1, 3], y[2, 2:], y[3, ::2], y[4], y[6, 5] = np.inf, np.nan, np.nan, X[4, :, 0] / 3, np.nan
    y[5] = (-1.1) ** np.arange(40) * 100
    fit = load(name).prais_winsten(X, y)
    assert fit.status.tolist() == [0, fr.Status.NONFINITE, *[fr.Status.TOO_FEW_ROWS] * 2, 0, 0, 0]
    assert np.isnan(fit.coef[1:4]).all()
    assert_close(fit.coef[4], [0, 1 / 3, 0])
    first, last = (iterated_gls(X[i], y[i])[0] for i in (0, 6))
    assert_close(fit.rho, [first, *[np.nan] * 4, -0.9999, last], rtol=1e-8)


def test_under_jax_transforms():
    jax = pytest.importorskip("jax")
    X, y = correlated(3, 40, 2)
    assert_close(jax.jit(jax.vmap(fr.prais_winsten))(X, y).rho, fr.prais_winsten(X, y).rho)


def test_bad_calls():
    X, y = correlated(1, 10, 1)
    with pytest.raises(TypeError, match="no option 'window'"):
        fr.prais_winsten(X, y, window=5)
    with pytest.raises(ValueError, match="repeat the rows"):
        fr.prais_winsten(X, y, weights=np.ones(10), weight_type="frequency")
