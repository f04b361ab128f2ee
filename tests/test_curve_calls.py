"""The forms that a call of `curve_fit` can take."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from curves import START, decay, decays
from numpy.testing import assert_allclose

import fastreg as fr


def guess(x, y):
    return y[..., 0] - y[..., -1], 3 / x.max(axis=-1), y.min(axis=-1)


@pytest.mark.parametrize("library", [pd, pl])
@pytest.mark.parametrize("start", [START, guess, np.tile(START, (4, 1))])
def test_frames_by_group(library, start):
    x, y = decays(4, 16)
    y[0, 0] = np.nan
    kept = np.arange(16) < np.array([[16], [12], [16], [13]])
    well = np.broadcast_to(np.array(list("dcba"))[:, None], x.shape)
    frame = library.DataFrame({"well": well.T[kept.T], "t": x.T[kept.T], "v": y.T[kept.T]})
    fit = fr.curve_fit(decay, "v ~ t", frame, start, by="well")
    stacked = fr.curve_fit(decay, x, np.where(kept, y, np.nan), START)
    assert_allclose(fit.coef, stacked.coef[::-1], rtol=1e-7)
    assert_allclose(fit.residuals(frame), stacked.residuals(x, y).T[kept.T], atol=1e-8)
    assert_allclose(
        fit.predict_interval(frame), stacked.predict_interval(x).swapaxes(0, 1)[kept.T], rtol=1e-6
    )
    assert list(fit.to_frame()["term"][:3]) == fit.names == ["a", "b", "c"]
    assert list(fit.to_frame("fits")["iterations"]) == fit.iterations.tolist()
    assert "well = b" in fit.group("b").summary()


def test_a_start_function_sees_no_gaps():
    x, y = np.arange(5.0), np.array([[np.nan, 4, 2, np.nan, 1], [5, 3, 2, 1.5, 99]])
    seen = []

    def start(x, y):
        seen.extend([x, y])
        return np.stack([y.max(axis=-1), np.ones(2), np.zeros(2)], axis=-1)

    fr.curve_fit(decay, x, y, start, weights=[[1] * 5, [1, 1, 1, 1, 0]])
    assert seen[0].tolist() == x.tolist()
    assert seen[1].tolist() == [[4, 4, 2, 2, 1], [5, 3, 2, 1.5, 1.5]]


def test_starts_broadcast_against_the_fits():
    x, y = decays(4, 16)
    fit = fr.curve_fit(decay, x, y, np.array([START, [3, 2, 1]])[:, None])
    assert fit.shape == (2, 4)
    assert_allclose(fit.coef[0], fit.coef[1], rtol=1e-7)
    assert_allclose(fr.curve_fit(decay, x, y, [y[:, 0], 1, 0]).coef, fit.coef[0], rtol=1e-7)
    assert fr.curve_fit(decay, x[:0], y[:0], START).coef.shape == (0, 3)


def unpacking(x, a, b):
    u, v = x
    return a * u * np.exp(b * v)


def by_column(x, a, b):
    return a * x[:, 0] * np.exp(b * x[..., 1])


@pytest.mark.parametrize("traced", [True, False])
def test_several_predictors(traced):
    u, v = np.random.default_rng(0).uniform(1, 2, (2, 9))
    y, frame = 2 * u * np.exp(0.5 * v), pd.DataFrame({"u": u, "v": v})
    calls = [
        (unpacking, (u, v), y),
        (unpacking, (np.tile(u, (3, 1)), v), y),
        (lambda x, a, b: unpacking([x[0], x[1]], a, b), np.stack([u, v]), y),
        (unpacking, np.stack([u, v]), np.tile(y, (3, 1))),
        (unpacking, frame, y),
        (by_column, np.stack([u, v], axis=-1), y),
        (by_column, (u, v), y),
    ]
    for model, x, response in calls:
        own = model if traced else lambda x, a, b, model=model: model(x, float(a), b)
        fit = fr.curve_fit(own, x, response, [1, 1])
        assert ("finite differences" in fit.summary()) != traced
        assert_allclose(fit.coef, np.broadcast_to([2, 0.5], fit.coef.shape))
        assert_allclose(fit.residuals(x, response), 0, atol=1e-9)
    fit = fr.curve_fit(unpacking, "y ~ u + v", frame.assign(y=y), [1, 1])
    assert_allclose(fit.predict(frame), y)


def test_names_come_from_the_signature():
    x, y = (a[0] for a in decays(1, 16))
    assert fr.curve_fit(lambda x, *k: decay(x, *k), x, y, START).names == ["k0", "k1", "k2"]
    assert fr.curve_fit(lambda t, a, b=1, *, c=0: a + b * t, x, y, [1]).names == ["a"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model": "a * x"}, "model must be a function"),
        ({"model": lambda x, a, b, c: None}, "real numbers, not NoneType"),
        ({"model": lambda x, a, b, c: a * x[1:]}, r"a value for each row, shape \(16,\)"),
        ({"start": [1, 1]}, r"start has 2 values .* takes \(a, b, c\)"),
        ({"start": None}, "start must hold a number for each parameter"),
        ({"start": np.ones((3, 3))}, r"start of shape \(3, 3\)"),
        ({"start": lambda x, y: np.ones((5, 3))}, "start must return"),
        ({"bounds": [(0, 1)] * 3}, r"bounds must be \(lower, upper\)"),
        ({"bounds": ([0, 0], 9)}, r"lower has shape \(2,\)"),
        ({"bounds": (0, [9, 0, 9])}, "lower < upper, but not so for b"),
        ({"bounds": (0.5, 9)}, "within the bounds, but c does not"),
        ({"max_iterations": 0}, "max_iterations must be at least 1"),
        ({"weights": -np.ones(16)}, "weights must not be negative"),
        ({"window": 5}, "no option 'window'"),
        ({"cov_type": "HC1"}, "no option 'cov_type'"),
    ],
)
def test_a_bad_call_says_what_is_wrong(change, message):
    x, y = decays(2, 16)
    with pytest.raises((TypeError, ValueError), match=message):
        fr.curve_fit(**{"model": decay, "x": x, "y": y, "start": START} | change)
