"""From xarray's named dimensions to the positions that models go by."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from fastreg.core.arrays import Array
from fastreg.inputs.calendars import as_days, calendar_of, since_1970
from fastreg.inputs.cubes.roles import PREDICTORS, ROWS, TERMS, is_labelled, own_axes, role_of
from fastreg.inputs.frames import series
from fastreg.inputs.frames.tables import Table, numbers
from fastreg.inputs.options import COLUMN_OPTIONS

type Dims = tuple[Hashable, ...]

_RELABEL = "give them the same coordinates, or pass one's .to_numpy() to match its rows by position"


def labelled(call: Mapping[str, Any], dim: Hashable) -> dict[str, Any]:
    """The arguments that are arrays, as xarray objects, and each key as "by.<position>".

    A plain array may stand beside them if it has no batch axes, as those would have no names. So
    may a series, or a frame of predictors.
    """
    import xarray as xr

    given = {name: value for name, value in call.items() if role_of(name) or name == "time"}
    by = call.get("by")
    is_several = isinstance(by, list | tuple) and any(np.ndim(key) for key in by[:1])
    given |= {f"by.{i}": key for i, key in enumerate(by if is_several else [by])}  # type: ignore[arg-type]
    arrays = {}
    for name, value in given.items():
        axes = own_axes(name)
        if is_labelled(value):
            if isinstance(value, xr.Dataset) and name not in PREDICTORS:
                raise TypeError(f"{name} must be a DataArray, not a Dataset")
            arrays[name] = value
        elif series.is_frame(value) and name in PREDICTORS:
            columns = Table(name, value).read_all().items()
            found = {i: (dim, _quantities(*column)) for i, column in enumerate(columns)}
            arrays[name] = xr.Dataset(found, _row_labels(value, dim))
        elif (ndim := np.ndim(value)) > len(axes):
            raise TypeError(
                f"{name} has shape {np.shape(value)} and no names for its axes; "
                "beside DataArrays, make it a DataArray too"
            )
        elif ndim and ROWS in axes:
            arrays[name] = xr.DataArray(value, _row_labels(value, dim), (dim, TERMS)[:ndim])
    return arrays


def _quantities(name: Any, column: Any) -> np.ndarray:
    return series.to_numpy(column) if series.is_time(column) else numbers(name, column)


def _row_labels(value: Any, dim: Hashable) -> dict[Hashable, Any]:
    """A pandas index is a coordinate, unless it only counts the rows."""
    import pandas as pd

    if not isinstance(value, pd.Series | pd.DataFrame):
        return {}
    index = value.index
    return {} if index.equals(pd.RangeIndex(len(index))) else {dim: index.to_numpy()}


def aligned(arrays: Mapping[str, Any], dim: Hashable) -> dict[str, Any]:
    """Joined on their labels as in xarray's arithmetic, in the order of the response, which
    comes first."""
    import xarray as xr

    names = sorted(arrays, key=lambda name: name not in ("y", "Y"))
    join = xr.get_options()["arithmetic_join"]
    try:
        joined = xr.align(*(arrays[name] for name in names), join=join, copy=False)
    except ValueError as error:
        raise ValueError(f"{', '.join(arrays)} do not align: {error}") from None
    except TypeError:
        raise TypeError(f"{', '.join(arrays)} have labels of unlike types; {_RELABEL}") from None
    if join == "inner" and (order := _restoring_order(arrays[names[0]], joined[0])):
        joined = tuple(array.isel(order, missing_dims="ignore") for array in joined)
    found = dict(zip(names, joined, strict=True))
    for name, array in found.items():
        if lost := [d for d, size in array.sizes.items() if arrays[name].sizes[d] > size == 0]:
            raise ValueError(
                f"{name} shares no label of {lost[0]!r} with the other arguments; {_RELABEL}"
            )
        if dim not in array.dims and ROWS in own_axes(name):
            # Weights may be constant along the rows, but a predictor that is must be a mistake.
            if name not in ("weights", "offset"):
                raise ValueError(f"{name} has dimensions {tuple(array.dims)}, but not {dim!r}")
            rows = next(other.sizes[dim] for other in joined if dim in other.dims)
            found[name] = array.expand_dims({dim: rows})
    return found


def _restoring_order(before: Any, after: Any) -> dict[Hashable, np.ndarray]:
    """pandas may sort or reverse an intersection, which would send windows the wrong way."""
    shrunk = [d for d in after.dims if d in before.indexes and before.indexes[d].is_unique]
    shrunk = [d for d in shrunk if not before.indexes[d].equals(after.indexes[d])]
    places = {d: before.indexes[d].get_indexer(after.indexes[d]) for d in shrunk}
    return {d: np.argsort(at) for d, at in places.items() if np.any(at[1:] < at[:-1])}


def in_order(name: str, array: Any, axes: Sequence[Hashable]) -> Array:
    """A view with these axes, of size one where the array lacks them."""
    if extra := [dim for dim in array.dims if dim not in axes]:
        raise ValueError(f"{name} cannot vary along {extra[0]!r}")
    data = array.variable.transpose(*(dim for dim in axes if dim in array.dims)).data
    return data[(*(slice(None) if dim in array.dims else None for dim in axes), ...)]


def key_columns(arrays: Mapping[str, Any], dim: Hashable) -> dict[str, Any]:
    """The options `by` and `time`, as pandas series: those carry a name."""
    import pandas as pd

    def column(option: str, array: Any) -> Any:
        if array.dims != (dim,):
            raise ValueError(f"{option} must lie along {dim!r} alone, not along {array.dims}")
        is_categorical = isinstance(array.dtype, pd.CategoricalDtype)
        values = array.data if is_categorical else array.values
        if option == "time" and calendar_of(values):
            values = since_1970(values)
        return pd.Series(values, name=array.name)

    columns: dict[str, Any] = {}
    if keys := tuple(column("by", a) for name, a in arrays.items() if name.startswith("by.")):
        columns["by"] = keys if len(keys) > 1 else keys[0]
    if "time" in arrays:
        columns["time"] = column("time", arrays["time"])
    return columns


def predictors(name: str, x: Any, term_dim: Hashable) -> Any:
    """One DataArray, with any predictors along `TERMS`."""
    import xarray as xr

    if not isinstance(x, xr.Dataset):
        return x if term_dim is None else renamed(x, term_dim, TERMS)
    x = x.map(lambda a: a.copy(data=as_days(_times(a))) if is_time(a) else a)
    if TERMS in own_axes(name):
        return x.to_dataarray(TERMS)
    if len(x) != 1:
        raise ValueError(
            f"{name} is one predictor, not {len(x)}; use ols, or curve_fit with a tuple"
        )
    return next(iter(x.values()))


def renamed(array: Any, dim: Hashable, name: str) -> Any:
    """With another name for one dimension, and no coordinates along it."""
    array = array.drop_vars([key for key, values in array.coords.items() if dim in values.dims])
    return array if dim == name else array.rename({dim: name})


def coordinates(arrays: Sequence[Any], without: Sequence[str]) -> Any:
    """Their coordinates, but for any along these dimensions. The first of a name is kept, as
    comparing them would compute those that are lazy."""
    import xarray as xr

    dims = {dim for array in arrays for dim in array.dims}
    parts = [a.coords.to_dataset().drop_dims(without, errors="ignore") for a in arrays]
    parts = [part.drop_vars(dims.difference(part.dims), errors="ignore") for part in parts]
    return xr.merge(parts, compat="override", join="exact", combine_attrs="override")


def look_up_options(call: dict[str, Any], sources: Sequence[Any]) -> Dims:
    """Put the coordinates that options name in their place. Gives the names of any keys."""
    by = call.get("by")
    keys = by if isinstance(by, list | tuple) else [by]
    named = tuple(keys) if all(isinstance(key, str) for key in keys) else ()
    if named:
        call["by"] = tuple(look_up("by", key, sources) for key in named)
    for option in COLUMN_OPTIONS:
        if isinstance(call.get(option), str):
            call[option] = look_up(option, call[option], sources)
    return named


def look_up(option: str, name: Hashable, sources: Iterable[Any]) -> Any:
    """A variable or a coordinate, such as "time" or "time.month"."""
    for source in sources:
        try:
            return source[name]
        except (KeyError, AttributeError):
            continue
    raise ValueError(f"{option} names {name!r}, but the data have no such variable or coordinate")


def variables(dataset: Any, names: Sequence[Hashable]) -> Any:
    """These variables or coordinates, numbered, as no variable may be named after its dimension."""
    import xarray as xr

    return xr.Dataset({i: look_up("the model", name, [dataset]) for i, name in enumerate(names)})


def is_time(array: Any) -> bool:
    return array.dtype.kind in "mM" or (array.dtype.kind == "O" and bool(calendar_of(array.values)))


def calendars(arrays: Mapping[str, Any]) -> frozenset[str]:
    """Those of the predictors that are dates."""
    chosen = [x for name, x in arrays.items() if name.partition(".")[0] in PREDICTORS]
    parts = [a for x in chosen for a in (x.values() if hasattr(x, "data_vars") else [x])]
    return frozenset(filter(None, (calendar_of(_times(a)) for a in parts if is_time(a))))


def _times(array: Any) -> Array:
    return array.values if array.dtype.kind == "O" else array.data
