"""The smoothers on every layout and library, with bad data and bad calls."""

import pickle
from datetime import timedelta
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from test_smoothers import AT, wave

import fastreg as fr
from fastreg import Status

assert_close = partial(np.testing.assert_allclose, rtol=1e-7, atol=1e-8)
SETTINGS = {"lowess": {"iterations": 1}, "kernel_smooth": {}, "spline_smooth": {"knots": 5}}
FIELDS = ("fitted", "stderr", "df", "sigma", "status")


@pytest.fixture(params=SETTINGS)
def model(request):
    return partial(getattr(fr, request.param), **SETTINGS[request.param])


def assert_same(fit, expected, **tolerances):
    for name in FIELDS:
        assert_close(getattr(fit, name), getattr(expected, name), err_msg=name, **tolerances)


@pytest.mark.parametrize("name", SETTINGS)
def test_every_backend(backend, name):
    (x, y), options = wave(3, 20), SETTINGS[name] | {"weights": np.linspace(1, 2, 20), "at": AT}
    y[1, 3], y[2, 1:] = np.nan, np.nan
    if backend.xp.__name__ == "jax.numpy" and backend.engine == "portable":
        if name != "kernel_smooth":
            pytest.skip("each takes seconds to compile")
        options["bandwidth"] = 0.7
    assert_same(getattr(backend, name)(x, y, **options), getattr(fr, name)(x, y, **options))


def test_jax_jit_and_vmap(model):
    jax = pytest.importorskip("jax")
    x, y = wave(3, 20)
    y[1, 3] = np.nan
    assert_same(jax.jit(jax.vmap(model))(x, y), model(x, y))
    shared = jax.vmap(lambda y, at: model(x[0], y, at=at), (None, 0))(y, x[:2, :4])
    assert_same(shared, model(x[0], y, at=x[:2, None, :4]))
    with pytest.raises(NotImplementedError, match="no derivatives"):
        jax.grad(lambda y: model(x[0], y).rss)(y[0])


def test_jax_on_the_cpu_has_one_operation_to_compile():
    jax = pytest.importorskip("jax")
    assert jax.jit(fr.lowess).lower(*wave(5000)).as_text().count("\n") < 100


@pytest.mark.parametrize(("name", "setting"), [("lowess", (0.5, 0)), ("spline_smooth", (1.0,))])
def test_jax_staged_as_on_an_accelerator(monkeypatch, name, setting):
    jax = pytest.importorskip("jax")
    monkeypatch.setattr("fastreg.engines.jax.on_host.serves", lambda: False)
    x, y = wave(2, 26)
    x[1] *= 100  # the first spline has knots enough, and the second has not
    y[1, 3] = np.nan
    smooth = getattr(fr, name)
    assert_same(smooth(jax.numpy.asarray(x), y, *setting), smooth(x, y, *setting), rtol=1e-5)


def test_jax_without_x64_and_with_groups():
    jax = pytest.importorskip("jax")
    (x, y), by = wave(40), np.arange(40) % 2
    with jax.enable_x64(False):
        fit = jax.jit(partial(fr.lowess, iterations=0, by=by))(x, y)
    assert fit.fitted.dtype == np.float32
    assert_same(fit, fr.lowess(x, y, iterations=0, by=by), atol=1e-4)


def test_groups_are_their_own_fits(model):
    x, y = wave(2, 120)
    keys = np.random.default_rng(0).permutation(np.repeat([7, 3, 5, 9], [70, 1, 22, 27]))
    weights = np.ma.masked_greater(np.linspace(2, 1, 120), 1.99)
    fit, new = (model(x[0], y, by=keys, weights=weights, at=at) for at in (None, AT))
    assert (fit.shape, fit.fitted.shape, new.fitted.shape) == ((4, 2), (2, 120), (4, 2, 5))
    for key in fit.keys:
        own = keys == key
        alone = partial(model, x[0, own], y[:, own], weights=weights[own])
        assert_same(fit.group(key), alone())
        assert_same(new.group(key), alone(at=AT))
        assert_close(fit.conf_int()[:, own], alone().conf_int())


def test_a_batch_in_many_blocks(model):
    x, y = wave(2, 1800, 20)
    fit = model(x[0, 0], y)
    assert_same(fit[1, -3:], model(x[0, 0], y[1, -3:]))


@pytest.mark.parametrize("at", [None, AT])
def test_responses_share_a_smoother_matrix(at):
    (x, _), y, weights = wave(20), wave(90, 20)[1] + 1e3, np.arange(20)
    x[5] = np.nan
    for smooth in (partial(fr.lowess, iterations=0), partial(fr.kernel_smooth, bandwidth=1.0)):
        for y[7, 7] in (1e3, np.nan):
            fit = smooth(x, y, at=at, weights=weights)
            assert_same(fit, smooth(np.tile(x, (90, 1)), y, at=at, weights=weights))


def test_a_shared_smoother_keeps_an_outlier_local():
    x, y = np.arange(20.0), wave(90, 20)[1]
    y[0, -1] = 1e20
    fit, alone = fr.lowess(x, y, 0.3, 0), fr.lowess(x, y[0], 0.3, 0)
    assert_close(fit.fitted[0, :10], alone.fitted[:10])


def test_bad_data_get_a_status_and_harm_no_other_fit(model):
    x, y = wave(6, 20)
    y[1, 3], x[2, 4], y[3, 1:], x[4], y[5, 5] = np.inf, -np.inf, np.nan, 2.0, np.nan
    fit = model(x, y)
    assert fit.status.tolist() == [0, 3, 3, Status.TOO_FEW_ROWS, Status.RANK_DEFICIENT, 0]
    assert np.isnan(fit.fitted[1:4]).all()
    assert_same(fit[0], model(x[0], y[0]))
    assert np.ptp(fit.fitted[4]) < 1e-12
    assert_close(fit.fitted[4], y[4].mean(), atol=0.05)
    without = model(np.delete(x[5], 5), np.delete(y[5], 5)).fitted
    assert_close(fit.fitted[5], np.insert(without, 5, np.nan))
    assert_same(model(x[5], np.nan_to_num(y[5], nan=99), weights=np.arange(20) != 5), fit[5])
    assert model(x[5], y[5], nan_policy="propagate").status == Status.NONFINITE
    assert model(x[5], y[5], min_rows=20).status == Status.TOO_FEW_ROWS
    assert np.isnan(model(x[0], y[0], at=[np.nan, np.inf]).fitted).all()


def test_the_smallest_inputs(model):
    assert model([], []).status == Status.TOO_FEW_ROWS
    assert model([1.0], [2.0]).status == Status.TOO_FEW_ROWS
    assert model(np.zeros((0, 9)), np.zeros(9)).fitted.shape == (0, 9)
    assert model([], [], by=[]).shape == (0,)
    two = model([1, 2], [3, 5])
    assert_close(two.fitted, [3, 5])
    assert np.isnan(two.sigma)
    assert_close(model(np.arange(9), np.full(9, 0.1)).fitted, 0.1)


def test_float32(model):
    x, y = (a.astype(np.float32) for a in wave(2, 20))
    fit = model(x, y)
    assert fit.fitted.dtype == fit.df.dtype == np.float32
    assert_same(fit, model(x.astype(float), y.astype(float)), rtol=1e-5)


def test_settings_broadcast_against_the_fits():
    x, y = wave(2, 20)
    path = fr.kernel_smooth(x, y, np.array([[0.5], [1.0], [2.0]]))
    assert_same(path[1, 0], fr.kernel_smooth(x[0], y[0], 1.0))
    assert (np.diff(path.df, axis=0) < 0).all()
    own = fr.spline_smooth(x.ravel(), y.ravel(), [0.1, 9], x, knots=5, by=np.repeat([0, 1], 20))
    assert_same(own[1], fr.spline_smooth(x[1], y[1], 9, knots=5))


@pytest.mark.parametrize("library", [pd, pl])
def test_formulas_dates_and_tables(library):
    days, y = np.arange(40.0), wave(2, 40)[1]
    dates = np.datetime64("2020-01-01", "ms") + days.astype("m8[D]")
    frame = library.DataFrame({"t": dates, "a": y[0], "b": y[1], "g": ["p", "q"] * 20})
    fit = fr.kernel_smooth("~ t", frame, timedelta(days=4), responses=["a", "b"], by="g")
    assert_same(fit, fr.kernel_smooth(days, y, 4, by=np.arange(40) % 2))
    table = fit.to_frame()
    assert isinstance(table, library.DataFrame)
    assert " ".join(table.columns) == "g response row t fitted stderr resid conf_low conf_high"
    assert (table["t"].to_numpy()[:40] == dates).all()
    assert_close(table["fitted"], fit.fitted.ravel())
    assert_close(fit.to_frame("fits")["df"], fit.df.ravel())
    new = fr.lowess("a ~ t", frame, at=frame[:3])
    assert_close(new.fitted, fr.lowess(dates, y[0]).fitted[:3])


def test_the_result(model):
    x, y = wave(3, 20)
    fit, before = model(x, y), x.copy()
    x[:] = 0
    assert_close(fit.x, before)
    assert_same(pickle.loads(pickle.dumps(fit)), fit)
    assert "3 OK" in repr(fit)
    assert f"df {float(fit.df[1]):.6g}" in fit[1].summary()
    assert "median" in fit.summary()
    assert not hasattr(fit, "pvalue")


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("lowess", {"frac": 0}, "frac must be"),
        ("lowess", {"iterations": -1}, "iterations must be at least"),
        ("lowess", {"window": 5}, "no option 'window'"),
        ("lowess", {"weights": -np.ones(9)}, "must not be negative"),
        ("lowess", {"at": np.ones((3, 2))}, "at has shape"),
        ("kernel_smooth", {"bandwidth": "gcv"}, "bandwidth must be a number"),
        ("kernel_smooth", {"bandwidth": [1, 0]}, "bandwidth must be positive"),
        ("kernel_smooth", {"degree": 4}, "degree must be at most 3"),
        ("spline_smooth", {"penalty": -1}, "penalty must be finite"),
        ("spline_smooth", {"knots": 1}, "knots must be at least 2"),
    ],
)
def test_bad_calls(name, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(fr, name)(*wave(2, 9), **options)


@pytest.mark.parametrize(
    ("formula", "message"),
    [("y ~ x + g", "one predictor"), ("y ~ g", "factor"), ("y ~ x - 1", "no intercept")],
)
def test_bad_formulas(formula, message):
    frame = pd.DataFrame({"x": [1, 2, 3], "y": [1, 3, 2], "g": ["a", "b", "a"]})
    with pytest.raises((TypeError, ValueError), match=message):
        fr.lowess(formula, frame)
