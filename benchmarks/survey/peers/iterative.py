"""Iterative models, for all fits at once."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import optimistix

from ..jobs import ALPHA, L1_RATIO, START
from .algebra import centred_moments, diagonal, dot, iterate, least_squares, solve, times
from .batched import local_lines
from .registry import Peer, batched, on_jax, register


def _newton(xp, design, y, mean, variance):
    def step(coef):
        mu = mean(times(design, coef))
        information = (design.mT * variance(mu)[:, None]) @ design
        return coef + solve(xp, information, times(design.mT, y - mu))

    return iterate(xp, step, xp.zeros_like(design[:, 0]))


@batched("logistic")
def logistic(xp, design, y):
    return _newton(xp, design, y, lambda eta: 1 / (1 + xp.exp(-eta)), lambda mu: mu * (1 - mu))


@batched("glm")
def poisson(xp, design, y):
    return _newton(xp, design, y, xp.exp, lambda mu: mu)


@batched("robust")
def huber(xp, design, y):
    def step(coef):
        size = xp.abs(y - times(design, coef))
        limit = 1.345 / 0.6744897501960817 * xp.median(size, axis=-1, keepdims=True)
        return least_squares(xp, design, y, limit / xp.maximum(size, limit))

    return iterate(xp, step, least_squares(xp, design, y))


@batched("elastic_net")
def coordinate_descent(xp, design, y, l1_ratio=L1_RATIO):
    gram, vector, with_intercept = centred_moments(design, y)
    l1, l2 = (ALPHA * y.shape[-1] * share for share in (l1_ratio, 1 - l1_ratio))
    squares, units = diagonal(xp, gram), xp.eye(vector.shape[-1], dtype=y.dtype)

    def sweep(slopes):
        for j, unit in enumerate(units):
            pull = vector[:, j] - dot(xp, gram[:, j], slopes) + squares[:, j] * slopes[:, j]
            value = (pull - xp.clip(pull, -l1, l1)) / (squares[:, j] + l2)
            slopes = slopes + (value - slopes[:, j])[:, None] * unit
        return slopes

    return with_intercept(xp, iterate(xp, sweep, xp.zeros_like(vector)))


batched("lasso")(partial(coordinate_descent, l1_ratio=1.0))


@batched("stepwise")
def stepwise(xp, design, y):
    """One inverse prices every addition and removal."""
    gram, vector, with_intercept = centred_moments(design, y)
    rows, unit = y.shape[-1], xp.eye(vector.shape[-1], dtype=y.dtype)
    total = rows * y.var(axis=-1)

    def fit(chosen):
        both = chosen[:, None] * chosen[..., None]
        inverse = xp.linalg.inv(gram * both + unit * (1 - both)) * both
        return inverse, times(inverse, vector)

    def move(chosen):
        inverse, slopes = fit(chosen)
        rss = (total - dot(xp, slopes, vector))[:, None]
        unexplained = diagonal(xp, gram) - dot(xp, gram @ inverse, gram)
        gain = (vector - times(gram, slopes)) ** 2 / xp.where(chosen > 0, xp.inf, unexplained)
        loss = slopes**2 / xp.where(chosen > 0, diagonal(xp, inverse), xp.inf)
        change = rows * xp.log1p((loss - gain) / rss) + 2 - 4 * chosen
        flip = unit[change.argmin(axis=-1)] * (change.min(axis=-1, keepdims=True) < 0)
        return xp.abs(chosen - flip)

    return with_intercept(xp, fit(iterate(xp, move, xp.zeros_like(vector)))[1])


@batched("prais_winsten")
def prais_winsten(xp, design, y):
    """The sums of products, at lags 0 and 1, are taken once."""
    rows = xp.concatenate([design, y[..., None]], axis=-1)
    gram, lagged = rows.mT @ rows, rows[:, 1:].mT @ rows[:, :-1]
    first, last = (rows[:, i, :, None] * rows[:, i, None] for i in (0, -1))

    def step(coef):
        v = xp.concatenate([-coef, xp.ones_like(coef[:, :1])], axis=-1)
        rho = (dot(xp, v, times(lagged, v)) / dot(xp, v, times(gram - last, v)))[:, None, None]
        white = gram - rho * (lagged + lagged.mT) + rho**2 * (gram - first - last)
        return solve(xp, white[:, :-1, :-1], white[:, :-1, -1])

    return iterate(xp, step, solve(xp, gram[:, :-1, :-1], gram[:, :-1, -1]))


@batched("boxcox")
def boxcox(xp, design, y):
    inverse, logs = xp.linalg.inv(design.mT @ design), xp.log(y)
    logs = logs - logs.mean(axis=-1, keepdims=True)

    def newton(power):
        raised = xp.expm1(power * logs)
        z = raised / power
        slope = (logs * (raised + 1) - z) / power
        curve = (logs**2 * (raised + 1) - 2 * slope) / power
        columns = xp.stack([z, slope, curve], axis=-1)
        cross = design.mT @ columns
        sums = columns.mT @ columns - cross.mT @ inverse @ cross
        return power - sums[:, 0, 1:2] / (sums[:, 1, 1:2] + sums[:, 0, 2:])

    return iterate(xp, newton, xp.ones_like(y[:, :1]))


@batched("lowess")
def lowess(xp, x, y):
    distance = xp.abs(x[:, None] - x[..., None])
    neighbours = math.floor(2 / 3 * x.shape[-1] + 1e-10)
    # The neighbours of a point are a run of the sorted x, which is cheaper than sorting distances.
    ordered = xp.sort(x, axis=-1)[:, None]
    low, high = ordered[..., : x.shape[-1] - neighbours + 1], ordered[..., neighbours - 1 :]
    radius = xp.maximum(x[..., None] - low, high - x[..., None]).min(axis=-1, keepdims=True)
    near = xp.minimum(distance / radius, 1)
    near = 1 - near * near * near
    near = near * near * near
    fitted = local_lines(xp, near, x, y)
    for _ in range(3):
        size = xp.abs(y - fitted)
        size = xp.minimum(size / (6 * xp.median(size, axis=-1, keepdims=True)), 1)
        fitted = local_lines(xp, near, x, y, (1 - size**2) ** 2)
    return fitted


@jax.vmap
def levenberg_marquardt(x, y):
    def residuals(p, _):
        return p[0] * jnp.exp(-p[1] * x) + p[2] - y

    tolerance = 1e-6 if y.dtype == jnp.float64 else 1e-3
    solver = optimistix.LevenbergMarquardt(rtol=tolerance, atol=tolerance)
    return optimistix.least_squares(residuals, solver, jnp.array(START, y.dtype), throw=False).value


def with_optimistix(data):
    """It fails on float32 unless JAX has no wider type."""
    call = on_jax(levenberg_marquardt, data)

    def run():
        with jax.enable_x64(data.arrays["y"].dtype == jnp.float64):
            return call()

    return run


register("curve_fit", Peer("optimistix", "jax", with_optimistix))
