"""Tail probabilities and quantiles, on the host."""

from dataclasses import dataclass

import numpy as np

from fastreg import engines
from fastreg.core.arrays import Namespace
from fastreg.core.checks import as_level
from fastreg.core.distributions import t_tail
from fastreg.core.seams import State, Step


@dataclass(frozen=True)
class _TTail(Step):
    log: bool

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        t = state["estimate"] / state["stderr"]
        return {"value": t_tail(xp, t, state["df"], log=self.log)}


def two_sided(
    estimate: np.ndarray, stderr: np.ndarray, df: np.ndarray, *, log: bool = False
) -> np.ndarray:
    """P-values of `estimate / stderr`. The arguments have as many axes each, and broadcast."""
    given = {"estimate": np.asarray(estimate), "stderr": np.asarray(stderr), "df": np.asarray(df)}
    shape = np.broadcast_shapes(*(array.shape for array in given.values()))
    if not shape:
        return two_sided(*(array[None] for array in given.values()), log=log)[0]
    return engines.apply(np, _TTail(log), given, shape)


def f_tail(statistic: np.ndarray, df: np.ndarray, df_resid: np.ndarray) -> np.ndarray:
    from scipy.special import fdtrc

    return fdtrc(df, df_resid, statistic)


def interval(centre: np.ndarray, stderr: np.ndarray, df: np.ndarray, level: float) -> np.ndarray:
    """Limits on a new last axis, for values (..., m) with `df` (...)."""
    return limits(centre, quantile(df, level)[..., None] * stderr)


def quantile(df: np.ndarray, level: float) -> np.ndarray:
    """The t that leaves 1 - level in both tails together."""
    from scipy.special import stdtrit

    distinct, inverse = np.unique(df, return_inverse=True)  # quantiles are slow, and df repeat
    return -stdtrit(distinct, (1 - as_level(level)) / 2)[inverse].reshape(np.shape(df))


@np.errstate(invalid="ignore")
def limits(centre: np.ndarray, margin: np.ndarray) -> np.ndarray:
    return np.stack([centre - margin, centre + margin], axis=-1)
