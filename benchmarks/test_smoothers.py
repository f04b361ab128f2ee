"""Smoothers on many series of 100 points, and on one long series.

Slow peers are timed on a share of the series, so their rates are compared.
"""

import time

import numba
import numpy as np
import pytest
from scipy.interpolate import make_smoothing_spline
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.nonparametric.smoothers_lowess import lowess

import fastreg as fr

ROWS = 100


def wave(*shape):
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, shape)
    return x, np.sin(x) + 0.3 * rng.standard_normal(shape)


def against_a_loop(race, note, ours, peer, x, y, share):
    """`peer` smooths one series, and runs on the first `share` of them."""
    times = {"ours": [], "peer": []}

    def timed(name, call):
        began = time.perf_counter()
        result = call()
        times[name].append(time.perf_counter() - began)
        return result

    fit = race(
        lambda: timed("ours", lambda: ours(x, y)),
        others={"a share": lambda: timed("peer", lambda: list(map(peer, x[:share], y[:share])))},
        rounds=3,
    )
    own, theirs = len(x) / min(times["ours"]), share / min(times["peer"])
    note(f"{own:,.0f} fits/s, {own / theirs:,.0f}x the loop's {theirs:,.1f}")
    return fit


@numba.njit(fastmath=True)
def local_line(x, y, i, bandwidth, leave_out):
    """On sorted x, and only as far as the kernel reaches."""
    s0 = s1 = s2 = t0 = t1 = 0.0
    reach = 9 * bandwidth
    for j in range(np.searchsorted(x, x[i] - reach), np.searchsorted(x, x[i] + reach)):
        d = (x[j] - x[i]) * (1 / bandwidth)
        w = 0.0 if leave_out and j == i else np.exp(-0.5 * d * d)
        s0, s1, s2, t0, t1 = s0 + w, s1 + w * d, s2 + w * d * d, t0 + w * y[j], t1 + w * d * y[j]
    return (s2 * t0 - s1 * t1) / (s0 * s2 - s1 * s1 + 1e-300)


@numba.njit(parallel=True)
def compiled_kernel(x, y, bandwidths):
    """The fit at the best of each series' bandwidths, by leaving out each row."""
    fitted = np.empty_like(y)
    for s in numba.prange(len(x)):
        order = np.argsort(x[s])
        u, v, errors = x[s][order], y[s][order], np.zeros(len(bandwidths))
        for k in range(len(bandwidths) if len(bandwidths) > 1 else 0):
            for i in range(len(u)):
                errors[k] += (v[i] - local_line(u, v, i, bandwidths[k], True)) ** 2
        for i in range(len(u)):
            fitted[s, order[i]] = local_line(u, v, i, bandwidths[errors.argmin()], False)
    return fitted


@numba.njit(parallel=True)
def compiled_kernel_on_one(x, y, bandwidth):
    order = np.argsort(x)
    u, v, fitted = x[order], y[order], np.empty_like(y)
    for i in numba.prange(len(u)):
        fitted[order[i]] = local_line(u, v, i, bandwidth, False)
    return fitted


def scipy_spline(x, y, penalty=None):
    order = np.argsort(x)
    return make_smoothing_spline(x[order], y[order], lam=penalty)(x)


def statsmodels_lowess(x, y, frac=0.3, iterations=0):
    return lowess(y, x, frac, iterations, return_sorted=False)


@pytest.mark.parametrize("x_is", ["stacked", "shared"])
def test_lowess(race, note, x_is):
    x, y = wave(40_000, ROWS)
    x = x if x_is == "stacked" else np.broadcast_to(x[0], x.shape)

    def ours(x, y):
        return fr.lowess(x if x_is == "stacked" else x[0], y, 0.3, 0)

    fit = against_a_loop(race, note, ours, statsmodels_lowess, x, y, 200)
    np.testing.assert_allclose(fit.fitted[9], statsmodels_lowess(x[9], y[9]), atol=1e-9)


@pytest.mark.parametrize("rows", [ROWS, 5000])
def test_one_lowess(race, rows):
    x, y = wave(rows)
    peers = {"statsmodels": lambda: statsmodels_lowess(x, y, 2 / 3, 3)}
    fit = race(lambda: fr.lowess(x, y), peers, rounds=2)
    np.testing.assert_allclose(fit.fitted, peers["statsmodels"](), atol=1e-9)


def test_kernel_at_one_bandwidth(race):
    x, y = wave(10_000, ROWS)
    peers = {"Numba": lambda: compiled_kernel(x, y, np.array([0.4]))}
    fit = race(lambda: fr.kernel_smooth(x, y, 0.4), peers, rounds=3)
    np.testing.assert_allclose(fit.fitted[:50], peers["Numba"]()[:50], atol=1e-7)


def test_kernel_by_cross_validation(race, note):
    """The compiled loop has our grid, and does not refine its best point."""
    (x, y), grid = wave(1000, ROWS), np.geomspace(0.014, 20, 16)
    race(lambda: fr.kernel_smooth(x, y), {"Numba": lambda: compiled_kernel(x, y, grid)}, rounds=3)
    began = time.perf_counter()
    chosen = KernelReg(y[0], x[0], "c", rng=0).bw[0]
    note(f"statsmodels takes {time.perf_counter() - began:.2f} s a fit")
    np.testing.assert_allclose(fr.kernel_smooth(x[0], y[0]).bandwidth, chosen, rtol=0.01)


def test_one_long_kernel(race):
    x, y = wave(30_000)
    peers = {"Numba": lambda: compiled_kernel_on_one(x, y, 0.1)}
    fit = race(lambda: fr.kernel_smooth(x, y, 0.1), peers, rounds=2)
    np.testing.assert_allclose(fit.fitted, peers["Numba"](), atol=1e-8)


@pytest.mark.parametrize("penalty", [1.0, None], ids=["given", "gcv"])
def test_spline(race, note, penalty):
    x, y = wave(10_000, ROWS)

    def ours(x, y):
        return fr.spline_smooth(x, y, penalty or "gcv")

    share = 200 if penalty else 5
    fit = against_a_loop(race, note, ours, lambda x, y: scipy_spline(x, y, penalty), x, y, share)
    np.testing.assert_allclose(fit.fitted[0], scipy_spline(x[0], y[0], fit.penalty[0]), atol=0.02)


def test_one_long_spline(race):
    """Evenly spaced, as SciPy has a knot at every row."""
    x = np.linspace(0, 10, 200_000)
    y = np.sin(x) + 0.3 * np.random.default_rng(0).standard_normal(len(x))
    peers = {"SciPy": lambda: scipy_spline(x, y, 1e-2)}
    fit = race(lambda: fr.spline_smooth(x, y, 1e-2), peers, rounds=2)
    np.testing.assert_allclose(fit.fitted, peers["SciPy"](), atol=0.05)


@pytest.mark.parametrize("model", [fr.lowess, fr.kernel_smooth, fr.spline_smooth])
def test_ten_times_the_rows(race, model):
    long, short = wave(100_000), wave(10_000)
    assert race(lambda: model(*long), others={"a tenth": lambda: model(*short)}, rounds=2).ok
