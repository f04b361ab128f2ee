"""Calls on Dask arrays: which arguments are cut into blocks, and along which axes."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_array_api_obj

from fastreg.engines.dask import Operand, Operands
from fastreg.inputs.keys import Key, as_keys, number_rows
from fastreg.inputs.roles import ROLES, ROWS, Role, is_chunked, is_windowed


class KeyColumns(NamedTuple):
    """The option `by`, which can be cut like an array and keeps the types of its columns."""

    keys: tuple[Key, ...]

    @property
    def shape(self) -> tuple[int]:
        return (len(self.keys[0]),)

    def __getitem__(self, rows: Any) -> Any:
        return _as_option([key.take(*rows) for key in self.keys])

    def distinct(self) -> KeyColumns:
        return KeyColumns(tuple(number_rows(self.keys)[1]))


class Blocks(NamedTuple):
    """Batch axes are labelled -1, -2 and so on from the last, or by the argument that owns them."""

    operands: dict[str, Operand]
    fixed: dict[str, Any]  # what every block gets as it is
    batch: tuple[Hashable, ...]


def read_blocks(arguments: Mapping[str, Any], roles: Mapping[str, Role] = ROLES) -> Blocks:
    arrays = {name: _as_array(a) for name, a in arguments.items() if name in roles}
    arrays = {name: a for name, a in arrays.items() if a is not None}
    fixed = {name: _computed(a) for name, a in arguments.items() if name not in arrays}
    own = {name: roles[name].axes[: a.ndim] for name, a in arrays.items()}
    leading = {name: a.ndim - len(own[name]) for name, a in arrays.items()}
    depth = max((n for name, n in leading.items() if roles[name].batch == "data"), default=0)

    operands, batch = {}, list[Hashable](range(-depth, 0))
    for name, array in arrays.items():
        axes: list[Hashable] = [*range(-leading[name], 0)]
        if roles[name].batch == "fits" and is_windowed(arguments) and axes:
            axes = [*axes[1:], ROWS]
        elif roles[name].batch in ("own", "none"):
            axes = [(name, axis) for axis in axes]
            batch += axes * (roles[name].batch == "own")
        operands[name] = Operand(array, (*axes, *own[name]))
    if fixed.get("by") is not None:
        operands["by"] = Operand(KeyColumns(tuple(as_keys(fixed.pop("by")))), (ROWS,))
    check_sizes(operands, roles)
    return Blocks(operands, fixed, tuple(batch))


def check_sizes(operands: Operands, roles: Mapping[str, Role]) -> None:
    sizes: dict[Hashable, set[int]] = {}
    for name, operand in operands.items():
        if math.isnan(sum(operand.value.shape)):
            raise ValueError(f"{name} has chunks of unknown size; call compute_chunk_sizes() on it")
        must_match = name not in roles or roles[name].batch != "fits"
        for axis, size in operand.sizes.items():
            if size != 1 or (axis == ROWS and must_match):
                sizes.setdefault(axis, set()).add(size)
    if unequal := [axis for axis, found in sizes.items() if len(found) > 1]:
        shapes = ", ".join(f"{name} {tuple(a.value.shape)}" for name, a in operands.items())
        raise ValueError(
            f"the rows of {shapes} differ; predictors are (..., n, k), and all else (..., n)"
            if ROWS in unequal
            else f"the leading axes of {shapes} do not broadcast; each must match or be 1"
        )


def _as_array(value: Any) -> Any:
    """None for what is no array, such as a number, a word or a function."""
    if is_chunked(value):
        return value
    if not np.ndim(value):
        return None
    return value if is_array_api_obj(value) else np.asarray(value)


def _computed(value: Any) -> Any:
    """Keys and times decide the shape of the result, so they cannot wait."""
    if isinstance(value, list | tuple) and any(map(is_chunked, value[:8])):
        return tuple(map(_computed, value))
    return value.compute() if is_chunked(value) else value


def _as_option(keys: list[Key]) -> Any:
    columns = tuple(key.column for key in keys)
    return columns if len(columns) > 1 else columns[0]
