"""Selection and the estimated transforms, beside `ols` and loops over their peers."""

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import optimize, signal, special

import fastreg as fr

LOOPED = 200  # fits in a peer's loop, which is too slow for all of them


def stacked(predictors, fits=100_000):
    """Every other predictor matters."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((fits, 100, predictors))
    return X, X[..., ::2].sum(axis=-1), rng.standard_normal((fits, 100))


@pytest.mark.parametrize(
    ("model", "options"),
    [("stepwise", {}), ("stepwise", {"direction": "backward"}), ("best_subset", {})],
    ids=["stepwise", "backward", "best_subset"],
)
def test_ten_predictors(race, model, options):
    X, mean, noise = stacked(10)
    y, search = mean + noise, getattr(fr, model)
    fit = race(lambda: search(X, y, **options), others={"ols": lambda: fr.ols(X, y)}, rounds=3)
    assert fit.selected[:, ::2].all()


def test_twenty_predictors(race):
    X, mean, noise = stacked(20, fits=100)
    y = mean + noise
    fit = race(
        lambda: fr.best_subset(X, y), others={"stepwise": lambda: fr.stepwise(X, y)}, rounds=2
    )
    assert (fit.bic <= fr.stepwise(X, y, criterion="bic").bic + 1e-9).all()


@pytest.mark.parametrize("gaps", [False, True], ids=["complete", "gaps"])
def test_prais_winsten(race, gaps):
    X, mean, noise = stacked(4, fits=2000)
    y = mean + signal.lfilter([1], [1, -0.6], noise)
    y[:, 50] = np.nan if gaps else y[:, 50]

    def loop():
        for own, response in zip(X[:LOOPED], y, strict=False):
            sm.GLSAR(response, sm.add_constant(own), missing="drop").iterative_fit(50)

    fit = race(lambda: fr.prais_winsten(X, y), others={f"{LOOPED} by GLSAR": loop}, rounds=3)
    assert abs(fit.rho.mean() - 0.6) < 0.05


def test_boxcox(race):
    X, mean, noise = stacked(4, fits=20_000)
    y, powers = np.exp(0.3 * (mean + noise)), []

    def loop():
        for own, response in zip(X[:LOOPED], y, strict=False):
            basis = np.linalg.qr(sm.add_constant(own))[0]
            relative = response / np.exp(np.log(response).mean())

            def rss(power, basis=basis, relative=relative):
                z = special.boxcox(relative, power)
                return z @ z - np.sum((z @ basis) ** 2)

            powers.append(optimize.minimize_scalar(rss, bounds=(-5, 5)).x)

    fit = race(lambda: fr.boxcox(X, y), others={f"{LOOPED} by SciPy": loop}, rounds=3)
    np.testing.assert_allclose(fit.power[:LOOPED], powers[:LOOPED], atol=1e-4)
