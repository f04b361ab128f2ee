"""Tidy tables: a row per fit, or per fit and term, led by the fits' labels."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.arrays import Array, to_host
from fastreg.core.status import Status
from fastreg.inputs.keys import Key
from fastreg.results.base.description import Description
from fastreg.results.reports.frames import choose_library, make_frame, make_series


class Words(NamedTuple):
    """A column of few distinct texts."""

    texts: Sequence[str]
    choice: np.ndarray


def status_words(status: Array) -> Words:
    """For a table with a row per fit."""
    return Words([code.name for code in Status], to_host(status)[..., None])


def tidy(
    about: Description,
    batch: tuple[int, ...],
    columns: Mapping[str, np.ndarray | Words],
    backend: str | None,
    per_fit: int = 1,
) -> Any:
    """`columns` broadcast against (*batch, per_fit)."""
    own = None if about.source is None else about.source.library
    backend = choose_library(backend or own)
    shape = (*batch, per_fit)

    def flat(values: np.ndarray) -> np.ndarray:
        return np.broadcast_to(values, shape).flatten()

    def gathered(column: Any, index: np.ndarray) -> Any:
        if isinstance(column, np.ndarray) and column.dtype.kind not in "OUT":
            return column[flat(index)]
        return make_series(column, backend)[flat(index)]

    table = {}
    for key, index in _label_columns(about, batch):
        name = key.name
        while name in columns or name in table:
            name += "_key"
        is_ours = (
            not isinstance(key.column, np.ndarray) and key.column.implementation.value == backend
        )
        table[name] = gathered(key.column if is_ours else _with_nones(key), index[..., None])
    for name, column in columns.items():
        if isinstance(column, Words):
            table[name] = gathered(np.array(column.texts), column.choice)
        else:
            table[name] = flat(column)
    return make_frame(table, backend)


def _with_nones(key: Key) -> np.ndarray:
    """Among objects, a null may be NaN, which only pandas takes for one."""
    is_objects = key.values.dtype.kind == "O"
    return np.where(key.is_null(), np.array(None), key.values) if is_objects else key.values


def _label_columns(about: Description, batch: tuple[int, ...]) -> list[tuple[Key, np.ndarray]]:
    """Axes without labels are numbered, as `fit`, or as `fit0`, `fit1` and so on."""
    labelled = {axis for labels in about.labels for axis in labels.axes(batch)}
    others = [axis for axis in range(len(batch)) if axis not in labelled]
    columns = [(key, labels.index) for labels in about.labels for key in labels.keys]
    for axis in others:
        numbers = np.arange(batch[axis])
        key = Key("fit" if len(others) == 1 else f"fit{axis}", numbers)
        columns.append((key, numbers.reshape(-1, *[1] * (len(batch) - axis - 1))))
    return columns
