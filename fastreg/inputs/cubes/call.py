"""Calls on xarray objects: align them by name, and hand on views of their arrays."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import Any, NamedTuple

import numpy as np

from fastreg.inputs.cubes import dimensions
from fastreg.inputs.cubes.dimensions import Dims
from fastreg.inputs.cubes.roles import (
    OUTER,
    PARAMETERS,
    POINTS,
    PREDICTORS,
    ROWS,
    TERMS,
    is_labelled,
    is_windowed,
    own_axes,
    role_of,
)
from fastreg.inputs.frames import formulas, series
from fastreg.inputs.frames.tables import Table
from fastreg.inputs.keys import Key
from fastreg.inputs.labels import Labels


class Naming(NamedTuple):
    """What is left of the option `dim` once the arrays are plain."""

    names: tuple[str, ...]  # of the predictors, or none
    dates: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Cube:
    """What a fit remembers of its DataArrays."""

    dim: Hashable  # of the rows
    row_dim: Hashable  # of results per row: `dim`, unless they are at other points
    order: Dims  # as the response was stored
    batch: Mapping[Hashable, int]
    coords: Any  # a Dataset without variables
    term_dim: Hashable = None
    variables: tuple[Hashable, ...] = ()  # the predictors' labels, if they had any
    calendars: frozenset[str] = frozenset()  # of the predictors that are dates
    by: tuple[Hashable, ...] = ()  # the coordinates that are keys
    owners: Mapping[Hashable, str] = field(default_factory=dict)  # arguments with own dimensions

    def labels(self, after: int) -> tuple[Labels, ...]:
        """For a batch in which so many other axes follow these dimensions."""
        labels = []
        for axis, (dim, size) in enumerate(self.batch.items(), -len(self.batch) - after):
            index = np.arange(size)
            key = Key(str(dim), self.coords[dim].values if dim in self.coords else index)
            labels.append(Labels("dim", (key,), index.reshape(-1, *[1] * (-1 - axis)), (axis,)))
        return tuple(labels)

    def added_to(self, labels: tuple[Labels, ...]) -> tuple[Labels, ...]:
        """A fit's own labels, and then those of these dimensions."""
        is_windowed = any(own.kind == "row" for own in labels)
        own = (self._dated(own) if own.kind == "row" else own for own in labels)
        return (*own, *self.labels(after=int(is_windowed)))

    def _dated(self, rows: Labels) -> Labels:
        """The model saw cftime's dates as durations."""
        number, *times = rows.keys
        time = self.coords.get(times[0].name) if times else None
        if time is None or time.dtype != object or time.dims != (self.dim,):
            return rows
        return replace(rows, keys=(number, Key(times[0].name, time.values)))

    def has_batch_of(self, other: Cube | None) -> bool:
        """Whether the two have the same fits in the same order, and count days alike."""
        if other is None or self.calendars != other.calendars or [*self.batch] != [*other.batch]:
            return False
        pairs = zip(self.labels(0), other.labels(0), strict=True)
        return all(np.array_equal(a.keys[0].values, b.keys[0].values) for a, b in pairs)

    def dim_of(self, labels: Labels) -> Hashable:
        return next(dim for dim in self.batch if str(dim) == labels.keys[0].name)


def read_cubes(arguments: Mapping[str, Any]) -> tuple[dict[str, Any], Cube]:
    """The same call on plain arrays, each with all the batch axes and then its own."""
    import xarray as xr

    call = dict(arguments)
    sources = [call[name] for name in ("y", "Y", *call) if is_labelled(call.get(name))]
    lead = next((name for name in PREDICTORS if name in call), "")
    variables = _read_dataset(call, lead)
    if isinstance(call.get("y"), xr.Dataset):
        call["y"] = call["y"].to_dataarray("response")
    if isinstance(start := call.get("start"), list | tuple) and any(map(is_labelled, start)):
        call["start"] = xr.Dataset(dict(enumerate(start))).to_dataarray(PARAMETERS)
    dim, term_dim = _row_dim(call.pop("dim", None), call), call.pop("term_dim", None)
    if call.get("time") is None and _has_duration(call):
        call["time"] = dimensions.look_up("time", dim, sources)
    by = dimensions.look_up_options(call, sources)
    points = _set_points_apart(call, dim)
    arrays = dimensions.aligned(dimensions.labelled(call, dim), dim)

    naming, calendars = Naming((), ()), dimensions.calendars(arrays)
    if (x := arrays.get(lead)) is not None and TERMS in own_axes(lead) and not variables:
        others = {d for name, a in arrays.items() if name != lead for d in a.dims}
        term_dim = _term_dim(lead, x.dims, {dim, *others}, term_dim)
        variables = tuple(x[term_dim].values.tolist()) if term_dim in x.coords else ()
    elif term_dim is not None:
        raise ValueError("term_dim= names a dimension of predictors, but this call has none")
    if x is not None:
        if not variables and term_dim is None and TERMS not in x.dims and x.name is not None:
            variables = (x.name,)
        naming = _naming(x, variables)
        arrays[lead] = dimensions.predictors(lead, x, term_dim)
    arrays |= _with_parameters(arrays)

    own = {ROWS: dim, TERMS: TERMS, POINTS: POINTS, PARAMETERS: PARAMETERS}
    owners = _owners(arrays, dim)
    batch = _batch(arrays, set(own.values()), owners)
    for name, array in arrays.items():
        if (role := role_of(name)) is None:
            continue
        leading = [d for d in batch if owners.get(d, name) == name and role.batch != "none"]
        windows = [dim] * (role.batch == "fits" and is_windowed(call))
        axes = (*leading, *windows, *(own[axis] for axis in role.axes))
        call[name] = dimensions.in_order(name, array, axes)
    call |= dimensions.key_columns(arrays, dim)

    coords = dimensions.coordinates([*arrays.values()], without=(TERMS, POINTS, PARAMETERS))
    row_dim, order = dim, sources[0].dims if "y" not in arrays else arrays["y"].dims
    if points is not None:
        row_dim, others = points.dims[0], coords.drop_dims(dim, errors="ignore")
        coords = others.assign_coords(points.reset_coords(drop=True).coords)
    cube = Cube(
        dim, row_dim, tuple(order), batch, coords, term_dim, variables, calendars, by, owners
    )
    return call | {"dim": naming}, cube


def _read_dataset(call: dict[str, Any], lead: str) -> Dims:
    """Take the predictors from a Dataset, by a formula or else all of it. Gives their names, or
    those of a frame's columns."""
    import xarray as xr

    x, y = call.get(lead), call.get("y")
    if isinstance(x, xr.Dataset):
        call[lead] = dimensions.variables(x, list(x.data_vars))
        return tuple(x.data_vars)
    if series.is_frame(x):
        return tuple(Table(lead, x).names)
    if not isinstance(x, str):
        return ()
    if not isinstance(y, xr.Dataset):
        raise TypeError(f"a formula needs a Dataset or a data frame, not a {type(y).__name__}")
    left, right = formulas.parse(x)
    if not (left.is_plain and right.is_plain):
        raise ValueError(
            f"on a Dataset, each term of {x!r} must be a variable or a coordinate; "
            "compute the others with Dataset.assign"
        )
    responses = call.pop("responses", None)
    if bool(left.variables) == (responses is not None):
        raise ValueError("name the response either in the formula or in responses=")
    names = left.variables or ([responses] if isinstance(responses, str) else list(responses))
    found = {name: dimensions.look_up("the model", name, [y]) for name in names}
    call["y"] = found[names[0]] if len(left.variables) == 1 else xr.Dataset(found)
    call[lead] = dimensions.variables(y, right.variables) if right.variables else None
    if not right.has_intercept:
        call["intercept"] = False
    return tuple(right.variables)


def _row_dim(dim: Hashable, call: Mapping[str, Any]) -> Hashable:
    if isinstance(dim, list | set) or (isinstance(dim, tuple) and len(dim) > 1):
        raise TypeError(f"dim names one dimension; to pool {dim}, first stack them into one")
    data = {n: a for n, a in call.items() if role_of(n) and ROWS in own_axes(n)}
    found = {name: tuple(a.dims) for name, a in data.items() if is_labelled(a)}
    response = found.get("y") or next(iter(found.values()), ())
    if dim is None and len(response) == 1:
        return response[0]
    if dim is None or not any(dim in dims for dims in found.values()):
        listed = "; ".join(f"{name} has {dims}" for name, dims in found.items())
        raise ValueError(
            f"dim= must name the dimension of the rows, not {dim!r}: "
            + (listed or "pass the data as DataArrays too")
        )
    return dim


def _has_duration(call: Mapping[str, Any]) -> bool:
    spans = (call.get(name) for name in ("window", "halflife"))
    return any(isinstance(s, str | timedelta | np.timedelta64) and s != "expanding" for s in spans)


def _set_points_apart(call: dict[str, Any], dim: Hashable) -> Any:
    """The points of `at` may be called like the rows, but must not be aligned with them."""
    import xarray as xr

    if (at := call.get("at")) is None:
        return None
    if not is_labelled(at):
        if np.ndim(at) > 1:
            raise TypeError("beside DataArrays, an at of several axes must be a DataArray too")
        at = xr.DataArray(values := np.atleast_1d(at), {"point": values}, "point")
    free = [d for d in at.dims if d == dim or d not in getattr(call.get("y"), "dims", ())]
    if dim not in free and len(free) != 1:
        raise ValueError(f"at needs one dimension that y lacks, or {dim!r}, but has {at.dims}")
    along = dim if dim in free else free[0]
    call["at"] = dimensions.renamed(at, along, POINTS)
    return at.isel({d: 0 for d in at.dims if d != along}, drop=True)


def _term_dim(name: str, dims: Dims, taken: set[Hashable], asked: Hashable) -> Hashable:
    free = [d for d in dims if d not in taken and d != TERMS]
    if asked in free or (asked is None and len(free) < 2):
        return free[0] if asked is None and free else asked
    raise ValueError(
        f"term_dim= must say which dimension of {name} holds the predictors, not {asked!r}; "
        f"those that only {name} has are {tuple(free)}"
    )


def _naming(x: Any, variables: Dims) -> Naming:
    columns = {name: x[i] if hasattr(x, "data_vars") else x for i, name in enumerate(variables)}
    dates = tuple(str(name) for name, column in columns.items() if dimensions.is_time(column))
    return Naming(tuple(map(str, columns)), dates)


def _with_parameters(arrays: Mapping[str, Any]) -> dict[str, Any]:
    """Parameters lie along the last dimension that the data lack."""
    taken = {d for name, a in arrays.items() if ROWS in own_axes(name) for d in a.dims}
    found = {}
    for name, array in arrays.items():
        if PARAMETERS in own_axes(name) and (free := [d for d in array.dims if d not in taken]):
            along = PARAMETERS if PARAMETERS in free else free[-1]
            found[name] = dimensions.renamed(array, along, PARAMETERS)
    return found


def _owners(arrays: Mapping[str, Any], dim: Hashable) -> dict[Hashable, str]:
    """The dimensions that belong to one argument each, in the order of the result's axes."""
    owners: dict[Hashable, str] = {}
    for name in [name for name in OUTER if name in arrays]:
        for own in [d for d in arrays[name].dims if d != dim]:
            if own in owners:
                raise ValueError(f"{owners[own]} and {name} both have {own!r}; rename it in one")
            owners[own] = name
    return owners


def _batch(
    arrays: Mapping[str, Any], own: set[Hashable], owners: Mapping[Hashable, str]
) -> dict[Hashable, int]:
    """The response's dimensions in its order, after any that only other arguments have."""
    sizes = {d: n for a in arrays.values() for d, n in a.sizes.items() if d not in own}
    last = [d for d in (arrays["y"].dims if "y" in arrays else owners) if d in sizes]
    return {d: sizes[d] for d in (*(d for d in sizes if d not in last), *last)}
