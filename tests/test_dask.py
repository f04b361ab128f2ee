"""Models on Dask arrays: lazy, fitted once, and equal to the fits in memory."""

import pickle
from fractions import Fraction

import dask
import dask.array as da
import emulator
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from clusters import die_once
from cubes import CALLS, ROWS, assert_same, make_cube, plain, plane

import fastreg as fr
from fastreg import engines

X, Y = plain(*make_cube())
KEYS = np.array([*"bac"] * (ROWS // 3))
BY_FITS = da.from_array(X, (3, 2, -1, -1)), da.from_array(Y, (2, 2, -1))
BY_ROWS = da.from_array(X, (2, -1, 5, 1)), da.from_array(Y, (2, -1, (1, 9, 14)))
CHUNKINGS = pytest.mark.parametrize("data", [BY_FITS, BY_ROWS], ids=["fits", "rows"])


def never(*_, **__):
    raise AssertionError("something was computed")


@pytest.fixture
def sweeps(monkeypatch):
    """The rows and the threads of each run of an engine that reads a response."""
    found, run = [], engines.run

    def recorded(xp, plan, rows, *args, **keywords):
        if "y" in rows.columns:
            found.append((rows.length, fr.get_num_threads()))
        return run(xp, plan, rows, *args, **keywords)

    monkeypatch.setattr(engines, "run", recorded)
    return found


@pytest.mark.parametrize("model", CALLS)
def test_every_model_is_lazy_and_agrees_with_memory(model):
    X, y = make_cube()
    expected = CALLS[model](X, y, dim="time", engine="portable").to_dataset()
    chunks = {"lat": 3, "time": 13}
    with dask.config.set(scheduler=never):
        fit = CALLS[model](X.chunk(chunks), y.chunk(chunks), dim="time", engine="portable")
        lazy = fit.to_dataset()
    assert all(isinstance(variable.data, da.Array) for variable in lazy.values())
    assert dict(lazy.dtypes) == dict(expected.dtypes)
    fit = fit.persist()
    xr.testing.assert_allclose(fit.to_dataset().compute(), expected, 1e-8, 1e-12)
    xr.testing.assert_allclose(fit.compute().to_dataset(), expected, 1e-8, 1e-12)


@CHUNKINGS
def test_inference_stays_lazy(data):
    expected = fr.ols(X, Y)
    reads = [
        lambda fit: fit.pvalue,
        lambda fit: fit.cov,
        lambda fit: fit.conf_int(0.9),
        lambda fit: fit.conf_int(0.5),
        lambda fit: fit.t_test("x1", 0.1).pvalue,
        lambda fit: fit.f_test(["x1", "x2"]).statistic,
        lambda fit: fit.anova().sum_sq,
        lambda fit: fit[1:, -1].stderr,
        lambda fit: fit[2, 1].r2,
    ]
    with dask.config.set(scheduler=never):
        fit = fr.ols(*data)
        lazy = [read(fit) for read in reads]
        assert (fit.shape, len(fit), fit.names) == (expected.shape, 4, expected.names)
        assert repr(fit).startswith("Lazy LinearFit: 12 fits of shape (4, 3)")
    for read, promised, found in zip(reads, lazy, dask.compute(*lazy), strict=True):
        assert promised.shape == found.shape
        assert_same(found, read(expected))
    assert fit[2, 1].summary() == expected[2, 1].summary()
    pd.testing.assert_frame_equal(fit.anova().to_frame(), expected.anova().to_frame())


def test_fields_computed_together_fit_once_on_one_thread_each(sweeps):
    fit = fr.ols(BY_FITS[0].rechunk({0: 2}), BY_FITS[1])
    sweeps.clear()
    whole, coef, *_ = dask.compute(
        fit, fit.coef, fit.pvalue.min(), fit.to_dataset(), fit.conf_int()
    )
    assert sweeps == [(ROWS, 1)] * 4
    assert type(whole) is fr.LinearFit
    assert_same(whole.coef, coef)


def test_a_selection_fits_only_its_blocks(sweeps):
    fit = pickle.loads(pickle.dumps(fr.ols(*BY_FITS)))
    sweeps.clear()
    fit[0, 2].compute()
    assert len(sweeps) == 1


def test_rows_merge_where_they_lie(sweeps):
    fit = fr.ols(da.from_array(X, (-1, -1, 5, -1)), da.from_array(Y, (-1, -1, 5)))
    assert not any("rechunk" in layer for layer in fit.coef.dask.layers)
    sweeps.clear()
    fit.compute()
    assert sorted(sweeps) == [(4, 1), (5, 1), (5, 1), (5, 1), (5, 1)]


def test_merged_rows_keep_their_digits():
    t = 1.7e9 + np.arange(200)
    noise = np.random.default_rng(0).normal(size=(2, 200))
    design, y = np.stack([t, t + 1e-5 * noise[0]], axis=-1), t + 1e-2 * noise[1]
    rows = np.vectorize(Fraction)(np.column_stack([design, y]))
    rows = rows - rows.sum(axis=0) / len(rows)
    (a, b, u), (_, c, v), _ = rows.T @ rows
    exact = [float((c * u - b * v) / (a * c - b * b)), float((a * v - b * u) / (a * c - b * b))]
    fit = fr.ols(da.from_array(design, (7, -1)), da.from_array(y, 7))
    assert_same(fit.coef[1:], exact)


@CHUNKINGS
@pytest.mark.parametrize(
    "options",
    [
        {"weights": np.arange(ROWS), "weight_type": "frequency", "min_rows": 250},
        {"by": (KEYS, np.arange(ROWS) < 12), "intercept": False},
        {"by": pd.Series(pd.Categorical(KEYS, [*"cba"])), "cov_type": "classical"},
        {"cov_type": "cluster", "cluster": KEYS},
        {"window": 6, "by": KEYS},
    ],
)
def test_options_reach_every_block(data, options):
    options = options | {"engine": "portable"}
    found, expected = fr.ols(*data, **options), fr.ols(X, Y, **options)
    assert_same(found.stderr, expected.stderr, 1e-7)
    pd.testing.assert_frame_equal(found.to_frame(), expected.to_frame())
    keys = {"by": options["by"]} if "by" in options else {}
    assert_same(found.residuals(*data, **keys), expected.residuals(X, Y, **keys), 1e-7)
    if keys:
        key = ("a", True) if isinstance(options["by"], tuple) else "a"
        assert_same(found.group(key).coef, expected.group(key).coef)


@CHUNKINGS
def test_frames_keep_their_names(data):
    frame = pd.DataFrame(X[0, 0], columns=["rain", "sun"])
    fit, expected = fr.ols(frame, data[1]), fr.ols(frame, Y)
    assert fit.names == fit.compute().names == ["Intercept", "rain", "sun"]
    assert_same(fit.predict(frame[["sun", "rain"]]), expected.predict(frame))
    for x in (frame.sun, frame[["sun"]]):
        assert fr.linregress(x, data[1]).compute().names == ["Intercept", "sun"]
    with pytest.raises(ValueError, match="different indexes"):
        fr.ols(frame, data[1], weights=frame.sun[::-1] ** 2)


@CHUNKINGS
def test_designs_and_penalties_broadcast(data):
    assert_same(fr.ols(X[0, 0], data[1]).coef, fr.ols(X[0, 0], Y).coef)
    assert_same(fr.ols(data[0][:, :1], Y[0]).coef, fr.ols(X[:, :1], Y[0]).coef)
    alpha = np.arange(8.0).reshape(2, 4, 1)
    for given in (alpha, da.from_array(alpha, 1)):
        assert_same(fr.ridge(*data, given).coef, fr.ridge(X, Y, alpha).coef)
    assert_same(
        fr.ridge(data[0][0], data[1][0, 0], alpha).coef, fr.ridge(X[0], Y[0, 0], alpha).coef
    )


@CHUNKINGS
def test_predictions_are_lazy_if_the_fit_or_the_rows_are(data):
    expected = fr.ols(X, Y)
    with dask.config.set(scheduler=never):
        lazy = fr.ols(*data)
        found = [lazy.predict(X), lazy.predict(data[0]), expected.predict(data[0])]
        shared, limits = lazy.predict(X[0, 0, :5]), lazy.predict_interval(data[0])
    for predictions in found:
        assert_same(predictions, expected.predict(X))
    assert_same(shared, expected.predict(X[0, 0, :5]))
    assert_same(limits, expected.predict_interval(X))
    assert len(found[1].chunks[-1]) == len(data[0].chunks[-2])


def test_a_lazy_cube_is_detrended_lazily():
    y = make_cube()[1]
    with dask.config.set(scheduler=never):
        cube = y.chunk(time=7, lon=2)
        residuals = fr.linregress(cube.time, cube, dim="time").residuals(cube.time, cube)
    assert residuals.chunksizes == cube.chunksizes
    xr.testing.assert_allclose(residuals, fr.linregress(y.time, y, dim="time").residuals(y.time, y))


def test_grouped_rows_keep_their_place():
    options = {"by": KEYS, "engine": "portable"}
    fit, expected = fr.influence(*BY_FITS, **options), fr.influence(X, Y, **options)
    assert_same(fit.dfbetas, expected.dfbetas)
    assert_same(fit.compute().leverage, expected.leverage)
    assert_same(fit.group("a").leverage, expected.group("a").leverage)


def test_starts_and_bounds_are_cut_with_the_fits():
    x, chunked = (np.unstack(X, axis=-1), (BY_FITS[0][..., 0], BY_FITS[0][..., 1]))
    low, options = np.linspace(-5, -4, 24).reshape(4, 3, 2), {"engine": "portable"}
    expected = fr.curve_fit(plane, x, Y, [-1, -2], (low, 0.3), **options)
    start = [da.full((4, 3), -1.0, chunks=1), -2]
    fit = fr.curve_fit(plane, chunked, BY_FITS[1], start, (low, 0.3), **options).persist()
    assert_same(fit.coef, expected.coef)
    assert_same(fit.predict(chunked), expected.predict(x))


@CHUNKINGS
def test_moments_are_delayed(data):
    with dask.config.set(scheduler=never):
        parts = [fr.moments(data[0][..., 0], data[1], degree=1, by=KEYS) for _ in range(2)]
        lazy = (parts[0] + parts[1]).linregress().slope
    assert_same(lazy.compute(), fr.linregress(X[..., 0], Y, by=KEYS).slope)


def test_scan_counts_across_blocks():
    candidates, responses = X[..., 0].reshape(12, ROWS), Y.reshape(12, ROWS)[:5]
    chunked = da.from_array(candidates, (5, 13)), da.from_array(responses, (2, -1))
    for options in ({}, {"max_pvalue": 0.3}):
        expected = fr.scan(candidates, responses, X[0, 0, :, 1], **options)
        found = fr.scan(*chunked, X[0, 0, :, 1], **options)
        assert_same(found.candidate.compute(), expected.candidate)
        pd.testing.assert_frame_equal(found.compute().to_frame(), expected.to_frame())


@pytest.mark.parametrize("dtype", [np.float32, np.int16, bool])
def test_types_are_as_in_memory(dtype):
    x, y = (3 * X[..., 0]).astype(dtype), (3 * X[..., 1]).astype(dtype)
    found = fr.linregress(da.from_array(x, (2, 3, -1)), da.from_array(y), engine="portable").slope
    expected = fr.linregress(x, y, engine="portable").slope
    assert found.dtype == expected.dtype
    assert_same(found, expected, 1e-5)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: fr.ols(X, y[..., 1:]), "the rows of X"),
        (lambda X, y: fr.ols(X[0, 0], y[0].T), "pass y.T"),
        (lambda X, y: fr.ols("y ~ x", pd.DataFrame(), weights=y), "cannot stand beside"),
        (lambda X, y: fr.ols(X, y[1:]), "do not broadcast"),
        (lambda X, y: fr.ols(X, y, cov_type="HC9"), "cov_type"),
        (lambda X, y: fr.ols(X, y, colour=1), "no option 'colour'"),
        (lambda X, y: fr.ridge(X, y), "ridge.. missing .* 'alpha'"),
        (lambda X, y: fr.ols(X, y, progress=True), "ProgressBar"),
        (lambda X, y: fr.ols(None, y[y > 1]), "compute_chunk_sizes"),
        (lambda X, y: fr.ols(X, y)[[0, 1]], "integers and slices"),
        (lambda X, y: fr.ols(X, y).t_test("x7"), "names 'x7'"),
        (lambda X, y: fr.ols(X, y).predict(X[..., :1]), "X must have shape"),
        (lambda X, y: fr.influence(None, da.ones(10**10)), "rechunk the rows"),
    ],
)
def test_mistakes_raise_at_once(call, message):
    with dask.config.set(scheduler=never), pytest.raises((TypeError, ValueError), match=message):
        call(*BY_FITS)


def test_bad_values_raise_when_they_are_met():
    fit = fr.ols(*BY_FITS, nan_policy="raise")
    with pytest.raises(ValueError, match="y has missing values"):
        fit.compute()


def test_tasks_stream_their_blocks_through_the_gpu():
    data = da.from_array(X[0], (2, 12, -1)), da.from_array(Y[0], (2, 12))
    fit = fr.ols(*data, device="gpu", cov_type="HC0")  # this machine needs no GPU
    with emulator.installed():
        found = fit.stderr.compute(scheduler="synchronous")
    assert_same(found, fr.ols(X[0], Y[0], cov_type="HC0").stderr)


@CHUNKINGS
def test_a_cluster_gives_the_same_answers(data, cluster):
    fit = fr.ols(*data)
    whole, pvalue = dask.compute(fit, fit.pvalue, scheduler=cluster)
    assert_same(whole.coef, fr.ols(X, Y).coef)
    assert_same(pvalue, fr.ols(X, Y).pvalue)
    kept = cluster.persist(fit)
    assert_same(cluster.compute(kept.residuals(*data)).result(), whole.residuals(X, Y))


@CHUNKINGS
def test_a_killed_worker_changes_nothing(data, cluster, tmp_path):
    def dies_in_the_last(block, block_id=None):
        is_last = all(i == count - 1 for i, count in zip(block_id, blocks, strict=True))
        return die_once(block, tmp_path / "killed") if is_last else block

    cluster.wait_for_workers(2, timeout=120)  # an earlier victim may still be restarting
    blocks = data[1].numblocks
    fit = fr.ols(data[0], data[1].map_blocks(dies_in_the_last, meta=Y[:0, :0, :0]))
    found = fit.compute(scheduler=cluster)
    assert (tmp_path / "killed").exists()
    assert_same(found.stderr, fr.ols(X, Y).stderr)
