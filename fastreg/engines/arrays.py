"""Run one step as array operations."""

from collections import ChainMap
from collections.abc import Callable, Iterable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from fastreg.core.arrays import Array, Namespace
from fastreg.core.median import Median, middle_values
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.slicing import MAX_ROWS, sliced_products
from fastreg.core.wide import Wide, WideNamespace, widen
from fastreg.engines.tracing import ANCHOR, LazyState, Signature, Slot

_BLOCK = 512  # rows in one plain sum: rounding errors grow with it
_MANY_PRODUCTS = 32 * 32  # from which wide sums go through the library's matrix product


def sweep(xp: Namespace, step: Step, slabs: Callable[[], Iterable[Data]], state: State) -> State:
    """`slabs()` gives the fits' rows in one or more consecutive parts."""
    return finish(xp, step, add_rows(xp, step, slabs, state), state)


def add_rows(
    xp: Namespace, step: Step, slabs: Callable[[], Iterable[Data]], state: State
) -> dict[str, Array]:
    """The step's sums, and under `ANCHOR` any anchor."""
    anchor = _first_anchor(xp, step, slabs())
    sums = {} if anchor is None else {ANCHOR: anchor}
    state = _anchored(sums, state)
    medians: dict[str, list[Median]] = {}
    for data in slabs():
        for name, term in step.row(xp, data, state).items():
            if isinstance(term, Median):
                medians.setdefault(name, []).append(term)
                continue
            total = _total(xp, term)
            sums[name] = sums[name] + total if name in sums else total
    return sums | {name: middle_values(xp, parts) for name, parts in medians.items()}


def finish(xp: Namespace, step: Step, sums: State, state: State) -> State:
    """What the step writes, from the result of `add_rows`."""
    return step.finish(xp, sums, _anchored(sums, state))


@lru_cache(maxsize=512)
def output_slots(signature: Signature) -> dict[str, Slot]:
    """What a step writes, learnt by running it on no fits."""
    slots = dict(signature.slots)
    dtypes = {"f": np.float64, "b": np.bool, "i": np.int8}
    state = LazyState(
        slots, lambda name: np.empty((0, *slots[name].shape), dtypes[slots[name].kind])
    )
    data = {name: np.empty((0, 1, width)) for name, width in signature.widths}
    outputs = sweep(np, signature.step, lambda: [data], state)
    return {name: Slot(value.shape[1:], value.dtype.kind) for name, value in outputs.items()}


def _anchored(sums: State, state: State) -> State:
    if ANCHOR not in sums:
        return state
    return ChainMap({ANCHOR: sums[ANCHOR]}, state)  # type: ignore[arg-type]


def _first_anchor(xp: Namespace, step: Step, slabs: Iterable[Data]) -> Array | None:
    anchor = found = None
    for data in slabs:
        if (candidates := step.anchor(xp, data)) is None:
            return None
        values, usable = candidates
        here = xp.any(usable, axis=-2)
        if values.shape[-2] == 0:
            return xp.sum(values, axis=-2)
        first = xp.argmax(xp.astype(usable, xp.int8), axis=-2, keepdims=True)
        values, first = xp.broadcast_arrays(values, first)
        row = xp.take_along_axis(values, first[..., :1, :], axis=-2)[..., 0, :]
        row = xp.where(here, row, 0.0)
        anchor = row if anchor is None else xp.where(found, anchor, row)
        found = here if found is None else found | here
    return anchor


def _total(xp: Namespace, term: Any) -> Array:
    """Sum over rows, a block at a time."""
    factors: tuple[Array, ...] = term[:2] if isinstance(term, Products) else (term,)
    if any(isinstance(factor, Wide) for factor in factors):
        xp, factors = WideNamespace(xp), tuple(widen(xp, factor) for factor in factors)
    add = partial(_plain_total, xp, isinstance(term, Products) and term.symmetric)
    blocks = factors[0].shape[-2] // _BLOCK
    if blocks < 2:
        return add(*factors)
    end = blocks * _BLOCK
    stacked = [
        xp.reshape(f[..., :end, :], (*f.shape[:-2], blocks, _BLOCK, f.shape[-1])) for f in factors
    ]
    rest = add(*(factor[..., end:, :] for factor in factors))
    return xp.sum(add(*stacked), axis=-1 - len(factors)) + rest


def _plain_total(xp: Namespace, symmetric: bool, left: Array, right: Array | None = None) -> Array:
    if right is None:
        return xp.sum(left, axis=-2)
    rows, count = left.shape[-2], left.shape[-1] * right.shape[-1]
    is_double = isinstance(left, Wide) and left.high.dtype == xp.float64
    if is_double and count >= _MANY_PRODUCTS and 0 < rows <= MAX_ROWS:
        return sliced_products(xp, left, right)
    if hasattr(xp, "row_products") and not isinstance(left, Wide):
        return xp.row_products(left, right, symmetric)
    return left.mT @ right
