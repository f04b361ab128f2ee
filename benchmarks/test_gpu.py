"""Fits on a GPU, against batched CuPy, JAX and PyTorch. Shapes are fits x rows x predictors."""

import os

import numpy as np
import pytest
from peers import jax_cholesky

import fastreg as fr

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
cupy = pytest.importorskip("cupy")
jax = pytest.importorskip("jax")
torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not cupy.cuda.is_available(), reason="needs a GPU")

TARGET = (10_000_000, 32, 4)
SHAPES = [TARGET, (20_000_000, 16, 1), (1_000_000, 64, 8), (100_000, 250, 16), (8, 5_000_000, 4)]


@pytest.fixture(autouse=True)
def empty_pools():
    yield
    cupy.get_default_memory_pool().free_all_blocks()
    torch.cuda.empty_cache()


def problem(fits, rows, predictors):
    if 5 * 8 * fits * rows * (predictors + 1) > cupy.cuda.Device().mem_info[1]:
        pytest.skip("the peers would not fit on this card")
    rng = cupy.random.default_rng(0)
    X = rng.standard_normal((fits, rows, predictors))
    return X, X.sum(axis=-1) + rng.standard_normal((fits, rows))


def finished(call):
    """The call, made to wait for all of the card's work."""

    def wait():
        result = jax.block_until_ready(call())
        cupy.cuda.Device().synchronize()
        return result

    return wait


def estimates(*arguments, **options):
    fit = fr.ols(*arguments, **options)
    return fit.coef, fit.stderr


@jax.jit
def jax_fused_products(design, y):
    """Small products are often faster as one fused reduction than through cuBLAS."""
    gram = (design[..., :, None] * design[..., None, :]).sum(axis=-3)
    moments = (design * y[..., None]).sum(axis=-2)
    return jax.scipy.linalg.cho_solve(jax.scipy.linalg.cho_factor(gram), moments[..., None])


def peers_for(X, y):
    """They get the constant column for free, and give coefficients only."""
    design = cupy.concatenate([cupy.ones_like(X[..., :1]), X], axis=-1)
    on_jax = [jax.dlpack.from_dlpack(array) for array in (design, y)]
    A, b = torch.from_dlpack(design), torch.from_dlpack(y)[..., None]
    calls = {
        "CuPy": lambda: cupy.linalg.solve(design.mT @ design, design.mT @ y[..., None])[..., 0],
        "JAX": lambda: jax_cholesky(*on_jax),
        "JAX fused": lambda: jax_fused_products(*on_jax),
        "PyTorch": lambda: torch.linalg.solve_ex(A.mT @ A, A.mT @ b),
    }
    peers = {name: finished(call) for name, call in calls.items()}
    for call in peers.values():  # compiles them
        call()
    return peers


def assert_agree(actual, expected):
    assert float(abs(actual - expected).max()) < 1e-8


@pytest.mark.parametrize("shape", SHAPES, ids=str)
def test_from_cupy(race, benchmark, note, shape):
    X, y = problem(*shape)
    peers, one_read = peers_for(X, y), finished(lambda: torch.from_dlpack(X).sum())
    coef, _ = race(finished(lambda: estimates(X, y)), peers, {"reading X": one_read}, rounds=3)
    seconds = benchmark.stats.stats.min
    note(f"{shape[0] / seconds:.3g} fits/s, {(X.nbytes + y.nbytes) / seconds / 1e9:.0f} GB/s read")
    assert_agree(coef, peers["CuPy"]())


def test_from_jax(race):
    X, y = problem(*TARGET)
    on_jax, jitted = [jax.dlpack.from_dlpack(array) for array in (X, y)], jax.jit(estimates)
    from_cupy = finished(lambda: estimates(X, y))
    coef, _ = race(finished(lambda: jitted(*on_jax)), others={"from CuPy": from_cupy})
    assert_agree(cupy.from_dlpack(coef), from_cupy()[0])


def test_shared_design(race):
    X, y = problem(5_000_000, 64, 1)
    X = X[:4, :, 0].T.copy()
    design = cupy.concatenate([cupy.ones_like(X[:, :1]), X], axis=-1)
    product = finished(lambda: y @ cupy.linalg.pinv(design).T)
    coef, _ = race(finished(lambda: estimates(X, y)), others={"one product": product})
    assert_agree(coef, product())


def test_from_the_host(race):
    X, y = (array.get() for array in problem(2_000_000, 32, 4))
    others = {"the CPU": lambda: estimates(X, y), "uploading X": finished(lambda: cupy.asarray(X))}
    coef, _ = race(lambda: estimates(X, y, device="gpu"), others=others, rounds=3)
    np.testing.assert_allclose(coef, estimates(X, y)[0], atol=1e-9)


def test_curves(race, benchmark, note):
    """Beside a straight line through the same points, as no peer fits curves on CuPy arrays."""
    fits, t = 5_000_000, cupy.linspace(0, 4, 32)
    y = 2 * cupy.exp(-t) + 0.5 + 0.05 * cupy.random.default_rng(0).standard_normal((fits, 32))

    def decay(t, height, rate, floor):
        return height * cupy.exp(-rate * t) + floor

    coef = race(
        finished(lambda: fr.curve_fit(decay, t, y, [1, 1, 0]).coef),
        others={"linregress": finished(lambda: fr.linregress(t, y).coef)},
    )
    np.testing.assert_allclose(coef.mean(axis=0).get(), [2, 1, 0.5], atol=0.01)
    note(f"{fits / benchmark.stats.stats.min:,.0f} fits a second")
