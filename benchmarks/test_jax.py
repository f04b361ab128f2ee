"""Inside `jax.jit`, against a batched Cholesky solve on a design that already has its constant."""

import runpy
import time
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from peers import jax_cholesky, with_constant

import fastreg as fr

SHAPES = [(1_000_000, 32, 4), (1_000_000, 16, 1), (100_000, 64, 8), (20_000, 250, 16)]
every_shape = pytest.mark.parametrize("shape", SHAPES, ids=lambda s: "x".join(map(str, s)))


def data(shape):
    """X, the design and y, on JAX's default device."""
    rng = np.random.default_rng(0)
    X, y = rng.standard_normal(shape), rng.standard_normal(shape[:2])
    return jax.device_put((X, with_constant(X), y))


def waited(function, *arrays):
    program = jax.jit(function).lower(*arrays).compile()
    return lambda: jax.block_until_ready(program(*arrays))


def estimates(X, y, **options):
    fit = fr.ols(X, y, **options)
    return fit.coef, fit.stderr


def coefficients(X, y):
    return fr.ols(X, y).coef


def with_gradient(solve):
    return jax.value_and_grad(lambda X, y: (solve(X, y) ** 2).sum(), argnums=(0, 1))


@every_shape
@pytest.mark.parametrize("engine", ["auto", "portable"])
def test_jit(race, shape, engine):
    X, design, y = data(shape)
    peer = waited(jax_cholesky, design, y)
    coef, _ = race(waited(partial(estimates, engine=engine), X, y), {"cho_solve": peer}, rounds=3)
    np.testing.assert_allclose(coef, peer(), atol=1e-9)


@every_shape
def test_value_and_gradient(race, shape):
    X, design, y = data(shape)
    peer = waited(with_gradient(jax_cholesky), design, y)
    ours = waited(with_gradient(coefficients), X, y)
    _, (_, gradient) = race(ours, {"cho_solve": peer}, rounds=2)
    np.testing.assert_allclose(gradient, peer()[1][1], atol=1e-9)


def test_groups(race):
    rng = np.random.default_rng(0)
    keys = np.repeat(np.arange(100_000), rng.integers(12, 53, 100_000))
    X, y = rng.standard_normal((len(keys), 4)), rng.standard_normal(len(keys))
    on_numpy = partial(estimates, X, y, by=keys)
    coef, _ = race(
        waited(partial(estimates, by=keys), *jax.device_put((X, y))), others={"NumPy": on_numpy}
    )
    np.testing.assert_allclose(coef, on_numpy()[0], atol=1e-9)


@pytest.mark.parametrize(
    "function",
    [estimates, with_gradient(coefficients), partial(estimates, engine="portable")],
    ids=["value", "gradient", "portable"],
)
def test_first_call_at_16_predictors(note, function):
    """This includes compiling the kernel, unless an earlier test or the disk cache has it."""
    X, _, y = data((2000, 40, 16))
    began = time.perf_counter()
    jax.block_until_ready(jax.jit(function)(X, y))
    note(f"{time.perf_counter() - began:.2f} s")


@pytest.mark.parametrize(
    ("spread", "offset", "noise"),
    [(None, 0, 1), (None, 1e3, 1), (1e-1, 0, 1), (1e-2, 0, 1), (1e-4, 0, 1), (None, 0, 1e-4)],
)
def test_digits_without_x64(note, spread, offset, noise):
    """With `spread`, the predictors differ from each other by only so much."""
    exact_fit = runpy.run_path(str(Path(__file__).parents[1] / "tests/oracles.py"))["exact_fit"]
    rng = np.random.default_rng(0)
    X = rng.standard_normal((10, 24, 3))
    X = np.float32(offset + (X if spread is None else X[..., :1] + spread * X))
    y = np.float32(3 + X @ [1, -2, 0.5] + noise * rng.standard_normal((10, 24)))
    exact = map(exact_fit, np.float64(with_constant(X)), np.float64(y))
    coef, stderr = map(np.array, zip(*exact, strict=True))
    for engine in ("auto", "portable"):
        with jax.enable_x64(False):
            found = jax.device_get(estimates(jax.device_put(X), y, engine=engine))
        errors = (found[0] - coef) / np.maximum(abs(coef), stderr), found[1] / stderr - 1
        coef_digits, stderr_digits = (-np.log10(abs(error).max()) for error in errors)
        note(f"{engine}: coef {coef_digits:.1f}, stderr {stderr_digits:.1f}")
