"""The smoothers' numbers, against statsmodels, SciPy and dense linear algebra."""

from functools import partial

import numpy as np
import pytest
from scipy.interpolate import BSpline, make_smoothing_spline
from scipy.optimize import minimize_scalar
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.nonparametric.smoothers_lowess import lowess

import fastreg as fr
from fastreg.core.banded import solve_banded

assert_close = partial(np.testing.assert_allclose, rtol=1e-8, atol=1e-8)
AT = np.array([7.5, -1.0, 0.3, 4.0, 11.0])


def wave(*shape, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.uniform(0, 10, shape)
    return x, np.sin(x) + 0.3 * rng.standard_normal(shape)


def local_matrix(x, at, kernel, degree=1):
    """The smoother matrix, by a pseudo-inverse for each point."""
    rows = []
    for point in at:
        root = np.sqrt(kernel(x - point))
        design = np.vander(x - point, degree + 1, increasing=True)
        rows.append(np.linalg.pinv(design * root[:, None])[0] * root)
    return np.array(rows)


def assert_is_linear_smoother(fit, new, matrix, new_matrix, y, w):
    rest = np.eye(len(y)) - matrix
    df_resid = w @ rest**2 @ (1 / w)
    sigma = np.sqrt(w @ (rest @ y) ** 2 / df_resid)
    assert_close([fit.df, fit.df_resid, fit.sigma], [np.trace(matrix), df_resid, sigma])
    assert_close(fit.resid, rest @ y)
    for result, weights in ((fit, matrix), (new, new_matrix)):
        assert_close(result.fitted, weights @ y)
        assert_close(result.stderr, sigma * np.sqrt(weights**2 @ (1 / w)))


@pytest.mark.parametrize(
    ("frac", "iterations", "decimals"), [(0.3, 0, 1), (2 / 3, 3, 1), (1, 1, 12), (0.09, 2, 12)]
)
def test_lowess_matches_statsmodels(frac, iterations, decimals):
    x, y = wave(6, 80)
    x, y[:, ::13], y[1, 5], x[2, 7] = x.round(decimals), 6.0, np.nan, np.nan
    fit, new = fr.lowess(x, y, frac, iterations), fr.lowess(x, y, frac, iterations, at=AT)
    for i in range(6):
        assert_close(fit.fitted[i], lowess(y[i], x[i], frac, iterations, return_sorted=False))
        if frac > 0.1:
            assert_close(new.fitted[i], lowess(y[i], x[i], frac, iterations, xvals=AT))


def test_long_lowess_matches_statsmodels():
    x, y = wave(2, 2100)
    x, y[1, ::9] = np.exp(x / 3).round(2), np.nan
    fit = fr.lowess(x, y, 0.75, 1)
    assert_close(fit.fitted[1], lowess(y[1], x[1], 0.75, 1, return_sorted=False))
    # Alone and without its gaps, the series is short enough to be summed row by row.
    kept = ~np.isnan(y[1])
    plain = fr.lowess(x[1, kept], y[1, kept], 0.75, 1, at=AT)
    new = fr.lowess(x, y, 0.75, 1, at=AT)[1]
    assert_close(new.fitted, plain.fitted)
    assert_close([*new.stderr, new.df], [*plain.stderr, plain.df], rtol=1e-6)


def test_long_lowess_on_three_levels():
    """Between levels, only the nearer lies inside the neighbourhood."""
    x, y = np.arange(5000) % 3, wave(5000)[1]
    means = [y[x == level].mean() for level in range(3)]
    assert_close(fr.lowess(x, y, 0.35, 0, at=[0.3, 0.8, 1.51]).fitted, means)


def test_weighted_lowess_and_its_errors():
    (x, y), w = wave(40), np.linspace(0.5, 3, 40)

    def tricube(d):
        return w * np.clip(1 - (abs(d) / np.sort(abs(d))[19]) ** 3, 0, None) ** 3

    fits = [fr.lowess(x, y, 0.5, 0, at, weights=w) for at in (None, AT)]
    assert_is_linear_smoother(*fits, *(local_matrix(x, at, tricube) for at in (x, AT)), y, w)


def test_lowess_reproduces_a_line_and_copes_with_ties():
    x = np.arange(10.0)
    assert_close(fr.lowess(x, 2 * x + 1).fitted, 2 * x + 1)
    assert_close(fr.lowess(x, np.where(x == 4, 500, 2 * x + 1)).fitted, 2 * x + 1)
    tied, y = np.repeat([0.0, 1, 2], 4), np.arange(12.0)
    assert_close(fr.lowess(tied, y, 0.25, 0).fitted, np.repeat([1.5, 5.5, 9.5], 4))
    assert_close(fr.lowess(tied, y, 0.25, 0, at=[0.2, 0.5, 3]).fitted, [1.5, 3.5, 9.5])


@pytest.mark.parametrize(("degree", "kind"), [(0, "lc"), (1, "ll")])
def test_kernel_matches_statsmodels(degree, kind):
    x, y = wave(40)
    oracle = KernelReg(y, x, "c", kind, bw=[0.6], rng=0)
    assert_close(fr.kernel_smooth(x, y, 0.6, degree).fitted, oracle.fit()[0])
    assert_close(fr.kernel_smooth(x, y, 0.6, degree, at=AT).fitted, oracle.fit(AT)[0])
    chosen = KernelReg(y, x, "c", kind, rng=0).bw[0]
    assert_close(fr.kernel_smooth(x, y, degree=degree).bandwidth, chosen, rtol=1e-3)


@pytest.mark.parametrize(("rows", "degree"), [(40, 3), (450, 1), (450, 2)])
def test_weighted_kernel_and_its_errors(rows, degree):
    (x, y), w = wave(rows), np.linspace(0.5, 3, rows)
    fits = [fr.kernel_smooth(x, y, 0.8, degree, at, weights=w) for at in (None, AT)]
    matrices = (local_matrix(x, a, lambda d: w * np.exp(-(d**2) / 1.28), degree) for a in (x, AT))
    assert_is_linear_smoother(*fits, *matrices, y, w)


@pytest.mark.parametrize("model", [fr.kernel_smooth, fr.spline_smooth])
@pytest.mark.parametrize("far", [1, 100])
def test_the_search_finds_the_scale_of_clusters(model, far):
    x, y = wave(200)
    fit = model(x + 1e4 * (np.arange(200) < far), y)
    assert np.std(fit.fitted - np.sin(x)) < 0.15


def test_cross_validation_seldom_interpolates_a_short_series():
    assert np.mean(fr.kernel_smooth(*wave(400, 12)).df > 9) < 0.15


def test_kernel_far_from_the_data():
    assert_close(fr.kernel_smooth([0, 1, 2], [5, 6, 7], 0.1, 0, at=[-1e6, 50]).fitted, [5, 7])


@pytest.mark.parametrize("penalty", [1e-3, 1.0, 1e5])
def test_spline_with_all_knots_matches_scipy(penalty):
    (x, y), w = wave(22), np.linspace(0.5, 3, 22)
    order = np.argsort(x)
    oracle = make_smoothing_spline(x[order], y[order], w[order], penalty)
    assert_close(fr.spline_smooth(x, y, penalty, weights=w).fitted, oracle(x), atol=1e-6)
    inside = AT.clip(x.min(), x.max())
    expected = oracle(inside) + oracle(inside, 1) * (AT - inside)
    assert_close(fr.spline_smooth(x, y, penalty, AT, weights=w).fitted, expected, atol=1e-6)


@pytest.mark.parametrize("size", [4, 7, 12, 26])
def test_banded_solve(size):
    root = np.triu(np.tril(np.random.default_rng(0).random((size, size))), -3) + np.eye(size)
    matrix, vector = root @ root.T, np.arange(size) - 2.0

    def band_of(square):
        return np.column_stack([np.pad(square.diagonal(j), (0, j)) for j in range(4)])

    solution, inverse = solve_banded(np, band_of(matrix), vector, np.zeros(size))
    assert_close(solution, np.linalg.solve(matrix, vector))
    assert_close(inverse, band_of(np.linalg.inv(matrix)))


def test_no_nearby_penalty_has_a_lower_gcv():
    x, y = wave(100, 60)
    chosen = fr.spline_smooth(x, y, knots=24).penalty
    near = fr.spline_smooth(x, y, chosen * np.array([[1], [0.7], [0.95], [1.05], [1.4]]), knots=24)
    scores = near.rss / near.df_resid**2
    assert_close(scores[0], scores.min(axis=0), rtol=2e-5)


def test_spline_minimises_gcv():
    x, y = wave(185)
    x = np.r_[x, x[:15]]  # with ties
    y = np.r_[y, -y[:15]]
    knots = np.unique(x)[::8]
    basis = BSpline(np.r_[[knots[0]] * 3, knots, [knots[-1]] * 3], np.eye(26), 3)
    nodes, shares = np.polynomial.legendre.leggauss(2)
    half = np.diff(knots)[:, None] / 2
    bends = basis((knots[:-1, None] + half * (1 + nodes)).ravel(), 2)
    design, bending = basis(x), bends.T * (half * shares).ravel() @ bends

    def hat(penalty):
        return design @ np.linalg.solve(design.T @ design + penalty * bending, design.T)

    def gcv(log_penalty):
        matrix = hat(np.exp(log_penalty))
        return np.sum((y - matrix @ y) ** 2) / (200 - np.trace(matrix)) ** 2

    fit = fr.spline_smooth(x, y)
    assert_close(np.log(fit.penalty), minimize_scalar(gcv, (-3, 3)).x, atol=5e-3)
    matrix = hat(fit.penalty)
    assert_close(fit.fitted, matrix @ y)
    assert_close([fit.df, fit.df_resid], [np.trace(matrix), 200 - np.trace(matrix)])
    assert_close(fit.stderr, np.sqrt(fit.rss / fit.df_resid * matrix.diagonal()))


def test_a_spline_takes_more_knots_where_it_needs_them():
    """Twenty years of months, with seasons or without, and a series too short to fit."""
    x, noise = np.arange(240.0), 0.1 * np.random.default_rng(0).standard_normal((4, 240))
    truth = np.sin(2 * np.pi * x / np.array([[400], [12], [300], [30]]))
    y = truth + noise
    y[2, 1:], y[3, ::7] = np.nan, np.nan
    fit = fr.spline_smooth(x, y, at=x)
    assert (np.std(fit.fitted - truth, axis=1)[[0, 1, 3]] < 0.08).all()
    for i, knots in ((0, 24), (1, 96), (3, 96)):
        assert_close(fit.stderr[i], fr.spline_smooth(x, y[i], at=x, knots=knots).stderr, rtol=1e-5)
    given = fr.spline_smooth(x, y[1], 2.0).fitted
    assert_close(given, make_smoothing_spline(x, y[1], lam=2.0)(x), atol=0.1)


def test_a_heavy_row_pins_a_spline_without_stiffening_it():
    x, y = wave(100)
    y[3] = np.sin(x[3])
    fit = fr.spline_smooth(x, y, weights=np.where(np.arange(100) == 3, 1e12, 1))
    assert np.std(fit.fitted - np.sin(x)) < 0.15


def test_kernel_fits_feel_neither_an_offset_in_y_nor_a_far_outlier():
    x, y = wave(20, 80)
    y = np.round(y * 1024) / 1024
    fit = fr.kernel_smooth(x, y)
    assert_close(fr.kernel_smooth(x, y + 1.7e9).bandwidth, fit.bandwidth)
    spiked = fr.kernel_smooth(x, np.where(x > 9.5, 1e20, y), 0.3, at=[1, 5])
    assert_close(spiked.fitted, fr.kernel_smooth(x, y, 0.3, at=[1, 5]).fitted)


def test_a_stiff_spline_on_crowded_knots_is_the_least_squares_line():
    x, y = wave(22)
    x = 10.0 ** (x / 2)
    fit = fr.spline_smooth(x, y, 1e26)
    assert_close(fit.fitted, np.polyval(np.polyfit(x, y, 1), x), atol=1e-6)
    assert_close(fit.df, 2, atol=1e-6)


@pytest.mark.parametrize(
    "model", [partial(fr.lowess, frac=0.2), fr.kernel_smooth, fr.spline_smooth]
)
def test_bands_cover_and_sigma_is_unbiased(model):
    rng = np.random.default_rng(1)
    x = np.linspace(0, 1, 150)
    fit = model(x, 2 * x + rng.standard_normal((200, 150)))
    low, high = np.moveaxis(fit.conf_int(), -1, 0)
    assert 0.91 < np.mean((low < 2 * x) & (2 * x < high)) < 0.98
    assert abs(fit.sigma.mean() - 1) < 0.03


@pytest.mark.parametrize("model", [fr.lowess, fr.kernel_smooth, fr.spline_smooth])
def test_units_and_offsets_do_not_matter(model):
    x, y = wave(60)
    x = np.round(x * 1024) / 1024
    expected = model(x, y).fitted
    assert_close(model(x + 1.7e9, y).fitted, expected)
    assert_close(model(x * 1e-9, y * 1e12).fitted / 1e12, expected, atol=1e-6)
    assert_close(model(x, y * 1e200).fitted / 1e200, expected, atol=1e-6)
    assert_close(model(x, y + 1e6).fitted - 1e6, expected, atol=1e-6)
