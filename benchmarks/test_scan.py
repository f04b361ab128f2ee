"""Scans of 500 rows with 10 covariates, beside the float64 product that they rest on."""

import numpy as np
import pytest
from scipy.special import stdtr, stdtrit

import fastreg as fr

ROWS, COVARIATES = 500, 10
DF = ROWS - COVARIATES - 2


def problem(candidates, responses):
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((candidates, ROWS)), rng.standard_normal((responses, ROWS))
    Y[::10] += 0.5 * X[: len(Y[::10])]
    return X, Y, rng.standard_normal((ROWS, COVARIATES))


def numpy_cosines(X, Y, Z):
    """Matrix eQTL's method. Yields cosines and ratios of norms, for blocks of candidates."""
    basis = np.linalg.qr(np.column_stack([np.ones(ROWS), Z])).Q

    def standardise(V):
        V = V - V @ basis @ basis.T
        norm = np.sqrt(np.vecdot(V, V))[:, None]
        return V / norm, norm

    Y, y_norm = standardise(Y)
    for first in range(0, len(X), 1000):
        block, x_norm = standardise(X[first : first + 1000])
        yield block @ Y.T, x_norm, y_norm.T


def numpy_hits(X, Y, Z, max_pvalue):
    t = stdtrit(DF, max_pvalue / 2)
    least = abs(t) / np.sqrt(t * t + DF)
    r = np.concat([r[np.abs(r) >= least] for r, _, _ in numpy_cosines(X, Y, Z)])
    return 2 * stdtr(DF, -np.abs(r) * np.sqrt(DF / (1 - r * r)))


def numpy_dense(X, Y, Z):
    coef, stderr = np.empty((2, len(X), len(Y)))
    for block, (r, x_norm, y_norm) in enumerate(numpy_cosines(X, Y, Z)):
        rows, scale = slice(1000 * block, 1000 * (block + 1)), y_norm / x_norm
        coef[rows], stderr[rows] = r * scale, np.sqrt((1 - r * r) / DF) * scale
    return coef, stderr


@pytest.mark.parametrize("max_pvalue", [1e-5, 1e-2])
def test_hits(race, max_pvalue):
    X, Y, Z = problem(20_000, 2000)
    pvalue = race(
        lambda: fr.scan(X, Y, Z, max_pvalue=max_pvalue).pvalue,
        {"NumPy": lambda: numpy_hits(X, Y, Z, max_pvalue)},
        {"the product": lambda: X @ Y.T},
        rounds=3,
    )
    np.testing.assert_allclose(pvalue, numpy_hits(X, Y, Z, max_pvalue), rtol=1e-9)


def test_every_pair(race):
    X, Y, Z = problem(10_000, 2000)
    stderr = race(
        lambda: fr.scan(X, Y, Z).stderr,
        {"NumPy": lambda: numpy_dense(X, Y, Z)},
        {"the product": lambda: X @ Y.T},
        rounds=3,
    )
    np.testing.assert_allclose(stderr, numpy_dense(X, Y, Z)[1], rtol=1e-9)


def test_genotypes_against_one_response(race):
    _, Y, Z = problem(1, 1)
    X = np.random.default_rng(1).integers(0, 3, (100_000, ROWS), dtype=np.int8)
    coef = race(lambda: fr.scan(X, Y, Z).coef, {"NumPy": lambda: numpy_dense(X, Y, Z)}, rounds=3)
    np.testing.assert_allclose(coef, numpy_dense(X, Y, Z)[0], atol=1e-12)


@pytest.mark.parametrize("where", ["candidates", "both"])
def test_one_percent_missing(race, where):
    X, Y, Z = problem(1000, 500)
    rng = np.random.default_rng(1)
    gappy_X, gappy_Y = (np.where(rng.random(a.shape) < 0.01, np.nan, a) for a in (X, Y))
    gappy_Y = gappy_Y if where == "both" else Y
    designs = np.concat([np.broadcast_to(Z, (len(X), *Z.shape)), gappy_X[..., None]], axis=-1)
    coef = race(
        lambda: fr.scan(gappy_X, gappy_Y, Z).coef,
        others={
            "ols": lambda: fr.ols(designs[:, None], gappy_Y),
            "no gaps": lambda: fr.scan(X, Y, Z),
        },
        rounds=2,
    )
    np.testing.assert_allclose(coef[0], fr.ols(designs[0], gappy_Y).coef[:, -1], atol=1e-12)
