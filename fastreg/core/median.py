"""The median over a fit's rows: the one term of a step that is not a sum."""

import math
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, indicator, join

HALVES = (0.5 - 1e-14, 0.5 + 1e-14)
"""The lower and the upper middle value are the last with at most these shares of the count before
them. The margin keeps rounding from breaking a tie between fractional counts."""


class Median(NamedTuple):
    """Asks for the two middle values (..., 2) of the used rows, whose mean is the median.

    Each field is (..., rows, 1). NaN ranks as infinity, which is also the median of no rows.
    A step may have one such term, beside ordinary sums.
    """

    values: Array
    used: Array
    counts: Array | None = None  # how many times each row stands in the data, if not once

    def ranked(self, xp: Namespace) -> tuple[Array, Array]:
        """The values, such that unused rows sort last, and the counts, in which those are zero."""
        used = self.used if self.counts is None else self.used & (self.counts > 0.0)
        values = xp.where(used & (self.values < math.inf), self.values, math.inf)
        if self.counts is None:
            return values, indicator(xp, used, values)
        return values, xp.where(used, self.counts, 0.0)


def middle_values(xp: Namespace, parts: list[Median]) -> Array:
    """What a `Median` asks for, by sorting, from consecutive parts of the rows."""
    ranked = [xp.broadcast_arrays(*part.ranked(xp)) for part in parts]
    values, counts = (join(xp, [a[..., 0] for a in side]) for side in zip(*ranked, strict=True))
    total = xp.sum(counts, axis=-1)[..., None]
    if values.shape[-1] == 0:
        return join(xp, [total, total]) + math.inf
    if parts[0].counts is None:
        values = xp.sort(values, axis=-1, stable=False)
        used = xp.count_nonzero(counts, axis=-1)[..., None]
        places = [xp.where(used > 0, used - 1, 0) // 2, used // 2]
    else:
        order = xp.argsort(values, axis=-1, stable=False)
        values, counts = (xp.take_along_axis(a, order, axis=-1) for a in (values, counts))
        before = xp.cumulative_sum(counts, axis=-1)[..., :-1]
        places = [xp.count_nonzero(before <= h * total, axis=-1)[..., None] for h in HALVES]
    return xp.take_along_axis(values, join(xp, places), axis=-1)
