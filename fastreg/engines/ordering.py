"""Look up, search and reorder each row of a 2-D array, in any library."""

import numpy as np

from fastreg.core.arrays import Array, Namespace, device_of


def positions(xp: Namespace, count: int, like: Array) -> Array:
    """The integers below `count`, on the device of `like`."""
    return xp.arange(count, device=device_of(like))


def pick(xp: Namespace, values: Array, index: Array) -> Array:
    """`values[i, index[i, j]]`. NumPy's `take_along_axis` takes three times as long."""
    flat = xp.reshape(_flat(xp, index, values.shape[1]), (-1,))
    return xp.reshape(xp.take(xp.reshape(values, (-1,)), flat, axis=0), index.shape)


def put_back(xp: Namespace, order: Array, *arrays: Array) -> list[Array]:
    """The arrays as they were before `pick` with this permutation."""
    if xp is not np:
        inverse = xp.argsort(order, axis=-1)
        return [pick(xp, array, inverse) for array in arrays]
    flat, restored = _flat(np, order, order.shape[1]), [np.empty(a.shape, a.dtype) for a in arrays]
    for target, array in zip(restored, arrays, strict=True):
        target.reshape(-1)[flat] = array
    return restored


def count_below(
    xp: Namespace, keys: Array, values: Array, *, inclusive: bool = False, portable: bool = False
) -> Array:
    """For each value, how many of its row's sorted keys lie below it, or also equal it.

    Both have the same rows, and there is at least one key. No key lies below NaN.
    """
    if xp is np and not portable:
        from fastreg.engines.cpu import searching

        return searching.count_below(keys, values, inclusive=inclusive)
    passed, left = xp.zeros_like(values, dtype=positions(xp, 0, keys).dtype), keys.shape[1]
    while left:
        key = pick(xp, keys, passed + left // 2)
        is_passed = key <= values if inclusive else key < values
        passed, left = xp.where(is_passed, passed + (left - left // 2), passed), left // 2
    return passed


def _flat(xp: Namespace, index: Array, width: int) -> Array:
    if index.shape[0] == 1:
        return index
    return index + width * positions(xp, index.shape[0], index)[:, None]
