"""Read the columns that a call needs from any data frame."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.inputs.cubes.roles import is_partitioned
from fastreg.inputs.frames import series
from fastreg.inputs.libraries import NUMPY
from fastreg.inputs.terms import Predictors

if TYPE_CHECKING:
    from narwhals import DataFrame, Series

type Columns = Mapping[Any, Series[Any]]


class Selection(Mapping[Any, "Series[Any]"]):
    """Some columns of an eager frame. Plain floats can skip narwhals, and its cost per column."""

    def __init__(self, frame: DataFrame[Any], names: Mapping[Any, Any], floats: set[Any]) -> None:
        """`names` maps a call's spelling to the frame's, in which the `floats` are given."""
        self._frame, self._names = frame, names
        self.floats = {name for name, own in names.items() if own in floats}
        self._series: dict[Any, Series[Any]] = {}
        self.library: str = frame.implementation.value

    def __getitem__(self, name: Any) -> Series[Any]:
        if name not in self._series:
            self._series[name] = self._frame.get_column(self._names[name])
        return self._series[name]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)

    def labels_among(self, names: Iterable[Any]) -> list[Any]:
        """Those that hold neither numbers nor dates."""
        return [n for n in names if n not in self.floats and not series.is_number(self[n])]

    def numbers(self, name: Any, advice: str = "") -> np.ndarray:
        if name in self.floats:
            return self._frame.to_native()[self._names[name]].to_numpy()
        return numbers(name, self[name], advice)

    def matrix(self, names: Sequence[Any]) -> np.ndarray:
        """Numeric columns as (names, rows). Only a single one is not copied."""
        if len(names) == 1:
            return self.numbers(names[0])[None]
        if self.floats.issuperset(names):
            return self._frame.to_native()[[self._names[name] for name in names]].to_numpy().T
        return np.stack([self.numbers(name) for name in names])


class Table:
    """An eager or a lazy frame."""

    def __init__(self, argument: str, frame: Any) -> None:
        import narwhals as nw

        self._partitioned = None
        if is_partitioned(frame):  # narwhals has deprecated its support for Dask
            self._partitioned = frame if series.is_frame(frame) else frame.to_frame()
            frame = self._partitioned._meta
        if series.is_series(frame):
            column = series.as_series(frame)
            frame = column.alias("x" if column.name in (None, "") else column.name).to_frame()
        try:
            self._frame = nw.from_native(frame)
        except TypeError:
            raise TypeError(
                f"{argument} must be a data frame (pandas, polars, pyarrow, ...), "
                f"not {type(frame).__name__}"
            ) from None
        except nw.exceptions.DuplicateError as error:
            raise ValueError(f"{argument} has columns of the same name: {error}") from None
        self._is_lazy = isinstance(self._frame, nw.LazyFrame)
        self.names: list[Any] = (
            self._frame.collect_schema().names() if self._is_lazy else self._frame.columns
        )

    def read_all(self) -> Selection:
        return self.read(self.names)

    def read(self, names: Iterable[Any]) -> Selection:
        """These columns. A lazy frame computes no others."""
        # A formula can only spell a name that is not text, as pandas allows, as text.
        names = list(dict.fromkeys(names))
        known = dict(zip(self.names, self.names, strict=True))
        if not known.keys() >= set(names):
            known = {str(name): name for name in self.names} | known
        for name in names:
            if name not in known:
                texts = [str(other) for other in self.names]
                close = get_close_matches(str(name), texts, 1)
                listed = ", ".join(map(repr, texts[:12])) + ", ..." * (len(texts) > 12)
                hint = f"did you mean {close[0]!r}?" if close else f"it has {listed}"
                raise ValueError(f"the frame has no column {name!r}; {hint}")
        names = names or self.names[:1]  # for the number of rows
        frame = self._frame.select(names).collect() if self._is_lazy else self._frame
        if self._partitioned is not None:
            return Table("X", self._partitioned[[known[n] for n in names]].compute()).read(names)
        floats = series.plain_floats(frame, names if self._is_lazy else self.names)
        return Selection(frame, {name: known[name] for name in names}, floats)


def numbers(name: Any, column: Series[Any], advice: str = "") -> np.ndarray:
    """A column as numbers, with dates as days."""
    if not series.is_number(column):
        raise TypeError(f"column {name!r} must hold numbers or dates, not {column.dtype}{advice}")
    return NUMPY.numbers(f"column {name!r}", column)


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values()), ()))


def plain_predictors(columns: Selection, names: Sequence[Any]) -> Predictors:
    """Numeric columns as they lie, with no copy."""
    advice = "; a formula such as 'y ~ x + group' would code it as a factor"
    blocks = tuple(columns.numbers(name, advice)[:, None] for name in names)
    bits = tuple(map(NUMPY.float_bits, blocks))
    return Predictors(blocks or (np.empty((row_count(columns), 0), np.float32),), bits=bits)
