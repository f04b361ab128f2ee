"""The result object."""

import gc
import pickle
import weakref

import numpy as np
import pytest
from oracles import BASE_X, BASE_Y, assert_close, gaussian

import fastreg as fr

ESTIMATES = ["coef", "stderr", "tvalue", "cov", "rss", "sigma", "r2", "adj_r2", "fvalue"]
ESTIMATES += ["loglik", "aic", "bic", "nobs", "df_resid"]


def test_estimates_keep_library_and_type_and_inference_is_float64(backend):
    X, y = (backend.asarray(array.astype(np.float32)) for array in gaussian(3, 10, 2))
    fit = backend.ols(X, y).fit
    for value in [*(getattr(fit, name) for name in ESTIMATES), fit.predict(X), fit.residuals(X, y)]:
        assert (type(value), value.dtype) == (type(y), y.dtype)
    for value in (fit.pvalue, fit.f_pvalue, fit.conf_int(), fit.predict_interval(X)):
        assert (type(value), value.dtype) == (np.ndarray, np.float64)
    assert_close(fit[1].pvalue, fit.pvalue[1])


@pytest.mark.parametrize(
    "key", [1, (1, 2), (..., 0), (slice(None), [2, 0]), np.eye(2, 8, dtype=bool), None]
)
def test_indexing_follows_the_batch_axes(key):
    X, y = gaussian(16, 10, 2)
    fit = fr.ols(X[0], y.reshape(2, 8, 10))
    assert_close(fit[key].r2, fit.r2[key])
    assert_close(fit[key].cov[..., 1, 2], fit.cov[..., 1, 2][key])
    assert_close(fit[key].pvalue[..., 1], fit.pvalue[..., 1][key])


def test_a_batch_is_a_sequence():
    fit = fr.ols(*gaussian(3, 10, 2))
    assert [one.shape for one in fit] == [()] * len(fit)
    with pytest.raises(IndexError):
        fit[0, 0]
    with pytest.raises(TypeError, match="single fit"):
        len(fit[0])


def test_immutable():
    fit = fr.ols(*gaussian(3, 10, 2))
    with pytest.raises(AttributeError, match="immutable"):
        fit.r2 = 1
    for array in (fit.coef, fit.r2, fit.pvalue):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


def test_holds_no_reference_to_the_data(engine):
    X, y = gaussian(3, 10, 2)
    fit, references = fr.ols(X, y, engine=engine), [weakref.ref(X), weakref.ref(y)]
    expected = fr.ols(X, y).cov
    X[:] = y[:] = 0
    gc.disable()
    del X, y
    gc.enable()
    assert [reference() for reference in references] == [None, None]
    assert_close(fit.cov, expected)


def test_pickle():
    fit = fr.linregress(BASE_X, BASE_Y, cov_type="HC1")
    assert pickle.loads(pickle.dumps(fit)).summary() == fit.summary()


def test_repr_counts_statuses():
    y = np.tile(BASE_Y, (1500, 1))
    y[:3] = np.nan
    text = repr(fr.ols(BASE_X, y))
    assert "1,497 OK, 3 TOO_FEW_ROWS" in text
    assert text.count("\n") < 4


def test_summary():
    text = fr.ols(np.column_stack([BASE_X, np.ones(4)]), BASE_Y).summary()
    row = next(line for line in text.splitlines() if line.startswith("x1"))
    assert row.split()[:4] == ["x1", "1.1", "0.519615", "2.11695"]
    assert "R² 0.691429" in text
    assert "intercept=False" in text
    assert "median" in fr.ols(*gaussian(3, 10, 2)).summary()


def test_residuals_are_unweighted_and_nan_on_missing_rows(backend):
    X, y = gaussian(3, 10, 2)
    X[0, 2, 1] = y[1, 4] = np.nan
    fit = backend.ols(X, y, weights=np.arange(10.0))
    assert_close(fit.residuals(X, y), y - fit.coef[:, :1] - (X @ fit.coef[:, 1:, None])[..., 0])
