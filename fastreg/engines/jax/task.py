# mypy: allow-untyped-calls
"""A run of a plan, split as JAX needs it: a hashable `Task`, and `Operands` to trace."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import numpy as np

from fastreg.core.arrays import Array
from fastreg.core.seams import Plan, Ranges, Rows
from fastreg.engines import functional
from fastreg.engines.ragged import Bucket


class Operands(NamedTuple):
    """All have the same batch axes, which broadcast, except `order`, which has none."""

    columns: dict[str, tuple[Array, ...]]
    given: dict[str, Array]
    start: Array | None = None
    length: Array | None = None
    order: Array | None = None

    def rows(self, shape: tuple[int, ...], *traits: Any) -> Rows:
        if self.start is None or self.length is None:
            return Rows(self.columns, spread_over=shape)
        return Rows(self.columns, Ranges(self.start, self.length, self.order, *traits), shape)


class Task(NamedTuple):
    plan: Plan
    shape: tuple[int, ...]  # of the batch
    portable: bool
    buckets: tuple[Bucket, ...] = ()
    traits: tuple[Any, ...] = ()  # the fields of `Ranges` that are not arrays

    def result_types(self, operands: Operands) -> dict[str, jax.ShapeDtypeStruct]:
        widths = tuple(operands.rows(self.shape).widths.items())
        given = tuple((n, a.shape[len(self.shape) :], a.dtype) for n, a in operands.given.items())
        return {
            name: jax.ShapeDtypeStruct((*self.shape, *empty.shape[1:]), empty.dtype)
            for name, empty in _results_of_no_fits(self.plan, widths, given).items()
        }


@lru_cache(maxsize=256)
def _results_of_no_fits(
    plan: Plan,
    widths: tuple[tuple[str, int], ...],
    given: tuple[tuple[str, tuple[int, ...], np.dtype], ...],
) -> dict[str, np.ndarray]:
    rows = Rows({name: (np.empty((0, 1, width)),) for name, width in widths}, spread_over=(0,))
    state = {name: np.empty((0, *shape), dtype) for name, shape, dtype in given}
    return functional.run(np, plan, rows, state)
