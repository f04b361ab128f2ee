"""Generalised linear models, against statsmodels, closed forms and a linear programme."""

import warnings
from copy import copy

import mpmath
import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, special, stats

import fastreg as fr
from fastreg import Status

LINKS = sm.families.links
ORACLES = {
    ("binomial", "logit"): sm.families.Binomial(),
    ("binomial", "probit"): sm.families.Binomial(LINKS.Probit()),
    ("poisson", "log"): sm.families.Poisson(),
    ("gamma", "inverse"): sm.families.Gamma(),
    ("gamma", "log"): sm.families.Gamma(LINKS.Log()),
}
LOGIT, PROBIT, POISSON, INVERSE, GAMMA = ORACLES


def sample(kind, fits=3, rows=60, predictors=2, seed=0):
    """X, y and an offset."""
    rng = np.random.default_rng(seed)
    X, offset = rng.normal(size=(fits, rows, predictors)), rng.uniform(0, 0.5, (fits, rows))
    eta = X @ np.linspace(0.6, -0.4, predictors) + offset
    mean = ORACLES[kind].link.inverse(eta + 5 * (kind == INVERSE))
    draw = {"binomial": lambda m: rng.binomial(1, m), "poisson": rng.poisson}
    y = draw.get(kind[0], lambda m: rng.gamma(3, m / 3))(mean)
    return X, y.astype(float), offset


def oracle(kind, X, y, intercept=True, fit=None, **options):
    with warnings.catch_warnings(action="ignore"):
        design = sm.add_constant(X) if intercept else X
        return sm.GLM(y, design, copy(ORACLES[kind]), **options).fit(
            tol=1e-14, maxiter=300, **fit or {}
        )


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


def is_separated(X, y, upper):
    """Whether some direction takes rows towards a boundary, and none away."""
    design = sm.add_constant(X, has_constant="add")
    sign = np.where(y == 0, -1.0, np.where(y == upper, 1.0, 0.0))
    signed, tied = design * sign[:, None], design[sign == 0]
    best = optimize.linprog(-signed.sum(0), -signed, 0 * y, tied, 0 * tied[:, 0], bounds=(-1, 1))
    return best.fun < -1e-7


@pytest.mark.parametrize("kind", [LOGIT, PROBIT, POISSON])
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_separation_is_what_a_linear_programme_finds(kind, dtype):
    X, y, _ = sample(kind, fits=120, rows=7 if kind == POISSON else 11, seed=3)
    X[::2] = np.round(X[::2])  # ties make it quasi-complete
    y = y * (np.random.default_rng(0).random(y.shape) < 0.5) if kind == POISSON else y
    X, y = X.astype(dtype), y.astype(dtype)
    expected = [
        is_separated(*fit, np.inf if kind == POISSON else 1) for fit in zip(X, y, strict=True)
    ]
    fit = fr.glm(X, y, *kind)
    assert 10 < sum(expected) < 110
    assert_array_equal(fit.status == Status.SEPARATED, expected)
    assert not (fit.status == Status.NOT_CONVERGED).any()
    assert np.isnan(fit.coef[expected]).all()


def test_bad_fits_harm_no_other(engine):
    x = np.array(
        [[-2, -1, 1, 2], [0, 0, 1, 1], *[[0, 1, 2, 3]] * 5, [2, 2, 2, 2], [0, np.inf, 1, 2]]
    )
    y = np.array(
        [[0, 0, 1, 1], [0, 1, 1, 1], [1] * 4, [0, 2, 0, 1], [np.nan] * 3 + [1], [np.nan] * 4]
    )
    y = np.r_[y, [[0, 1, 0, 1]] * 3]
    fit = fr.logistic(x[..., None], y, engine=engine)
    names = ["SEPARATED"] * 3 + ["NONFINITE"] + ["TOO_FEW_ROWS"] * 2
    assert [Status(s).name for s in fit.status] == [*names, "OK", "RANK_DEFICIENT", "NONFINITE"]
    assert_allclose(fit.coef[6], oracle(LOGIT, x[6], y[6]).params, 1e-9)
    assert_allclose([*fit.coef[7], *fit.stderr[7]], [0, np.nan, 1, np.nan], atol=1e-12)
    assert np.isnan(fit.deviance[:6]).all()
    assert "no estimate is finite" in fit.summary()


def exact(design, y, start):
    """Logistic coefficients and standard errors, by Newton's method on 60 digits."""
    with mpmath.workdps(60):
        Z, coef = mpmath.matrix(design.tolist()), mpmath.matrix(start.tolist())
        for _ in range(6):
            mean = [1 / (1 + mpmath.exp(-eta)) for eta in Z * coef]
            cov = (Z.T * mpmath.diag([m * (1 - m) for m in mean]) * Z) ** -1
            coef += cov * Z.T * (mpmath.matrix(y.tolist()) - mpmath.matrix(mean))
        return np.array([[coef[j], mpmath.sqrt(cov[j, j])] for j in range(len(coef))], float).T


def hard_designs():
    rng = np.random.default_rng(0)
    year, u, v = np.arange(1990.0, 2020), *rng.normal(size=(2, 30))
    coin = rng.binomial(1, 0.5, 30)
    gap = np.r_[-1e6 * (1 + u[:13] ** 2), -2, -1, 1, 2, 1e6 * (1 + u[17:] ** 2)]
    mostly = np.r_[[0] * 13, 0, 1, 0, 1, [1] * 13]
    return {
        "offset": (np.c_[u + 1.7e9, v * 1e-9], coin),
        "powers": (np.c_[year**2, year**2 + year / 1e3], coin),
        "collinear": (np.c_[u, u + 1e-9 * v], coin),
        "strong": (np.c_[gap + 5e5, v], mostly),
        "strong on a diagonal": (np.c_[gap + 1e6 * v, 1e6 * v], mostly),
    }


@pytest.mark.parametrize("name", hard_designs())
def test_hard_designs_and_strong_effects_keep_their_digits(name, engine):
    X, y = hard_designs()[name]
    fit = fr.logistic(X, y, engine=engine)
    assert fit.ok
    coef, stderr = exact(sm.add_constant(X), y, fit.coef)
    assert_allclose(fit.coef, coef, 1e-8)
    assert_allclose(fit.stderr, stderr, 1e-6)


def test_an_aliased_column_leaves_the_reduced_model():
    (X, *_), (y, *_), _ = sample(POISSON)
    fit = fr.glm(np.c_[X[:, 0], 0.3 * X[:, 0] + 1, X[:, 1]], y, "poisson", engine="portable")
    reference = oracle(POISSON, X, y)
    assert fit.status == Status.RANK_DEFICIENT
    assert_allclose(fit.coef, np.insert(reference.params, 2, np.nan), 1e-9)
    assert_allclose([fit.aic, fit.df_resid], [reference.aic, reference.df_resid])


def test_a_wild_first_guess_is_halved():
    x = np.r_[np.linspace(0, 1, 20), 60.0]
    y = np.r_[np.round(np.exp(12 * x[:-1])), 0]
    fit = fr.glm(x, y, "poisson")
    assert fit.ok
    score = sm.add_constant(x).T @ (y - fit.predict(x))
    assert_allclose(score, 0, atol=1e-9 * y.sum())
    assert fr.glm(x, y, "poisson", max_iterations=2).status == Status.NOT_CONVERGED


@pytest.mark.parametrize("kind", [INVERSE, GAMMA])
def test_a_gamma_model_far_from_the_truth_converges(kind):
    rng = np.random.default_rng(0)
    X, offset = rng.standard_cauchy((60, 40, 2)), rng.normal(0, 2, (60, 40))
    y = rng.gamma(0.3, np.exp(np.clip(X @ [1, -0.5], -8, 8)))
    fit = fr.glm(X, y, *kind, offset)
    assert fit.ok.all()
    mean = fit.predict(X, offset=offset)
    score = y - mean if kind == INVERSE else y / mean - 1
    assert_allclose(
        np.vecdot(score, X[..., 0]) / np.vecdot(abs(score), abs(X[..., 0])), 0, atol=1e-8
    )


def test_huge_counts_keep_their_deviance():
    y = 1e12 + np.array([-1e6, 1e6, 0, 0])
    fit = fr.glm([0, 0, 1, 1], y, "poisson")
    assert_allclose([fit.deviance, fit.pearson_chi2], 2, 1e-3)
    assert_allclose(fit.loglik, stats.norm.logpdf(y, 1e12, 1e6).sum(), 1e-5)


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
