"""Map a function over the blocks of Dask arrays. Dask schedules; nothing here knows a model.

What a function gives for each block may be any object. Those are held as the chunks of a Dask
array of objects, so that Dask's own fusion, slicing and reductions apply to them.
"""

from __future__ import annotations

import itertools
import math
import operator
import uuid
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import dask
import dask.array as da
import numpy as np
from dask.task_spec import DataNode

from fastreg.core.arrays import Array, namespace_of
from fastreg.engines.threads import one_thread

type Chunks = dict[Hashable, tuple[int, ...]]


class Operand(NamedTuple):
    """An array, or anything with a shape that takes slices. Axes of one label line up."""

    value: Any
    axes: tuple[Hashable, ...]

    @property
    def sizes(self) -> dict[Hashable, int]:
        return dict(zip(self.axes, self.value.shape, strict=True))

    @property
    def is_chunked(self) -> bool:
        return isinstance(self.value, da.Array)

    def is_cut_along(self, axis: Hashable) -> bool:
        cuts = zip(self.axes, self.value.numblocks, strict=True) if self.is_chunked else ()
        return any(own == axis and blocks > 1 for own, blocks in cuts)


type Operands = Mapping[str, Operand]


def common_chunks(operands: Operands, whole: Collection[Hashable]) -> Chunks:
    """Chunks for each axis that cut no further than the operands do, and none of those `whole`."""
    chunked = [_joined(operand, whole) for operand in operands.values() if operand.is_chunked]
    found = da.core.unify_chunks(*itertools.chain(*chunked), warn=False)[0]
    chunks: Chunks = {}
    for operand in operands.values():
        for axis, size in operand.sizes.items():
            if size != 1 or axis not in chunks:
                chunks[axis] = found[axis] if sum(found.get(axis, (-1,))) == size else (size,)
    return chunks


def over_blocks(
    call: Callable[..., Any],
    operands: Operands,
    chunks: Chunks,
    axes: Sequence[Hashable],
    name: str,
) -> da.Array:
    """`call(**blocks)` for each block along `axes`. All other axes must be in one chunk."""
    # Dask sorts the labels, so they must be of one type.
    pairs = [(_cut(a, chunks), tuple(map(repr, a.axes))) for a in operands.values()]
    known = {axis for operand in operands.values() for axis in operand.axes}
    blocks = da.blockwise(
        partial(_call_on_blocks, call, tuple(operands)),
        tuple(map(repr, axes)),
        *itertools.chain(*pairs),
        new_axes={repr(axis): chunks[axis] for axis in axes if axis not in known},
        align_arrays=False,
        meta=_objects(len(axes)),
        token=name,
    )
    return da.Array(blocks.dask, blocks.name, tuple(chunks[a] for a in axes), meta=blocks._meta)


def read_blocks(
    read: Callable[[Any], Array], blocks: da.Array, axes: Sequence[int], like: Array, name: str
) -> da.Array:
    """The array of what `read` finds in each block: along these axes, then others as in `like`."""
    own = {-1 - i: size for i, size in enumerate(like.shape[len(axes) :])}
    return da.blockwise(
        partial(_read_block, read),
        (*axes, *own),
        blocks,
        tuple(range(blocks.ndim)),
        new_axes=own,
        meta=namespace_of(like).empty((0,) * like.ndim, dtype=like.dtype),
        token=name,
    )


def summed(blocks: da.Array) -> da.Array:
    """The blocks added up along the last axis, in a tree."""
    meta = _objects(blocks.ndim - 1)
    return da.reduction(
        blocks, _same, _add, axis=-1, dtype=object, concatenate=False, name="merge", meta=meta
    )


def gathered(join: Callable[[list[Any]], Any], blocks: da.Array) -> Any:
    """`join` of all the blocks, delayed."""
    return dask.delayed(join, pure=True)(list(blocks.to_delayed().flat))


def placed(move: Callable[[Any, tuple[int, ...]], Any], blocks: da.Array) -> da.Array:
    """`move(block, where it starts along each axis)` for each block."""
    starts = [(0, *itertools.accumulate(sizes)) for sizes in blocks.chunks]
    return blocks.map_blocks(partial(_place, move, starts), meta=_objects(blocks.ndim))


def stand_in(operand: Operand, sizes: Mapping[Hashable, int]) -> Any:
    """A corner of the operand, no larger than these sizes. For a Dask array, made-up values."""
    shape = [min(size, sizes.get(axis, size)) for axis, size in operand.sizes.items()]
    if not operand.is_chunked:
        return operand.value[tuple(map(slice, shape))] if shape else operand.value
    dtype, values = operand.value.dtype, np.random.default_rng(0).uniform(0.1, 1.9, shape)
    values = np.asarray(values / 2 if dtype.kind in "fO" else values.astype(np.int64)).astype(dtype)
    return namespace_of(operand.value._meta).asarray(values)


def _joined(operand: Operand, whole: Collection[Hashable]) -> Operand:
    """With those axes in one chunk, and the others cut finer if that would be too large."""
    array = operand.value
    joins = {i: -1 for i, axis in enumerate(operand.axes) if axis in whole}
    joined = array.rechunk(joins)
    limit = dask.utils.parse_bytes(dask.config.get("array.chunk-size"))
    if math.prod(joined.chunksize) > max(limit // array.itemsize, math.prod(array.chunksize)):
        joined = array.rechunk(dict.fromkeys(range(array.ndim), "auto") | joins)
    return Operand(joined, operand.axes)


def _cut(operand: Operand, chunks: Chunks) -> da.Array:
    value = operand.value
    wanted = tuple((1,) if size == 1 else chunks[axis] for axis, size in operand.sizes.items())
    if operand.is_chunked:
        return value.rechunk(wanted)
    if hasattr(value, "dtype"):
        return da.from_array(value, wanted, asarray=False)
    name = f"parts-{uuid.uuid4().hex}"
    places = zip(np.ndindex(*map(len, wanted)), da.core.slices_from_chunks(wanted), strict=True)
    graph = {(name, *index): DataNode((name, *index), value[part]) for index, part in places}
    return da.Array(graph, name, wanted, meta=_objects(len(wanted)))


def _objects(axes: int) -> np.ndarray:
    return np.empty((0,) * axes, object)


def _call_on_blocks(call: Callable[..., Any], names: Sequence[str], *blocks: Any) -> Any:
    with one_thread():
        return call(**dict(zip(names, map(_only, blocks), strict=True)))


def _read_block(read: Callable[[Any], Array], block: Any) -> Array:
    with one_thread():
        return read(_only(block))


def _only(block: Any) -> Any:
    """Dask nests a block in a list for each axis that the result lacks. Joining them would copy."""
    while isinstance(block, list):
        (block,) = block
    return block


def _place(
    move: Callable[..., Any], starts: Sequence[Sequence[int]], block: Any, block_id: Any = None
) -> Any:
    return move(block, tuple(map(operator.getitem, starts, block_id)))


def _same(block: Any, axis: Any, keepdims: bool) -> Any:
    return block


def _add(blocks: Any, axis: Any, keepdims: bool) -> Any:
    with one_thread():
        return reduce(operator.add, dask.core.flatten([blocks]))
