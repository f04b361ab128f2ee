"""Tail probabilities and quantiles, on the host."""

from dataclasses import dataclass

import numpy as np

from fastreg import engines
from fastreg.core.arrays import Namespace
from fastreg.core.checks import as_level
from fastreg.core.distributions import normal_tail, t_tail
from fastreg.core.seams import State, Step


@dataclass(frozen=True)
class _Tail(Step):
    log: bool
    is_normal: bool

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        t = state["estimate"] / state["stderr"]
        if self.is_normal:
            return {"value": normal_tail(xp, t, log=self.log)}
        return {"value": t_tail(xp, t, state["df"], log=self.log)}


def two_sided(
    estimate: np.ndarray, stderr: np.ndarray, df: np.ndarray, *, log: bool = False
) -> np.ndarray:
    """P-values of `estimate / stderr`. The arguments have as many axes each, and broadcast."""
    given = {"estimate": np.asarray(estimate), "stderr": np.asarray(stderr), "df": np.asarray(df)}
    shape = np.broadcast_shapes(*(array.shape for array in given.values()))
    if not shape:
        return two_sided(*(array[None] for array in given.values()), log=log)[0]
    return engines.apply(np, _Tail(log, _is_asymptotic(df)), given, shape)


def f_tail(statistic: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
    from scipy.special import chdtrc, fdtrc

    if _is_asymptotic(df_resid):
        return chdtrc(np.where(df > 0, df, np.nan), statistic * df)
    return fdtrc(df, df_resid, statistic)


def interval(centre: np.ndarray, stderr: np.ndarray, df: np.ndarray, level: float) -> np.ndarray:
    """Limits on a new last axis, for values (..., m) with `df` (...)."""
    return limits(centre, quantile(df, level)[..., None] * stderr)


def quantile(df: np.ndarray, level: float) -> np.ndarray:
    """The t that leaves 1 - level in both tails together."""
    from scipy.special import stdtrit

    distinct, inverse = np.unique(df, return_inverse=True)  # quantiles are slow, and df repeat
    return -stdtrit(distinct, (1 - as_level(level)) / 2)[inverse].reshape(np.shape(df))


def _is_asymptotic(df: np.ndarray) -> bool:
    """A model's degrees of freedom are infinite for all of its fits, or for none."""
    return bool(np.isinf(np.asarray(df).flat[:1]).any())


@np.errstate(invalid="ignore")
def limits(centre: np.ndarray, margin: np.ndarray) -> np.ndarray:
    return np.stack([centre - margin, centre + margin], axis=-1)
