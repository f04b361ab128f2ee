"""Each window is as accurate as a fresh fit, and hard data do not make long windows cost more."""

import numpy as np
import pytest
from oracles import assert_close, digits, exact_fit

import fastreg as fr
from fastreg.engines import chunks

ROWS, WINDOW = 400, 60


def hard_series():
    rng = np.random.default_rng(0)
    t, noise, z = np.arange(float(ROWS)), rng.standard_normal(ROWS), rng.standard_normal(ROWS)
    price = 1e4 + np.cumsum(z)
    spiked = np.where(t % 119 == 0, 1e12, z)  # row 119 anchors a block
    return {
        "exact line": (t[:, None], 3 * t - 1),
        "rounded line": (z[:, None], 0.1 * z + 0.3),
        "broken line": (t[:, None], np.interp(t, [0, 130, 290, ROWS], [0.1, 7, -3, 2])),
        "timestamps": (1.7e9 + t[:, None], 1e3 * t + 1e-3 * noise),
        "prices": (np.c_[price, price + 1e-4 * noise], 2 * price + 1e-5 * rng.random(ROWS)),
        "outliers": (spiked[:, None], z + noise),
        "collinear": (np.c_[z, noise, z + noise], z + rng.random(ROWS)),
        "exact with a dummy": (np.c_[z, t % 150 < 20], 0.3 * z + (t % 150 < 20)),
    }


@pytest.fixture
def fresh_fits(monkeypatch):
    """Counts the windows whose rows are read for them alone."""
    counts, run = [0], chunks._run_in_turn

    def counting(chunk, sweep, *arguments):
        def counted(step, chunk, fits):
            counts.append(0 if step.slides else len(fits))
            sweep(step, chunk, fits)

        run(chunk, counted, *arguments)

    monkeypatch.setattr(chunks, "_run_in_turn", counting)
    return counts


@pytest.mark.parametrize("name", hard_series())
def test_hard_series(name, engine, fresh_fits):
    X, y = hard_series()[name]
    fit = fr.ols(X, y, window=WINDOW, engine=engine)[WINDOW - 1 :]
    assert max(fresh_fits) <= 4

    rows = np.arange(ROWS - WINDOW + 1)[:, None] + np.arange(WINDOW)
    fresh = fr.ols(X[rows], y[rows])
    np.testing.assert_array_equal(fit.status, fresh.status)
    for field in ("coef", "stderr", "rss", "r2"):
        assert_close(getattr(fit, field), getattr(fresh, field), rtol=1e-9, atol=1e-29)


@pytest.mark.parametrize("name", ["rounded line", "timestamps", "prices", "outliers"])
def test_against_exact_arithmetic(name):
    X, y = hard_series()[name]
    fit = fr.ols(X, y, window=WINDOW)
    for end in (60, 120, 179, 180, 400):
        rows = slice(end - WINDOW, end)
        coef, stderr = exact_fit(np.c_[np.ones(WINDOW), X[rows]], y[rows])
        assert digits(fit.coef[end - 1], coef) > 10
        assert digits(fit.stderr[end - 1], stderr) > 10


@pytest.mark.parametrize("window", [4, 40])
def test_outlier_is_forgotten(window, engine):
    x = np.arange(3.0 * window)
    y, x[0] = 3 * x - 1, 1e12
    fit = fr.ols(x, y, window=window, engine=engine)
    np.testing.assert_array_equal(fit.coef[window:] - [-1, 3], 0)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_extreme_scales(scale):
    x, y = np.random.default_rng(0).standard_normal((2, 100))
    slope = fr.linregress(x, y, window=30).slope
    assert_close(fr.linregress(x * scale, y, window=30).slope * scale, slope)


def test_anchor_of_no_weight_far_from_the_rest():
    x, y = np.random.default_rng(0).standard_normal((2, 100))
    weights = np.ones(100)
    x[59], weights[59] = 1e15, 1e-60
    fit = fr.ols(x, y, weights=weights, window=30)
    assert_close(fit.coef, fr.ols(x, y, weights=weights > 0.5, window=30).coef)


@pytest.mark.parametrize("degree", [2, 5])
def test_polynomials_in_raw_years(degree):
    year = 1900.0 + np.arange(120)
    y = np.sin(year / 9) + 0.01 * np.random.default_rng(0).standard_normal(120)
    fit = fr.polyfit(year, y, degree, window=40)[39:]
    rows = np.arange(81)[:, None] + np.arange(40)
    fresh = fr.polyfit(year[rows], y[rows], degree)
    assert_close(fit.coef, fresh.coef, rtol=1e-8)
    assert_close(fit.stderr, fresh.stderr, rtol=1e-8)
