"""Describe a chunk's arrays to a kernel, and choose how its lanes share their loads."""

import math
from collections.abc import Sequence

from fastreg.core.arrays import Array
from fastreg.core.seams import State
from fastreg.engines.chunks import Chunk
from fastreg.engines.cuda.kernel import Block, Spec, body
from fastreg.engines.cuda.launch import WARP, c_type
from fastreg.engines.cuda.tasks import Tasks
from fastreg.engines.strides import merge_batch_axes
from fastreg.engines.tracing import Program

# Rows in a slab, and the bytes that a warp's tiles may then take. The first amount lets 16 warps
# share a multiprocessor, and the second 8; the last leaves room for parked values within 48 KB.
_SLABS = {32: 13 << 10, 16: 13 << 10, 8: 26 << 10, 4: 29 << 10}
_MANY = 16  # neighbouring fits: enough for what they have in common to shape a warp's loads


def run_program(
    program: Program,
    chunk: Chunk,
    tasks: Tasks,
    outputs: State,
    partial: State,
    **tables: Array | None,
) -> None:
    """`partial` holds, by fit, any anchor and sums found earlier. Rows add to those sums.

    `tables` are the rows' "order", and "earliest" for a program that only finds anchors.
    """
    batch, axes = chunk.batch, len(chunk.batch.shape)
    columns = batch.rows.columns.items() if program.reads_rows else ()
    blocks = [(name, b) for name, side_by_side in columns for b in side_by_side if b.shape[-1]]
    reads = [name for name in program.reads if name not in partial]
    fields = {name: chunk.fields[name] for name in reads if name in chunk.fields}
    given = {name: _flat(batch.given[name], axes) for name in reads if name not in fields}

    strided = {f"block{i}": block for i, (_, block) in enumerate(blocks)}
    strided |= {f"given{i}": value for i, value in enumerate(given.values())}
    sizes, strides = merge_batch_axes(batch.shape, [(a.shape, a.strides) for a in strided.values()])
    arguments = {"first_fit": chunk.first, **tables, **strided}
    arguments |= {f"size{axis}": int(size) for axis, size in enumerate(sizes)}
    for (name, array), along in zip(strided.items(), strides, strict=True):
        arguments |= {f"{name}_stride{axis}": stride for axis, stride in enumerate(along)}
        if name.startswith("block"):
            arguments[f"{name}_row"], arguments[f"{name}_column"] = array.strides[-2:]
        else:
            arguments[f"{name}_step"] = array.strides[-1]
    written = [outputs[name] for name in program.outputs or outputs]
    records = {"field": fields.values(), "partial": partial.values(), "output": written}
    arguments |= {f"{kind}{i}": a for kind, arrays in records.items() for i, a in enumerate(arrays)}

    ordered = program.reads_rows and tables["order"] is not None
    has_neighbours = tasks.starts is None and min(sizes[-1], tasks.fits) >= _MANY
    gaps = [abs(along[-1]) if has_neighbours else math.inf for along in strides[: len(blocks)]]
    tiled = [block for (_, block), gap in zip(blocks, gaps, strict=True) if gap]
    slab = slab_for(tiled, ordered=ordered)
    assert slab is not None
    spec = Spec(
        program, len(sizes), slab, ordered,
        tuple([_block(*named, gap, slab) for named, gap in zip(blocks, gaps, strict=True)]),
        tuple(given), _widths(fields), _widths(partial),
        1 << max(tasks.rows - 1, 1).bit_length() if program.rows.median else 0,
    )  # fmt: skip
    tasks.launch(body(spec), arguments)


def slab_for(blocks: Sequence[Array], *, ordered: bool) -> int | None:
    """The most rows of each task that tiles of these blocks can hold, if they can hold enough."""
    row_bytes = 8 * ordered + sum(block.shape[-1] * block.itemsize for block in blocks)
    extra_bytes = 16 * (ordered + len(blocks))  # an origin and padding
    fitting = (n for n, room in _SLABS.items() if WARP * (n * row_bytes + extra_bytes) <= room)
    return next(fitting, None)


def _block(column: str, array: Array, gap: float, slab: int) -> Block:
    """Adjacent lanes take the axis along which memory runs. Neighbouring fits are `gap` apart."""
    width = array.shape[-1]
    row_gap, column_gap = (abs(stride) for stride in array.strides[-2:])
    if width == 1 or not column_gap:
        column_gap = math.inf
    if gap == 0:  # one load serves the whole warp
        team = 0
    elif gap < row_gap:
        team = math.gcd(WARP, width) if column_gap < gap else 1
    else:
        team = math.gcd(WARP, slab * width)
    by_column = width > 1 and row_gap < column_gap
    return Block(column, c_type(array.dtype), width, team, by_column)


def _widths(records: State) -> tuple[tuple[str, int], ...]:
    return tuple([(name, array.size // len(array)) for name, array in records.items()])


def _flat(value: Array, axes: int) -> Array:
    """An entry of the state, with one axis of its own."""
    return value.reshape((*value.shape[:axes], math.prod(value.shape[axes:])))
