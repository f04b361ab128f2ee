"""Small inputs with known answers, of the kinds that break regression code."""

import numpy as np
import pytest
from oracles import BASE_X as X
from oracles import BASE_Y as Y
from oracles import assert_close

import fastreg as fr
from fastreg import Status

NAN = np.nan


def test_base(backend):
    fit = backend.ols(X, Y)
    assert_close(fit.coef, [1.1, 1.1])
    assert_close([fit.rss, fit.df_resid, fit.cov[1, 1], fit.r2], [2.7, 2, 0.27, 121 / 175])
    assert (fit.status, fit.ok, fit.rank, fit.nobs) == (Status.OK, True, 2, 4)


def test_bad_fits_leave_their_neighbours_alone(backend):
    inf = np.inf
    cases = [
        (X, Y, Status.OK, [1.1, 1.1]),
        ([2, 2, 2, 2], Y, Status.RANK_DEFICIENT, [2.75, NAN]),
        (X, [0.1] * 4, Status.OK, [0.1, 0]),
        (X, [1, 3, inf, 5], Status.NONFINITE, [NAN, NAN]),
        ([-inf, 1, 2, 3], Y, Status.NONFINITE, [NAN, NAN]),
        (X, [NAN] * 4, Status.TOO_FEW_ROWS, [NAN, NAN]),
        (X, [NAN, 3, NAN, NAN], Status.TOO_FEW_ROWS, [NAN, NAN]),
        (X, [1, 3, NAN, NAN], Status.OK, [1, 2]),
        (X, [1, 3, NAN, 5], Status.OK, [9 / 7, 9 / 7]),
        (X, 2 * X, Status.OK, [0, 2]),
    ]
    x, y, status, coef = (np.array(part, dtype=float) for part in zip(*cases, strict=True))
    fit = backend.linregress(x, y)
    np.testing.assert_array_equal(fit.status, status)
    assert_close(fit.coef, coef)
    assert_close(fit.nobs[[0, 5, 6, 7, 8]], [4, 0, 1, 2, 3])
    assert (fit.rss[2], fit.slope[2]) == (0, 0)
    assert np.isnan(fit.r2[2:7]).all()
    assert np.isnan(fit.stderr[3:8]).all()
    assert np.isnan(fit.pvalue[3:8]).all()
    assert np.isnan(fit.predict(X)[3:7]).all()
    assert (fit.rss[9], fit.intercept[9], fit.pvalue[9, 1]) == (0, 0, 0)
    assert np.isnan(fit.pvalue[9, 0])


@pytest.mark.parametrize("second", [2 * X, 0.1 + 0 * X, 0.3 * X + 0.1, 0 * X])
def test_aliased_column_gives_the_reduced_model(backend, second):
    design = np.column_stack([X, second])
    fit = backend.ols(design, Y)
    assert (fit.status, fit.rank, fit.df_resid) == (Status.RANK_DEFICIENT, 2, 2)
    assert_close(fit.coef, [1.1, 1.1, NAN])
    assert_close(fit.stderr**2, [0.945, 0.27, NAN])
    assert_close(fit.predict(design), 1.1 + 1.1 * X)
    assert np.isnan(fit.cov[2]).all()


def test_aliasing_that_rounding_hides(backend):
    rng = np.random.default_rng(0)
    a, b, y = rng.standard_normal((3, 40))
    start, duration = 1.7e9 + 1e3 * rng.random(40), rng.random(40)
    dummies = np.eye(3)[np.arange(40) % 3].T
    designs = [(a, b, a + b), (start, start + duration, duration), dummies, (a, b, a + 1e-9 * y**2)]
    fit = backend.ols(np.array(designs).mT, y)
    np.testing.assert_array_equal(fit.rank, [3, 3, 3, 4])
    assert np.isnan(fit.coef[:3, 3]).all()


def test_shared_design_with_a_gap_in_one_response(backend):
    responses = np.array([Y] * 8 + [[1, 3, NAN, 5], [NAN, 3, 2, 5], [1, np.inf, 2, 5], 2 * X])
    fit = backend.ols(X, responses)
    assert_close(fit.coef[7:], [[1.1, 1.1], [9 / 7, 9 / 7], [4 / 3, 1], [NAN, NAN], [0, 2]])
    assert_close(fit.nobs[7:], [4, 3, 3, 4, 4])
    assert_close(fit.cov[:8, 1, 1], 0.27)


@pytest.mark.parametrize("outlier", [99, NAN, np.inf])
def test_weight_zero_does_not_count(backend, outlier):
    fit = backend.ols([4.0, *X], [outlier, *Y], weights=[0.0, 1, 1, 1, 1])
    assert_close([*fit.coef, fit.df_resid, fit.rss], [1.1, 1.1, 2, 2.7])


def test_weights(backend):
    fit = backend.ols([4.0, *X], [0, 101.0, 103, 102, 105], weights=[NAN, 1, 4, 1, 9])
    assert_close([fit.coef[1], fit.r2], [95 / 82, 1805 / 2132])


@pytest.mark.parametrize(("shift", "scale"), [(1.7e9, 1), (0, 1e-9), (0, 1e-200), (0, 1e200)])
def test_offset_and_scale(backend, shift, scale):
    fit = backend.ols(X * scale + shift, Y)
    assert_close([fit.coef[1] * scale, fit.tvalue[1], fit.r2], [1.1, 1.1 / 0.27**0.5, 121 / 175])
    assert_close(fit.predict(X * scale + shift), 1.1 + 1.1 * X)


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_response_whose_squares_leave_the_range(backend, scale):
    fit = backend.ols(X, Y * scale)
    assert_close([*(fit.stderr / scale) ** 2, fit.r2], [0.945, 0.27, 121 / 175])
    assert_close(backend.ols(X, np.array([0, 1, -1, 0]) * scale).sigma / scale, 0.9**0.5)


def test_integers_do_not_overflow(backend):
    fit = backend.ols(np.array([50000, 60000, 70000, 80000], np.int32), Y.astype(np.int8))
    assert fit.coef.dtype == np.float64
    assert_close(fit.coef, [-4.4, 1.1e-4])


@pytest.mark.parametrize("repeats", [1, 125_000])
def test_float32_rank_does_not_depend_on_length(backend, repeats):
    rng = np.random.default_rng(1)
    design = (rng.standard_normal((8, 2)) * [1, 1e-3]).astype(np.float32)
    y = rng.standard_normal(8).astype(np.float32)
    fit = backend.ols(np.tile(design, (repeats, 1)), np.tile(y, repeats))
    assert (fit.status, fit.coef.dtype) == (Status.OK, np.float32)
    expected = np.linalg.lstsq(np.column_stack([np.ones(8), design]), y.astype(float))[0]
    assert_close(fit.coef, expected, rtol=3e-7)


def test_float32_rank_follows_its_precision(backend):
    a, b, y = np.random.default_rng(2).standard_normal((3, 8)).astype(np.float32)
    assert backend.ols(np.column_stack([a, a * np.float32(0.3)]), y).rank == 2
    assert backend.ols(np.column_stack([a, a + b / 1000]), y).rank == 3


def test_float16_rank_follows_its_precision():
    assert fr.ols(np.float16([X * 0.1, X * 0.3]).T, Y).rank == 2


def test_r2_is_centred_when_the_design_spans_the_constant(backend):
    designs = np.array([[1 + 0 * X, X], [X, 3 - X], [X, X**2], [X + 1e7, X**2]]).mT
    fit = backend.ols(designs, Y, intercept=False)
    assert_close(fit.r2[:2], 121 / 175)
    assert_close(fit.r2[2:], 1 - fit.rss[2:] / (Y @ Y))
    assert_close(fit.df_model, [1, 1, 2, 2])


def test_intercept_alone(backend):
    fit = backend.ols(None, Y)
    assert_close([*fit.coef, *fit.stderr, fit.r2], [2.75, Y.std(ddof=1) / 2, 0])
    assert_close(fit.residuals(None, Y), Y - 2.75)
    assert np.isnan(fit.fvalue)


def test_min_rows_and_propagation(backend):
    y = np.array([Y, [1, 3, NAN, 5]])
    assert list(backend.ols(X, y, min_rows=4).status) == [Status.OK, Status.TOO_FEW_ROWS]
    assert list(backend.ols(X, y, nan_policy="propagate").status) == [Status.OK, Status.NONFINITE]


@pytest.mark.parametrize("shape", [(0, 5, 2), (3, 0, 2), (2, 0, 5, 2), (3, 2, 2)])
def test_empty_and_short(backend, shape):
    fit = backend.ols(np.ones(shape), np.ones(shape[:-1]))
    assert fit.coef.shape == fit.pvalue.shape == (*shape[:-2], 3)
    assert (fit.status == Status.TOO_FEW_ROWS).all()
    assert "Least squares" in fit.summary()
