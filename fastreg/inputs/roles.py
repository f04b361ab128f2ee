"""What the axes of each argument mean. All models name their parameters from this one table."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

ROWS, TERMS, POINTS, PARAMETERS = "rows", "terms", "points", "parameters"


class Role(NamedTuple):
    axes: tuple[str, ...]
    """The last axes. Those before them are batch axes."""
    batch: Literal["data", "fits", "own", "none"] = "data"
    """What those line up with: the data's; the result's, which has groups and windows too; nothing,
    so that the result gains them; or whether there may be none."""


ROLES = {
    "X": Role((ROWS, TERMS)),
    "covariates": Role((ROWS, TERMS), "none"),
    **dict.fromkeys(("x", "y", "weights", "offset", "cluster"), Role((ROWS,))),
    **dict.fromkeys(("candidates", "Y"), Role((ROWS,), "own")),
    **dict.fromkeys(("alpha", "bandwidth", "penalty"), Role((), "fits")),
    "start": Role((PARAMETERS,), "fits"),
    "at": Role((POINTS,), "fits"),
}


def by_name(function: Callable[..., Any], args: Any, keywords: Mapping[str, Any]) -> dict[str, Any]:
    """All that a call passes, as keywords."""
    signature = inspect.signature(function)
    try:
        signature.bind(*args, **keywords)
    except TypeError as error:
        raise TypeError(f"{function.__name__}() {error}") from None
    return dict(zip(signature.parameters, args, strict=False)) | dict(keywords)


def is_labelled(value: Any) -> bool:
    xarray = sys.modules.get("xarray")
    return xarray is not None and isinstance(value, xarray.DataArray | xarray.Dataset)


def is_chunked(value: Any) -> bool:
    dask = sys.modules.get("dask.array")
    return dask is not None and isinstance(value, dask.Array)


def is_partitioned(value: Any) -> bool:
    dask = sys.modules.get("dask.dataframe")
    return dask is not None and isinstance(value, dask.DataFrame | dask.Series)


def has_cubes(values: Iterable[Any]) -> bool:
    """Whether any of them is an xarray object or a Dask array."""
    if "xarray" not in sys.modules and "dask.array" not in sys.modules:
        return False
    return any(is_labelled(value) or is_chunked(value) for value in values)


def is_windowed(arguments: Mapping[str, Any]) -> bool:
    return arguments.get("window") is not None or arguments.get("halflife") is not None
