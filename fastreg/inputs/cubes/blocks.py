"""Calls on Dask arrays: which arguments are cut into blocks, and along which axes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
from array_api_compat import is_array_api_obj

from fastreg.engines.dask import Operand, Operands
from fastreg.inputs.cubes.roles import (
    OUTER,
    PREDICTORS,
    ROWS,
    has_cubes,
    is_chunked,
    is_windowed,
    own_axes,
    role_of,
)
from fastreg.inputs.frames.call import check_alignment
from fastreg.inputs.frames.series import as_series, is_frame, is_series
from fastreg.inputs.keys import Key, as_keys, number_rows


@dataclass(frozen=True)
class KeyColumns:
    """The option `by`, which can be cut like an array and keeps the types of its columns."""

    keys: tuple[Key, ...]

    @property
    def shape(self) -> tuple[int]:
        return (len(self.keys[0]),)

    def __getitem__(self, rows: Any) -> Any:
        return _as_option([key.take(*rows) for key in self.keys])

    def distinct(self) -> KeyColumns:
        return KeyColumns(tuple(number_rows(self.keys)[1]))


@dataclass(frozen=True)
class NamedColumns:
    """A frame or a series of predictors, which can be cut like an array and keeps its names."""

    table: Any  # of narwhals
    shape: tuple[int, ...]  # just the rows, if it stands for one predictor

    @property
    def ndim(self) -> int:
        return len(self.shape)

    def __getitem__(self, index: Any) -> Any:
        return self.table[index[0]].to_native()


class Blocks(NamedTuple):
    """Batch axes are labelled -1, -2 and so on from the last, or by the argument that owns them."""

    operands: dict[str, Operand]
    fixed: dict[str, Any]  # what every block gets as it is
    batch: tuple[Hashable, ...]


def read_blocks(arguments: Mapping[str, Any]) -> Blocks:
    """For arguments that have been `taken_apart`."""
    check_alignment(dict(arguments))
    roles = {name: role for name in arguments if (role := role_of(name))}
    arrays = {name: _as_array(name, arguments[name]) for name in roles}
    arrays = {name: a for name, a in arrays.items() if a is not None}
    fixed = {name: _computed(a) for name, a in arguments.items() if name not in arrays}
    own = {name: roles[name].axes[: a.ndim] for name, a in arrays.items()}
    leading = {name: a.ndim - len(own[name]) for name, a in arrays.items()}
    depth = max((n for name, n in leading.items() if roles[name].batch == "data"), default=0)

    operands = {}
    for name, array in arrays.items():
        axes: list[Hashable] = [*range(-leading[name], 0)]
        if roles[name].batch == "fits" and is_windowed(arguments) and axes:
            axes = [*axes[1:], ROWS]
        elif roles[name].batch in ("own", "none"):
            axes = [(name, axis) for axis in axes]
        operands[name] = Operand(array, (*axes, *own[name]))
    if fixed.get("by") is not None:
        operands["by"] = Operand(KeyColumns(tuple(as_keys(fixed.pop("by")))), (ROWS,))
    check_sizes(operands)
    owned = [axis for name in OUTER if name in operands for axis in operands[name].axes[:-1]]
    return Blocks(operands, fixed, (*range(-depth, 0), *owned))


def check_sizes(operands: Operands) -> None:
    sizes: dict[Hashable, set[int]] = {}
    for name, operand in operands.items():
        if math.isnan(sum(operand.value.shape)):
            raise ValueError(f"{name} has chunks of unknown size; call compute_chunk_sizes() on it")
        must_match = (role := role_of(name)) is None or role.batch != "fits"
        for axis, size in operand.sizes.items():
            if size != 1 or (axis == ROWS and must_match):
                sizes.setdefault(axis, set()).add(size)
    if unequal := [axis for axis, found in sizes.items() if len(found) > 1]:
        shapes = ", ".join(f"{name} {tuple(a.value.shape)}" for name, a in operands.items())
        y: Any = operands["y"].value.shape if "y" in operands else ()
        hint = ": pass y.T" * (len(y) == 2 and y[0] != y[1] and y[0] in sizes[ROWS])
        raise ValueError(
            f"the rows of {shapes} differ; predictors are (..., n, k), and all else (..., n){hint}"
            if ROWS in unequal
            else f"the leading axes of {shapes} do not broadcast; each must match or be 1"
        )


def _as_array(name: str, value: Any) -> Any:
    """None for what is no array, such as a number, a word or a function."""
    if is_chunked(value):
        return value
    if isinstance(value, list | tuple) and has_cubes([value]):
        return da.stack(da.broadcast_arrays(*value), axis=-1 if name == "start" else 0)
    if name in PREDICTORS and (is_frame(value) or is_series(value)):
        import narwhals as nw

        table = as_series(value) if is_series(value) else nw.from_native(value, eager_only=True)
        return NamedColumns(table, table.shape[: len(own_axes(name))])
    if not np.ndim(value):
        return None
    return value if is_array_api_obj(value) else np.asarray(value)


def _computed(value: Any) -> Any:
    """Keys and times decide the shape of the result, so they cannot wait."""
    if isinstance(value, list | tuple) and has_cubes([value]):
        return tuple(map(_computed, value))
    return value.compute() if is_chunked(value) else value


def _as_option(keys: list[Key]) -> Any:
    columns = tuple(key.column for key in keys)
    return columns if len(columns) > 1 else columns[0]
