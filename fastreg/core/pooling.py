"""Sums over runs of rows, in arrays (..., rows, width)."""

from fastreg.core.arrays import Array, Namespace, device_of


def moving_sums(xp: Namespace, values: Array, length: int) -> Array:
    """The sum over every window of `length` rows that overlaps the array."""
    padding = xp.zeros(
        (*values.shape[:-2], length, values.shape[-1]), dtype=values.dtype, device=device_of(values)
    )
    totals = xp.cumulative_sum(xp.concat([padding, values, padding], axis=-2), axis=-2)
    return totals[..., length:-1, :] - totals[..., : -length - 1, :]


def cluster_sums(xp: Namespace, values: Array, labels: Array) -> Array:
    """One row of sums for each distinct label (..., rows, 1), followed by rows of zeros."""

    def reorder(array: Array, order: Array) -> Array:
        return xp.take_along_axis(array, xp.broadcast_to(order, array.shape), axis=-2)

    if values.shape[-2] == 0:
        return values
    order = xp.argsort(labels, axis=-2)
    labels = reorder(labels, order)
    goes_on = labels[..., 1:, :] == labels[..., :-1, :]
    goes_on = xp.concat([goes_on, xp.zeros_like(labels[..., :1, :], dtype=xp.bool)], axis=-2)
    ends_first = xp.argsort(xp.astype(goes_on, xp.int8), axis=-2, stable=True)
    totals = reorder(xp.cumulative_sum(reorder(values, order), axis=-2), ends_first)
    sums = xp.concat([totals[..., :1, :], totals[..., 1:, :] - totals[..., :-1, :]], axis=-2)
    return xp.where(reorder(goes_on, ends_first), 0.0, sums)
