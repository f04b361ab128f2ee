"""Make data frames in the user's library."""

from collections.abc import Mapping
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import numpy as np

from fastreg.core.checks import check_choice

_LIBRARIES = ("pandas", "polars", "pyarrow")


def make_frame(columns: Mapping[str, Any], backend: str | None = None) -> Any:
    """A frame of NumPy arrays and narwhals series. By default, of the first library installed."""
    import narwhals as nw

    backend = choose_library(backend)
    native = {
        name: column if _is_plain(column) else make_series(column, backend).to_native()
        for name, column in columns.items()
    }
    if backend == "pandas":  # narwhals would align the columns, and copy them
        return import_module("pandas").DataFrame(native, copy=False)
    return nw.from_dict(native, backend=backend).to_native()


def make_series(column: Any, backend: Any) -> Any:
    import narwhals as nw

    if isinstance(column, np.ndarray):
        if column.dtype.kind in "OUT":
            return nw.new_series("", column.tolist(), backend=backend)
        if column.dtype.kind in "mM" and np.datetime_data(column.dtype)[0] not in (
            "ms",
            "us",
            "ns",
        ):
            column = column.astype(f"{column.dtype.kind}8[ms]")  # units that every library has
        return nw.new_series(
            "", column.astype(column.dtype.newbyteorder("="), copy=False), backend=backend
        )
    if column.implementation.is_pandas_like():
        return nw.maybe_reset_index(column)
    return column


def choose_library(backend: str | None) -> Any:
    if backend is None:
        backend = next(filter(find_spec, _LIBRARIES), None)
        if backend is None:
            raise ImportError(
                "to_frame() needs polars, pyarrow or pandas, "
                "which comes with the 'frames' extra of fastreg-engine"
            )
    check_choice("backend", backend, (*_LIBRARIES, "modin", "cudf"))
    return backend


def _is_plain(column: Any) -> bool:
    return isinstance(column, np.ndarray) and column.dtype.kind in "biuf" and column.dtype.isnative
