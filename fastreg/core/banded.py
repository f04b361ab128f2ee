"""Solve a symmetric banded system, and find the band of its inverse, in linear time.

A band is (..., size, width), and its entry [i, j] is the matrix's [i, i + j]. Cut into blocks of
`width - 1`, the matrix is tridiagonal. Every other block is then eliminated at once (cyclic
reduction), which is Cholesky's method in another order, and takes only log(size) rounds.
"""

from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, join
from fastreg.core.cholesky import inverse_cholesky
from fastreg.core.wide import rounded


class _Blocks(NamedTuple):
    """A block-tridiagonal matrix and a vector, each (..., blocks, side, side or 1)."""

    diagonal: Array  # of which a solve reads only the lower triangles
    upper: Array  # between each block and the next; the last is zero
    vector: Array


def solve_banded(xp: Namespace, band: Array, vector: Array, noise: Array) -> tuple[Array, Array]:
    """The solution and the inverse's band, which are zero for columns that `noise` drops.

    `noise` is as for `inverse_cholesky`. The band and the vector may both be wide.
    """
    size, side = band.shape[-2], band.shape[-1] - 1
    count = -(-size // side)

    def in_blocks(rows: Array) -> Array:
        padded = _moved(xp, rows[..., None], 0, count * side)
        return xp.reshape(padded, (*rows.shape[:-2], count, side, rows.shape[-1]))

    band, vector, noise = map(in_blocks, (band, vector[..., None], noise[..., None]))
    zeros = xp.zeros_like(band[..., :1, :])
    rows = [
        join(xp, [zeros[..., :i], band[..., i : i + 1, :], zeros[..., : side - 1 - i]])
        for i in range(side)
    ]
    strip = xp.concat(rows, axis=-2)
    inverse = _reduce(xp, _Blocks(strip[..., :side].mT, strip[..., side:], vector), noise[..., 0])

    strip = join(xp, [inverse.diagonal, inverse.upper])
    band = xp.concat([strip[..., i : i + 1, i : i + side + 1] for i in range(side)], axis=-2)
    solution, band = (
        xp.reshape(a, (*a.shape[:-3], count * side, a.shape[-1]))[..., :size, :]
        for a in (inverse.vector, band)
    )
    return solution[..., 0], band


def _reduce(xp: Namespace, system: _Blocks, noise: Array) -> _Blocks:
    """The same blocks of the inverse, and the solution."""
    count = system.diagonal.shape[-3]
    evens, odds = count - count // 2, count // 2
    even = _Blocks(*(part[..., ::2, :, :] for part in system))
    factor = inverse_cholesky(xp, even.diagonal, noise[..., ::2, :])
    effects, back = factor @ even.vector, rounded(factor).mT
    if count == 1:
        return _Blocks(back @ back.mT, xp.zeros_like(back), back @ rounded(effects))

    # What each even block shares with the odd ones to its left and right.
    odd = _Blocks(*(part[..., 1::2, :, :] for part in system))
    left, right = factor @ _moved(xp, odd.upper, 1, evens).mT, factor @ even.upper
    after, before = _moved(xp, left, -1, odds).mT, _moved(xp, right, 0, odds).mT
    rest = _Blocks(
        odd.diagonal - before @ before.mT - after @ after.mT,
        -(after @ _moved(xp, right, -1, odds)),
        odd.vector - before @ _moved(xp, effects, 0, odds) - after @ _moved(xp, effects, -1, odds),
    )
    odd = _reduce(xp, rest, noise[..., 1::2, :])

    left, right = -(back @ rounded(left)), -(back @ rounded(right))
    on_left, on_right = (_Blocks(*(_moved(xp, a, by, evens) for a in odd)) for by in (1, 0))
    with_left = left @ on_left.diagonal + right @ on_left.upper.mT
    with_right = left @ on_left.upper + right @ on_right.diagonal
    even = _Blocks(
        back @ back.mT + with_left @ left.mT + with_right @ right.mT,
        with_right,
        back @ rounded(effects) + left @ on_left.vector + right @ on_right.vector,
    )
    odd = on_right._replace(upper=_moved(xp, with_left, -1, evens).mT)
    pairs = (xp.concat([a, b], axis=-2) for a, b in zip(even, odd, strict=True))
    merged = (xp.reshape(a, (*a.shape[:-3], 2 * evens, back.shape[-1], a.shape[-1])) for a in pairs)
    return _Blocks(*(a[..., :count, :, :] for a in merged))


def _moved(xp: Namespace, blocks: Array, by: int, count: int) -> Array:
    """So many blocks, moved on by -1, 0 or 1 along their axis, with zeros where there are none."""
    zero = [xp.zeros_like(blocks[..., :1, :, :])]
    kept = blocks[..., int(by < 0) : min(count - by, blocks.shape[-3]), :, :]
    missing = count - kept.shape[-3] - (by > 0)
    return xp.concat([*zero * (by > 0), kept, *zero * missing], axis=-3)
