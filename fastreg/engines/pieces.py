"""Cut long fits into pieces that run side by side, and add the pieces' sums up again."""

from typing import NamedTuple

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside
from fastreg.core.wide import Wide


class Pieces(NamedTuple):
    owner: np.ndarray  # the fit's index among those that were cut
    rank: np.ndarray  # the piece's index within its fit
    start: np.ndarray
    length: np.ndarray


def cut(start: np.ndarray, length: np.ndarray, longest: int) -> Pieces:
    """At least one piece per fit, in order."""
    counts = np.maximum(1, -(-length // longest))
    owner = np.repeat(np.arange(len(counts)), counts)
    rank = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
    return Pieces(
        owner,
        rank,
        start[owner] + rank * longest,
        np.minimum(longest, length[owner] - rank * longest),
    )


def merge(xp: Namespace, pieces: Pieces, sums: Array, halves: int) -> Array:
    """One row of `sums` per fit, from one per piece, added pairwise. It overwrites `sums`."""
    distance = 1
    while distance <= pieces.rank.max():
        later = np.flatnonzero(pieces.rank % (2 * distance) == distance)
        into = beside(xp, later - distance, sums)
        sums[into] = add_sums(xp, sums[into], sums[beside(xp, later, sums)], halves)
        distance *= 2
    return sums[beside(xp, np.flatnonzero(pieces.rank == 0), sums)]


def add_sums(xp: Namespace, a: Array, b: Array, halves: int) -> Array:
    """Two arrays of sums (..., size), laid out as a `RowTrace` says."""
    if halves == 1:
        return a + b
    h = a.shape[-1] // 2
    total = Wide(xp, a[..., :h], a[..., h:]) + Wide(xp, b[..., :h], b[..., h:])
    return xp.concat([total.high, total.low], axis=-1)
