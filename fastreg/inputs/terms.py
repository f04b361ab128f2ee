"""The names and the structure of a design's columns."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

INTERCEPT = "Intercept"
MAX_FACTOR_COLUMNS = 1000


class Term(NamedTuple):
    """Consecutive columns that are tested together."""

    name: str
    columns: tuple[str, ...]
    variables: frozenset[str]  # a term contains those whose variables are a subset of its own


class Baseline(NamedTuple):
    """A level of a factor, without which some coefficients would silently change their meaning."""

    level: int  # numbered as in `Predictors.levels`
    coefficients: tuple[int, ...]


class Predictors(NamedTuple):
    """The columns of a frame's design, but for the constant."""

    blocks: tuple[np.ndarray, ...]  # each (rows, width), side by side
    missing: np.ndarray | None = None  # rows that lack a value but hold no NaN
    bits: tuple[int, ...] = ()  # per column, the precision that it was stored in
    baselines: tuple[Baseline, ...] = ()
    levels: np.ndarray | None = None  # (rows, factors), numbered on from factor to factor

    def dense(self) -> np.ndarray:
        matrix = np.concat(self.blocks, axis=1)
        return matrix if self.missing is None else np.where(self.missing[:, None], np.nan, matrix)


@lru_cache(maxsize=64)
def plain_terms(names: tuple[str, ...], *, intercept: bool) -> tuple[Term, ...]:
    """A term for each column."""
    constant = [Term(INTERCEPT, (INTERCEPT,), frozenset())] * intercept
    return (*constant, *(Term(name, (name,), frozenset({name})) for name in names))
