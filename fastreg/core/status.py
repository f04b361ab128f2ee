"""How a fit ended."""

from enum import IntEnum

from fastreg.core.arrays import Array, Namespace


class Status(IntEnum):
    """The values of `fit.status`. What a fit cannot estimate is NaN."""

    OK = 0
    RANK_DEFICIENT = 1
    TOO_FEW_ROWS = 2
    NONFINITE = 3
    NOT_CONVERGED = 4
    SEPARATED = 5


def first_status(xp: Namespace, conditions: dict[Status, Array]) -> Array:
    """Per fit, the first status whose condition holds, or `OK`."""
    code = xp.zeros_like(next(iter(conditions.values())), dtype=xp.int8)
    for status, holds in reversed(conditions.items()):
        code = xp.where(holds, int(status), code)
    return code


def has_estimates(status: Array) -> Array:
    return status <= int(Status.RANK_DEFICIENT)
