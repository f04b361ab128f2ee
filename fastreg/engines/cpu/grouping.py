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

# A counting sort within each of the runs low..high, whatever the number of keys outside it. An
# entry of `table` counts down from zero, and then becomes a cursor, which the next run ignores.
_GATHER = """
define void @kernel(ptr %arguments, ptr %table, i64 %low, i64 %high) nounwind {
entry:
  %all = load [5 x i64], ptr %arguments
  %keys.address = extractvalue [5 x i64] %all, 0
  %out.address = extractvalue [5 x i64] %all, 1
  %bounds.address = extractvalue [5 x i64] %all, 2
  %least = extractvalue [5 x i64] %all, 3
  %rows = extractvalue [5 x i64] %all, 4
  %keys = inttoptr i64 %keys.address to ptr
  %out = inttoptr i64 %out.address to ptr
  %bounds = inttoptr i64 %bounds.address to ptr
  br label %run
run:
  %r = phi i64 [%low, %entry], [%r.next, %next]
  %r.next = add i64 %r, 1
  %begin.at = getelementptr i64, ptr %bounds, i64 %r
  %begin = load i64, ptr %begin.at
  %end.at = getelementptr i64, ptr %bounds, i64 %r.next
  %end = load i64, ptr %end.at
  %first = urem i64 %begin, %rows
  br label %count
count:
  %i = phi i64 [%begin, %run], [%i.next, %count]
  %counted.at = getelementptr i64, ptr %keys, i64 %i
  %counted = load i64, ptr %counted.at, align 1
  %counted.code = sub i64 %counted, %least
  %tally.at = getelementptr i64, ptr %table, i64 %counted.code
  %stale = load i64, ptr %tally.at
  %tally = call i64 @llvm.smin.i64(i64 %stale, i64 0)
  %more = sub i64 %tally, 1
  store i64 %more, ptr %tally.at
  %i.next = add i64 %i, 1
  %is.counting = icmp slt i64 %i.next, %end
  br i1 %is.counting, label %count, label %place
place:
  %j = phi i64 [%begin, %count], [%j.next, %place]
  %row = phi i64 [%first, %count], [%row.next, %place]
  %free = phi i64 [%begin, %count], [%free.next, %place]
  %key.at = getelementptr i64, ptr %keys, i64 %j
  %key = load i64, ptr %key.at, align 1
  %code = sub i64 %key, %least
  %held.at = getelementptr i64, ptr %table, i64 %code
  %held = load i64, ptr %held.at
  %is.new = icmp slt i64 %held, 0
  %cursor = select i1 %is.new, i64 %free, i64 %held, !unpredictable !{}
  %claim = call i64 @llvm.smin.i64(i64 %held, i64 0)
  %free.next = sub i64 %free, %claim
  %advanced = add i64 %cursor, 1
  store i64 %advanced, ptr %held.at
  %out.at = getelementptr i64, ptr %out, i64 %cursor
  store i64 %row, ptr %out.at
  %j.next = add i64 %j, 1
  %row.next = add i64 %row, 1
  %is.placing = icmp slt i64 %j.next, %end
  br i1 %is.placing, label %place, label %next
next:
  %again = icmp slt i64 %r.next, %high
  br i1 %again, label %run, label %done
done:
  ret void
}
declare i64 @llvm.smin.i64(i64, i64)"""


def group_rows(keys: np.ndarray) -> Ranges:
    """A run for each distinct integer key, with its rows in input order. They lie end to end."""
    if not _steps_back(keys[:1000]) and not _steps_back(keys[(runs := _runs_of(keys)).start]):
        return runs
    if len(keys) >= _WORTH_COMPILING:
        return _counting_sort(*small_codes(keys))
    order = np.argsort(keys, kind="stable")
    return _runs_of(keys[order])._replace(order=order)


def gather_within(keys: np.ndarray, start: np.ndarray) -> np.ndarray:
    """For integer keys (..., rows), an order of the rows that brings equal ones together, within
    each of the runs that begin at `start`. Those lie end to end, and none is empty."""
    (codes, span), rows = small_codes(keys.ravel()), keys.shape[-1]
    bounds = np.append(np.arange(0, keys.size, rows)[:, None] + start, keys.size)
    order = np.empty(keys.shape, np.int64)
    arguments = np.array([*(a.ctypes.data for a in (codes, order, bounds)), span.start, rows])
    kernel = _kernel(_GATHER)

    def gather(runs: range) -> None:
        table = np.zeros(len(span), np.int64)
        kernel(arguments.ctypes.data, table.ctypes.data, runs.start, runs.stop)

    for_each(gather, _parts(len(bounds) - 1, keys.size, span))
    return order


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


def _steps_back(keys: np.ndarray) -> bool:
    return bool((keys[1:] < keys[:-1]).any())


def _runs_of(keys: np.ndarray) -> Ranges:
    """Of equal neighbours."""
    is_bound = np.ones(len(keys) + 1, bool)
    np.not_equal(keys[1:], keys[:-1], out=is_bound[1:-1])
    (bounds,) = is_bound.nonzero()
    return Ranges(bounds[:-1], bounds[1:] - bounds[:-1])


def _parts(count: int, rows: int, span: range) -> list[range]:
    """A share of `count` for each thread that is worth a table of its own."""
    threads = max(1, min(get_num_threads(), count, rows // max(_ROWS_PER_THREAD, len(span))))
    return [range(count * i // threads, count * (i + 1) // threads) for i in range(threads)]


def _counting_sort(codes: np.ndarray, span: range) -> Ranges:
    """Each thread counts, and then places, its own part of the rows."""
    rows = len(codes)
    threads = len(parts := _parts(rows, rows, span))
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
    kernel = _kernel(_LOOP.format(body=body))
    kernel(arguments.ctypes.data, table.ctypes.data, rows.start, rows.stop)
    return int(arguments[3])


@cache
def _kernel(source: str) -> Kernel:
    return compile_kernel(source)
