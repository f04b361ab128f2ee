"""Jacobi's eigenvalue method: straight-line code, accurate however the columns are scaled."""

from collections.abc import Iterator

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, nonzero
from fastreg.core.triangle import pack, unpack_symmetric


def jacobi_sweep(xp: Namespace, matrix: Array, vectors: Array) -> tuple[Array, Array]:
    """Rotate every pair once, which brings `matrix` nearer to a diagonal.

    It stays `vectors @ original @ vectors.T`. Its entries must be small enough to square.
    """
    half = matrix.shape[-1] // 2
    for order in _rounds(matrix.shape[-1]):
        index = beside(xp, order, matrix)
        matrix = xp.take(xp.take(matrix, index, axis=-1), index, axis=-2)
        diagonal = xp.linalg.diagonal(matrix)
        gap = diagonal[..., half : 2 * half] - diagonal[..., :half]
        overlap = 2.0 * xp.linalg.diagonal(matrix[..., :half, half : 2 * half])
        radius = xp.sqrt(gap * gap + overlap * overlap)
        tangent = overlap / nonzero(xp, xp.where(gap < 0.0, gap - radius, gap + radius))
        cosine = 1.0 / xp.sqrt(1.0 + tangent * tangent)
        turn = cosine[..., None], (tangent * cosine)[..., None]
        matrix = _rotate(xp, _rotate(xp, matrix, *turn).mT, *turn)
        matrix = unpack_symmetric(xp, pack(xp, matrix))
        vectors = _rotate(xp, xp.take(vectors, index, axis=-2), *turn)
    return matrix, vectors


def _rotate(xp: Namespace, matrix: Array, cosine: Array, sine: Array) -> Array:
    """Mix each row of the first half with its partner in the second. An odd one sits out."""
    half = cosine.shape[-2]
    top, bottom = matrix[..., :half, :], matrix[..., half : 2 * half, :]
    rows = [cosine * top - sine * bottom, sine * top + cosine * bottom]
    if matrix.shape[-2] % 2:
        rows.append(matrix[..., -1:, :])
    return xp.concat(rows, axis=-2)


def _rounds(size: int) -> Iterator[np.ndarray]:
    """A round-robin tournament, as the permutation from each round's seats to the next's."""
    circle, seats = size - 1 + size % 2, np.arange(size)
    steps = np.arange(1, (circle + 1) // 2)
    for pivot in range(circle if size > 1 else 0):
        ahead, behind = (pivot + steps) % circle, (pivot - steps) % circle
        players = np.r_[ahead, behind, pivot] if size % 2 else np.r_[ahead, pivot, behind, circle]
        yield np.argsort(seats)[players]
        seats = players
