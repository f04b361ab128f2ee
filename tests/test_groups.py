"""`by` and `time` on arrays."""

import pickle
import tracemalloc

import numpy as np
import pytest
from oracles import BASE_X, BASE_Y, assert_close, gaussian, lstsq

import fastreg as fr
from fastreg.core.arrays import to_host
from fastreg.engines.cpu.grouping import group_rows

NAN = np.nan


def table(rows=300, groups=12, seed=0):
    X, y = gaussian(1, rows, 2, seed)
    return X[0], y[0], np.random.default_rng(seed).integers(0, groups, rows)


def test_ragged_groups_in_any_order(backend):
    X, y, keys = table()
    y[::17], weights = NAN, np.arange(300) % 5.0
    fit = backend.ols(X, y, by=keys, weights=weights, cov_type="HC1")
    np.testing.assert_array_equal(fit.keys, np.arange(12))
    for key in range(12):
        rows = keys == key
        alone = fr.ols(X[rows], y[rows], weights=weights[rows], cov_type="HC1")
        assert_close([fit.coef[key], fit.stderr[key]], [alone.coef, alone.stderr])
    predicted = fit.fit.predict(backend.asarray(X), by=keys + 1)
    coef = np.vstack([fit.coef, [NAN] * 3])[keys + 1]
    assert_close(to_host(predicted), coef[:, 0] + (X * coef[:, 1:]).sum(axis=1))


DAY = np.datetime64("2020-01-01")
KEYS = {
    "text": (["c", "a", "b", None], ["a", "b", "c", None]),
    "text and NaN": (["c", "a", "b", NAN], ["a", "b", "c", None]),
    "floats": (np.array([2.5, -1, 0.0, NAN]), [-1, 0, 2.5, NAN]),
    "dates": (
        np.array([DAY + np.timedelta64(9, "D"), DAY, DAY + np.timedelta64(1, "D"), "NaT"], "M8[s]"),
        [DAY, DAY + np.timedelta64(1, "D"), DAY + np.timedelta64(9, "D"), None],
    ),
    "masked": (
        np.ma.array([2**62 + 2, 2**62, 2**62 + 1, 0], mask=[0, 0, 0, 1]),
        [2**62, 2**62 + 1, 2**62 + 2, None],
    ),
    "unsigned": (
        np.array([2**63 + 1, 0, 2**63, 2**64 - 1], np.uint64),
        [0, 2**63, 2**63 + 1, 2**64 - 1],
    ),
}


@pytest.mark.parametrize("kind", KEYS)
def test_each_result_under_its_own_key(kind):
    labels, in_order = KEYS[kind]
    by = labels * 4 if isinstance(labels, list) else labels[np.arange(16) % 4]
    x, y = np.repeat(BASE_X, 4), np.repeat(BASE_Y, 4) * np.tile([3, 1, 2, 4], 4)
    x[1::4] = 2
    fit = fr.ols(x, y, by=by)
    assert_close(fit.coef[:, 1], [NAN, 2.2, 3.3, 4.4])
    assert_close([fit.group(key).rss for key in in_order], [8.75, 10.8, 24.3, 43.2])
    assert list(fit.keys[:3]) == in_order[:3]
    assert_close(fit.residuals(x, y, by=by)[::4], 3 * (BASE_Y - 1.1 - 1.1 * BASE_X))
    assert_close(pickle.loads(pickle.dumps(fit)).group(in_order[1]).coef, [2.2, 2.2])


def test_several_keys_and_several_responses():
    X, y, keys = table(600)
    Y, words = y * np.arange(1.0, 10)[:, None], np.array(["b", "a"])[keys % 2]
    fit = fr.ols(X, Y, by=(words, keys // 2))
    assert fit.shape == (12, 9)
    assert [list(part[5:7]) for part in fit.keys] == [["a", "b"], [5, 0]]
    assert_close(fit.group("b", 2).coef[3], lstsq(X[keys == 4], Y[3, keys == 4]))
    assert fit.group(("b", 2)).keys == ("b", 2)
    assert_close(fit[6:, 3].group("b", 2).coef, fit.coef[8, 3])
    residuals = fit.residuals(X, Y, by=(words, keys // 2))
    assert_close((residuals[:, keys == 4] ** 2).sum(axis=1), fit.rss[8])
    assert fit.predict(X[None, None, :5]).shape == (12, 9, 5)
    assert list(fit.to_frame("fits").columns[:4]) == ["key1", "key2", "fit", "Intercept"]


def test_groups_of_too_few_rows(engine):
    fit = fr.ols([0, 0, 0, 1], [NAN, 5, 1, 3], by=[0, 1, 2, 2], engine=engine)
    assert list(fit.status) == [fr.Status.TOO_FEW_ROWS] * 2 + [fr.Status.OK]
    assert_close([fit.coef[2, 1], fit.stderr[2, 1], fit.pvalue[2, 1]], [2, NAN, NAN])
    empty = fr.ols([], [], by=[], engine=engine)
    assert (empty.coef.shape, len(empty.to_frame())) == ((0, 2), 0)
    assert_close(empty.predict([1.0], by=[0]), [NAN])


@pytest.mark.parametrize("spread", [1, 10**12])
@pytest.mark.parametrize("distinct", [1, 300, 400_000])
def test_grouping_is_a_stable_sort(spread, distinct):
    keys = np.random.default_rng(0).integers(-5, distinct, 600_000) * spread
    start, length, order = group_rows(keys)[:3]
    assert len(start) == len(np.unique(keys))
    np.testing.assert_array_equal(start, np.cumsum(length) - length)
    np.testing.assert_array_equal(keys[order], np.repeat(keys[order[start]], length))
    np.testing.assert_array_equal(np.sort(order), np.arange(len(keys)))
    assert set(np.flatnonzero(np.diff(order) < 0) + 1) <= set(start)


def test_memory_is_linear_when_one_group_holds_half_the_rows(engine):
    X, y, keys = table(200_000, 10_000)
    keys[::2] = 0
    fr.ols(X, y, by=keys, engine=engine)
    tracemalloc.start()
    fit = fr.ols(X, y, by=keys, engine=engine)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * X.nbytes
    assert_close(fit.coef[0], lstsq(X[keys == 0], y[keys == 0]))


@pytest.mark.parametrize("grouped", [False, True])
def test_time_orders_the_rows_for_hac(grouped):
    X, y, keys = table(groups=3)
    shuffle = np.random.default_rng(1).permutation(300)
    time = np.where(np.arange(300) < 290, np.arange(300.0), NAN)

    def fit(rows, **options):
        by = keys[rows] if grouped else None
        return fr.ols(X[rows], y[rows], by=by, cov_type="HAC", lags=4, **options)

    assert_close(fit(shuffle, time=time[shuffle]).stderr, fit(slice(290)).stderr)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda X, y, by: fr.ols(X, y, by=by[1:]), ValueError, "by has 299 values"),
        (lambda X, y, by: fr.ols(X, y, by=X), ValueError, "tuple of arrays"),
        (lambda X, y, by: fr.ols(X, y, by="key"), TypeError, "no data frame"),
        (lambda X, y, by: fr.ols(X, y, time=by.astype(str)), TypeError, "dates or numbers"),
        (lambda X, y, by: fr.ols(X, y, gap=1), ValueError, "needs window="),
        (lambda X, y, by: fr.ols(X, y, by=by).predict(X), ValueError, "pass by="),
        (lambda X, y, by: fr.ols(X, y).predict(X, by=by), ValueError, "made with by="),
        (lambda X, y, by: fr.ols(X, y, by=by).group(99), KeyError, "no group has the key 99"),
        (lambda X, y, by: fr.ols(X, y, by=by)["x1"], TypeError, "indexed by position"),
    ],
)
def test_bad_calls(call, error, message):
    with pytest.raises(error, match=message):
        call(*table())
