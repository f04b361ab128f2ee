"""Predictions and residuals at new rows that come as xarray objects or Dask arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from fastreg.inputs.cubes import dimensions
from fastreg.inputs.cubes.call import Cube
from fastreg.inputs.cubes.roles import (
    ROWS,
    TERMS,
    VECTOR,
    by_name,
    is_chunked,
    is_labelled,
    own_axes,
    put_together,
    role_of,
    taken_apart,
)
from fastreg.inputs.frames.series import is_frame
from fastreg.inputs.frames.tables import Table
from fastreg.results.base.fit import Fit
from fastreg.results.cubes.datasets import batch_coords, batch_dims

_FIT = "the fit"


def at_new_rows(fit: Any, method: Callable[..., Any], args: Any, keywords: Any) -> Any:
    """`fit` may be lazy, and the method gives (..., q) and then any axis of limits."""
    _, *passed = by_name(method, (fit, *args), keywords).items()
    call = taken_apart(dict(passed), one_predictor=fit._about.one_predictor)
    if fit._about.cube is not None and any(is_labelled(a) or is_frame(a) for a in call.values()):
        return _by_name(fit, method.__name__, call, fit._about.cube)
    plain = {name: a.data if is_labelled(a) else a for name, a in call.items()}
    return _by_position(fit, method.__name__, plain)


def _by_name(fit: Any, method: str, call: dict[str, Any], cube: Cube) -> Any:
    import xarray as xr

    about, sources = fit._about, [a for a in call.values() if is_labelled(a)]
    dims, coords = batch_dims(about, fit.shape), batch_coords(about, fit.shape)
    group_axis, row_axis = (about.axis_of(kind, fit.shape) for kind in ("group", "row"))
    if call.get("by") is None and cube.by and group_axis is not None and row_axis is None:
        call["by"] = cube.by
    spent = group_axis if row_axis is None and call.get("by") is not None else row_axis
    kept = [d for axis, d in enumerate(dims) if axis != spent]
    if row_axis is None:
        coords = coords.drop_dims({cube.row_dim, *dims}.difference(kept), errors="ignore")

    dimensions.look_up_options(call, sources)
    lead = VECTOR if VECTOR in call else "X"
    if is_labelled(call.get(lead)) or is_frame(call.get(lead)):
        call[lead] = _as_fitted(call[lead], cube)
    found = _row_dim(call, {*dims, cube.term_dim}, cube)
    dim = cube.dim if found is None else found
    if found is None:
        call |= {name: a.expand_dims(dim) for name, a in call.items() if is_labelled(a)}
        if isinstance(call.get("by"), tuple):
            call["by"] = tuple(key.expand_dims(dim) for key in call["by"])
    arrays = dimensions.aligned(dimensions.labelled(call, dim), dim)
    _check_calendars(dimensions.calendars(arrays), cube)
    arrays = {name: _beside(name, a, coords) for name, a in arrays.items()}
    if lead in arrays:
        arrays[lead] = dimensions.predictors(lead, arrays[lead], cube.term_dim)
    others = {d: None for a in arrays.values() for d in a.dims if d not in (*kept, dim, TERMS)}
    axes = (*others, *kept, dim)
    for name in filter(role_of, arrays):
        own = own_axes(name)[1:]
        call[name] = dimensions.in_order(name, arrays[name], (*axes, *own))

    values = _by_position(fit, method, call | dimensions.key_columns(arrays, dim))
    coords = dimensions.coordinates([coords, *arrays.values()], without=(TERMS,))
    limit = {"limit": ["low", "high"]} if values.ndim > len(axes) else {}
    result = xr.DataArray(values, coords.assign_coords(limit).coords, (*axes, *limit), method)
    order = [dim if d == cube.dim else d for d in cube.order]
    order = [d for d in (arrays["y"].dims if "y" in arrays else order) if d in axes]
    result = result.transpose(..., *order, *limit)
    return result.squeeze(dim) if found is None else result


def _as_fitted(x: Any, cube: Cube) -> Any:
    """The predictors that were fitted, in their order, whatever else `x` holds."""
    if is_frame(x):
        return _columns(x, cube.variables) if cube.variables else x
    if hasattr(x, "data_vars"):
        if not cube.variables:
            raise TypeError("these fits were not made from named predictors, so pass a DataArray")
        x = dimensions.variables(x, cube.variables)
    elif cube.variables and cube.term_dim in x.dims and cube.term_dim in x.coords:
        if absent := [name for name in cube.variables if name not in x.indexes[cube.term_dim]]:
            raise ValueError(f"X lacks {absent[0]!r} along {cube.term_dim!r}")
        if tuple(x.indexes[cube.term_dim]) != cube.variables:  # selecting copies all of it
            x = x.sel({cube.term_dim: list(cube.variables)})
    elif cube.term_dim is not None and cube.term_dim not in x.dims:
        raise ValueError(f"X needs its predictors along {cube.term_dim!r}, but has {x.dims}")
    elif cube.term_dim is None and len(cube.variables) > 1:
        raise TypeError(f"X must be a Dataset or a frame of {cube.variables}, as when fitted")
    return x


def _columns(frame: Any, names: Sequence[Hashable]) -> Any:
    import narwhals as nw

    first, *others = Table("X", frame).read(names).values()
    return nw.to_native(first.to_frame().with_columns(others))


def _check_calendars(found: frozenset[str], cube: Cube) -> None:
    if found and cube.calendars and found != cube.calendars:
        raise ValueError(
            f"the fits count days in the {min(cube.calendars)} calendar, but X is in the "
            f"{min(found)} one; use convert_calendar"
        )


def _row_dim(call: Mapping[str, Any], taken: set[Hashable], cube: Cube) -> Hashable:
    """That of the fit, or else the one that is new. None for a single row without a dimension."""
    arrays = [a for name, a in call.items() if role_of(name) and (is_labelled(a) or np.ndim(a))]
    dims = {d: None for a in arrays if is_labelled(a) for d in a.dims}
    if cube.dim in dims or not all(map(is_labelled, arrays)):
        return cube.dim
    free = [d for d in dims if d not in taken]
    if len(free) > 1:
        raise ValueError(f"the new rows must lie along {cube.dim!r}, but there are only {free}")
    return free[0] if free else None


def _beside(name: str, array: Any, coords: Any) -> Any:
    """At the labels of the fits. Where it has none of its own, the result is NaN."""
    import xarray as xr

    try:
        return xr.align(coords, array, join="left", copy=False)[1]
    except ValueError as error:
        raise ValueError(f"{name} does not align with the fits: {error}") from None


def _by_position(fit: Any, method: str, call: Mapping[str, Any]) -> Any:
    if isinstance(fit, Fit) and not any(map(is_chunked, call.values())):
        return getattr(fit, method)(**put_together(call))
    from fastreg.engines import dask
    from fastreg.inputs.cubes.blocks import check_sizes, read_blocks

    operands, fixed, batch = read_blocks(call)
    group_axis, row_axis = (fit._about.axis_of(kind, fit.shape) for kind in ("group", "row"))
    spent = group_axis if row_axis is None and "by" in operands else row_axis
    axes: list[Hashable] = [*range((spent is not None) - len(fit.shape), 0)]
    batch = max(batch, tuple(axes), key=len)
    if spent is not None:
        axes.insert(spent, "groups" if row_axis is None else ROWS)

    is_lazy = not isinstance(fit, Fit)
    fits = dask.Operand(fit._blocks if is_lazy else fit, tuple(axes))
    check_sizes(operands | {_FIT: fits})
    whole = {TERMS, "groups", *(axes[axis] for axis in (group_axis, row_axis) if axis is not None)}
    chunks = dask.common_chunks(operands | ({} if is_lazy else {_FIT: fits}), whole)
    if is_lazy:  # blocks of fits cannot be joined, so the rows follow them
        pairs = zip(axes, fit._blocks.chunks, strict=True)
        chunks |= {axis: sizes for axis, sizes in pairs if sizes != (1,) or axis not in chunks}

    sample = fit._sample if is_lazy else fit
    sample = sample[tuple(slice(None if axis in whole else 1) for axis in axes)]
    corner = {axis: 1 for axis in (*batch, ROWS) if axis not in whole}
    stand_ins = {name: dask.stand_in(operand, corner) for name, operand in operands.items()}
    like = _on_block(method, fixed, **stand_ins, **{_FIT: sample})
    shown = (*batch, ROWS) if ROWS in chunks else batch
    task = partial(_on_block, method, fixed)
    blocks = dask.over_blocks(task, operands | {_FIT: fits}, chunks, shown, method)
    return dask.read_blocks(_itself, blocks, range(len(shown)), like, method)


def _on_block(method: str, fixed: Mapping[str, Any], **blocks: Any) -> Any:
    return getattr(blocks.pop(_FIT), method)(**put_together({**blocks, **fixed}))


def _itself(block: Any) -> Any:
    return block
