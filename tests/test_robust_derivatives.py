"""The derivatives of robust fits, against finite differences."""

import numpy as np
import pytest
from differences import along, directions
from oracles import assert_close
from test_robust import contaminated

import fastreg as fr


def problem():
    X, y = contaminated(fits=3, rows=24, predictors=1)
    X[1, 0] = y[2, 1:] = np.nan
    return X, y, np.random.default_rng(0).uniform(0.5, 2, y.shape)


def reported(xp, loss, X, y, weights):
    fit = fr.robust(X, y, loss, weights=weights)
    values = fit.coef, fit.stderr, fit.scale[..., None], fit.predict(np.ones((1, 1)))
    values = xp.concat(values, axis=-1)
    return xp.where(xp.isnan(values), 0.0, values)


def differences(loss, arrays, direction):
    return along(lambda *a: reported(np, loss, *a), arrays, direction, step=1e-5)


def test_jax_gradients_under_jit_and_vmap():
    jax = pytest.importorskip("jax")
    arrays = problem()
    direction = directions(arrays)
    gradient = jax.grad(lambda *a: reported(jax.numpy, "huber", *a).sum(), argnums=(0, 1, 2))
    gradients = jax.jit(jax.vmap(gradient))(*arrays)
    change = sum(np.sum(g * d) for g, d in zip(gradients, direction, strict=True))
    assert_close(change, differences("huber", arrays, direction).sum(), rtol=1e-6)


def test_torch_gradients():
    torch = pytest.importorskip("torch")
    xp = pytest.importorskip("array_api_compat.torch")
    arrays = problem()
    direction = directions(arrays)
    tensors = [torch.tensor(a, requires_grad=True) for a in arrays]
    reported(xp, "bisquare", *tensors).sum().backward()
    change = sum(np.sum(t.grad.numpy() * d) for t, d in zip(tensors, direction, strict=True))
    assert_close(change, differences("bisquare", arrays, direction).sum(), rtol=1e-6)


def test_at_a_scale_of_zero_only_the_rows_on_the_fit_count():
    torch = pytest.importorskip("torch")
    y = torch.tensor([1.0, 3, 5, 7, 500, 11, 13, 15, 17], dtype=torch.float64, requires_grad=True)
    fit = fr.robust(torch.arange(9.0, dtype=torch.float64), y, "bisquare")
    (fit.coef[1] + fit.scale + fit.stderr.sum()).backward()
    assert_close(y.grad.numpy(), np.arange(-4, 5) / 60)
