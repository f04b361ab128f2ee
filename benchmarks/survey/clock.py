"""Measure one call."""

import time
import tracemalloc

_MOST_REPEATS = 30


def once(call):
    began = time.perf_counter()
    answer = call()
    return time.perf_counter() - began, answer


def best(call, budget):
    """The least time of as many calls as `budget` seconds allow, and of one at least."""
    times = []
    while not times or (sum(times) + min(times) < budget and len(times) < _MOST_REPEATS):
        times.append(once(call)[0])
    return min(times)


def peak_bytes(call):
    """What Python and NumPy allocate for the call, its result included."""
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
