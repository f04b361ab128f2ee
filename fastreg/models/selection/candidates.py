"""What a search may choose from."""

from dataclasses import dataclass

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside
from fastreg.core.wide import Wide


@dataclass(frozen=True)
class Candidates:
    """A search's matrix holds the columns of `terms` in this order, and then y."""

    kept: tuple[int, ...]  # the columns of x that every model has
    terms: tuple[tuple[int, ...], ...]  # the columns of x in each term that is open to choice
    contains: tuple[tuple[int, int], ...]  # pairs of a term, and an earlier one that it needs

    @property
    def columns(self) -> list[int]:
        return [column for term in self.terms for column in term]

    @property
    def owners(self) -> np.ndarray:
        """The term of each of `columns`."""
        return np.array([index for index, term in enumerate(self.terms) for _ in term], np.intp)

    def may_enter(self, xp: Namespace, chosen: Array) -> Array:
        """Per term, whether all that it contains is chosen."""
        return ~_any_related(xp, ~chosen, self._containment)

    def may_leave(self, xp: Namespace, chosen: Array) -> Array:
        """Per term, whether no chosen term contains it."""
        return ~_any_related(xp, chosen, self._containment.T)

    def selected(self, xp: Namespace, chosen: Array, always: Array) -> Array:
        """Per column of x, whether its term is chosen, or `always` (..., 1) if it is kept."""
        source = np.full(len(self.kept) + len(self.columns), len(self.terms))
        source[self.columns] = self.owners
        return taken(xp, xp.concat([chosen, always], axis=-1), source)

    @property
    def _containment(self) -> np.ndarray:
        matrix = np.zeros((len(self.terms),) * 2, bool)
        for pair in self.contains:
            matrix[pair] = True
        return matrix


def taken(xp: Namespace, values: Array, index: np.ndarray) -> Array:
    """`values[..., index]`, for an index of any shape."""
    if isinstance(values, Wide):
        return values.each(lambda half: taken(xp, half, index))
    flat = xp.take(values, beside(xp, index.astype(np.intp).ravel(), values), axis=-1)
    return xp.reshape(flat, (*values.shape[:-1], *index.shape))


def blocks(xp: Namespace, matrix: Array, index: np.ndarray) -> Array:
    """The rows and columns of a symmetric matrix that each last axis of `index` lists."""
    size, rows, columns = matrix.shape[-1], index[..., :, None], index[..., None, :]
    flat = xp.reshape(matrix, (*matrix.shape[:-2], size * size))
    return taken(xp, flat, np.maximum(rows, columns) * size + np.minimum(rows, columns))


def _any_related(xp: Namespace, flags: Array, relation: np.ndarray) -> Array:
    if not relation.any():
        return xp.zeros_like(flags, dtype=xp.bool)
    return xp.any(flags[..., None, :] & beside(xp, relation, flags), axis=-1)
