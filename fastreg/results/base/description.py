"""What a result knows besides its numbers. It is hashable, as JAX asks of a pytree's metadata."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from fastreg.core.design import Design
from fastreg.inputs.cubes.call import Cube
from fastreg.inputs.frames.call import Source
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
    cube: Cube | None = None

    @property
    def names(self) -> list[str]:
        return [column for term in self.terms for column in term.columns]

    def labels_of(self, kind: Kind) -> Labels | None:
        return next((labels for labels in self.labels if labels.kind == kind), None)

    def axis_of(self, kind: Kind, shape: tuple[int, ...]) -> int | None:
        """The batch axis along which such labels run, if any."""
        labels = self.labels_of(kind)
        return None if labels is None else labels.axis(shape)

    def select(self, shape: tuple[int, ...], key: tuple[Any, ...]) -> "Description":
        """For `batch[key]`, where the key is on the host and holds an ellipsis."""
        return self._replace(labels=tuple(labels.select(shape, key) for labels in self.labels))
