"""Stacked arrays and shared designs on the CPU. Shapes are fits x rows x predictors."""

import numpy as np
import pytest
import statsmodels.api as sm
from peers import numba_loop, read_once, shared_qr, stacked_peers, with_constant
from scipy.special import stdtr

import fastreg as fr

SHAPES = [
    (2_000_000, 16, 1),
    (1_000_000, 32, 4),
    (200_000, 64, 8),
    (30_000, 250, 16),
    (4000, 500, 48),
]


def problem(fits, rows, predictors, noise=1.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((fits, rows, predictors))
    return X, X @ rng.standard_normal(predictors) + noise * rng.standard_normal((fits, rows))


def estimates(*arguments, **options):
    fit = fr.ols(*arguments, **options)
    return fit.coef, fit.stderr


def with_gaps(y):
    return np.where(np.random.default_rng(1).random(y.shape) < 0.05, np.nan, y)


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_stacked(race, shape):
    X, y = problem(*shape)
    peers = stacked_peers(X, y)
    coef, _ = race(lambda: estimates(X, y), peers, {"one read": lambda: read_once(X, y)}, rounds=4)
    np.testing.assert_allclose(coef, peers["Numba"](), atol=1e-9)


@pytest.mark.parametrize("shape", SHAPES[:3], ids=str)
@pytest.mark.parametrize("variant", ["odd sizes", "weights", "5% NaN"])
def test_variant(race, shape, variant):
    X, y = problem(*shape)
    arguments, weights = (X, y), None
    if variant == "odd sizes":
        arguments = X[1:, 1:].copy(), y[1:, 1:].copy()
    elif variant == "weights":
        weights = np.random.default_rng(1).uniform(0.5, 2, y.shape)
    else:
        arguments = X, with_gaps(y)
    coef, _ = race(
        lambda: estimates(*arguments, weights=weights), others={"plain": lambda: estimates(X, y)}
    )
    assert np.isfinite(coef).all()


def test_pvalues(race):
    X, y = problem(*SHAPES[1])
    design, t = with_constant(X), -np.abs(fr.ols(X, y).tvalue)
    peer = {"Numba and stdtr": lambda: (numba_loop(design, y), 2 * stdtr(27, t))}
    np.testing.assert_allclose(race(lambda: fr.ols(X, y).pvalue, peer, rounds=3), 2 * stdtr(27, t))


def test_shared_design(race):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((100, 5)), rng.standard_normal((500_000, 100))
    design = with_constant(X)
    coef, _ = race(
        lambda: estimates(X, Y),
        {"QR": lambda: shared_qr(design, Y)},
        {"one read": lambda: read_once(Y)},
    )
    np.testing.assert_allclose(coef, shared_qr(design, Y)[0], atol=1e-12)


def test_shared_design_with_gaps(race):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((100, 5)), rng.standard_normal((500_000, 100))
    gappy = with_gaps(Y)
    coef, _ = race(lambda: estimates(X, gappy), others={"complete data": lambda: estimates(X, Y)})
    assert np.isfinite(coef).all()


def test_every_fit_wide(race):
    X, y = problem(*SHAPES[1], noise=1e-8)
    _, stderr = race(lambda: estimates(X, y), {"JAX": stacked_peers(X, y)["JAX"]}, rounds=3)
    assert 1e-9 < np.median(stderr) < 3e-9


def test_one_long_fit(race):
    X, y = (array[0] for array in problem(1, 10_000_000, 8))
    design = with_constant(X)
    coef, _ = race(lambda: estimates(X, y), {"lstsq": lambda: np.linalg.lstsq(design, y)}, rounds=2)
    np.testing.assert_allclose(coef, np.linalg.lstsq(design, y)[0], atol=1e-12)


def test_a_thousand_single_fits(race):
    X, y = problem(1000, 32, 4)
    design = with_constant(X)

    def statsmodels():
        return [
            (fit.params, fit.bse)
            for fit in (sm.OLS(*pair).fit() for pair in zip(y, design, strict=True))
        ]

    ours = race(lambda: list(map(estimates, X, y)), {"statsmodels": statsmodels})
    np.testing.assert_allclose(ours, statsmodels())
