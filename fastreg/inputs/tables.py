"""Read the columns that a call needs from any data frame."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np

from fastreg.inputs import series
from fastreg.inputs.libraries import NUMPY
from fastreg.inputs.roles import is_partitioned
from fastreg.inputs.terms import Predictors

if TYPE_CHECKING:
    from narwhals import Series

Columns: TypeAlias = "Mapping[Any, Series[Any]]"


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

    def read_all(self) -> Columns:
        return self.read(self.names)

    def read(self, names: Iterable[Any]) -> Columns:
        """These columns. A lazy frame computes no others."""
        # A formula can only spell a name that is not text, as pandas allows, as text.
        names = list(dict.fromkeys(names))
        known = {str(name): name for name in self.names} | {name: name for name in self.names}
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
        return {name: frame.get_column(known[name]) for name in names}


def numbers(name: Any, column: Series[Any], advice: str = "") -> np.ndarray:
    """A column as numbers, with dates as days."""
    if not series.is_number(column):
        raise TypeError(f"column {name!r} must hold numbers or dates, not {column.dtype}{advice}")
    return NUMPY.numbers(f"column {name!r}", column)


def row_count(columns: Columns) -> int:
    return len(next(iter(columns.values()), ()))


def plain_predictors(columns: Columns, names: Sequence[Any]) -> Predictors:
    """Numeric columns as they lie, with no copy."""
    advice = "; a formula such as 'y ~ x + group' would code it as a factor"
    blocks = tuple(numbers(name, columns[name], advice)[:, None] for name in names)
    bits = tuple(map(NUMPY.float_bits, blocks))
    return Predictors(blocks or (np.empty((row_count(columns), 0), np.float32),), bits=bits)
