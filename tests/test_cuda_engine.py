"""The CUDA engine reads any layout at any size: on a card if there is one, or else emulated."""

from dataclasses import replace

import emulator
import numpy as np
import pytest
from oracles import assert_close, gaussian, lstsq

import fastreg as fr
from fastreg import engines
from fastreg.core.design import Design
from fastreg.core.precision import Precision
from fastreg.core.seams import Ranges, Rows
from fastreg.engines import chunks
from fastreg.models.linear import LinearModel
from fastreg.models.ols.plan import ols_plan

PLAN = ols_plan(LinearModel(Design(), Precision()), 2, share_design=False)


@pytest.fixture
def cupy():
    with emulator.installed() as module:
        yield module


@pytest.fixture
def log(cupy):
    if emulator.has_card():
        pytest.skip("only the stand-in logs what the host asks for")
    emulator.cuda.log.clear()
    return emulator.cuda.log


def awkward(fits, rows, predictors):
    """Gaps at the start and within, and an exact fit, which needs the wide pass."""
    X, y = gaussian(fits, rows, predictors)
    y[-1] = X[-1].sum(axis=-1)
    y[::2, : rows // 3] = X[::3, -2] = np.nan
    return X, y


def assert_matches_cpu(cupy, X, y, **options):
    on_card = {k: cupy.asarray(v) if isinstance(v, np.ndarray) else v for k, v in options.items()}
    fit, expected = fr.ols(cupy.asarray(X), cupy.asarray(y), **on_card), fr.ols(X, y, **options)
    for name in ("coef", "stderr", "rss", "nobs", "status"):
        assert_close(getattr(fit, name).get(), getattr(expected, name), atol=1e-11)
    return fit


LAYOUTS = {
    "fortran": lambda a: a.T.copy().T,
    "reversed": lambda a: a[::-1, ::-1].copy()[::-1, ::-1],
    "rows first": lambda a: a.swapaxes(0, 1).copy().swapaxes(0, 1),
    "columns first": lambda a: a.swapaxes(1, -1).copy().swapaxes(1, -1),
    "f4": lambda a: a.astype("f4"),
    "i8": lambda a: a.astype("i8"),
    "u1": lambda a: a.astype("u1"),
    "i2": lambda a: a.astype("i2"),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts_and_types(cupy, layout):
    X, y = (np.round(np.abs(array) * 9) for array in gaussian(45, 37, 2))
    fit = fr.ols(*(LAYOUTS[layout](cupy.asarray(array)) for array in (X, y)))
    assert fit.coef.dtype == (np.float32 if layout == "f4" else np.float64)
    assert_close(fit.coef.get(), list(map(lstsq, X, y)), rtol=1e-6 if layout == "f4" else 1e-10)


@pytest.mark.parametrize(
    ("x_batch", "y_batch"), [((3, 1), (1, 19)), ((2, 1, 3), (5, 1)), ((4,), ()), ((), (70,))]
)
def test_leading_axes_broadcast(cupy, x_batch, y_batch):
    rng = np.random.default_rng(0)
    X, y = rng.random((*x_batch, 9, 2)), rng.random((*y_batch, 9))
    y.flat[3] = np.nan
    fit = fr.ols(cupy.asarray(X), cupy.asarray(y))
    assert_close(fit.coef.get(), np.vectorize(lstsq, signature="(n,k),(n)->(p)")(X, y))


@pytest.mark.parametrize(
    ("fits", "rows", "predictors"),
    [(1, 7, 2), (65, 17, 2), (3, 512, 2), (3, 513, 2), (2, 17_000, 2), (3, 40, 12), (2, 90, 20)],
)
def test_sizes_across_every_path(cupy, fits, rows, predictors):
    X, y = awkward(fits, rows, predictors)
    fit = assert_matches_cpu(cupy, X, y)
    assert_close(fit.coef.get(), list(map(lstsq, X, y)), atol=1e-11)


@pytest.mark.parametrize("shape", [(0, 5, 2), (3, 0, 2), (3, 5, 0)])
def test_empty_axes(cupy, shape):
    assert_matches_cpu(cupy, np.ones(shape), np.ones(shape[:2]).cumsum(axis=1))


def test_long_responses_on_one_design(cupy):
    X, y = awkward(20, 1100, 2)
    fit = fr.ols(cupy.asarray(X[-1]), cupy.asarray(y.T.copy()).T)
    assert_close(fit.coef.get(), [lstsq(X[-1], row) for row in y], atol=1e-11)


def test_state_too_large_for_registers(cupy):
    X, y = gaussian(3, 40, 8)
    assert_matches_cpu(cupy, X, y, weights=y > -3, cov_type="HC3")


def test_a_fit_does_not_depend_on_its_place_in_the_batch(cupy, monkeypatch):
    from fastreg.engines.cuda import tasks

    X, y = map(cupy.asarray, awkward(150, 12, 2))
    y[::2] = X[::2].sum(axis=-1)
    whole = fr.ols(X, y)
    monkeypatch.setattr(chunks.Batch, "chunk_size", lambda *_: 100)
    monkeypatch.setattr(tasks, "_BLOCKS_FOR_A_CHOICE", 1)
    flipped = fr.ols(X[::-1], y[::-1])
    np.testing.assert_array_equal(flipped.coef.get()[::-1], whole.coef.get())
    np.testing.assert_array_equal(flipped.cov.get()[::-1], whole.cov.get())


@pytest.mark.parametrize("ordered", [False, True])
def test_ranges_of_rows(cupy, ordered):
    X, y = (array[0] for array in gaussian(1, 20_000, 2))
    order = np.random.default_rng(0).permutation(len(y)) if ordered else None
    places = np.arange(len(y)) if order is None else order
    y[places[:700]], y[places[-900:]] = np.nan, X[places[-900:]].sum(axis=-1)
    on_card = cupy.asarray(X[None])
    columns = {"x": (on_card[..., :1], on_card[..., 1:]), "y": (cupy.asarray(y[None, :, None]),)}
    short = [800, 20_000, 690, 19_900, 900], [9, 0, 40, 100, 200]
    for start, length in [short, ([900, 0, 7, 19_100], [20, 20_000, 0, 900])]:
        rows = Rows(columns, Ranges(np.array(start), np.array(length), order))
        coef = engines.run(cupy, PLAN, rows)["coef"].get()
        for actual, first, count in zip(coef, start, length, strict=True):
            used = places[first : first + count]
            assert_close(actual, lstsq(X[used], y[used]) if count else np.nan, atol=1e-11)


def test_offsets_beyond_32_bits(cupy):
    X, y = (np.round(np.abs(array) * 9) for array in gaussian(2, 5, 2))
    far = cupy.zeros((5, 2, 2**29 + 8), "u1")[..., :2].swapaxes(0, 1)
    far[...] = cupy.asarray(X.astype("u1"))
    assert_close(fr.ols(far, cupy.asarray(y)).coef.get(), list(map(lstsq, X, y)))


def test_results_go_to_given_arrays(cupy):
    from fastreg.engines import cuda

    X, y = awkward(5, 12, 2)
    rows = Rows({"x": (cupy.asarray(X),), "y": (cupy.asarray(y[..., None]),)})
    out = {"coef": cupy.zeros((5, 3), "f4")}
    cuda.run(PLAN._replace(precision=replace(PLAN.precision, result=32)), rows, {}, out=out)
    assert_close(out["coef"].get(), list(map(lstsq, X, y)), rtol=1e-6, atol=1e-11)


def test_nothing_reaches_the_host_before_inference(cupy, log):
    X, y = awkward(20, 600, 2)
    with cupy.cuda.Device(1):
        X, y = cupy.asarray(X), cupy.asarray(y)
    fits = [fr.ols(X, y), fr.ols(X[:, :9], y[:, :9]), fr.ols(X[1], y)]
    with cupy.cuda.Device(1):
        values = [v for f in fits for v in (f.tvalue, f.r2, f.cov, f.aic, f.predict(X[0]))]
        assert {value.device.id for value in values} == {1}
        assert log == []
        assert fits[0].pvalue.shape == (20, 3)
    assert log
