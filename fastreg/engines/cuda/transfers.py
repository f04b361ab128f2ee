"""Copy arrays of any size and strides to and from the card, without waiting for it."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from typing import Any

import cupy
import cupyx
import numpy as np

from fastreg.core.arrays import Array
from fastreg.engines.threads import for_each

_BUFFER_BYTES = 32 << 20  # in one pinned buffer
_BYTES_IN_FLIGHT = 256 << 20
_THREAD_BYTES = 2 << 20  # one thread alone copies slower than the bus


class Transfers:
    """Copies on the current stream, through pinned buffers. Leaving the context completes them."""

    def __init__(self) -> None:
        self._in_flight: deque[tuple[Any, np.ndarray, np.ndarray | None]] = deque()
        """An event, the buffer that is in use until then, and where its values go afterwards."""

    def __enter__(self) -> Transfers:
        return self

    def __exit__(self, *_: object) -> None:
        while self._in_flight:
            self._complete_oldest()

    def upload(self, host: np.ndarray) -> Array:
        """The axes keep their order in memory: the kernels transpose faster than the host."""
        axes = np.argsort([-abs(stride) for stride in host.strides], kind="stable")
        source = distinct(host).transpose(axes)
        device = cupy.empty(source.shape, host.dtype.newbyteorder("="))
        stream = cupy.cuda.get_current_stream()
        for box in _boxes(source, _BUFFER_BYTES):
            buffer = self._buffer_for(device[box])
            _copy(buffer, source[box])
            device[box].set(buffer, stream)
            self._in_flight.append((stream.record(), buffer, None))
        return cupy.broadcast_to(device.transpose(np.argsort(axes).tolist()), host.shape)

    def download(self, device: Array, host: np.ndarray) -> None:
        stream = cupy.cuda.get_current_stream()
        for box in _boxes(device, _BUFFER_BYTES):
            buffer = self._buffer_for(device[box])
            device[box].get(stream, out=buffer, blocking=False)
            self._in_flight.append((stream.record(), buffer, host[box]))

    def _buffer_for(self, array: Array) -> np.ndarray:
        while sum(buffer.nbytes for _, buffer, _ in self._in_flight) > _BYTES_IN_FLIGHT:
            self._complete_oldest()
        return cupyx.empty_pinned(array.shape, array.dtype)

    def _complete_oldest(self) -> None:
        event, buffer, destination = self._in_flight[0]
        event.synchronize()
        self._in_flight.popleft()
        if destination is not None:
            _copy(destination, buffer)


def distinct(array: np.ndarray) -> np.ndarray:
    """Without the repeats that broadcasting made."""
    return array[(*(slice(None if stride else 1) for stride in array.strides), ...)]


def _copy(to: np.ndarray, source: np.ndarray) -> None:
    for_each(lambda box: np.copyto(to[box], source[box]), list(_boxes(to, _THREAD_BYTES)))


def _boxes(array: Array, most_bytes: int, outer: tuple[int, ...] = ()) -> Iterator[tuple[Any, ...]]:
    """Indices that cut an array into parts, each contiguous if the array is."""
    shape = array.shape[len(outer) :]
    item_bytes = math.prod(shape[1:]) * array.itemsize
    if array.size == 0:
        return
    if not shape:
        yield (*outer, ...)
    elif item_bytes > most_bytes:
        for i in range(shape[0]):
            yield from _boxes(array, most_bytes, (*outer, i))
    else:
        step = most_bytes // item_bytes
        yield from ((*outer, slice(first, first + step)) for first in range(0, shape[0], step))
