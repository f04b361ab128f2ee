"""Logistic and Poisson regression, against a jitted Newton loop, polars-ds and statsmodels."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import statsmodels.api as sm
from jax.scipy.linalg import cho_factor, cho_solve
from numpy.testing import assert_allclose

import fastreg as fr


def sample(fits, rows, predictors, family="binomial"):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((fits, rows, predictors))
    eta = X @ np.linspace(0.5, -0.5, predictors)
    y = rng.poisson(np.exp(eta)) if family == "poisson" else rng.logistic(size=eta.shape) < eta
    return X, y.astype(float)


def newton(mean, variance):
    """Coefficients only, from zero, with no safeguard."""

    def fit(design, y):
        def improve(carry):
            mu = mean(design @ carry[0])
            information = cho_factor((design.T * variance(mu)) @ design)
            change = cho_solve(information, (y - mu) @ design)
            return carry[0] + change, jnp.abs(change).max()

        start = jnp.zeros(design.shape[1]), 1.0
        return jax.lax.while_loop(lambda carry: carry[1] > 1e-8, improve, start)[0]

    return jax.jit(jax.vmap(fit))


NEWTON = {
    "binomial": newton(jax.nn.sigmoid, lambda mu: mu * (1 - mu)),
    "poisson": newton(jnp.exp, lambda mu: mu),
}


@pytest.mark.parametrize(
    ("family", "shape"),
    [
        ("binomial", (50_000, 100, 4)),
        ("binomial", (20_000, 77, 1)),
        ("binomial", (2_000, 900, 11)),
        ("poisson", (50_000, 100, 4)),
    ],
)
def test_against_newton(race, family, shape):
    X, y = sample(*shape, family)
    given = jnp.concat([jnp.ones((*y.shape, 1)), X], axis=-1), jnp.asarray(y)
    peer = NEWTON[family](*given)
    coef = race(
        lambda: fr.glm(X, y, family).coef,
        {"JAX Newton": lambda: NEWTON[family](*given).block_until_ready()},
        rounds=3,
    )
    assert_allclose(coef, peer, atol=1e-7)


def test_one_fit_in_a_hundred_separated(race):
    X, y = sample(100_000, 100, 4)
    spoilt = y.copy()
    spoilt[::200] = X[::200, :, 0] > 0
    X[100::200, :, 0] = X[100::200, :, 0] > 1  # quasi-complete, which takes longer to prove
    spoilt[100::200] = np.maximum(y[100::200], X[100::200, :, 0])
    fit = race(lambda: fr.logistic(X, spoilt), others={"none": lambda: fr.logistic(X, y)})
    assert (fit.status[::100] == fr.Status.SEPARATED).all()


@pytest.mark.parametrize("rows", [100, 1_000_000])
def test_one_fit(race, rows):
    (X,), (y,) = sample(1, rows, 4)
    design = sm.add_constant(X)

    def peer():
        return sm.Logit(y, design).fit(disp=False).bse

    assert_allclose(race(lambda: fr.logistic(X, y).stderr, {"statsmodels": peer}), peer(), 1e-6)
