"""Moving a fit's rows about, for steps that see them all at once."""

from fastreg.core.arrays import Array, Namespace
from fastreg.core.seams import Data


def column_major(xp: Namespace, data: Data) -> Data:
    """The same values, with each column contiguous. Array operations crawl along short rows."""

    def copied(values: Array) -> Array:
        columns = [values[..., j] for j in range(values.shape[-1])]
        return xp.stack(columns, axis=-2).mT if len(columns) > 1 else values

    return {name: copied(values) for name, values in data.items()}


def marked_first(xp: Namespace, marked: Array) -> Array:
    """The order along the last axis that brings the marked entries to the front, in turn."""
    return xp.argsort(xp.astype(~marked, xp.int8), axis=-1, stable=True)


def marked_so_far(xp: Namespace, marked: Array) -> Array:
    return xp.cumulative_sum(xp.astype(marked, xp.int32), axis=-1)


def take_along(xp: Namespace, values: Array, order: Array) -> Array:
    return xp.take_along_axis(*xp.broadcast_arrays(values, order), axis=-1)
