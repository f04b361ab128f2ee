"""Generalised linear models, against statsmodels."""

import warnings
from functools import partial

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from families import GAMMA, INVERSE, LOGIT, ORACLES, POISSON, PROBIT, oracle, sample
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats

import fastreg as fr
from fastreg import Status


def assert_agrees(fit, reference, null=True):
    pairs = {"coef": "params", "stderr": "bse", "pvalue": "pvalues", "dispersion": "scale"}
    pairs |= {"loglik": "llf", "bic": "bic_llf"}
    pairs |= {name: name for name in ["deviance", "pearson_chi2", "aic", "df_resid"]}
    pairs |= {"null_deviance": "null_deviance"} if null else {}
    with warnings.catch_warnings(action="ignore"):
        for ours, theirs in pairs.items():
            assert_allclose(getattr(fit, ours), getattr(reference, theirs), 1e-6, err_msg=ours)


@pytest.mark.parametrize("kind", ORACLES)
def test_agrees_with_statsmodels(kind, engine):
    X, y, offset = sample(kind)
    X[1, 0, 0] = y[1, 3] = offset[1, 7] = np.nan
    fit = fr.glm(X, y, *kind, offset, engine=engine)
    assert fit.ok.all()
    for i, used in enumerate(~np.isnan(X[..., 0] + y + offset)):
        reference = oracle(kind, X[i, used], y[i, used], offset=offset[i, used])
        assert_agrees(fit[i], reference)
        assert_allclose(fit[i].conf_int(), reference.conf_int(), 1e-6)
        assert_allclose(fit[i].cov, reference.cov_params(), 1e-6)


@pytest.mark.parametrize("kind", ORACLES)
@pytest.mark.parametrize("weight_type", ["precision", "frequency"])
def test_weights(kind, weight_type):
    (X, *_), (y, *_), _ = sample(kind)
    weights = np.random.default_rng(1).integers(0, 4, len(y))
    fit = fr.glm(X, y, *kind, weights=weights, weight_type=weight_type, engine="portable")
    used = weights > 0
    name = "var_weights" if weight_type == "precision" else "freq_weights"
    assert_agrees(fit, oracle(kind, X[used], y[used], **{name: weights[used]}))


def test_every_back_end(backend):
    X, y, _ = sample(LOGIT, rows=30, predictors=1)
    y[2] = X[2, :, 0] > 0
    fit = backend.logistic(X, y)
    assert_array_equal(fit.status, [Status.OK, Status.OK, Status.SEPARATED])
    reference = oracle(LOGIT, X[1], y[1])
    assert_allclose(fit.coef[1], reference.params, 1e-9)
    assert_allclose(fit.pvalue[1], reference.pvalues, 1e-6)
    assert_allclose(fit.predict(X)[1], reference.fittedvalues, 1e-9)
    assert np.isnan(fit.predict(X)[2]).all()


@pytest.mark.parametrize("kind", [LOGIT, PROBIT])
def test_proportions_are_successes_out_of_trials(kind):
    rng = np.random.default_rng(0)
    x, trials = rng.normal(size=(12, 1)), rng.integers(1, 40, 12)
    successes = rng.binomial(trials, special.expit(x[:, 0]))
    fit = fr.glm(x, successes / trials, *kind, weights=trials)
    assert_agrees(fit, oracle(kind, x, np.c_[successes, trials - successes]))


@pytest.mark.parametrize("kind", [LOGIT, PROBIT, POISSON, GAMMA])
def test_without_an_intercept(kind):
    (X, *_), (y, *_), _ = sample(kind)
    fit = fr.glm(X, y, *kind, intercept=False, engine="portable")
    assert_agrees(fit, oracle(kind, X, y, intercept=False), null=False)
    family = ORACLES[kind]
    assert_allclose(fit.null_deviance, family.deviance(y, family.link.inverse(0 * y)))

    dummies = np.c_[X[:, 0] > 0, X[:, 0] <= 0, X[:, 1]]  # they span the constant
    fit = fr.glm(dummies, y, *kind, intercept=False, engine="portable")
    assert_agrees(fit, oracle(kind, dummies, y, intercept=False))
    assert fit.df_model == 2


@pytest.mark.parametrize("kind", [PROBIT, POISSON, GAMMA])
def test_sandwiches(kind):
    (X, *_), (y, *_), _ = sample(kind)
    groups = np.arange(len(y)) % 9
    for ours, theirs in [
        ({"cov_type": "HC0"}, None),
        ({"cov_type": "HAC", "lags": 2}, {"maxlags": 2}),
        ({"cov_type": "cluster", "cluster": groups}, {"groups": groups}),
    ]:
        fit = fr.glm(X, y, *kind, engine="portable", **ours)
        reference = oracle(kind, X, y, fit={"cov_type": ours["cov_type"], "cov_kwds": theirs})
        assert_allclose(fit.stderr, reference.bse, 1e-6)
        assert_allclose(fit.cov, reference.cov_params(), 1e-6)


def test_leverage_and_frequencies_in_a_sandwich():
    (X, *_), (y, *_), _ = sample(POISSON)
    counts = np.random.default_rng(1).integers(1, 4, len(y))
    fit = fr.glm(X, y, "poisson", weights=counts, weight_type="frequency", cov_type="HC3")
    design, y = sm.add_constant(X).repeat(counts, 0), y.repeat(counts)
    mean = np.exp(design @ fit.coef)
    bread = np.linalg.inv(design.T * mean @ design)
    scores = design.T * (y - mean) / (1 - mean * np.sum(design @ bread * design, axis=1))
    assert_allclose(fit.cov, bread @ scores @ scores.T @ bread, 1e-9)


@pytest.mark.parametrize("kind", [PROBIT, POISSON, INVERSE])
def test_predictions_and_residuals(kind):
    (X, *_), (y, *_), (offset, *_) = sample(kind)
    fit, reference = fr.glm(X, y, *kind, offset), oracle(kind, X, y, offset=offset)
    assert_allclose(fit.predict(X, offset=offset), reference.fittedvalues, 1e-6)
    assert_allclose(fit.predict(X, offset=0, scale="link"), fit.coef[0] + X @ fit.coef[1:])
    for name in ("response", "pearson", "deviance"):
        ours = fit.residuals(X, y, offset=offset, kind=name)
        assert_allclose(ours, getattr(reference, f"resid_{name}"), atol=1e-6)
    with np.errstate(divide="ignore"):
        limits = np.sort(reference.get_prediction(sm.add_constant(X), offset=offset).conf_int())
    assert_allclose(fit.predict_interval(X, offset=offset), limits, 1e-6)
    with pytest.raises(TypeError, match="offset="):
        fit.predict(X)


def test_wald_and_likelihood_ratio_tests():
    (X, *_), (y, *_), _ = sample(GAMMA, predictors=3)
    fit, small = fr.glm(X, y, *GAMMA), fr.glm(X[:, :1], y, *GAMMA)
    reference, reduced = oracle(GAMMA, X, y), oracle(GAMMA, X[:, :1], y)
    statistic = (reduced.deviance - reference.deviance) / reference.scale
    test = fit.lr_test(small)
    assert_allclose([test.statistic, test.df], [statistic, 2], 1e-6)
    assert_allclose(test.pvalue, stats.chi2.sf(statistic, 2), 1e-6)
    overall = (reference.null_deviance - reference.deviance) / reference.scale
    assert_allclose(fit.lr_pvalue, stats.chi2.sf(overall, 3), 1e-6)
    wald = reference.wald_test(np.eye(4)[2:], scalar=True)
    assert_allclose(fit.f_test(["x2", "x3"]).pvalue, wald.pvalue, 1e-6)
    assert_allclose(fit.t_test([0, 1, 1, 0]).pvalue, reference.t_test([0, 1, 1, 0]).pvalue, 1e-6)
    assert_allclose(fit.anova().pvalue[:3], reference.pvalues[1:], 1e-6)
    with pytest.raises(ValueError, match="fewer than 2"):
        small.lr_test(fit)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame])
def test_formulas_groups_and_labels(library):
    X, y, offset = sample(LOGIT, fits=1, rows=240)
    table = {"x": X[0, :, 0], "f": ["a", "b", "c"] * 80, "key": np.arange(240) % 2, "o": offset[0]}
    frame = library(table | {"sick": np.where(y[0], "yes", "no").tolist()})
    fit = fr.logistic("sick ~ x + f", frame, by="key", offset="o")
    odd = pd.DataFrame(table | {"y": y[0]})[1::2]
    reference = smf.glm("y ~ x + f", odd, family=ORACLES[LOGIT], offset=odd.o).fit(tol=1e-14)
    assert_allclose(np.sort(fit.group(1).coef), np.sort(reference.params), 1e-9)
    assert_allclose(fit.residuals(frame)[1::2], reference.resid_response, 1e-8)
    assert_allclose(fit.to_frame("fits")["deviance"][1], reference.deviance)
    assert "'yes', against 'no'" in fit[0].summary()


def test_labels_in_arrays():
    (X, *_), (y, *_), _ = sample(LOGIT)
    labels = [None, *np.where(y, "b", "a")[1:].tolist()]
    fit, expected = fr.logistic(X, labels), fr.logistic(X[1:], y[1:] > 0)
    assert_allclose(fit.coef, expected.coef)
    assert_allclose(fit.residuals(X, labels)[1:], expected.residuals(X[1:], y[1:]))
    flipped = pd.Series(pd.Categorical(labels, ["b", "a"]))
    assert_allclose(fr.logistic(X, flipped).coef, -expected.coef)


def test_series_must_share_their_index():
    (X, *_), (y, *_), (offset, *_) = sample(LOGIT)
    frame, labels = pd.DataFrame({"x": X[:, 0]}), pd.Series(np.where(y, "b", "a"))
    fit = fr.logistic("y ~ x", frame.assign(y=labels), offset=offset, engine="portable")
    residuals = fit.residuals(frame, labels, offset=offset)
    assert_allclose(residuals, y - fit.predict(frame, offset=offset))
    for call in (
        lambda: fr.logistic(frame, labels[::-1]),
        lambda: fit.residuals(frame, labels[::-1], offset=offset),
        lambda: fit.predict(frame, offset=pd.Series(offset)[::-1]),
    ):
        with pytest.raises(ValueError, match="different indexes"):
            call()


def test_a_likelihood_ratio_pairs_the_same_data():
    X, y, _ = sample(POISSON)
    poisson, keys = partial(fr.glm, family="poisson", engine="portable"), np.arange(60) % 2
    full, reduced = poisson(X, y), poisson(None, y)
    lazy = poisson(X, da.from_array(y, (1, -1)))
    assert_allclose(lazy.lr_test(reduced).pvalue, full.lr_pvalue)
    assert np.isnan(full.lr_test(poisson(None, y + 100)).pvalue).all()
    with pytest.raises(ValueError, match="same groups"):
        poisson(X, y, by=keys).lr_test(poisson(None, y, by=keys + 1))


def test_a_shared_design_and_a_long_fit():
    (X,), (y,), _ = sample(LOGIT, fits=1, rows=9000)
    fit = fr.logistic(X, np.stack([y, 1 - y]))
    assert_allclose(fit.coef, oracle(LOGIT, X, y).params * [[1], [-1]], 1e-9)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fr.glm([1, 2], [1, 2], "normal"), "family must be one of"),
        (lambda: fr.glm([1, 2], [1, 2], "poisson", "logit"), "link of the poisson family"),
        (lambda: fr.glm([1, 2], [1, 2], "poisson", offset=[1, 2, 3]), "offset has shape"),
        (lambda: fr.logistic([1, 2, 3], ["a", "b", "c"]), "two labels, not 3"),
        (lambda: fr.logistic([1, 2], [0, 1], window=2), "no option 'window'"),
        (lambda: fr.logistic([1, 2, 3], [0, 1, 0], weights=[1, -1, 1]), "not be negative"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_boolean_response_keeps_float32():
    X, y, _ = sample(LOGIT)
    assert fr.logistic(X.astype(np.float32), y > 0).coef.dtype == np.float32
    assert fr.logistic(None, y > 0).coef.dtype == np.float64
