"""Columns of data frames, through narwhals, which is imported only once one is seen."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from narwhals import DataFrame, Series

_FRAME_LIBRARIES = ("pandas", "polars", "pyarrow", "narwhals", "modin", "cudf")
_SERIES_TYPES = ("Series", "ChunkedArray", "Index", "Categorical")
_SAMPLE = 1000


def is_frame(value: Any) -> bool:
    return hasattr(type(value), "columns")


def is_series(value: Any) -> bool:
    library = type(value).__module__.partition(".")[0]
    return library in _FRAME_LIBRARIES and type(value).__name__.endswith(_SERIES_TYPES)


def as_series(value: Any) -> Series[Any]:
    import narwhals as nw

    if type(value).__name__.endswith(("Index", "Categorical")):
        value = sys.modules["pandas"].Series(value)
    return nw.from_native(value, series_only=True)


def is_number(series: Series[Any]) -> bool:
    """Whether the column is a quantity, dates included, rather than a label."""
    series = _unboxed(series)
    return series.dtype.is_numeric() or series.dtype.is_boolean() or is_time(series)


def is_time(series: Series[Any]) -> bool:
    import narwhals as nw

    return _unboxed(series).dtype in (nw.Date, nw.Datetime, nw.Duration)


def is_float32(series: Series[Any]) -> bool:
    import narwhals as nw

    return series.dtype == nw.Float32


def plain_floats(frame: DataFrame[Any], names: list[Any]) -> set[Any]:
    """Which of all its columns the library's own `to_numpy` gives as floats, with NaN for nulls."""
    if frame.implementation.is_polars():
        kinds = sys.modules["polars"].Float64, sys.modules["polars"].Float32
    elif frame.implementation.is_pandas():
        kinds = np.dtypes.Float64DType, np.dtypes.Float32DType
    else:
        return set()
    typed = zip(names, frame.to_native().dtypes, strict=True)
    return {name for name, dtype in typed if type(dtype) in kinds}


def plain_integers(series: Series[Any]) -> np.ndarray | None:
    """The column in NumPy if it is int64 without nulls, and so loses nothing of its type there."""
    native, library = series.to_native(), series.implementation
    if library.is_polars():
        is_plain = native.dtype == sys.modules["polars"].Int64 and not native.null_count()
    else:
        is_plain = library.is_pandas() and isinstance(native.dtype, np.dtypes.Int64DType)
    return native.to_numpy() if is_plain else None


def to_numpy(series: Series[Any]) -> np.ndarray:
    """Numbers with NaN for nulls, times in UTC with NaT, or objects. Numbers are not copied."""
    import narwhals as nw

    series = _unboxed(series)
    dtype = series.dtype
    if dtype == nw.Date and series.implementation.is_pandas_like():
        return series.to_arrow().to_numpy(zero_copy_only=False)
    if isinstance(dtype, nw.Datetime) and dtype.time_zone is not None:
        return series.dt.convert_time_zone("UTC").dt.replace_time_zone(None).to_numpy()
    if dtype == nw.Decimal:
        return series.cast(nw.Float64).to_numpy()
    values = series.to_numpy()
    if values.dtype.kind == "O" and (dtype.is_numeric() or dtype.is_boolean()):
        return series.cast(nw.Float64).to_numpy()
    return values


def joined(parts: list[Series[Any]]) -> Series[Any]:
    import narwhals as nw

    return nw.concat([part.alias("labels").to_frame() for part in parts])["labels"]


def integer_codes(series: Series[Any]) -> np.ndarray | None:
    """Integers that are equal where the labels are, by the library's own hashing if it has any."""
    is_long_text = str(series.dtype) == "String" and len(series) > _SAMPLE
    if is_long_text and _run_starts(series[:_SAMPLE]).size < _SAMPLE // 4:
        starts = _run_starts(series)  # comparing neighbours is far cheaper than hashing
        codes = _hashed_codes(series[starts])
        return None if codes is None else np.repeat(codes, np.diff(starts, append=len(series)))
    return _hashed_codes(series)


def _run_starts(series: Series[Any]) -> np.ndarray:
    return np.flatnonzero((series != series.shift(1)).fill_null(True).to_numpy())


def _hashed_codes(series: Series[Any]) -> np.ndarray | None:
    import narwhals as nw

    native, library = series.to_native(), series.implementation
    if library.is_pandas():
        return (
            native.cat.codes.to_numpy()
            if series.dtype in (nw.Categorical, nw.Enum)
            else native.factorize()[0]
        )
    if library.is_polars() and series.dtype in (nw.Categorical, nw.Enum):
        pl = sys.modules["polars"]
        codes = native.to_physical()
        return (codes.cast(pl.Int64).fill_null(-1) if codes.null_count() else codes).to_numpy()
    if library.is_polars():
        is_long_text = series.dtype == nw.String and len(series) > _SAMPLE
        found = _numbered_hashes(native) if is_long_text else None
        return native.rank("dense").fill_null(0).to_numpy() if found is None else found
    if library.is_pyarrow():
        encoded = native.dictionary_encode().unify_dictionaries().combine_chunks()
        return encoded.indices.cast("int64").fill_null(-1).to_numpy()
    return None


def _numbered_hashes(text: Any) -> np.ndarray | None:
    """None if two labels collide. Even with that check, far faster than polars' categories."""
    from fastreg.engines.cpu.grouping import small_codes

    codes, span = small_codes(text.hash().to_numpy().view(np.int64))
    codes, example = codes - span.start, np.zeros(len(span), np.int64)
    example[codes] = np.arange(len(codes))
    return codes if text.gather(example).gather(codes).eq_missing(text).all() else None


def ranks(series: Series[Any]) -> np.ndarray | None:
    """Numbers in the order of these labels, nulls last, where the library can sort them."""
    import narwhals as nw

    if series.dtype == nw.Categorical and not series.implementation.is_pandas():
        series = series.cast(nw.String)
    if series.dtype not in (nw.String, nw.Categorical, nw.Enum):
        return None
    frame = series.alias("label").to_frame().with_row_index("row").sort("label", nulls_last=True)
    labels = frame["label"]
    is_new = (labels != labels.shift(1)).fill_null(True) & ~labels.is_null()
    ranked = np.empty(len(series), np.int64)
    ranked[frame["row"].to_numpy()] = np.cumsum(is_new.to_numpy()) + labels.is_null().to_numpy()
    return ranked


def _unboxed(series: Series[Any]) -> Series[Any]:
    """pandas can hold numbers and dates as Python objects, which must not pass for labels."""
    import narwhals as nw

    if series.dtype not in (nw.Object, nw.Unknown) or not series.implementation.is_pandas():
        return series
    pd, native = sys.modules["pandas"], series.to_native()
    kind = pd.api.types.infer_dtype(native)
    if isinstance(native.dtype, pd.PeriodDtype):
        return as_series(native.dt.to_timestamp())
    if kind in ("date", "datetime"):
        return as_series(pd.to_datetime(native, utc=True))
    if kind in ("boolean", "integer", "floating", "mixed-integer-float", "decimal"):
        return as_series(native.astype("Float64"))
    return series
