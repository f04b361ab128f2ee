"""What the axes of each argument mean. All models name their parameters from this one table."""

import inspect
import sys
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

_MOST_PARTS = 32

ROWS, TERMS, POINTS, PARAMETERS = "<rows>", "<terms>", "<points>", "<parameters>"
"""Spelt so that no dimension of a DataArray will have the same name."""


class Role(NamedTuple):
    axes: tuple[str, ...]
    """The last axes. Those before them are batch axes."""
    batch: Literal["data", "fits", "own", "none"] = "data"
    """What those line up with: the data's; the result's, which has groups and windows too; nothing,
    so that the result gains them; or whether there may be none."""


OUTER = ("candidates", "Y")
"""The arguments whose batch axes the result has one after the other."""

VECTOR = "X.only"
"""Stands for an `X` that is one predictor, (..., n)."""

PREDICTORS = ("X", "x", VECTOR, "covariates")

_ROLES = {
    "X": Role((ROWS, TERMS)),
    "covariates": Role((ROWS, TERMS), "none"),
    **dict.fromkeys(("x", "y", "weights", "offset", "cluster"), Role((ROWS,))),
    **dict.fromkeys(OUTER, Role((ROWS,), "own")),
    **dict.fromkeys(("alpha", "bandwidth", "penalty"), Role((), "fits")),
    **dict.fromkeys(("start", "bounds.0", "bounds.1"), Role((PARAMETERS,), "fits")),
    "at": Role((POINTS,), "fits"),
}


def role_of(name: str) -> Role | None:
    """None for an argument that is no array. Each of a tuple of predictors is like `x`."""
    return _ROLES.get("x" if name.startswith(("X.", "x.")) else name)


def own_axes(name: str) -> tuple[str, ...]:
    """Keys and times have no role, and lie along the rows."""
    return role.axes if (role := role_of(name)) else (ROWS,)


def taken_apart(call: Mapping[str, Any], *, one_predictor: bool) -> dict[str, Any]:
    """With an entry for each array: a tuple of them becomes "x.0", "x.1" and so on."""
    parts: dict[str, Any] = {}
    for name, value in call.items():
        is_pair = name == "bounds" and isinstance(value, list | tuple)
        is_several = name in ("X", "x") and isinstance(value, tuple) and any(map(np.ndim, value))
        if is_pair or is_several:
            parts |= {f"{name}.{i}": part for i, part in enumerate(value)}
        else:
            parts[VECTOR if name == "X" and one_predictor else name] = value
    return parts


def put_together(parts: Mapping[str, Any]) -> dict[str, Any]:
    call: dict[str, Any] = {}
    for key in sorted(parts, key=lambda key: (len(key), key)):
        name, _, place = key.partition(".")
        call[name] = (*call.get(name, ()), parts[key]) if place.isdecimal() else parts[key]
    return call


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


def has_cubes(values: Iterable[Any], *kinds: Callable[[Any], bool]) -> bool:
    """Whether any of them, or any item of a short list, is an xarray object or a Dask array."""
    if "xarray" not in sys.modules and "dask.array" not in sys.modules:
        return False
    for value in values:
        for part in value[:_MOST_PARTS] if isinstance(value, list | tuple) else (value,):
            for is_of_kind in kinds or (is_labelled, is_chunked):
                if is_of_kind(part):
                    return True
    return False


def is_windowed(arguments: Mapping[str, Any]) -> bool:
    return arguments.get("window") is not None or arguments.get("halflife") is not None
