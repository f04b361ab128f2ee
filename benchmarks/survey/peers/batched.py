"""Closed forms, for all fits at once."""

from functools import partial
from itertools import combinations

import numpy as np

from ...peers import numba_loop
from ..data import CLUSTERS
from ..jobs import ALPHA, BANDWIDTH, COMPONENTS, DEGREE, LAGS, WINDOW
from .algebra import (
    centred_moments,
    diagonal,
    dot,
    inverse_and_residuals,
    least_squares,
    solve,
    times,
)
from .registry import Peer, batched, on_numpy, register

register("ols moments", Peer("Numba", "numpy", partial(on_numpy, numba_loop)))
batched("ols ols-weights moments")(least_squares)


@batched("ols-gaps")
def with_gaps(xp, design, y):
    kept = ~xp.isnan(y)
    return least_squares(xp, design, xp.where(kept, y, 0), kept)


@batched("ols-shared")
def shared(xp, design, y):
    return y @ xp.linalg.pinv(design).T


@batched("polyfit")
def polynomial(xp, x, y):
    return shared(xp, xp.vander(x, DEGREE + 1, increasing=True).astype(x.dtype), y)


@batched("linregress")
def line(xp, x, y):
    x_mean, y_mean, rows = x.mean(axis=-1), y.mean(axis=-1), x.shape[-1]
    slope = (dot(xp, x, y) - rows * x_mean * y_mean) / (dot(xp, x, x) - rows * x_mean**2)
    return xp.stack([y_mean - slope * x_mean, slope], axis=-1)


@batched("ols-window")
def rolling(xp, design, y):
    def window_sums(terms):
        total = xp.cumsum(terms, axis=1)
        return xp.concatenate(
            [total[:, WINDOW - 1, None], total[:, WINDOW:] - total[:, :-WINDOW]], 1
        )

    gram = window_sums(design[..., :, None] * design[..., None, :])
    coef = solve(xp, gram, window_sums(design * y[..., None]))
    return xp.concatenate([xp.full_like(coef[:, : WINDOW - 1], xp.nan), coef], axis=1)


@batched("scan")
def pairs(xp, x, y):
    x, y = (array - array.mean(axis=-1, keepdims=True) for array in (x, y))
    squares = dot(xp, x, x)[:, None]
    coef = x @ y.T / squares
    return xp.sqrt((dot(xp, y, y) / squares - coef**2) / (x.shape[-1] - 2))


@batched("influence")
def cooks_distance(xp, design, y):
    inverse, _, resid = inverse_and_residuals(xp, design, y)
    leverage, (rows, size) = dot(xp, design @ inverse, design), design.shape[1:]
    variance = dot(xp, resid, resid)[:, None] / (rows - size)
    return resid**2 * leverage / ((1 - leverage) ** 2 * size * variance)


@batched("adequacy")
def statistics(xp, design, y):
    inverse, _, resid = inverse_and_residuals(xp, design, y)
    (rows, size), rss, squares = design.shape[1:], dot(xp, resid, resid), resid**2

    def explained_by(*columns):
        extra = xp.stack(columns, axis=-1)
        cross, vector = design.mT @ extra, times(extra.mT, resid)
        return dot(xp, vector, solve(xp, extra.mT @ extra - cross.mT @ inverse @ cross, vector))

    spread = squares - squares.mean(axis=-1, keepdims=True)
    effects = times(design.mT, spread)
    lagged = xp.concatenate([xp.zeros_like(resid[:, :1]), resid[:, :-1]], axis=-1)
    skew = dot(xp, squares, resid) / rows / (rss / rows) ** 1.5
    kurtosis = dot(xp, squares, squares) * rows / rss**2
    fitted = y - resid - y.mean(axis=-1, keepdims=True)
    curved = explained_by(fitted**2, fitted**2 * fitted)
    return (
        (xp.diff(resid, axis=-1) ** 2).sum(axis=-1) / rss,
        rows * dot(xp, effects, times(inverse, effects)) / dot(xp, spread, spread),
        rows * explained_by(lagged) / rss,
        rows / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4),
        curved / 2 / (rss - curved) * (rows - size - 2),
    )


def _sandwich(xp, inverse, meat):
    return xp.sqrt(diagonal(xp, inverse @ meat @ inverse))


@batched("ols-HC3")
def hc3(xp, design, y):
    inverse, _, resid = inverse_and_residuals(xp, design, y)
    scores = design * (resid / (1 - dot(xp, design @ inverse, design)))[..., None]
    return _sandwich(xp, inverse, scores.mT @ scores)


@batched("ols-HAC")
def newey_west(xp, design, y):
    inverse, _, resid = inverse_and_residuals(xp, design, y)
    scores = design * resid[..., None]
    meat = scores.mT @ scores
    for lag in range(1, LAGS + 1):
        cross = scores[:, lag:].mT @ scores[:, :-lag]
        meat += (1 - lag / (LAGS + 1)) * (cross + cross.mT)
    return _sandwich(xp, inverse, meat)


@batched("ols-cluster")
def clustered(xp, design, y, cluster):
    inverse, _, resid = inverse_and_residuals(xp, design, y)
    sums = ((cluster[:, None] == xp.arange(CLUSTERS)[:, None]) * resid[:, None]) @ design
    rows, size = design.shape[1:]
    factor = CLUSTERS / (CLUSTERS - 1) * (rows - 1) / (rows - size)
    return _sandwich(xp, inverse, factor * sums.mT @ sums)


@batched("ridge")
def ridge(xp, design, y):
    penalty = xp.diag(ALPHA * (xp.arange(design.shape[-1]) > 0)).astype(y.dtype)
    return solve(xp, design.mT @ design + penalty, times(design.mT, y))


def _on_components(xp, design, y, directions):
    gram, vector, with_intercept = centred_moments(design, y)
    scale = xp.sqrt(diagonal(xp, gram))
    gram, vector = gram / (scale[:, None] * scale[..., None]), vector / scale
    basis = directions(gram, vector)
    slopes = times(basis, solve(xp, basis.mT @ gram @ basis, times(basis.mT, vector)))
    return with_intercept(xp, slopes / scale)


@batched("pcr")
def pcr(xp, design, y):
    return _on_components(xp, design, y, lambda g, _: xp.linalg.eigh(g)[1][..., -COMPONENTS:])


@batched("pls")
def pls(xp, design, y):
    def krylov(gram, vector):
        basis = [vector]
        while len(basis) < COMPONENTS:
            basis.append(times(gram, basis[-1]) - basis[-1])
        return xp.stack(basis, axis=-1)

    return _on_components(xp, design, y, krylov)


@batched("best_subset", portable=False)
def every_subset(xp, design, y):
    gram, vector, with_intercept = centred_moments(design, y)
    rows, (fits, predictors) = y.shape[-1], vector.shape
    total = rows * y.var(axis=-1)
    least, slopes = rows * np.log(total), np.zeros_like(vector)
    for size in range(1, predictors + 1):
        subsets = np.array(list(combinations(range(predictors), size)))
        coef = solve(xp, gram[:, subsets[..., None], subsets[:, None]], vector[:, subsets])
        bic = rows * np.log(total[:, None] - dot(xp, coef, vector[:, subsets]))
        bic, choice = bic.min(axis=-1) + size * np.log(rows), bic.argmin(axis=-1)
        better = np.arange(fits)[bic < least]
        slopes[better], least = 0, np.minimum(least, bic)
        slopes[better[:, None], subsets[choice[better]]] = coef[better, choice[better]]
    return with_intercept(xp, slopes)


def local_lines(xp, weights, x, y, trust=None):
    """The value at each x of the line that its row of `weights`, times `trust`, fits."""
    terms = xp.stack([xp.ones_like(x), x, y, x * x, x * y], axis=-1)
    sums = weights @ (terms if trust is None else terms * trust[..., None])
    x_mean, y_mean, xx, xy = (sums[..., j] / sums[..., 0] for j in range(1, 5))
    return y_mean + (x - x_mean) * (xy - x_mean * y_mean) / (xx - x_mean**2)


@batched("kernel_smooth")
def gaussian_lines(xp, x, y):
    weights = xp.exp((x[:, None] - x[..., None]) ** 2 * (-0.5 / BANDWIDTH**2))
    return local_lines(xp, weights, x, y)
