"""Errors that pool rows, whose sums pass from row to row, against their definitions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import gaussian

import fastreg as fr
from fastreg.core.recurrence import carried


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


def test_a_long_fit_is_not_cut():
    (X,), (y,) = gaussian(1, 4200, 2)
    rows = np.arange(4200)
    fit = fr.ols(X, y, cov_type="cluster", cluster=rows // 300)
    assert_allclose(fit.stderr, clustered(X, y, rows // 300), 1e-11)
    bartlett = np.maximum(0, 1 - abs(rows[:, None] - rows) / 31)
    assert_allclose(fr.ols(X, y, cov_type="HAC", lags=30).stderr, sandwich(X, y, bartlett), 1e-11)
