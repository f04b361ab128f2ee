"""Any result as an xarray Dataset."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from array_api_compat import is_array_api_obj

from fastreg.core.arrays import Array, to_host
from fastreg.core.extras import require
from fastreg.core.status import Status
from fastreg.inputs.cubes.roles import is_chunked
from fastreg.inputs.labels import Labels
from fastreg.results.base.description import Description

_ROW = "row"
_OWN_DIMS = {
    **dict.fromkeys(("coef", "stderr", "tvalue", "pvalue", "log_pvalue"), ("term",)),
    **dict.fromkeys(("conf_low", "conf_high", "last_point", "at_bound"), ("term",)),
    **dict.fromkeys(("selected", "vif"), ("predictor",)),
    "cov": ("term", "other_term"),
    "dfbetas": (_ROW, "term"),
}
"""The axes that follow the batch. In any other attribute, and in a result without terms, one such
axis is that of the rows."""

_ON_REQUEST = ("cov", "log_pvalue", "ok")
_LIMITS = ("conf_low", "conf_high")


def to_dataset(fit: Any, kind: type, wanted: Sequence[str] | None) -> Any:
    """`fit` is a result of this kind, perhaps a lazy one."""
    xr, about = require("xarray", "xarray", "to_dataset()"), fit._about
    row_dim = getattr(about.model, "points", _ROW) if about.cube is None else about.cube.row_dim
    dims, variables = batch_dims(about, fit.shape), {}
    for name, value in _arrays(fit, kind, wanted).items():
        leading = [dims[axis] for axis in axes_of(value, about, fit.shape)]
        own = _OWN_DIMS.get(name, (_ROW,)) if about.terms else (_ROW,)
        own = own[: value.ndim - len(leading)]
        # A copy, since results are read-only and Datasets are often changed in place.
        values = value if is_chunked(value) else np.array(to_host(value))
        variables[name] = xr.Variable(
            [*leading, *(row_dim if d == _ROW else d for d in own)], values
        )

    used = {dim for variable in variables.values() for dim in variable.dims}
    coords = batch_coords(about, fit.shape)
    if row_dim not in used:
        coords = coords.drop_dims(row_dim, errors="ignore")
    elif row_dim not in dims and (numbers := getattr(fit, "_numbers", None)) is not None:
        coords = coords.isel({row_dim: numbers}, missing_dims="ignore")
    terms = {"term": about.names, "other_term": about.names}
    terms["predictor"] = about.names[about.design.intercept :]
    if taken := [dim for dim in terms if dim in used and (dim in dims or dim in coords)]:
        raise ValueError(f"the Dataset needs the name {taken[0]!r}; rename it in the input")

    if "status" in variables:
        variables["status"].attrs["flag_values"] = np.array(list(Status), np.int8)
        variables["status"].attrs["flag_meanings"] = " ".join(code.name for code in Status)
    note = {"counted_in_days_since_1970": ", ".join(about.dates)} if about.dates else {}
    names = {name: f"fit_{name}" if name in coords or name in used else name for name in variables}
    indexes = {dim: (dim, list(labels)) for dim, labels in terms.items() if dim in used}
    return xr.Dataset({names[n]: v for n, v in variables.items()} | indexes, coords.coords, note)


def axes_of(value: Array, about: Description, shape: tuple[int, ...]) -> list[int]:
    """The batch axes that an array starts with. Values per row lack that of the groups."""
    lacks = None if tuple(value.shape[: len(shape)]) == shape else about.axis_of("group", shape)
    return [axis for axis in range(len(shape)) if axis != lacks]


def batch_dims(about: Description, shape: tuple[int, ...]) -> list[Hashable]:
    """A name for each batch axis. Those without one are numbered, as in tables."""
    along: list[list[Labels]] = [[] for _ in shape]
    for labels in about.labels:
        for axis in labels.axes(shape):
            along[axis].append(labels)
    names = [_dim(about, found, shape) for found in along]
    alone = names.count(None) == 1
    return [("fit" if alone else f"fit{i}") if n is None else n for i, n in enumerate(names)]


def batch_coords(about: Description, shape: tuple[int, ...]) -> Any:
    """A Dataset of the coordinates of the batch, and of any rows."""
    import xarray as xr

    cube, dims = about.cube, batch_dims(about, shape)
    positions, keys = {}, {}
    for labels in about.labels:
        axes = labels.axes(shape)
        names, sizes = tuple(dims[axis] for axis in axes), [shape[axis] for axis in axes]
        spread = [shape[axis] if axis in axes else 1 for axis in range(len(shape))]
        index = np.broadcast_to(labels.index, spread).reshape(sizes)
        if cube is not None and labels.kind in ("dim", "row"):
            dim = cube.dim if labels.kind == "row" else cube.dim_of(labels)
            positions[dim] = index if names in ((dim,), ()) else xr.Variable(names, index)
            if dim not in cube.coords and names != (dim,):
                keys[dim] = xr.Variable(names, index)
        else:
            keys |= {key.name: xr.Variable(names, key.values[index]) for key in labels.keys}
    if cube is None:
        return xr.Dataset(coords=keys)
    coords = cube.coords
    if about.labels_of("row") is None:  # a key's value on each row gives way to that of each fit
        indexed = [key for key in keys if key in coords.xindexes]  # perhaps as a stack's level
        coords = coords.reset_index(indexed).drop_vars(keys, errors="ignore")
    return coords.isel(positions, missing_dims="ignore").assign_coords(keys)


def _dim(about: Description, found: Sequence[Labels], shape: tuple[int, ...]) -> Hashable:
    found = [labels for labels in found if labels.kind == "row"] or found
    if len(found) != 1 or len(found[0].axes(shape)) != 1:
        return None
    labels, cube = found[0], about.cube
    if cube is not None and labels.kind in ("dim", "row"):
        return cube.dim if labels.kind == "row" else cube.dim_of(labels)
    return labels.keys[0].name if len(labels.keys) == 1 else labels.kind


def _arrays(fit: Any, kind: type, wanted: Sequence[str] | None) -> dict[str, Array]:
    offered = [
        name
        for parent in reversed(kind.__mro__)
        for name, member in vars(parent).items()
        if isinstance(member, property | cached_property) and name[0] != "_" and name != "keys"
    ]
    offered = [*dict.fromkeys(offered), *_LIMITS * hasattr(kind, "conf_int")]
    names = [wanted] if isinstance(wanted, str) else wanted
    if names is None:
        names = [name for name in offered if name not in _ON_REQUEST]
        names = [name for name in names if name != "coef" or fit._about.terms]
    limits = fit.conf_int() if set(names) & set(_LIMITS) & set(offered) else None
    arrays = {}
    for name in names:
        value = getattr(fit, name, None) if name in offered else None
        if name in _LIMITS and limits is not None:
            arrays[name] = limits[..., _LIMITS.index(name)]
        elif is_array_api_obj(value):
            arrays[name] = value
        elif value is not None and hasattr(value, "statistic"):
            arrays |= {name: value.statistic, f"{name}_pvalue": value.pvalue}
        elif wanted is not None:
            raise ValueError(f"variables has {name!r}, which is no array of {kind.__name__}")
    return arrays
