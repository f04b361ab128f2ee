"""Fits pass through JAX's transformations, and the fused kernels serve them."""

import pickle
import runpy
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import emulator
import numpy as np
import pytest
from oracles import assert_close, digits, exact_fit, gaussian

import fastreg as fr
from fastreg.core.design import Design
from fastreg.core.precision import Precision
from fastreg.engines import chunks
from fastreg.models.linear import LinearModel
from fastreg.models.ols.plan import ols_plan

jax = pytest.importorskip("jax")
jnp = jax.numpy

X, Y = gaussian(12, 9, 2)


def assert_same_fits(found, expected):
    for name in ("coef", "stderr", "r2", "status"):
        assert_close(getattr(found, name), getattr(expected, name))


def test_fit_is_returned_from_jit_and_passed_to_it():
    fit = jax.jit(fr.ols)(X, Y)
    assert isinstance(fit.coef, jax.Array)
    assert_same_fits(fit, fr.ols(X, Y))
    for given in (fit, fr.ols(X, Y), pickle.loads(pickle.dumps(fit))):
        assert_close(jax.jit(lambda fit: fit.predict(X))(given), fit.predict(X))


def test_numpy_fits_are_pytrees_before_jax_is_imported_and_unharmed_after():
    script = """if True:
        import importlib.util, sys, fastreg, numpy
        fit = fastreg.ols([0, 1, 2, 3], [1, 3, 2, 5])
        assert importlib.util.find_spec("jax") and "jax" not in sys.modules
        import jax
        assert abs(jax.jit(lambda fit: fit.rss)(fit) - 2.7) < 1e-5

        fastreg.set_num_threads(2)
        y = numpy.random.default_rng(0).standard_normal((100_000, 16))
        jax.block_until_ready(jax.jit(fastreg.linregress)(y, y[::-1]))
        assert fastreg.ols(None, y * 1e-310, engine="portable").coef.all()  # XLA would flush these
    """
    subprocess.run([sys.executable, "-c", script], check=True, cwd=Path(fr.__file__).parents[1])


def test_jit_can_be_disabled():
    with jax.disable_jit():
        assert_same_fits(fr.ols(jnp.asarray(X), Y), fr.ols(X, Y))


def test_vmap_over_any_axes():
    assert_same_fits(jax.vmap(fr.ols, (1, 1))(X.swapaxes(0, 1), Y.T), fr.ols(X, Y))
    pairs = jax.vmap(jax.vmap(fr.ols, (None, 0)), (0, None))(X, Y)
    assert_same_fits(pairs, fr.ols(X[:, None], Y))
    assert_same_fits(jax.vmap(fr.ols, (0, None))(X, Y), pairs)  # with a shared design inside


def test_scan_and_its_gradient():
    def total(y):
        def step(carry, data):
            fit = fr.ols(*data)
            return carry + fit.rss, fit

        return jax.lax.scan(step, 0.0, (X, y))

    gradient, fits = jax.grad(total, has_aux=True)(Y)
    assert_same_fits(fits, fr.ols(X, Y))
    assert_close(gradient, 2 * fr.ols(X, Y).residuals(X, Y))


def test_pvalues_under_jit_and_vmap():
    def pvalues(X, y):
        fit = fr.ols(X, y)
        return fit.pvalue, fit.log_pvalue, fit.f_pvalue

    for found, expected in zip(jax.jit(jax.vmap(pvalues))(X, Y), pvalues(X, Y), strict=True):
        assert_close(found, expected)


def test_kernels_use_the_buffers_of_xla(monkeypatch):
    seen, run = {}, chunks.run

    def spy(xp, sweep, plan, rows, given, *, out):
        seen.update(x=rows.columns["x"][0].ctypes.data, coef=out["coef"].ctypes.data, all=set(out))
        return run(xp, sweep, plan, rows, given, out=out)

    monkeypatch.setattr(chunks, "run", spy)
    on_device = jax.device_put(X, jax.devices("cpu")[0])
    coef = jax.jit(lambda X: fr.ols(X, Y).coef)(on_device).block_until_ready()
    pointers = on_device.unsafe_buffer_pointer(), coef.unsafe_buffer_pointer()
    assert (seen["x"], seen["coef"]) == pointers
    assert seen["all"] == {"coef"}


def test_cuda_gets_the_kernels_if_cupy_is_there():
    def program():
        traced = jax.jit(lambda X, y: fr.ols(X, y).coef).trace(X[..., :0], Y)
        return traced.lower(lowering_platforms=("cuda",)).as_text()

    assert ("gpu_callback" in program()) == bool(find_spec("cupy"))
    with emulator.installed():
        assert "gpu_callback" in program()


def test_cuda_callback_fills_the_buffers_on_the_given_stream():
    from fastreg.engines.jax import fused, task

    def buffer(array):
        interface = getattr(array, "__cuda_array_interface__", None)
        return SimpleNamespace(
            shape=array.shape,
            __cuda_array_interface__=interface or array.memory.__array_interface__,
            __dlpack_device__=lambda: (2, 0),
        )

    plan = ols_plan(LinearModel(Design(), Precision()), 2, share_design=False)
    job = task.Task(plan._replace(results=("coef",)), (12,), portable=False)
    with emulator.installed() as cupy:
        x, y, coef = map(cupy.asarray, (X, Y[..., None], np.zeros((12, 3))))
        operands = task.Operands({"x": (buffer(x),), "y": (buffer(y),)}, {})
        stream = cupy.cuda.Stream()
        fused.fill(
            job, "cuda", SimpleNamespace(stream=stream.ptr), {"coef": buffer(coef)}, operands
        )
        cupy.cuda.Device().synchronize()
        assert_close(coef.get(), fr.ols(X, Y).coef)


def test_kernels_work_in_float64_without_x64():
    x, y = np.float32(X[0] @ [[1, 1], [0, 1e-3]] + 100), np.float32(Y[0])
    with jax.enable_x64(False):
        fit = jax.jit(fr.ols)(x, y)
        gradient = jax.jit(jax.grad(lambda y: fr.ols(np.float32(X), y).rss.sum()))(np.float32(Y))
    coef, stderr = exact_fit(np.column_stack([np.ones(9), x]), np.float64(y))
    assert fit.coef.dtype == gradient.dtype == np.float32
    assert min(digits(fit.coef, coef), digits(fit.stderr, stderr)) > 7
    assert_close(gradient, 2 * fr.ols(X, Y).residuals(X, Y), atol=1e-5)


def test_groups_are_not_compiled_into_the_program():
    (x,), (y,) = gaussian(1, 40_000, 1)
    keys = np.random.default_rng(0).permutation(np.maximum(np.arange(40_000) // 10 - 2000, 0))
    program = jax.jit(jax.grad(lambda y, x: fr.ols(x, y, by=keys).rss.sum())).lower(y, x)
    assert len(program.as_text()) < 200_000
    compiled = program.compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 20 * y.nbytes  # one group holds half
    assert_close(compiled(y, x), 2 * fr.ols(x, y, by=keys).residuals(x, y, by=keys))


def test_groups_under_vmap():
    keys = np.array([1, 0, 1, 0, 0, 1, 1, 0, 1])
    fits = jax.jit(jax.vmap(lambda X, y: fr.ols(X, y, by=keys)))(X, Y)
    assert_same_fits(fits[5], fr.ols(X[5], Y[5], by=keys))


def test_example_trains():
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "learn_features.py"))
    before, after = example["main"](steps=100)
    assert after < before / 4


def test_host_data_that_float32_would_ruin_is_refused():
    steps = 90 * np.arange(12.0)
    with jax.enable_x64(False):
        with pytest.raises(ValueError, match="x would lose its detail"):
            fr.linregress(1.7e9 + steps, jnp.asarray(steps))
        assert_close(fr.linregress(2000.1 + steps, jnp.asarray(steps)).slope, 1, rtol=1e-6)
