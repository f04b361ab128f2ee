"""Binary search in many sorted rows at once. NumPy searches only one."""

from functools import cache

import numpy as np

from fastreg.engines.cpu.machine import Kernel, compile_kernel
from fastreg.engines.threads import for_each

_VALUES_PER_CALL = 1 << 17

# For values low..high. It halves without branching on the data, so searches overlap in time.
_SEARCH = """
define void @kernel(ptr %arguments, ptr %out, i64 %low, i64 %high) nounwind {{
entry:
  %all = load {{ptr, ptr, i64, i64}}, ptr %arguments
  %keys = extractvalue {{ptr, ptr, i64, i64}} %all, 0
  %values = extractvalue {{ptr, ptr, i64, i64}} %all, 1
  %keys.each = extractvalue {{ptr, ptr, i64, i64}} %all, 2
  %values.each = extractvalue {{ptr, ptr, i64, i64}} %all, 3
  br label %next
next:
  %i = phi i64 [%low, %entry], [%following, %found]
  %value.at = getelementptr double, ptr %values, i64 %i
  %value = load double, ptr %value.at, align 1
  %row = udiv i64 %i, %values.each
  %first = mul i64 %row, %keys.each
  %own = getelementptr double, ptr %keys, i64 %first
  br label %halve
halve:
  %passed = phi i64 [0, %next], [%further, %halve]
  %left = phi i64 [%keys.each, %next], [%half, %halve]
  %half = lshr i64 %left, 1
  %step = sub i64 %left, %half
  %middle = add i64 %passed, %half
  %key.at = getelementptr double, ptr %own, i64 %middle
  %key = load double, ptr %key.at, align 1
  %before = fcmp {comparison} double %key, %value
  %ahead = add i64 %passed, %step
  %further = select i1 %before, i64 %ahead, i64 %passed, !unpredictable !{{}}
  %is.done = icmp eq i64 %half, 0
  br i1 %is.done, label %found, label %halve
found:
  %out.at = getelementptr i64, ptr %out, i64 %i
  store i64 %further, ptr %out.at
  %following = add i64 %i, 1
  %again = icmp slt i64 %following, %high
  br i1 %again, label %next, label %end
end:
  ret void
}}"""


def count_below(keys: np.ndarray, values: np.ndarray, *, inclusive: bool) -> np.ndarray:
    """As `ordering.count_below`."""
    keys, values = (np.ascontiguousarray(a, np.float64) for a in (keys, values))
    out, kernel = np.empty(values.shape, np.int64), _kernel("ole" if inclusive else "olt")
    table = np.array([keys.ctypes.data, values.ctypes.data, keys.shape[1], values.shape[1]])

    def call(first: int) -> None:
        kernel(table.ctypes.data, out.ctypes.data, first, min(first + _VALUES_PER_CALL, out.size))

    for_each(call, range(0, out.size, _VALUES_PER_CALL))
    return out


@cache
def _kernel(comparison: str) -> Kernel:
    return compile_kernel(_SEARCH.format(comparison=comparison))
