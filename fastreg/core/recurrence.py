"""Values that pass from row to row: lags, running sums, and the last row that was used."""

from typing import Final

from fastreg.core.arrays import Array, Namespace
from fastreg.core.wide import Wide

IN_ORDER: Final = "in order"
"""`Step.whole_fit` for a step whose rows meet only through `carried`. Such a step is fused."""


def carried(xp: Namespace, values: Array, keeps: Array | None = None) -> Array:
    """What a register holds as each row (..., rows, width) arrives. It begins at zero.

    Each row then replaces it with its value; or, where the row `keeps` it, adds its value.
    """
    if hasattr(xp, "carried"):  # a kernel has a real register
        return xp.carried(values, False if keeps is None else keeps)
    distance = 1
    while keeps is not None and distance < max(values.shape[-2], keeps.shape[-2]):
        values = values + xp.where(keeps, _later(xp, values, distance), 0.0)
        keeps, distance = keeps & _later(xp, keeps, distance), 2 * distance
    return _later(xp, values, 1)


def last_used(xp: Namespace, values: Array, used: Array) -> Array:
    """The values of the last earlier row that was used, or zeros."""
    if isinstance(values, Wide):
        return values.each(lambda half: last_used(xp, half, used))
    return carried(xp, xp.where(used, values, 0.0), ~used)


def _later(xp: Namespace, values: Array, distance: int) -> Array:
    before = xp.zeros_like(values[..., : min(distance, values.shape[-2]), :])
    return xp.concat([before, values[..., : max(0, values.shape[-2] - distance), :]], axis=-2)
