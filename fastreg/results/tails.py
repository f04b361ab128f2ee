"""Tail probabilities and quantiles, on the host."""

from dataclasses import dataclass

import numpy as np

from fastreg import engines
from fastreg.core import distributions
from fastreg.core.arrays import Array, Namespace, join
from fastreg.core.checks import as_level
from fastreg.core.seams import State, Step

_FUSED_DF = (1, 9, 33)  # the most degrees of freedom of each kernel for F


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
    from scipy.special import stdtrit

    # Quantiles are slow, and df repeat. Whole ones index a table, which spares a sort.
    tail, df = (1 - as_level(level)) / 2, np.asarray(df)
    if _is_asymptotic(df):
        return np.broadcast_to(-stdtrit(np.inf, tail), df.shape)
    counts = np.fmax(df, 0)
    if (most := counts.max(initial=0)) < df.size and np.all(
        (whole := counts.astype(np.intp)) == counts
    ):
        table, least = np.full(int(most) + 1, np.nan), int(np.fmin.reduce(df, None, initial=most))
        table[least:] = -stdtrit(np.arange(least, most + 1), tail)
        return table[whole]
    distinct, inverse = np.unique(df, return_inverse=True)
    return -stdtrit(distinct, tail)[inverse].reshape(df.shape)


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
