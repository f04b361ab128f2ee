"""Predictions and residuals at new rows that come as xarray objects or Dask arrays."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping
from functools import partial
from typing import Any

from fastreg.inputs import dimensions
from fastreg.inputs.cubes import Cube
from fastreg.inputs.roles import ROLES, ROWS, TERMS, by_name, is_chunked, is_labelled
from fastreg.results.datasets import batch_coords, batch_dims
from fastreg.results.fit import Fit

_FIT = "the fit"


def at_new_rows(fit: Any, method: Callable[..., Any], args: Any, keywords: Any) -> Any:
    """`fit` may be lazy, and the method gives (..., q) and then any axis of limits."""
    _, *passed = by_name(method, (fit, *args), keywords).items()
    call = dict(passed)
    if fit._about.cube is not None and any(map(is_labelled, call.values())):
        return _by_name(fit, method.__name__, call, fit._about.cube)
    plain = {name: a.data if is_labelled(a) else a for name, a in call.items()}
    return _by_position(fit, method.__name__, plain)


def _by_name(fit: Any, method: str, call: dict[str, Any], cube: Cube) -> Any:
    import xarray as xr

    about, lead = fit._about, next(name for name in ("X", "x", "at") if name in call)
    dims, coords = batch_dims(about, fit.shape), batch_coords(about, fit.shape)
    sources = [a for a in call.values() if is_labelled(a)]
    x = _predictors(call.pop(lead), cube)
    dim = _row_dim([x, call.get("y")], {*dims, cube.term_dim}, cube)
    is_one_row = dim is None
    if dim is None:
        dim, x = cube.dim, x.expand_dims(cube.dim)

    group_axis, row_axis = (about.axis_of(kind, fit.shape) for kind in ("group", "row"))
    if isinstance(by := call.get("by"), str):
        call["by"] = dimensions.look_up("by", by, sources)
    elif by is None and cube.by and group_axis is not None and row_axis is None:
        call["by"] = tuple(dimensions.look_up("by", key, sources) for key in cube.by)
    spent = group_axis if row_axis is None and call.get("by") is not None else row_axis
    kept = [d for axis, d in enumerate(dims) if axis != spent]
    if row_axis is None:
        coords = coords.drop_dims(
            [d for d in (cube.row_dim, *dims) if d not in kept], errors="ignore"
        )

    arrays = dimensions.aligned(dimensions.labelled({"X": x, **call}, dim), dim)
    arrays = {name: _beside(name, a, coords) for name, a in arrays.items()}
    if "X" in arrays:
        arrays["X"] = dimensions.predictors("X", arrays["X"], cube.term_dim)
    others = {d: None for a in arrays.values() for d in a.dims if d not in (*kept, dim, TERMS)}
    axes = (*others, *kept, dim)
    for name, array in arrays.items():
        if name in ROLES:
            own = [TERMS] * (name == "X" and not _takes_vectors(fit, lead))
            array = array.squeeze(TERMS) if not own and TERMS in array.dims else array
            call[name] = dimensions.in_order(name, array, (*axes, *own))
    call[lead] = call.pop("X", None)

    values = _by_position(fit, method, call | dimensions.key_columns(arrays, dim))
    coords = dimensions.coordinates([coords, *arrays.values()], without=(TERMS,))
    limit = {"limit": ["low", "high"]} if values.ndim > len(axes) else {}
    result = xr.DataArray(values, coords.assign_coords(limit).coords, (*axes, *limit), method)
    order = [dim if d == cube.dim else d for d in cube.order]
    order = [d for d in (arrays["y"].dims if "y" in arrays else order) if d in axes]
    result = result.transpose(..., *order, *limit)
    return result.squeeze(dim) if is_one_row else result


def _takes_vectors(fit: Any, lead: str) -> bool:
    return lead != "X" or fit._about.one_predictor


def _predictors(x: Any, cube: Cube) -> Any:
    """Those that were fitted, in their order, whatever else `x` holds."""
    if not is_labelled(x):
        return x
    if hasattr(x, "data_vars"):
        if not cube.variables:
            raise TypeError("these fits were not made from named predictors, so pass a DataArray")
        x = dimensions.variables(x, cube.variables)
    elif cube.variables and cube.term_dim in x.dims and cube.term_dim in x.coords:
        if absent := [name for name in cube.variables if name not in x.indexes[cube.term_dim]]:
            raise ValueError(f"X lacks {absent[0]!r} along {cube.term_dim!r}")
        x = x.sel({cube.term_dim: list(cube.variables)})
    elif cube.term_dim is not None and cube.term_dim not in x.dims:
        raise ValueError(f"X needs its predictors along {cube.term_dim!r}, but has {x.dims}")
    if (found := dimensions.calendars(x)) and cube.calendars and found != cube.calendars:
        raise ValueError(
            f"the fits count days in the {min(cube.calendars)} calendar, but X is in the "
            f"{min(found)} one; use convert_calendar"
        )
    return x


def _row_dim(data: list[Any], taken: set[Hashable], cube: Cube) -> Hashable:
    """That of the fit, or else the one that is new. None for a single row without a dimension."""
    dims = {d: None for a in data if is_labelled(a) for d in a.dims}
    free = [d for d in dims if d not in taken]
    if cube.dim in dims or not is_labelled(data[0]):
        return cube.dim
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
        return getattr(fit, method)(**call)
    from fastreg.engines import dask
    from fastreg.inputs.blocks import check_sizes, read_blocks

    roles = {**ROLES, "at": ROLES["x"]} | ({"X": ROLES["x"]} if fit._about.one_predictor else {})
    operands, fixed, batch = read_blocks(call, roles)
    group_axis, row_axis = (fit._about.axis_of(kind, fit.shape) for kind in ("group", "row"))
    spent = group_axis if row_axis is None and "by" in operands else row_axis
    axes: list[Hashable] = [*range((spent is not None) - len(fit.shape), 0)]
    batch = max(batch, tuple(axes), key=len)
    if spent is not None:
        axes.insert(spent, "groups" if row_axis is None else ROWS)

    is_lazy = not isinstance(fit, Fit)
    fits = dask.Operand(fit._blocks if is_lazy else fit, tuple(axes))
    check_sizes(operands | {_FIT: fits}, roles)
    whole = {TERMS, "groups", *(axes[axis] for axis in (group_axis, row_axis) if axis is not None)}
    chunks = dask.common_chunks(operands | ({} if is_lazy else {_FIT: fits}), whole)
    if is_lazy:  # blocks of fits cannot be joined, so the rows follow them
        pairs = zip(axes, fit._blocks.chunks, strict=True)
        chunks |= {axis: sizes for axis, sizes in pairs if sizes != (1,) or axis not in chunks}

    sample = fit._sample if is_lazy else fit
    sample = sample[tuple(slice(None if axis in whole else 1) for axis in axes)]
    corner = {axis: 1 for axis in (*batch, ROWS) if axis not in whole}
    stand_ins = {name: dask.stand_in(operand, corner) for name, operand in operands.items()}
    like = getattr(sample, method)(**stand_ins, **fixed)
    shown = (*batch, ROWS) if ROWS in chunks else batch
    task = partial(_on_block, method, fixed)
    blocks = dask.over_blocks(task, operands | {_FIT: fits}, chunks, shown, method)
    return dask.read_blocks(_itself, blocks, range(len(shown)), like, method)


def _on_block(method: str, fixed: Mapping[str, Any], **blocks: Any) -> Any:
    return getattr(blocks.pop(_FIT), method)(**blocks, **fixed)


def _itself(block: Any) -> Any:
    return block
