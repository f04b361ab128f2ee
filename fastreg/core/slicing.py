"""Wide products of many columns, from ordinary matrix products (Ozaki's scheme).

Each column is cut into slices with so few bits that the sums of their products are exact. What
three slices leave is small enough to be multiplied plainly.
"""

from fastreg.core.arrays import Array, Namespace, nonzero
from fastreg.core.wide import Wide, power_of_two_near, widen

MAX_ROWS = 1024
_BITS, _SLICES = 20, 3  # two slices of up to 21 bits, and the ten of the rows, fit in a float64


def sliced_products(xp: Namespace, left: Wide, right: Wide) -> Wide:
    """`left.mT @ right` in float64 halves, for up to `MAX_ROWS` rows."""
    # Errors go by a column's largest entry, so both sides must take a share of any weights.
    sizes = [nonzero(xp, xp.max(xp.abs(a.high), axis=-1, keepdims=True)) for a in (left, right)]
    balance = power_of_two_near(xp, xp.sqrt(sizes[0]) / xp.sqrt(sizes[1]))
    lefts, left_rests = _cut(xp, left.each(lambda half: half / balance))
    rights, right_rests = _cut(xp, right.each(lambda half: half * balance))

    small = left_rests[-1].mT @ right_rests[0]
    for i, part in enumerate(lefts):
        small = small + part.mT @ right_rests[_SLICES - i]
    total = widen(xp, small)
    for i, part in enumerate(lefts):
        for other in rights[: _SLICES - i]:
            total = total + part.mT @ other
    return total


def _cut(xp: Namespace, columns: Wide) -> tuple[list[Array], list[Array]]:
    """The slices, and what is left of the columns after none of them, after one, and so on."""
    rest, slices, rests = columns.high, [], [columns.high + columns.low]
    for _ in range(_SLICES):
        grid = xp.max(xp.abs(rest), axis=-2, keepdims=True) * 2.0 ** (53 - _BITS)
        slices.append((grid + rest) - grid)
        rest = rest - slices[-1]
        rests.append(rest + columns.low)
    return slices, rests
