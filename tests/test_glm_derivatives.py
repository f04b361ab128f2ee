"""Derivatives of generalised linear models, against finite differences of NumPy fits."""

import jax
import numpy as np
import pytest
from differences import along, directions
from numpy.testing import assert_allclose
from scipy.special import expit

import fastreg as fr

FIELDS = ("coef", "stderr", "deviance", "null_deviance", "loglik", "pearson_chi2", "cov")
CASES = {
    "probit": ("binomial", "probit", {"cov_type": "HC1"}),
    "gamma": ("gamma", "log", {"weight_type": "frequency"}),
}


def problem():
    """X, y in (0, 1), weights and offsets. The last fit has no rows."""
    rng = np.random.default_rng(0)
    X, (weights, offset) = rng.normal(size=(3, 14, 1)), rng.uniform(1, 3, (2, 3, 14))
    y = expit(X[..., 0] + rng.normal(size=(3, 14)) / 2)
    X[0, 2] = y[2] = np.nan
    return X, y, weights, offset / 5


def outputs(xp, family, link, options):
    def flat(X, y, weights, offset):
        fit = fr.glm(X, y, family, link, offset, weights=weights, **options)
        values = [fit.predict(X[1], offset=offset), *(getattr(fit, name) for name in FIELDS)]
        return xp.concat([value[:2].reshape(-1) for value in values])

    return flat


@pytest.mark.parametrize("case", CASES)
def test_jax_jvp(case):
    arrays = problem()
    direction = directions(arrays)
    tangent = jax.jit(lambda *a: jax.jvp(outputs(jax.numpy, *CASES[case]), a, direction)[1])
    expected = along(outputs(np, *CASES[case]), arrays, direction, step=1e-4)
    assert_allclose(tangent(*arrays), expected, 1e-6, 1e-8)


def test_jax_gradient_under_vmap_passes_over_failed_fits():
    x = np.array([[0, 1, 2, 3, np.nan], [0, 1, 2, 3, 4]], float)
    y = np.array([[0, 1, 0, 1, 1], [0, 0, 1, 1, 1]], float)

    def slope(x, y):
        return jax.numpy.nan_to_num(fr.logistic(x, y).coef[1])

    gradient = jax.jit(jax.vmap(jax.grad(slope)))(x, y)
    expected = [along(lambda x: fr.logistic(x, y[0]).coef[1], x[:1], [e]) for e in np.eye(5)]
    assert_allclose(gradient, [expected, np.zeros(5)], atol=1e-8)


def test_torch_first_and_second_derivatives():
    torch = pytest.importorskip("torch")
    arrays, case = problem(), ("poisson", "log", {"intercept": False})
    direction, step = directions(arrays), torch.zeros((), dtype=torch.float64, requires_grad=True)
    moved = [
        torch.tensor(a) + step * torch.tensor(d) for a, d in zip(arrays, direction, strict=True)
    ]
    value = outputs(torch, *case)(*moved).sum()
    for order in (1, 2):
        (value,) = torch.autograd.grad(value, step, create_graph=True)
        expected = along(outputs(np, *case), arrays, direction, order).sum()
        assert_allclose(value.item(), expected, 1e-5)
