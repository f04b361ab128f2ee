"""What a result knows besides its numbers. It is hashable, as JAX asks of a pytree's metadata."""

from collections.abc import Hashable
from typing import NamedTuple

from fastreg.core.design import Design
from fastreg.inputs.frames import Source
from fastreg.inputs.labels import Kind, Labels
from fastreg.inputs.terms import Term


class Description(NamedTuple):
    design: Design
    terms: tuple[Term, ...]
    one_predictor: bool = False  # whether new data are (..., q) rather than (..., q, k)
    weight_type: str | None = None
    cov_type: str = "classical"
    lags: int = 0
    labels: tuple[Labels, ...] = ()
    source: Source | None = None
    dates: tuple[str, ...] = ()  # the predictors that count days
    model: Hashable = None  # whatever else its kind of result needs to know

    @property
    def names(self) -> list[str]:
        return [column for term in self.terms for column in term.columns]

    def labels_of(self, kind: Kind) -> Labels | None:
        return next((labels for labels in self.labels if labels.kind == kind), None)
