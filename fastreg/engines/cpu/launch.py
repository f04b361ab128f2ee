"""Describe a chunk's arrays to a kernel, and run it on the worker threads."""

import ctypes
import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from fastreg.engines.chunks import Chunk
from fastreg.engines.cpu import machine
from fastreg.engines.cpu.kernel import Compiled, KernelWriter, Spec, compiled
from fastreg.engines.cpu.lines import LineWriter
from fastreg.engines.cpu.memory import Operand
from fastreg.engines.strides import merge_batch_axes
from fastreg.engines.threads import for_each, get_num_threads
from fastreg.engines.tracing import Program

_PREFETCH_BYTES = 2048
_MIN_WORK, _MAX_WORK = 1 << 20, 1 << 26  # products in one call: worth a thread, and soon over


class Tasks(NamedTuple):
    """The work for the lanes, as int64 tables. Without them, task i is all of the i-th fit."""

    size: int
    fits: np.ndarray | None = None
    start: np.ndarray | None = None
    length: np.ndarray | None = None


class Launch(NamedTuple):
    """A kernel with its arguments. It can run again, on other tasks, while their arrays live."""

    compiled: Compiled
    arguments: np.ndarray
    cost: int  # of a task
    arrays: list[np.ndarray]

    def run(self, tasks: Tasks) -> None:
        kernel, scratch_bytes = self.compiled
        self.arguments[2:5] = [0 if table is None else _address(table) for table in tasks[1:]]
        arguments, size = _address(self.arguments), tasks.size
        step = _tasks_per_call(size, self.cost, machine.host().lanes)

        def call(first: int) -> None:
            scratch = np.empty(scratch_bytes + 64, dtype=np.uint8)
            kernel(arguments, (_address(scratch) + 63) & -64, first, min(first + step, size))

        for_each(call, range(0, size, step))


def launch(
    program: Program,
    chunk: Chunk,
    tasks: Tasks,
    outputs: dict[str, np.ndarray],
    writer: type[KernelWriter] = KernelWriter,
    further: tuple[np.ndarray, ...] = (),
) -> Launch:
    """`further` holds the contiguous arrays that `writer` takes beyond the usual arguments."""
    batch, host = chunk.batch, machine.host()
    rows, axes = batch.rows, len(batch.shape)
    columns = rows.columns.items() if program.reads_rows else ()
    strided = [(name, block) for name, blocks in columns for block in blocks]
    blocks = len(strided)
    fields = {}
    for name in program.reads:
        if name in chunk.fields:
            fields[name] = chunk.fields[name]
        else:
            strided.append((name, _as_row(batch.given[name], axes)))

    order = rows.ranges.order if rows.ranges is not None and tasks.start is not None else None
    length = rows.length if tasks.length is None else int(tasks.length.mean()) + 1
    sizes, batch_strides = merge_batch_axes(batch.shape, [(a.shape, a.strides) for _, a in strided])
    tables = 0, 0, 0, 0 if order is None else _address(order)
    arguments = [chunk.first, rows.length if order is None else len(order), *tables, *sizes]
    operands = []
    by_line = not (blocks or fields or tasks.fits is not None) and len(sizes) > 1
    by_line = by_line and writer is KernelWriter and sizes[-1] >= 2 * host.lanes
    for (name, array), strides in zip(strided, batch_strides, strict=True):
        (row_stride, column_stride), width = array.strides[-2:], array.shape[-1]
        adjacent = width <= 1 or column_stride == array.itemsize
        compact = row_stride == width * array.itemsize
        same = not any(strides), by_line and not strides[-1]
        operands.append(Operand(name, array.dtype, width, adjacent, compact, *same))
        task_stride = strides[-1] if tasks.start is None else length * row_stride
        ahead = _prefetch(host.lanes * task_stride, row_stride, length)
        arguments += [_address(array), *strides, row_stride, column_stride, *ahead]
    arguments += map(_address, (*fields.values(), *outputs.values(), *further))

    flags = tasks.fits is not None, tasks.start is not None, order is not None
    spec = Spec(
        LineWriter if by_line else writer, host, program, len(sizes), *flags,
        tuple(operands[:blocks]), tuple(operands[blocks:]), _records(fields), _records(outputs),
    )  # fmt: skip
    table, held = np.array(arguments, dtype=np.int64), [array for _, array in strided]
    ready = Launch(compiled(spec), table, program.cost(length), held)
    ready.run(tasks)
    return ready


def _tasks_per_call(tasks: int, cost: int, lanes: int) -> int:
    total = tasks * cost
    work = _MIN_WORK if total <= _MIN_WORK else max(_MIN_WORK, total // (12 * get_num_threads()))
    return -(-min(work, _MAX_WORK) // (cost * lanes)) * lanes


def _prefetch(tile_stride: int, row_stride: int, length: int) -> tuple[int, int]:
    """How far ahead of a tile to start prefetching, and how far to move for each of its rows."""
    if abs(tile_stride) <= abs(row_stride):  # the rows are the outer axis
        return 128, row_stride
    return tile_stride * -(-_PREFETCH_BYTES // abs(tile_stride)), tile_stride // max(length, 1)


def _as_row(value: np.ndarray, axes: int) -> np.ndarray:
    """An entry of the state, as one row of adjacent values per fit."""
    row = value.reshape((*value.shape[:axes], 1, math.prod(value.shape[axes:])))
    return row if row.shape[-1] <= 1 or row.strides[-1] == row.itemsize else row.copy()


def _records(arrays: dict[str, np.ndarray]) -> tuple[Operand, ...]:
    return tuple([_record(name, a.dtype, a.size // len(a)) for name, a in arrays.items()])


_record = lru_cache(maxsize=4096)(Operand)  # a look-up is quicker than making one


def _address(array: np.ndarray) -> int:
    try:  # several times as fast, which a single small fit notices
        return ctypes.addressof(ctypes.c_char.from_buffer(array.data))
    except (TypeError, ValueError):  # read-only, strided or empty
        return array.ctypes.data
