"""`curve_fit` against optimistix and SciPy."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optimistix
import pytest
from scipy import optimize

import fastreg as fr

START = [1.0, 1.0, 0.0]
AT_ONCE = 50  # optimistix is fastest on small batches, as each waits for its slowest fit


def decay(x, a, b, c):
    return a * np.exp(-b * x) + c


def decays(fits, rows=32):
    rng = np.random.default_rng(0)
    x = np.linspace(0, 4, rows)
    a, b, c = rng.uniform([1, 0.5, 0], [3, 2, 1], (fits, 3)).T[..., None]
    return x, decay(x, a, b, c) + 0.05 * rng.normal(size=(fits, rows))


def by_optimistix(x, y):
    """Coefficients only, to a looser tolerance than ours."""

    def residuals(p, _):
        return p[0] * jnp.exp(-p[1] * x) + p[2] - y

    solver = optimistix.LevenbergMarquardt(rtol=1e-6, atol=1e-6)
    return optimistix.least_squares(residuals, solver, jnp.array(START), throw=False).value


@pytest.mark.parametrize("shared", [True, False])
def test_decay(race, shared):
    x, y = decays(50_000)
    own_x = np.tile(x, (len(y), 1))
    peer = jax.jit(lambda x, y: jax.lax.map(partial(by_optimistix, x), y, batch_size=AT_ONCE))
    on_device = jax.device_put((x, y))
    expected = peer(*on_device)
    fit = race(
        lambda: fr.curve_fit(decay, x if shared else own_x, y, START),
        {"optimistix": lambda: peer(*on_device).block_until_ready()},
        rounds=2,
    )
    assert fit.ok.all()
    np.testing.assert_allclose(fit.coef, expected, atol=1e-4)


@pytest.mark.parametrize(("fits", "rows"), [(1, 32), (1, 1_000_000), (1_000, 32)])
def test_against_scipy(race, fits, rows):
    x, y = decays(fits, rows)
    fit = race(
        lambda: fr.curve_fit(decay, x, y, START),
        {"SciPy": lambda: [optimize.curve_fit(decay, x, row, START) for row in y]},
    )
    np.testing.assert_allclose(fit.coef[0], optimize.curve_fit(decay, x, y[0], START)[0], rtol=1e-4)


@pytest.mark.parametrize("convert", [np.asarray, float], ids=["broadcasts", "scalars"])
def test_finite_differences(race, convert):
    def opaque(x, a, b, c):
        return decay(x, a, b, convert(c))

    x, y = decays(1_000)
    fit = race(
        lambda: fr.curve_fit(opaque, x, y, START),
        {"SciPy": lambda: [optimize.curve_fit(opaque, x, row, START) for row in y]},
        rounds=3,
    )
    assert fit.ok.all()
