"""The portable engine is pure XLA, in full precision, and survives XLA's simplifier."""

import re
from dataclasses import dataclass
from functools import partial

import numpy as np
import pytest
from differences import FIELDS
from oracles import assert_close, digits, exact_fit, gaussian

import fastreg as fr
from fastreg import engines
from fastreg.core.seams import Plan, Rows, Stage, Step

jax = pytest.importorskip("jax")
jnp = jax.numpy

portable_ols = partial(fr.ols, engine="portable")
optimised_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 3})


def test_export_leaves_the_kernels_out():
    exported = jax.export.export(jax.jit(lambda y: fr.ols(None, y).coef))(np.ones(3))
    assert "custom_call" not in exported.mlir_module()


def test_export_for_other_platforms():
    X, y = gaussian(4, 9, 1)
    function = jax.jit(jax.value_and_grad(lambda y, X: portable_ols(X, y).rss.sum()))
    exported = jax.export.export(function, platforms=("cpu", "cuda", "tpu"))(y, X)
    assert "custom_call" not in exported.mlir_module()
    rss, gradient = exported.call(y, X)
    assert_close(rss, fr.ols(X, y).rss.sum())
    assert_close(gradient, 2 * fr.ols(X, y).residuals(X, y))


@pytest.mark.parametrize("options", [{}, {"cov_type": "HC3"}], ids=["classical", "robust"])
def test_no_product_is_rounded_to_tf32(options):
    def total(X, y):
        fit = portable_ols(X, y, **options)
        return fit.predict(X).sum() + sum(getattr(fit, name).sum() for name in FIELDS)

    with jax.enable_x64(False):
        traced = jax.jit(jax.value_and_grad(total)).trace(*map(np.float32, gaussian(3, 9, 2)))
        text = traced.lower(lowering_platforms=("cuda",)).as_text()
    products = re.findall(r"stablehlo\.(?:dot|convolution).*", text)
    assert len(products) > 5
    assert all("precision = [HIGHEST, HIGHEST]" in product for product in products)


def hard_problems(dtype):
    """Plain, far from the origin, collinear, and nearly exact."""
    X, _ = gaussian(4, 24, 2)
    tiny = np.finfo(dtype).eps ** 0.55
    X[1] += 1 / tiny
    X[2] = X[2, :, :1] + tiny * X[2]
    noise = np.random.default_rng(1).standard_normal((4, 24)) * [[1], [1], [1], [tiny]]
    return X.astype(dtype), (X.astype(dtype) @ [1, -2] + 3 + noise).astype(dtype)


@pytest.mark.parametrize(
    ("dtype", "constant", "least"),
    [(np.float32, 0, 4.5), (np.float32, 1, 4.5), (np.float64, 0, 12)],
    ids=["float32, constant X", "float32, constant y", "float64, constant X"],
)
def test_wide_numbers_survive_constant_folding(dtype, constant, least):
    arrays = hard_problems(dtype)

    @optimised_jit
    def fit(traced):
        X, y = (arrays[0], traced) if constant == 0 else (traced, arrays[1])
        return portable_ols(X, y, nan_policy="propagate")  # so no mask ties X to y

    with jax.enable_x64(dtype == np.float64):
        fits = jax.device_get(fit(arrays[1 - constant]))
    for found, X, y in zip(fits, *arrays, strict=True):
        coef, stderr = exact_fit(np.column_stack([np.ones(24), X]), np.float64(y))
        assert digits(found.coef, coef, np.maximum(np.abs(coef), stderr)) >= least
        assert digits(found.stderr, stderr) >= least


def test_large_batch_runs_in_parts_and_in_little_memory():
    X, y = gaussian(20_001, 40, 1)
    X[-1] = 1.0
    program = jax.jit(lambda X, y: portable_ols(X, y).coef).lower(X, y).compile()
    assert program.memory_analysis().temp_size_in_bytes < 3 * X.nbytes
    assert_close(program(X, y), fr.ols(X, y).coef)


def test_overlapping_ranges_are_gathered_in_parts():
    (X,), (y,) = gaussian(1, 8000, 1)

    def total(xp, y):
        return xp.nansum(fr.ols(X, y, window=1000).coef[:, 1])

    program = jax.jit(jax.grad(partial(total, jnp))).lower(y).compile()
    assert program.memory_analysis().temp_size_in_bytes < 8000 * 1000 * 8
    assert_close(program(y) @ y, total(np, y))  # slopes are linear in y


@dataclass(frozen=True)
class Halve(Step):
    source: str

    def finish(self, xp, sums, state):
        value = state[self.source] / 2.0
        return {"value": value, "large": value > 1.0}


def test_stage_repeats_while_fits_need_it(engine):
    stages = Stage((Halve("start"),)), Stage((Halve("value"),), "large", repeat=3)
    run = partial(engines.run, jnp, Plan(stages, ("value",)), Rows(spread_over=(3,)))
    results = run({"start": jnp.array([1.0, 6, 100])}, portable=engine == "portable")
    assert_close(results["value"], [0.5, 0.75, 6.25])
