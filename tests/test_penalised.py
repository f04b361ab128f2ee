"""Ridge, lasso, elastic net, PCR and PLS against scikit-learn and exact arithmetic."""

from fractions import Fraction
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import linear_model
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA

import fastreg as fr
from fastreg.models.penalised import lasso


def sample(fits, rows, predictors, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(fits, rows, predictors)) + rng.normal(size=(fits, rows, 1)) + 3
    slopes = rng.normal(size=(fits, predictors, 1)) * (np.arange(predictors)[:, None] % 3 != 1)
    return X, (X @ slopes)[..., 0] + rng.normal(size=(fits, rows)) + 5


def coef_of(estimator):
    return np.r_[[estimator.intercept_] * estimator.fit_intercept, estimator.coef_]


def sklearn_net(alpha, l1_ratio, **options):
    return linear_model.ElasticNet(alpha, l1_ratio=l1_ratio, tol=1e-13, max_iter=10**6, **options)


def sklearn_pcr(X, y, components):
    Z = (X - X.mean(axis=0)) / X.std(axis=0)
    pca = PCA(components, svd_solver="full").fit(Z)
    slopes = linear_model.LinearRegression().fit(pca.transform(Z), y).coef_ @ pca.components_
    return with_intercept(X, y, slopes / X.std(axis=0))


def sklearn_pls(X, y, components):
    return with_intercept(X, y, PLSRegression(components).fit(X, y).coef_[0])


def with_intercept(X, y, slopes):
    return np.r_[y.mean() - X.mean(axis=0) @ slopes, slopes]


def exact_ridge(X, y, alpha):
    rows = np.array([[Fraction(v) for v in row] for row in np.c_[np.ones(len(y)), X, y]])
    system = (rows.T @ rows)[:-1]
    for j in range(1, len(system)):
        system[j, j] += Fraction(alpha)
    for j in range(len(system)):
        pivot = system[j] / system[j, j]
        system = system - np.outer(system[:, j], pivot)
        system[j] = pivot
    residual = rows[:, -1] - rows[:, :-1] @ system[:, -1]
    return system[:, -1].astype(float), float(residual @ residual)


def gcv(X, y, alphas):
    U, singular, _ = np.linalg.svd(X - X.mean(axis=0), full_matrices=False)
    kept = singular**2 / (singular**2 + np.reshape(alphas, (-1, 1)))
    residual = y - y.mean() - (kept * (U.T @ (y - y.mean()))) @ U.T
    return (residual**2).sum(axis=1) / (len(y) - 1 - kept.sum(axis=1)) ** 2


def assert_is_lasso_minimum(X, y, alpha, fit):
    assert fit.ok
    pull, slopes = (X - X.mean(axis=0)).T @ fit.residuals(X, y) / len(y), fit.coef[1:]
    slack = 1e-7 * alpha + 1e-11 * X.std(axis=0) * y.std()
    assert np.all(np.abs(pull) <= alpha + slack)
    assert np.all((np.abs(pull - alpha * np.sign(slopes)) <= slack)[slopes != 0])


ORACLES = {
    "ridge": (2.0, lambda X, y: coef_of(linear_model.Ridge(2.0).fit(X, y))),
    "lasso": (0.2, lambda X, y: coef_of(sklearn_net(0.2, 1.0).fit(X, y))),
    "elastic_net": (0.2, lambda X, y: coef_of(sklearn_net(0.2, 0.5).fit(X, y))),
    "pcr": (2, lambda X, y: sklearn_pcr(X, y, 2)),
    "pls": (2, lambda X, y: sklearn_pls(X, y, 2)),
}


@pytest.mark.parametrize("model", ORACLES)
@pytest.mark.parametrize(
    ("shape", "engine"), [((30, 4), "auto"), ((40, 7), "portable"), ((9, 20), "portable")]
)
def test_agrees_with_scikit_learn(model, shape, engine):
    (setting, oracle), (X, y) = ORACLES[model], sample(3, *shape)
    fit = getattr(fr, model)(X, y, setting, engine=engine)
    assert fit.ok.all()
    assert_allclose(fit.coef, list(map(oracle, X, y)), rtol=1e-8, atol=1e-10)
    residuals = y - fit.coef[:, :1] - np.einsum("fnk,fk->fn", X, fit.coef[:, 1:])
    assert_allclose(fit.residuals(X, y), residuals, atol=1e-10)
    assert_allclose(fit.rss, (residuals**2).sum(axis=1), rtol=1e-9)
    assert_allclose(fit.r2, 1 - fit.rss / y.var(axis=1) / shape[0], rtol=1e-9)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("shape", "engine"), [((30, 4), "auto"), ((9, 20), "portable")])
def test_weights_and_gaps(intercept, shape, engine):
    (X,), (y,) = sample(1, *shape)
    weights, gappy = np.random.default_rng(1).uniform(0.2, 3, len(y)), np.r_[np.nan, y[1:]]
    options = {"weights": weights, "intercept": intercept, "engine": engine}
    ridge = fr.ridge(X, gappy, 2, **options)
    for fit, oracle in [
        (ridge, linear_model.Ridge(2, fit_intercept=intercept)),
        (
            fr.elastic_net(X, gappy, 0.1, 0.7, **options),
            sklearn_net(0.1, 0.7, fit_intercept=intercept),
        ),
    ]:
        assert_allclose(fit.coef, coef_of(oracle.fit(X[1:], y[1:], weights[1:])), rtol=1e-8)
        assert fit.nobs == len(y) - 1
    Z = (np.c_[np.ones(len(y)), X] * np.sqrt(weights)[:, None])[1:, 1 - intercept :]
    penalty = np.diag([0] * intercept + [2] * shape[1])
    assert_allclose(ridge.df, np.trace(Z @ np.linalg.solve(Z.T @ Z + penalty, Z.T)))


@pytest.mark.parametrize("model", ORACLES)
def test_frequency_weights_repeat_rows(model):
    (setting, oracle), ((X,), (y,)) = ORACLES[model], sample(1, 12, 4)
    counts = np.arange(12) % 4
    fit = getattr(fr, model)(X, y, setting, weights=counts, weight_type="frequency")
    assert_allclose(fit.coef, oracle(X.repeat(counts, axis=0), y.repeat(counts)), rtol=1e-8)


def test_ridge_by_hand():
    assert_allclose(fr.ridge([-1, 0, 1], [48, 50, 52], 2).coef, [50, 1])


@pytest.mark.parametrize(
    ("change", "alpha"),
    [
        (lambda X: X + 1.7e9, 1.0),
        (lambda X: X * [1e-9, 1, 1e9, 1e60], 1e-3),
        (lambda X: X[:, [0, 1, 1, 2]], 1e-12),
        (lambda X: np.c_[X[:, :3], X[:, 0] + X[:, 1]], 1e-9),
        (lambda X: np.c_[X[:, :3], np.full(8, 0.1)], 1e-9),
        (lambda X: np.c_[X, X**2, X**3], 1e-10),
        (lambda X: np.c_[X, X**2, X**3] * np.logspace(-8, 8, 12), 1.0),
        (lambda X: np.c_[X, X**2, X**3] * np.r_[1e5, np.ones(11)] + 1e6, 1.0),
        (lambda X: np.c_[X, X**2, X**3][[0, 0, 2, 3, 4, 5, 6, 7]], 1e-10),
    ],
    ids=["offset", "scales", "twins", "sum", "constant", "wide", "wide-scales", "large", "repeat"],
)
def test_ridge_on_hard_designs(change, alpha, engine):
    (X,), (y,) = sample(1, 8, 4)
    fit, (coef, rss) = (
        fr.ridge(change(X), y, alpha, engine=engine),
        exact_ridge(change(X), y, alpha),
    )
    assert fit.ok
    assert_allclose(fit.coef, coef, rtol=1e-9, atol=1e-300)
    assert_allclose(fit.rss, rss, rtol=1e-7)


def test_ridge_without_a_penalty_is_least_squares():
    (X,), (y,) = sample(1, 20, 3)
    X = X[:, [0, 1, 1, 2]]
    fit, expected = fr.ridge(X, y, 0), fr.ols(X, y)
    assert fit.status == fr.Status.RANK_DEFICIENT
    assert_allclose(fit.coef, expected.coef)
    assert_allclose(fit.predict(X), expected.predict(X))


def test_ridge_on_no_rows():
    assert fr.ridge(np.ones((0, 9)), [], 1, engine="portable").status == fr.Status.TOO_FEW_ROWS


def test_r2_is_centred_by_a_constant_column():
    (X,), (y,) = sample(1, 20, 3)
    fit = fr.ridge(np.c_[np.ones(20), X], y, 1e-12, intercept=False)
    assert_allclose(fit.r2, fr.ols(X, y).r2)


@pytest.mark.parametrize("shape", [(30, 1), (30, 4), (40, 7), (9, 20), (60, 16)])
@pytest.mark.parametrize("scales", [0, 4])
def test_gcv_finds_the_least_criterion(shape, scales):
    X, y = sample(12, *shape)
    X = X * np.logspace(-scales, scales, shape[1])
    engine = "auto" if shape[1] <= 4 else "portable"
    fit = fr.ridge(X, y, "gcv", engine=engine)
    assert fit.ok.all()
    assert_allclose(fit.coef, fr.ridge(X, y, fit.alpha, engine=engine).coef, rtol=1e-9)
    for one_X, one_y, alpha in zip(X, y, fit.alpha, strict=True):
        if shape[0] > shape[1] or (alpha > 1e-3 and not scales):  # or the oracle cancels
            least = gcv(one_X, one_y, np.logspace(-12 if scales else -3, 12, 2000)).min()
            assert gcv(one_X, one_y, alpha) <= least * (1 + 1e-6)


@pytest.mark.parametrize(("shape", "engine"), [((30, 4), "auto"), ((40, 7), "portable")])
def test_bic_agrees_with_scikit_learn(shape, engine):
    X, y = sample(10, *shape)
    fit = fr.lasso(X, y, "bic", engine=engine)
    oracles = [linear_model.LassoLarsIC("bic").fit(*pair) for pair in zip(X, y, strict=True)]
    assert_allclose(fit.alpha, [oracle.alpha_ for oracle in oracles], atol=1e-10)
    assert_allclose(fit.coef, list(map(coef_of, oracles)), atol=1e-10)
    assert_array_equal(fit.df, 1 + np.count_nonzero(fit.coef[:, 1:], axis=1))


def test_bic_of_the_elastic_net_is_near_the_least():
    X, y = sample(10, 30, 4)
    variance = fr.ols(X, y).sigma ** 2
    chosen, path = (
        fr.elastic_net(X, y, "bic"),
        fr.elastic_net(X, y, np.logspace(-5, 2, 400)[:, None]),
    )
    own, others = (fit.rss / variance + np.log(30) * fit.df for fit in (chosen, path))
    assert np.all(own < others.min(axis=0) + 1)
    assert_allclose(chosen.coef, fr.elastic_net(X, y, chosen.alpha).coef, atol=1e-10)


@pytest.mark.parametrize("alpha", [0, 1e-9, 1e-3, 0.3])
def test_lasso_reaches_the_minimum_on_hard_designs(alpha):
    X, y = sample(8, 12, 4)
    near = X[..., [0, 0, 1, 2]] + 1e-7 * X[..., [0, 3, 1, 2]]
    signs = np.sign(X - 3)  # ties between columns
    designs = [X[..., [0, 1, 1, 0]], near, X * [1e-6, 1, 1e3, 1e6], signs, X + 1e6]
    cases = [(design, y) for design in designs] + [(signs, np.round(y / 3)), (X[:, :3], y[:, :3])]
    for design, response in cases:
        fits = fr.lasso(design, response, alpha)
        assert fits.ok.all()
        if design is not near or alpha > 1e-6:  # there, the check itself cancels
            for case in zip(design, response, fits, strict=True):
                assert_is_lasso_minimum(*case[:2], alpha, case[2])
        if alpha == 0 and response.shape[1] > 4:
            assert_allclose(fits.rss, fr.ols(design, response).rss, rtol=1e-8)


def test_an_unfinished_search_is_a_status(monkeypatch):
    def hurried(*arguments, **options):
        plan = lasso.lasso_plan(*arguments, **options)
        return plan._replace(stages=tuple(stage._replace(repeat=1) for stage in plan.stages))

    monkeypatch.setattr("fastreg.api.penalised.lasso_plan", hurried)
    (X,), (y,) = sample(1, 40, 7)
    fit = fr.lasso(X, y, [1e-3, 1e3], engine="portable")
    assert_array_equal(fit.status, [fr.Status.NOT_CONVERGED, fr.Status.OK])
    assert np.isnan(fit.coef[0]).all()


@pytest.mark.parametrize(("name", "engine"), [("pcr", "portable"), ("pls", "auto")])
def test_components(name, engine):
    model = partial(getattr(fr, name), engine=engine)
    X, y = sample(5, 20, 4)
    near = X[..., [0, 0, 1, 2]] + 1e-6 * X[..., [0, 3, 1, 2]]
    assert_allclose(model(near, y, 4).coef, fr.ols(near, y).coef, rtol=1e-8)
    units = np.array([1e-40, 1, 1e3, 1e40])
    assert_allclose(model(X * units, y, 2).coef[:, 1:] * units, model(X, y, 2).coef[:, 1:])
    assert_allclose(model(X + 1e6, y, 2).coef[:, 1:], model(X, y, 2).coef[:, 1:], rtol=1e-7)

    degenerate = X[..., [0, 1, 1, 2]] * [1, 1, 1, 0] + 0.1
    fit, half = model(degenerate, y, 4), fr.ols(X[..., :2], y).coef[:, [1, 2, 2, 2]]
    assert fit.ok.all()
    assert_array_equal(fit.components, 2)
    assert_allclose(fit.coef[:, 1:], half * [1, 0.5, 0.5, 0], atol=1e-12)
