"""`curve_fit` under JAX's transformations and PyTorch's autograd."""

from functools import partial

import numpy as np
import pytest
from curves import HINGE_START, START, decay, decays, hinge, hinges, opaque_decay
from numpy.testing import assert_allclose

import fastreg as fr

jax = pytest.importorskip("jax")
jnp = jax.numpy


def hill_loss(x, y, weights, bottom, most):
    """With a dose of zero, a missing row, a failed fit, a closure, and a bound that holds."""

    def hill(x, top, half, slope):
        return bottom + top / (1 + (x / half) ** slope)

    fit = fr.curve_fit(hill, x, y, [1, 1, 1], (0, [9, 9, most]), weights=weights)
    return (fit.coef.sum(-1) + fit.stderr.sum(-1) + fit.rss + fit.r2 + fit.predict(x).sum(-1))[
        :2
    ].sum()


def hill_inputs():
    rng = np.random.default_rng(0)
    x = np.array([0, 0.1, 0.3, 0.6, 1, 2, 3, 10])
    y = 0.3 + 2 / (1 + x ** np.array([[0.8], [3], [1]])) + 0.1 * rng.normal(size=(3, 8))
    y[0, 2], y[2, 1] = np.nan, np.inf
    inputs = x, y, rng.uniform(1, 2, 8), np.array(0.3), np.array(1.5)
    directions = [rng.normal(size=a.shape) * (a != 0) for a in inputs]
    ends = [
        hill_loss(*(a + h * d for a, d in zip(inputs, directions, strict=True)))
        for h in (1e-5, -1e-5)
    ]
    return inputs, directions, (ends[0] - ends[1]) / 2e-5


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_gradients_match_differences(library):
    inputs, directions, expected = hill_inputs()
    if library == "jax":
        gradients = jax.jit(jax.grad(hill_loss, range(5)))(*inputs)
    else:
        torch = pytest.importorskip("torch")
        tensors = [torch.tensor(a, requires_grad=True) for a in inputs]
        gradients = torch.autograd.grad(hill_loss(*tensors), tensors)
    total = sum(np.vdot(np.asarray(g), d) for g, d in zip(gradients, directions, strict=True))
    assert_allclose(total, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("model", "engine"),
    [
        (lambda x, a, b, c: a * jnp.exp(-b * x) + c, "auto"),
        (opaque_decay, "auto"),
        (opaque_decay, "portable"),
    ],
)
def test_jit_of_vmap(model, engine):
    x, y = decays(3, 16)

    def one(x, y):
        fit = fr.curve_fit(model, x, y, lambda x, y: [y[0], 1, 0], engine=engine)
        return fit, fit.predict(x)

    fit, fitted = jax.jit(jax.vmap(one))(x, y)
    expected = fr.curve_fit(decay, x, y, START)
    assert_allclose(fit.coef, expected.coef, rtol=1e-7)
    assert_allclose(fitted, expected.predict(x), rtol=1e-7)


def test_jax_code_beyond_elementwise_arithmetic():
    x, y = decays(2, 16)
    x[0, 3] = np.nan

    def loss(model, y):
        fit = fr.curve_fit(model, x, y, [1.0, 0.0])
        return fit.coef.sum() + fit.predict(np.ones(3)).sum()

    def interpolated(x, a, c):
        return jnp.interp(x, jnp.array([0.0, 4.0]), jnp.array([c, c + 4 * a]))

    value, gradient = jax.jit(jax.value_and_grad(partial(loss, interpolated)))(y)
    line, direction = partial(loss, lambda x, a, b: a + b * x), np.cos(y)
    assert_allclose(value, line(y))
    assert_allclose(np.vdot(gradient, direction), line(direction))  # it is linear in y
    with pytest.raises(TypeError, match="must not close over a traced value"):
        jax.jit(lambda k, y: loss(lambda x, a, c: k * interpolated(x, a, c), y))(2.0, y)


def test_without_x64():
    x, y = decays(3, 16)
    with jax.enable_x64(False):
        fit = fr.curve_fit(lambda x, a, b, c: a * jnp.exp(-b * x) + c, jnp.asarray(x), y, START)
    assert fit.coef.dtype == np.float32
    assert_allclose(fit.coef, fr.curve_fit(decay, x, y, START).coef, rtol=1e-4)


def test_a_fit_on_a_kink_stays_there():
    torch = pytest.importorskip("torch")
    x, y = hinges(12)

    def loss(x, y):
        return fr.curve_fit(hinge, x, y, HINGE_START).coef.sum()

    assert "On a kink" in fr.curve_fit(hinge, x, y, HINGE_START).summary()
    tensors = [torch.tensor(a, requires_grad=True) for a in (x, y)]
    by_x, by_y = (g.numpy() for g in torch.autograd.grad(loss(*tensors), tensors))
    dx, dy = 1e-5 * np.cos(x), 1e-5 * np.cos(y)
    expected = (loss(x + dx, y + dy) - loss(x - dx, y - dy)) / 2
    assert_allclose(np.vdot(by_x, dx) + np.vdot(by_y, dy), expected, rtol=1e-3)
