"""xarray and Dask arrays. `FASTREG_BENCHMARK_SCALE=0.05` runs a twentieth of the 100M fits."""

import multiprocessing
import os
import time
import timeit
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import fastreg as fr
from fastreg.engines.threads import one_thread

ROWS, SLOPES, CHUNK = 32, np.array([1.0, -2.0, 0.5, 3.0]), 100_000


def satellite_cube():
    values = np.random.default_rng(0).random((365, 500, 500), np.float32)
    values[values < 0.1] = np.nan
    days = pd.date_range("2001-01-01", periods=365)
    return xr.DataArray(values, {"time": days}, ("time", "lat", "lon"))


def test_trend_per_pixel(race):
    cube, theirs = satellite_cube(), []
    fr.linregress(cube.time, cube, dim="time").to_dataset()  # the peer leaves time for one round
    found = race(
        lambda: fr.linregress(cube.time, cube, dim="time").to_dataset(["coef", "stderr"]),
        {"DataArray.polyfit": lambda: theirs.append(cube.polyfit("time", 1))},
        {"all statistics": lambda: fr.linregress(cube.time, cube, dim="time").to_dataset()},
        rounds=1,
    )
    per_day = theirs[0].polyfit_coefficients.sel(degree=1) * 86_400e9
    np.testing.assert_allclose(found.coef.sel(term="time"), per_day, atol=1e-9)


@pytest.mark.parametrize("chunks", [{"lat": 50}, {"time": 73}], ids=str)
def test_chunked_trend(race, chunks):
    cube = satellite_cube()
    chunked = cube.chunk(chunks).persist()

    def trend(data):
        return fr.linregress(data.time, data, dim="time").to_dataset(["coef", "stderr"]).compute()

    found = race(lambda: trend(chunked), others={"in memory": lambda: trend(cube)}, rounds=3)
    xr.testing.assert_allclose(found, trend(cube))


def test_tall_fit(race):
    X, y = draw(250_000, 0)
    X, y = X.reshape(-1, len(SLOPES)), y.reshape(-1)
    chunked = dask.persist(da.from_array(X, (1_000_000, -1)), da.from_array(y, 1_000_000))
    found = race(
        lambda: fr.ols(*chunked).coef.compute(),
        {"dask.array.linalg.lstsq": lambda: da.linalg.lstsq(*chunked)[0].compute()},
        {"in memory": lambda: fr.ols(X, y).coef},
        rounds=3,
    )
    np.testing.assert_allclose(found, fr.ols(X, y).coef)


def test_hundred_million_fits(note):
    chunks = round(1e8 * float(os.environ.get("FASTREG_BENCHMARK_SCALE", "1")) / CHUNK)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        mean, wall, fitting, peak = fresh.submit(fit_generated, chunks).result()
    X, y = draw(1_000_000, 0)
    in_memory = min(timeit.repeat(lambda: fr.ols(X, y).stderr, number=1)) * chunks * CHUNK / 1e6
    note(
        f"{chunks * CHUNK:,} fits in {wall:.3g} s and {peak / 1e9:.2f} GB; fitting took "
        f"{fitting:.3g} s, {fitting / in_memory:.2f}x the in-memory time ({in_memory:.3g} s)"
    )
    np.testing.assert_allclose(mean, [0.5, *SLOPES], atol=1e-3)


def draw(fits, seed):
    rng = np.random.default_rng(seed)
    X = rng.random((fits, ROWS, len(SLOPES)))
    return X, rng.random((fits, ROWS)) + (X.reshape(-1, len(SLOPES)) @ SLOPES).reshape(fits, ROWS)


def fit_generated(chunks):
    """The mean coefficients, the seconds in all and in fitting, and this process's peak bytes."""
    parts = [dask.delayed(draw, nout=2)(CHUNK, seed) for seed in range(chunks)]
    X, y = (
        da.concatenate([da.from_delayed(part[i], shape, float) for part in parts])
        for i, shape in enumerate([(CHUNK, ROWS, len(SLOPES)), (CHUNK, ROWS)])
    )
    fr.ols(*draw(100, 0))  # loads the kernel, as the rate in memory is a warm one
    threads, spans, began = fr.get_num_threads(), [], time.perf_counter()

    @contextmanager
    def timed():  # every task of fastreg's runs inside `one_thread`
        start = time.perf_counter()
        with one_thread():
            yield
        spans.append(time.perf_counter() - start)

    with mock.patch("fastreg.engines.dask.one_thread", timed):
        fit = fr.ols(X, y)
        mean, _ = dask.compute(fit.coef.mean(axis=0), fit.stderr.mean(axis=0), num_workers=threads)
    wall, fitting = time.perf_counter() - began, sum(spans) / threads
    assert len(spans) == 3 * chunks
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return mean, wall, fitting, 1024 * int(peak)
