"""Results that hold values per row as well as per fit."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fastreg.core.arrays import Array, beside
from fastreg.inputs.keys import Key
from fastreg.inputs.labels import Labels
from fastreg.inputs.libraries import as_on_host
from fastreg.results.base.description import Description
from fastreg.results.base.fit import Fit
from fastreg.results.reports.tables import tidy

ROW = "row."
"""The prefix of the fields that hold values per row, as (..., rows, width)."""


@dataclass(frozen=True, eq=False)
class RowIndex:
    """Where the rows belong. Equal by value, for the sake of JAX."""

    group: np.ndarray | None = None  # each row's position among all keys, if groups share the rows
    number: np.ndarray | None = None  # each row's position in the input, if some were left out

    def __hash__(self) -> int:
        return hash((self.group is None, self.number is None))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowIndex) and all(
            np.array_equal(a, b)
            for a, b in zip(vars(self).values(), vars(other).values(), strict=True)
        )


class RowFit(Fit):
    """Groups share one axis of rows, in input order. Selecting a group selects its rows."""

    _rows: RowIndex

    def __init__(self, fields: Mapping[str, Array], about: Description, rows: RowIndex) -> None:
        super().__init__(fields, about)
        vars(self)["_rows"] = rows

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fields, self._about, self._rows)

    def __getitem__(self, key: Any) -> Self:
        if self._axis is None or self._rows.group is None:
            fits = Fit(self._fields, self._about)[key]
            return type(self)(fits._fields, fits._about, self._rows)
        key, axis = key if isinstance(key, tuple) else (key,), self._axis
        key = tuple(map(as_on_host, key))
        per_row = {name: a for name, a in self._fields.items() if name.startswith(ROW)}
        per_fit = {name: a for name, a in self._fields.items() if name not in per_row}
        fits = Fit(per_fit, self._about)[key]
        if any(np.ndim(part) > 1 for part in key):
            raise TypeError(
                "with by=, the groups share one axis of rows; index the batch one axis at a time"
            )
        at = next((i for i, part in enumerate(key) if part is Ellipsis), len(key))
        before, after = key[:at], key[at + 1 :]
        key = (*before, *[slice(None)] * (len(self.shape) - len(before) - len(after)), *after)
        others = (*key[:axis], *key[axis + 1 :])
        if not all(isinstance(part, slice | int | np.integer) for part in others):
            raise TypeError(
                "with by=, only the groups' axis takes an array; use integers or slices"
            )
        held = self._groups[key[axis]]
        if np.ndim(held) > 1 or len(np.unique(held)) < np.size(held):
            raise ValueError("groups share one axis of rows, so each can be selected only once")
        kept = np.flatnonzero(np.isin(self._rows.group, held))
        xp, chosen = self._xp, beside(self._xp, kept, self.status)
        per_row = {name: xp.take(a[(*others, ...)], chosen, axis=-2) for name, a in per_row.items()}
        rows = RowIndex(self._rows.group[kept] if np.ndim(held) else None, self._numbers[kept])
        return type(self)({**fits._fields, **per_row}, fits._about, rows)

    @property
    def _axis(self) -> int | None:
        """The batch axis of the groups, which the rows' fields lack."""
        groups = self._about.labels_of("group")
        return None if groups is None or self._rows.group is None else groups.axis(self.shape)

    @property
    def _groups(self) -> np.ndarray:
        """The positions among all keys of the groups that are held."""
        groups = self._about.labels_of("group")
        assert groups is not None
        return groups.index.ravel()

    @property
    def _numbers(self) -> np.ndarray:
        if self._rows.number is not None:
            return self._rows.number
        return np.arange(next(a.shape[-2] for n, a in self._fields.items() if n.startswith(ROW)))

    @property
    def _owner(self) -> np.ndarray | None:
        """Each row's position along `_axis`."""
        if self._axis is None or self._rows.group is None:
            return None
        place = np.zeros(self._groups.max(initial=0) + 1, np.int64)
        place[self._groups] = np.arange(len(self._groups))
        return place[self._rows.group]

    def _row_table(
        self, columns: Mapping[str, np.ndarray], backend: str | None, title: str = "row"
    ) -> Any:
        """A line for each row of each fit, from columns of one shape."""
        shape, labels = next(iter(columns.values())).shape, []
        for old in self._about.labels:
            if old.kind == "group" and self._rows.group is not None:
                index = self._rows.group
            else:
                index = np.broadcast_to(
                    old.index, np.broadcast_shapes(old.index.shape, (1,) * len(self.shape))
                )
                index = index if self._axis is None else np.squeeze(index, self._axis)
                index = index[..., None]
            labels.append(Labels(old.kind, old.keys, index))
        labels.append(Labels("row", (Key(title, self._numbers),), np.arange(shape[-1])))
        about = self._about._replace(labels=tuple(labels))
        return tidy(about, shape, {name: a[..., None] for name, a in columns.items()}, backend)
