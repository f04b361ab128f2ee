"""Windows on CUDA and on JAX give what they give on NumPy."""

import emulator
import numpy as np
import pytest
from differences import along, directions
from oracles import assert_close, gaussian

import fastreg as fr
from fastreg.core.arrays import to_host

ROWS = 1500
KEYS = np.random.default_rng(0).integers(2, size=ROWS)
DAYS = np.random.default_rng(1).integers(400, size=ROWS).astype("M8[D]")


def two_series(rows):
    X, y = gaussian(2, rows, 1)
    y[0, 20:23] = y[1, rows // 2 : rows // 2 + rows // 8] = np.nan
    return X, y


@pytest.mark.parametrize(
    ("layout", "engine"),
    [
        ({"window": 100}, "auto"),
        ({"window": "expanding", "gap": 2}, "auto"),
        ({"window": "30d", "by": KEYS, "time": DAYS}, "auto"),
        ({"window": "30d", "by": KEYS, "time": DAYS}, "portable"),
        ({"halflife": 5}, "auto"),
    ],
    ids=["counted", "expanding", "duration", "portable", "decaying"],
)
def test_cuda(layout, engine):
    X, y = two_series(ROWS)
    y[0, 1000:] = 0.1 * X[0, 1000:, 0]  # all but exact: the wide steps run too
    expected = fr.ols(X, y, min_rows=4, **layout)
    with emulator.installed() as cupy:
        fit = fr.ols(cupy.asarray(X), cupy.asarray(y), min_rows=4, engine=engine, **layout)
        np.testing.assert_array_equal(to_host(fit.status), expected.status)
        assert_close(to_host(fit.coef), expected.coef, rtol=1e-8)
        assert_close(to_host(fit.stderr), expected.stderr, rtol=1e-8)


def test_host_arrays_through_the_gpu():
    X, y = two_series(300)
    with emulator.installed():
        coef = fr.ols(X, y, window=100, device="gpu").coef
    assert_close(coef, fr.ols(X, y, window=100).coef)


@pytest.mark.parametrize(
    "layout",
    [{"window": "300d", "by": KEYS[:60], "time": DAYS[:60]}, {"halflife": 4, "gap": 1}],
    ids=["duration", "decaying"],
)
def test_jax_jit_and_grad(layout):
    jax = pytest.importorskip("jax")
    arrays = (*two_series(60), np.random.default_rng(2).uniform(0.5, 2, (2, 60)))

    def loss(X, y, weights):
        fit = fr.ols(X, y, weights=weights, min_rows=6, **layout)
        xp = X.__array_namespace__()
        return xp.nansum(fit.coef) + xp.nansum(fit.stderr)

    value, gradient = jax.jit(jax.value_and_grad(loss, (0, 1, 2)))(*arrays)
    direction = directions(arrays)
    assert_close(value, loss(*arrays))
    slope = sum(np.vdot(*pair) for pair in zip(gradient, direction, strict=True))
    assert_close(slope, along(loss, arrays, direction), rtol=1e-6)


def test_jax_vmap_without_x64():
    jax = pytest.importorskip("jax")
    X, y = (array.astype(np.float32) for array in two_series(200))
    with jax.enable_x64(False):
        stderr = jax.vmap(lambda X, y: fr.ols(X, y, window=50, halflife=9).stderr)(X, y)
    assert_close(stderr, fr.ols(X, y, window=50, halflife=9).stderr, rtol=1e-5)
