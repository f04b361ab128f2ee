"""Columns of labels, of any type: group keys, clusters, and the levels of factors."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from fastreg.core.arrays import is_traced, to_host
from fastreg.core.seams import Ranges
from fastreg.inputs.frames import series
from fastreg.inputs.frames.tables import Table
from fastreg.inputs.libraries import is_on_host, split_mask


class Key:
    """One column of labels: a NumPy array, or a narwhals series, which keeps its frame's type."""

    def __init__(self, name: str, column: Any) -> None:
        self.name, self.column = name, column

    @classmethod
    def of(cls, argument: str, value: Any, name: str | None = None) -> Key:
        """From what a user passed as `argument`."""
        if series.is_series(value):
            column = series.as_series(value)
            name = str(column.name or name or argument)
            if (integers := series.plain_integers(column)) is not None:
                return cls(name, integers)
            if column.dtype.is_nested():
                raise TypeError(f"column {column.name!r} must hold labels, not {column.dtype}")
            return cls(name, column)
        if is_traced(value):
            raise TypeError(
                f"{argument} must be concrete under a JAX transformation, as it decides the "
                "shapes; close over a NumPy array instead of passing it as an argument"
            )
        if isinstance(value, str):
            raise TypeError(f"{argument}={value!r} names a column, but there is no data frame")
        values, mask = split_mask(np.asanyarray(value) if is_on_host(value) else to_host(value))
        if values.dtype.kind == "U" and isinstance(value, list | tuple):
            values = np.array(value, dtype=object)  # NumPy would spell a NaN out as "nan"
        if values.ndim != 1:
            raise ValueError(
                f"{argument} must have one value per row, not shape {values.shape}"
                + "; for several keys, pass a tuple of arrays" * (argument == "by")
            )
        if mask is not None:
            values = np.where(mask, np.array(None), values.astype(object))
        return cls(name or argument, values)

    def __len__(self) -> int:
        return len(self.column)

    def __reduce__(self) -> tuple[Any, ...]:
        is_array = isinstance(self.column, np.ndarray)
        return _restore, (self.name, self.column if is_array else self.column.to_native())

    @cached_property
    def values(self) -> np.ndarray:
        """The labels in NumPy, with NaN, NaT or None for a null."""
        if isinstance(self.column, np.ndarray):
            return self.column
        nulls = self.column.is_null().to_numpy() if self.column.null_count() else None
        if self.column.implementation.is_pandas() and self.column.to_native().dtype == object:
            return (
                self.column.to_native().to_numpy()
                if not series.is_time(self.column)
                else series.to_numpy(self.column)
            )
        if nulls is not None and (self.column.dtype.is_integer() or not self._is_quantity):
            labels = np.full(len(self), None)  # floats could not hold every integer
            labels[~nulls] = self.column.drop_nulls().to_list()
            return labels
        return series.to_numpy(self.column)

    def take(self, rows: np.ndarray) -> Key:
        return Key(self.name, self.column[rows])

    def is_null(self) -> np.ndarray:
        if self.values.dtype.kind in "OT":
            return np.fromiter(map(_is_null, self.values.tolist()), bool, len(self))
        return self.values != self.values

    def codes(self) -> np.ndarray:
        """Integers that are equal where the labels are, and in all null rows."""
        if not isinstance(self.column, np.ndarray) and not self._is_exact_in_numpy:
            codes = series.integer_codes(self.column)
            if codes is not None:
                return codes
        values = self.values
        if values.dtype.kind in "biu":
            return values
        if values.dtype.kind in "mM":
            return values.astype(np.int64)
        if values.dtype.kind == "f":  # one pattern of bits for every NaN, and one for zero
            return np.where(values == values, values.astype(np.float64) + 0.0, np.nan).view(
                np.int64
            )
        labels = values.tolist()
        numbers = {
            label: -1 if _is_null(label) else i for i, label in enumerate(dict.fromkeys(labels))
        }
        return np.fromiter(map(numbers.__getitem__, labels), np.int64, len(labels))

    def ranks(self) -> np.ndarray:
        """An array that NumPy sorts into the labels' order, nulls last."""
        if (
            not isinstance(self.column, np.ndarray)
            and (ranks := series.ranks(self.column)) is not None
        ):
            return ranks
        if self.values.dtype.kind not in "OT":
            return self.values
        labels = self.plain()
        distinct = sorted(set(labels) - {None}, key=lambda label: (isinstance(label, str), label))
        rank = {label: i for i, label in enumerate([*distinct, None])}
        return np.fromiter(map(rank.__getitem__, labels), np.int64, len(labels))

    def plain(self) -> list[Any]:
        """Python values that compare equal across libraries and units, with None for a null."""
        values = self.values
        if values.dtype.kind in "mM":
            return [None if np.isnat(time) else time for time in values]
        return [None if _is_null(label) else label for label in values.tolist()]

    @property
    def _is_quantity(self) -> bool:
        return series.is_number(self.column) and not self.column.dtype.is_boolean()

    @property
    def _is_exact_in_numpy(self) -> bool:
        dtype = self.column.dtype
        if dtype.is_float() or series.is_time(self.column):
            return True
        return (dtype.is_integer() or dtype.is_boolean()) and not self.column.null_count()


def as_keys(by: Any) -> list[Key]:
    """The argument `by`: one column of labels, or a tuple or list of them."""
    if series.is_frame(by):
        by = list(Table("by", by).read_all().values())
    several = isinstance(by, tuple | list) and any(
        series.is_series(part) or np.ndim(part) for part in by[:1]
    )
    if not several:
        return [Key.of("by", by, "key")]
    keys = [Key.of("by", part, f"key{i + 1}") for i, part in enumerate(by)]
    if len({len(key) for key in keys}) > 1:
        raise ValueError(f"the keys in by differ in length: {[len(key) for key in keys]}")
    return keys


def joined(parts: Sequence[Key]) -> Key:
    """The labels end to end: in their frame's type if they agree on one, and else in NumPy."""
    parts = [part for part in parts if len(part)] or parts[:1]
    name, columns = parts[0].name, [part.column for part in parts]
    if len({(getattr(c, "implementation", None), c.dtype) for c in columns}) == 1:
        is_array = isinstance(columns[0], np.ndarray)
        return Key(name, np.concat(columns) if is_array else series.joined(columns))
    present = [part.values[~part.is_null()] for part in parts]
    sorts = {_sort_of(values) for values in present if len(values)}
    if len(sorts) > 1:
        listed = " and ".join(sorted(sorts))
        raise TypeError(f"{name!r} holds {listed} in different parts; give it one type in all")
    kinds = {part.values.dtype.kind for part in parts}
    if len(kinds) == 1 or kinds == {"i", "f"}:
        return Key(name, np.concat([part.values for part in parts]))
    labels = np.array([label for part in parts for label in part.plain()], dtype=object)
    if sorts == {"times"}:  # beside a part of only nulls
        labels = labels.astype("M8" if "M" in kinds else "m8")
    return Key(name, labels)


def find_groups(keys: Sequence[Key]) -> tuple[Ranges, np.ndarray, list[Key]]:
    """The groups' rows, end to end in no particular order; then the permutation that sorts the
    groups by their labels, and those labels, sorted."""
    from fastreg.engines.cpu.grouping import group_rows, small_codes

    codes = keys[0].codes()
    for key in keys[1:]:
        (major, major_span), (minor, minor_span) = small_codes(codes), small_codes(key.codes())
        codes = (major - major_span.start) * len(minor_span) + (minor - minor_span.start)
    groups = group_rows(codes)
    first = groups.start if groups.order is None else groups.order[groups.start]
    labels = [key.take(first) for key in keys]
    by_label = np.lexsort([label.ranks() for label in reversed(labels)])
    is_sorted = np.all(by_label[1:] > by_label[:-1])
    return groups, by_label, labels if is_sorted else [label.take(by_label) for label in labels]


def number_rows(keys: Sequence[Key]) -> tuple[np.ndarray, list[Key]]:
    """The sorted distinct labels, preceded by each row's position among them."""
    groups, by_label, labels = find_groups(keys)
    return spread_over_rows(groups, np.argsort(by_label)), labels


def spread_over_rows(groups: Ranges, values: np.ndarray) -> np.ndarray:
    """Give each row the value of its group. The groups lie end to end."""
    listed = np.repeat(values, groups.length)
    if groups.order is None:
        return listed
    spread = np.empty_like(listed)
    spread[groups.order] = listed
    return spread


def _sort_of(labels: np.ndarray) -> str:
    if labels.dtype.kind in "mM":
        return "times"
    return "text" if isinstance(labels[0], str | bytes) else "numbers"


def _is_null(label: Any) -> bool:
    # pandas.NA answers a comparison with itself, not with a Boolean.
    return label is None or ((label == label) is not True and (label == label) is not np.True_)


def _restore(name: str, column: Any) -> Key:
    return Key(name, column if isinstance(column, np.ndarray) else series.as_series(column))
