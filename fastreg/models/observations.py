"""Which rows a fit uses, and their values in its local basis."""

from __future__ import annotations

import math
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, indicator, join
from fastreg.core.seams import Data
from fastreg.core.wide import widen


class Observations(NamedTuple):
    """Each field is (..., rows, width)."""

    x: Array
    y: Array
    weight: Array | None  # zero where unused
    used: Array

    def values(self, xp: Namespace) -> Array:
        return join(xp, [self.x, self.y])

    def one(self, xp: Namespace) -> Array:
        return indicator(xp, self.used, self.x)

    def weighted(self, columns: Array) -> Array:
        return columns if self.weight is None else columns * self.weight

    def masked(self, xp: Namespace, columns: Array) -> Array:
        return xp.where(self.used, columns, 0.0)

    def measured(self, xp: Namespace, origin: Array, scale: Array | None = None) -> Observations:
        """`x` and `y` less the fit's `origin` (..., k + 1), and zero on unused rows.

        With `scale`, they are first multiplied by it, and the differences are exact wide numbers.
        """

        def part(values: Array, which: slice) -> Array:
            if scale is not None:
                values = widen(xp, values * scale[..., None, which])
            return self.masked(xp, values - origin[..., None, which])

        return self._replace(x=part(self.x, slice(-1)), y=part(self.y, slice(-1, None)))


def observe(
    xp: Namespace, data: Data, *, omit_missing: bool, response_gaps: bool = True
) -> Observations:
    """Read columns "x", "y" (zero if absent) and "weights", with "<name>.mask" marking gaps.

    Without `response_gaps`, a missing y does not drop its row.
    """
    columns = {
        name: xp.where(data[name + ".mask"] != 0.0, math.nan, value)
        if name + ".mask" in data
        else value
        for name, value in data.items()
        if name != "present" and not name.endswith(".mask")
    }
    x, weight = columns["x"], columns.get("weights")
    zero = xp.sum(x[..., :0], axis=-1)[..., None]
    used = zero == 0.0
    if omit_missing:
        gaps = [xp.isnan(v) for name, v in columns.items() if response_gaps or name != "y"]
        used = ~xp.any(join(xp, gaps), axis=-1)[..., None]
    else:  # a gap in a column that no sum takes in must spoil the fit too
        for name in sorted(columns.keys() - {"x", "y", "weights"}):
            columns["y"] = xp.where(xp.isnan(columns[name]), math.nan, columns.get("y", zero))
    if weight is not None:
        negative = weight < 0.0
        used = (used & (weight != 0.0)) | negative
        weight = xp.where(negative, math.nan, weight)
    if "present" in data:
        used = used & data["present"]
    if weight is not None:
        weight = xp.where(used, weight, 0.0)
    return Observations(x, columns.get("y", zero), weight, used)
