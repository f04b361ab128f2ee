"""Group rows by integer key in linear time. NumPy can only do it by sorting."""

from functools import cache

import numpy as np

from fastreg.core.seams import Ranges
from fastreg.engines.cpu.machine import Kernel, compile_kernel
from fastreg.engines.threads import for_each, get_num_threads

_ROWS_PER_THREAD = 100_000
_WORTH_COMPILING = 20_000  # rows

# A loop over rows low..high of the first array. The body ends by branching to %next.
_LOOP = """
define void @kernel(ptr %arguments, ptr %table, i64 %low, i64 %high) nounwind {{
entry:
  %keys = load ptr, ptr %arguments
  %out.at = getelementptr i64, ptr %arguments, i64 1
  %out = load ptr, ptr %out.at
  %setting.at = getelementptr i64, ptr %arguments, i64 2
  %setting = load i64, ptr %setting.at
  br label %row
row:
  %i = phi i64 [%low, %entry], [%following, %next]
  %key.at = getelementptr i64, ptr %keys, i64 %i
  %key = load i64, ptr %key.at, align 1
  {body}
next:
  %following = add i64 %i, 1
  %again = icmp slt i64 %following, %high
  br i1 %again, label %row, label %end
end:
  ret void
}}"""

# table[key - setting] += 1
_COUNT = """
  %code = sub i64 %key, %setting
  %cursor.at = getelementptr i64, ptr %table, i64 %code
  %cursor = load i64, ptr %cursor.at
  %advanced = add i64 %cursor, 1
  store i64 %advanced, ptr %cursor.at
  {also}
  br label %next"""

# out[table[key - setting]++] = i
_PLACE = """
  %place = getelementptr i64, ptr %out, i64 %cursor
  store i64 %i, ptr %place"""

# out[i] = the key's number from one, in order of appearance. `table` has 2^setting slots of
# (key, number), probed linearly. The fourth argument counts the keys, and stops at half full.
_NUMBER = """
  %slots = shl i64 1, %setting
  %last = sub i64 %slots, 1
  %high.half = lshr i64 %key, 32
  %folded = xor i64 %key, %high.half
  %mixed = mul i64 %folded, u0x9E3779B97F4A7C15
  %shift = sub i64 64, %setting
  %home = lshr i64 %mixed, %shift
  br label %probe
probe:
  %slot = phi i64 [%home, %row], [%wrapped, %compare]
  %held.at = getelementptr [2 x i64], ptr %table, i64 %slot
  %number.at = getelementptr i64, ptr %held.at, i64 1
  %number = load i64, ptr %number.at
  %is.free = icmp eq i64 %number, 0
  br i1 %is.free, label %insert, label %compare
compare:
  %held = load i64, ptr %held.at
  %beside = add i64 %slot, 1
  %wrapped = and i64 %beside, %last
  %is.same = icmp eq i64 %held, %key
  br i1 %is.same, label %found, label %probe
insert:
  %count.at = getelementptr i64, ptr %arguments, i64 3
  %count = load i64, ptr %count.at
  %new = add i64 %count, 1
  store i64 %new, ptr %count.at
  store i64 %key, ptr %held.at
  store i64 %new, ptr %number.at
  %twice = shl i64 %new, 1
  %is.full = icmp sge i64 %twice, %slots
  br i1 %is.full, label %end, label %found
found:
  %result = phi i64 [%number, %compare], [%new, %insert]
  %result.at = getelementptr i64, ptr %out, i64 %i
  store i64 %result, ptr %result.at
  br label %next"""


def group_rows(keys: np.ndarray) -> Ranges:
    """A run for each distinct integer key, with its rows in input order. They lie end to end."""
    order = None
    if any(np.any(part[1:] < part[:-1]) for part in (keys[:1000], keys)):
        if len(keys) >= _WORTH_COMPILING:
            return _counting_sort(*small_codes(keys))
        order = np.argsort(keys, kind="stable")
        keys = keys[order]
    start = np.flatnonzero(np.concat([keys[:1] == keys[:1], keys[1:] != keys[:-1]]))
    return Ranges(start, np.diff(start, append=len(keys)), order)


def small_codes(keys: np.ndarray) -> tuple[np.ndarray, range]:
    """Int64 codes that are equal where the keys are, within a range about as short as they."""
    keys = np.ascontiguousarray(keys, dtype=np.int64)
    span = range(keys.min(), int(keys.max()) + 1) if len(keys) else range(1)
    if span.stop - span.start <= len(keys) + 1:
        return keys, span
    codes, bits = np.empty_like(keys), min(19, (2 * len(keys)).bit_length())
    while True:
        count = _run(_NUMBER, keys, codes, bits, np.zeros(2 << bits, np.int64), range(len(keys)))
        if 2 * count < 1 << bits:
            return codes, range(1, count + 1)
        bits = min(bits + 3, (2 * len(keys)).bit_length())


def _counting_sort(codes: np.ndarray, span: range) -> Ranges:
    """Each thread counts, and then places, its own part of the rows."""
    rows = len(codes)
    threads = max(1, min(get_num_threads(), rows // _ROWS_PER_THREAD, rows // len(span)))
    parts = [range(rows * i // threads, rows * (i + 1) // threads) for i in range(threads)]
    order, cursors = np.empty(rows, np.int64), np.zeros((threads, len(span)), np.int64)

    def sweep(body: str) -> None:
        for_each(
            lambda i: _run(body, codes, order, span.start, cursors[i], parts[i]), range(threads)
        )

    sweep(_COUNT.format(also=""))
    length = cursors.sum(axis=0)
    start = np.cumsum(length) - length
    cursors[...] = start + np.cumsum(cursors, axis=0) - cursors
    sweep(_COUNT.format(also=_PLACE))
    return Ranges(start[length > 0], length[length > 0], order)


def _run(
    body: str, keys: np.ndarray, out: np.ndarray, setting: int, table: np.ndarray, rows: range
) -> int:
    arguments = np.array([keys.ctypes.data, out.ctypes.data, setting, 0], dtype=np.int64)
    _kernel(body)(arguments.ctypes.data, table.ctypes.data, rows.start, rows.stop)
    return int(arguments[3])


@cache
def _kernel(body: str) -> Kernel:
    return compile_kernel(_LOOP.format(body=body))
