"""Triangular and symmetric matrices, stored as their lower triangle, row by row."""

from math import isqrt

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside


def pack(xp: Namespace, matrix: Array) -> Array:
    size = matrix.shape[-1]
    rows, columns = np.tril_indices(size)
    flat = xp.reshape(matrix, (*matrix.shape[:-2], size * size))
    return xp.take(flat, beside(xp, rows * size + columns, matrix), axis=-1)


def unpack_symmetric(xp: Namespace, packed: Array) -> Array:
    size = _side(packed)
    row, column = np.indices((size, size))
    entries = position(np.maximum(row, column), np.minimum(row, column))
    flat = xp.take(packed, beside(xp, entries.ravel(), packed), axis=-1)
    return xp.reshape(flat, (*packed.shape[:-1], size, size))


def unpack_lower(xp: Namespace, packed: Array) -> Array:
    lower = beside(xp, np.tri(_side(packed), dtype=bool), packed)
    return xp.where(lower, unpack_symmetric(xp, packed), 0.0)


def packed_diagonal(xp: Namespace, packed: Array) -> Array:
    index = np.arange(_side(packed))
    return xp.take(packed, beside(xp, position(index, index), packed), axis=-1)


def _side(packed: Array) -> int:
    return isqrt(2 * packed.shape[-1])


def position(row: np.ndarray, column: np.ndarray) -> np.ndarray:
    return row * (row + 1) // 2 + column
