"""Generalised linear models on hard data, against a linear programme, mpmath and invariances."""

import mpmath
import numpy as np
import pytest
import statsmodels.api as sm
from families import GAMMA, INVERSE, LOGIT, ORACLES, POISSON, PROBIT, oracle, sample
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats

import fastreg as fr
from fastreg import Status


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


@pytest.mark.parametrize(("kind", "offsets", "weights"), [(LOGIT, 0, 4), (POISSON, 40, 0)])
def test_rows_far_on_the_wrong_side_are_no_separation(kind, offsets, weights):
    X, y, _ = sample(kind, fits=150, rows=14)
    offset, log_weight = np.random.default_rng(1).normal(size=(2, *y.shape))
    fit = fr.glm(X, y, *kind, offsets * offset, weights=np.exp(weights * log_weight))
    assert np.isfinite(fit.null_deviance[fit.ok]).all()
    for i in np.flatnonzero(~fit.ok):
        assert fit.status[i] == Status.SEPARATED
        assert is_separated(X[i], y[i], np.inf if kind == POISSON else 1)


@pytest.mark.parametrize("kind", [LOGIT, PROBIT, POISSON, GAMMA])
def test_a_steep_offset_only_moves_its_coefficient(kind):
    (X, *_), (y, *_), _ = sample(kind)
    plain, fit = (fr.glm(X, y, *kind, slope * X[:, 0], engine="portable") for slope in (0, 200))
    assert_allclose(fit.coef, plain.coef - [0, 200, 0], 1e-9)
    assert fit.null_deviance > plain.null_deviance


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_the_units_of_x_do_not_matter(unit):
    X, y, _ = sample(LOGIT)
    plain, fit = (fr.logistic(x, y, engine="portable") for x in (X, X * unit))
    assert_allclose(fit.tvalue, plain.tvalue, 1e-9)


def test_the_units_of_a_gamma_response_do_not_matter():
    X, y, _ = sample(INVERSE)
    y[:, 0] = 1e-40  # as a small shape gives
    plain, fit = (fr.glm(X, y * unit, "gamma", engine="portable") for unit in (1, 1e-100))
    assert plain.ok.all()
    assert_allclose(fit.tvalue, plain.tvalue, 1e-9)


@pytest.mark.parametrize("kind", ORACLES)
def test_a_precise_response_keeps_its_likelihood_ratio(kind):
    """With so little noise, every model is least squares."""
    (X, *_), _, _ = sample(kind)
    y = 0.3 + 1e-7 * np.random.default_rng(1).normal(size=len(X))
    fit = fr.glm(X, y, *kind, weights=np.full_like(y, 1e14), engine="portable")
    linear = fr.ols(X, y)
    assert_allclose(fit.deviance, 1e14 * linear.rss / ORACLES[kind].variance(0.3), 1e-5)
    assert_allclose(fit.r2, linear.r2, 1e-4)


def test_a_mean_that_underflows_keeps_its_deviance():
    x, y = np.array([0, 1, -100.0]), np.array([1e9, 1e15, 1])
    fit = fr.glm(x, y, "poisson", engine="portable")
    eta = fit.predict(x, scale="link")
    assert eta[2] < -1000
    assert_allclose(fit.deviance, 2 * (np.log(y[2]) - eta[2] - 1), 1e-6)


@pytest.mark.parametrize("kind", [INVERSE, GAMMA])
def test_a_constant_response_shows_no_effect(kind):
    X, y, _ = sample(kind, fits=20)
    fit = fr.glm(X, y[:, :1] + 0 * y, *kind, engine="portable")
    assert fit.ok.all()
    assert not np.any([fit.coef[:, 1], fit.stderr[:, 1], fit.deviance, fit.dispersion])
    assert np.isnan([fit.r2, fit.pvalue[:, 1], fit.lr_pvalue]).all()
