"""What a result knows besides its numbers. It is hashable, as JAX asks of a pytree's metadata."""

from functools import lru_cache
from typing import NamedTuple

from fastreg.core.design import Design

INTERCEPT = "Intercept"


class Term(NamedTuple):
    """Consecutive columns that are tested together."""

    name: str
    columns: tuple[str, ...]
    variables: frozenset[str]  # a term contains those whose variables are a subset of its own


class Description(NamedTuple):
    design: Design
    terms: tuple[Term, ...]
    one_predictor: bool = False  # whether new data are (..., q) rather than (..., q, k)
    weight_type: str | None = None
    cov_type: str = "classical"
    lags: int = 0

    @property
    def names(self) -> list[str]:
        return [column for term in self.terms for column in term.columns]


@lru_cache(maxsize=64)
def plain_terms(names: tuple[str, ...], *, intercept: bool) -> tuple[Term, ...]:
    """A term for each column."""
    constant = [Term(INTERCEPT, (INTERCEPT,), frozenset())] * intercept
    return (*constant, *(Term(name, (name,), frozenset({name})) for name in names))
