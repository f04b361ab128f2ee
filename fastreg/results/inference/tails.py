"""Tail probabilities and quantiles, on the host."""

import math
from dataclasses import dataclass
from functools import lru_cache
from statistics import NormalDist

import numpy as np

from fastreg import engines
from fastreg.core import distributions
from fastreg.core.arrays import Array, Namespace, join
from fastreg.core.checks import as_level
from fastreg.core.seams import State, Step

_FUSED_DF = (1, 9, 33)  # the most degrees of freedom of each kernel for F
_TABULATED = 2048  # degrees of freedom
_MOST_NEWTON_STEPS = 30


@dataclass(frozen=True)
class _Tail(Step):
    log: bool
    is_normal: bool

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        t = state["estimate"] / state["stderr"]
        if self.is_normal:
            return {"value": distributions.normal_tail(xp, t, log=self.log)}
        return {"value": distributions.t_tail(xp, t, state["df"], log=self.log)}


@dataclass(frozen=True)
class _FTail(Step):
    most: int

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        arguments = state["statistic"], state["df"], state["df_resid"]
        return {"value": distributions.f_tail(xp, *arguments, self.most)}


@dataclass(frozen=True)
class _QuantileStep(Step):
    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        arguments = state["t"], state["df"], state["log_tail"]
        return {"value": distributions.t_quantile_step(xp, *arguments)}


@dataclass(frozen=True)
class _Interval(Step):
    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return {"value": around(xp, state["centre"], state["quantile"] * state["stderr"])}


def two_sided(
    estimate: np.ndarray, stderr: np.ndarray, df: np.ndarray, *, log: bool = False
) -> np.ndarray:
    """P-values of `estimate / stderr`."""
    return _elementwise(_Tail(log, _is_asymptotic(df)), estimate=estimate, stderr=stderr, df=df)


def f_tail(statistic: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
    most, is_asymptotic = np.fmax.reduce(df, None, initial=1), _is_asymptotic(df_resid)
    if most <= _FUSED_DF[-1] and not is_asymptotic:
        step = _FTail(next(size for size in _FUSED_DF if size >= most))
        return _elementwise(step, statistic=statistic, df=df, df_resid=df_resid)
    from scipy.special import chdtrc, fdtrc

    if is_asymptotic:
        return chdtrc(np.where(df > 0, df, np.nan), statistic * df)
    return fdtrc(df, df_resid, statistic)


def interval(centre: np.ndarray, stderr: np.ndarray, df: np.ndarray, level: float) -> np.ndarray:
    """Limits on a new last axis, for values (..., m) with `df` (...)."""
    given = {"centre": centre, "stderr": stderr, "quantile": quantile(df, level)[..., None]}
    return engines.apply(np, _Interval(), given, np.broadcast_shapes(centre.shape, stderr.shape))


def quantile(df: np.ndarray, level: float) -> np.ndarray:
    """The t that leaves 1 - level in both tails together."""
    level, df = as_level(level), np.asarray(df)
    if _is_asymptotic(df):
        return np.full(df.shape, _normal_quantile(level))
    # Quantiles are slow, and df repeat. Whole ones index a table, which spares a sort.
    counts = np.fmax(df, 0)
    if (most := counts.max(initial=0)) < max(df.size, _TABULATED) and np.all(
        (whole := counts.astype(np.intp)) == counts
    ):
        if most < _TABULATED:
            return _first_quantiles(level)[whole]
        return _t_quantiles(np.arange(most + 1.0), level)[whole]
    distinct, inverse = np.unique(df, return_inverse=True)
    return _t_quantiles(distinct, level)[inverse].reshape(df.shape)


def _normal_quantile(level: float) -> float:
    return -NormalDist().inv_cdf((1 - level) / 2)


@lru_cache(maxsize=16)
def _first_quantiles(level: float) -> np.ndarray:
    return _t_quantiles(np.arange(_TABULATED), level)


@np.errstate(all="ignore")
def _t_quantiles(df: np.ndarray, level: float) -> np.ndarray:
    """Not SciPy's, whose import takes longer than all the rest of a first fit."""
    level = max(level, 1e-100)  # below which the square of t underflows
    df, z = np.where(df > 0, df, np.nan).astype(float), max(_normal_quantile(level), level)
    t, log_tail = z + z * (z * z + 1) / (4 * np.fmax(df, 1)), np.array(math.log1p(-level))
    for _ in range(_MOST_NEWTON_STEPS):
        step = _elementwise(_QuantileStep(), t=t, df=df, log_tail=log_tail)
        t = np.where(np.isinf(t), t, t * np.exp(step))
        if not (abs(step) > 1e-8).any():  # the next would be its square
            break
    return t


def _is_asymptotic(df: np.ndarray) -> bool:
    """A model's degrees of freedom are infinite for all of its fits, or for none."""
    return bool(np.isinf(np.asarray(df).flat[:1]).any())


@np.errstate(invalid="ignore")
def around(xp: Namespace, centre: Array, margin: Array) -> Array:
    """Limits on a new last axis."""
    return join(xp, [(centre - margin)[..., None], (centre + margin)[..., None]])


def _elementwise(step: Step, **arrays: np.ndarray) -> np.ndarray:
    shape = np.broadcast(*arrays.values()).shape
    given = {n: np.array(a, copy=None, ndmin=len(shape) or 1) for n, a in arrays.items()}
    value = engines.apply(np, step, given, shape or (1,))
    return value if shape else value[0]
