"""Errors that pool rows, whose sums pass from row to row, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import gaussian

import fastreg as fr
from fastreg.core.recurrence import carried
from fastreg.engines.cpu.grouping import gather_within


def sandwich(X, y, link, correct=lambda rows: 1):
    """Standard errors, given how much each pair of rows counts."""
    used = ~np.isnan(y)
    design = np.c_[np.ones(len(y)), X][used]
    spread = np.linalg.pinv(design)
    scores = spread * (y[used] - design @ spread @ y[used])
    return np.sqrt(np.diag(scores @ link[np.ix_(used, used)] @ scores.T) * correct(used))


def clustered(X, y, labels):
    def correct(used):
        count, rows = len(set(labels[used])), used.sum()
        return count / (count - 1) * (rows - 1) / (rows - 3)

    return sandwich(X, y, labels[:, None] == labels, correct)


def test_a_register_adds_until_it_is_replaced():
    rng = np.random.default_rng(0)
    values, keeps = rng.normal(size=(37, 2)), rng.random((37, 1)) < 0.8
    held = [np.zeros(2)]
    for value, keep in zip(values, keeps, strict=True):
        held.append(held[-1] * keep + value)
    assert_allclose(carried(np, values, keeps), held[:-1])


LABELS = {
    "in order": lambda rng: np.arange(40) // 6,
    "interleaved": lambda rng: rng.integers(-3, 4, 40),
    "in order, per fit": lambda rng: np.sort(rng.integers(0, 7, (5, 40))),
    "interleaved, per fit": lambda rng: rng.integers(0, 7, (5, 40)),
}


@pytest.mark.parametrize("kind", LABELS)
def test_clusters_in_any_order(kind, engine):
    (X, y), labels = gaussian(5, 40, 2), LABELS[kind](np.random.default_rng(0))
    y[1, :7] = y[2, -8:] = y[3, 8:22] = np.nan
    fit = fr.ols(X, y, cov_type="cluster", cluster=labels, engine=engine)
    expected = list(map(clustered, X, y, np.broadcast_to(labels, y.shape)))
    assert_allclose(fit.stderr, expected, 1e-11)


def test_clusters_within_shuffled_groups(engine):
    ((X,), (y,)), rng = gaussian(1, 120, 2), np.random.default_rng(0)
    keys, labels = rng.integers(0, 3, 120), rng.choice(list("abcdef"), 120)
    fit = fr.ols(X, y, by=keys, cov_type="cluster", cluster=labels, engine=engine)
    expected = [clustered(X[keys == g], y[keys == g], labels[keys == g]) for g in range(3)]
    assert_allclose(fit.stderr, expected, 1e-11)


def test_each_response_has_clusters_of_its_own(backend):
    (X, y), rng = gaussian(3, 90, 2), np.random.default_rng(0)
    keys, labels = rng.integers(0, 2, 90), rng.integers(0, 7, y.shape) * 10**9
    options = {"cov_type": "cluster", "cluster": labels, "by": keys}
    fit = backend.ols(X[0], y, **options)
    expected = [
        clustered(X[0, keys == g], y[i, keys == g], labels[i, keys == g])
        for g in range(2)
        for i in range(3)
    ]
    assert_allclose(fit.stderr.reshape(-1, 3), expected, 1e-11)


def test_gathering_keeps_runs_apart_and_labels_together():
    rng = np.random.default_rng(0)
    keys, start = rng.integers(-5, 30, (3, 70_000)), np.unique(rng.integers(0, 70_000, 900))
    start[0] = 0
    run = np.searchsorted(start, np.arange(70_000), "right")
    for own, order in zip(keys, gather_within(keys, start), strict=True):
        assert_array_equal(np.sort(order), np.arange(70_000))
        assert_array_equal(run[order], run)
        pairs = (100 * run + own)[order]
        assert np.count_nonzero(np.diff(pairs)) + 1 == len(set(pairs))


def test_a_long_fit_is_not_cut():
    (X,), (y,) = gaussian(1, 4200, 2)
    rows = np.arange(4200)
    fit = fr.ols(X, y, cov_type="cluster", cluster=rows // 300)
    assert_allclose(fit.stderr, clustered(X, y, rows // 300), 1e-11)
    bartlett = np.maximum(0, 1 - abs(rows[:, None] - rows) / 31)
    assert_allclose(fr.ols(X, y, cov_type="HAC", lags=30).stderr, sandwich(X, y, bartlett), 1e-11)


@pytest.mark.parametrize("kind", ["interleaved", "interleaved, per fit"])
def test_traced_labels_beyond_float64(kind):
    jax = pytest.importorskip("jax")
    (X, y), labels = gaussian(5, 40, 2), LABELS[kind](np.random.default_rng(0))
    y[1, :7] = np.nan
    errors = jax.jit(lambda labels: fr.ols(X, y, cov_type="cluster", cluster=labels).stderr)
    expected = list(map(clustered, X, y, np.broadcast_to(labels, y.shape)))
    assert_allclose(errors(labels + 2**60), expected, 1e-11)
