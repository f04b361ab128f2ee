"""What the fits of a batch are called: their groups, responses, rows or coordinates."""

from __future__ import annotations

from dataclasses import dataclass, replace
from datetime import UTC
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fastreg.inputs.keys import Key, find_groups, spread_over_rows

Kind = Literal["group", "row", "response", "dim"]


@dataclass(frozen=True, eq=False)
class Labels:
    """A table of labels, and each fit's position in it. Equal by value, for the sake of JAX."""

    kind: Kind
    keys: tuple[Key, ...]
    index: np.ndarray  # broadcasts against the batch
    along: tuple[int, ...] | None = None  # its axes, from the end, where sizes might not tell

    def __hash__(self) -> int:
        return hash((self.kind, self.index.shape))

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Labels)
            and self.kind == other.kind
            and np.array_equal(self.index, other.index)
            and (self.keys is other.keys or self._positions == other._positions)
        )

    def select(self, shape: tuple[int, ...], key: tuple[Any, ...]) -> Labels:
        """For `batch[key]`. The index stays of size one along axes that it does not vary on."""
        chosen = np.broadcast_to(self.index, shape)[key]
        kept = chosen.shape
        for axis in range(chosen.ndim):
            first = chosen[(*[slice(None)] * axis, slice(1), ...)]
            if chosen.strides[axis] == 0 or np.all(chosen == first):
                chosen = first
        along = None
        if chosen.size == 1:
            moved = (_moved_axis(axis, len(shape), key) for axis in self.axes(shape))
            along = tuple(a - chosen.ndim for a in moved if a is not None and kept[a] == 1)
        return replace(self, index=np.asarray(chosen), along=along)

    def axes(self, shape: tuple[int, ...]) -> list[int]:
        """The batch axes along which the labels run."""
        if self.along is not None:
            return [len(shape) + axis for axis in self.along]
        own = range(len(shape) - self.index.ndim, len(shape))
        running = [axis for axis, size in zip(own, self.index.shape, strict=True) if size != 1]
        return running or [axis for axis in own if shape[axis] == 1][:1]

    def axis(self, shape: tuple[int, ...]) -> int | None:
        """The one such axis, or None if a single label serves all fits."""
        axes = self.axes(shape)
        if len(axes) > 1:
            raise ValueError(f"this selection has spread the {self.kind}s over several axes")
        return axes[0] if axes else None

    def locate(self, keys: list[Key], numbering: np.ndarray | None = None) -> np.ndarray:
        """The position in the table of each row of new labels, or -1; or `numbering` at those."""
        if len(keys) != len(self.keys):
            names = ", ".join(key.name for key in self.keys)
            raise ValueError(
                f"the fits have {len(self.keys)} key(s), {names}, but {len(keys)} came"
            )
        pairs = zip(keys, self.keys, strict=True)
        keys = [_as_dates(new) if old.values.dtype.kind == "M" else new for new, old in pairs]
        groups, by_label, distinct = find_groups(keys)
        found = np.empty_like(by_label)
        found[by_label] = self._find(distinct)
        return spread_over_rows(groups, found if numbering is None else numbering[found])

    def _find(self, keys: list[Key]) -> np.ndarray:
        """Positions in the table, or -1."""
        pairs = [(new.values, old.values) for new, old in zip(keys, self.keys, strict=True)]
        if all(a.dtype == b.dtype != object and np.array_equal(a, b) for a, b in pairs):
            return np.arange(len(keys[0]))
        wanted = zip(*(key.plain() for key in keys), strict=True)
        return np.array([self._positions.get(labels, -1) for labels in wanted], np.int64)

    @cached_property
    def _positions(self) -> dict[tuple[Any, ...], int]:
        rows = zip(*(key.plain() for key in self.keys), strict=True)
        return {labels: position for position, labels in enumerate(rows)}


def _moved_axis(axis: int, axes: int, key: tuple[Any, ...]) -> int | None:
    """Where indexing by `key`, which holds an ellipsis, puts an axis; None if it takes it away."""
    spans = [_span(part) for part in key if part is not Ellipsis]
    at = next(place for place, part in enumerate(key) if part is Ellipsis)
    spans[at:at] = [(1, 1)] * (axes - sum(taken for taken, _ in spans))
    old = new = 0
    for taken, given in spans:
        if old <= axis < old + taken:
            return new if (taken, given) == (1, 1) else None
        old, new = old + taken, new + given
    return None


def _span(part: Any) -> tuple[int, int]:
    """How many axes one part of an index takes, and how many it gives."""
    if part is None or isinstance(part, slice):
        return int(part is not None), 1
    array = np.asarray(part)
    return (array.ndim, 1) if array.dtype == bool else (1, array.ndim)


def _as_dates(key: Key) -> Key:
    """Dates may come as text, or as Python objects with a time zone."""
    if key.values.dtype.kind == "M":
        return key
    times = [
        t.astimezone(UTC).replace(tzinfo=None) if getattr(t, "tzinfo", None) else t
        for t in key.plain()
    ]
    null = np.datetime64("NaT", "D")  # nulls alone would give the array no unit
    stamps = [null if time is None else getattr(time, "asm8", time) for time in times]
    return Key(key.name, np.array(stamps, dtype="M8"))
