"""The worker threads."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from fastreg.core.checks import as_count

_requested: int | None = None
_pool: Any = None
_pool_size = 0
_lock = threading.Lock()
_is_alone = ContextVar("is_alone", default=False)


def get_num_threads() -> int:
    """The threads that a call uses.

    That is the number given to `set_num_threads`, or else the environment variable
    `FASTREG_NUM_THREADS`, or else the number of CPUs that this process may run on.
    """
    if _is_alone.get():
        return 1
    if _requested is not None:
        return _requested
    if text := os.environ.get("FASTREG_NUM_THREADS"):
        if not (text.strip().isdecimal() and int(text) > 0):
            raise ValueError(f"FASTREG_NUM_THREADS must be a positive integer, not {text!r}")
        return int(text)
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def set_num_threads(count: int | None) -> None:
    """Use so many threads in later calls, in the whole process. `None` restores the default."""
    global _requested
    _requested = None if count is None else as_count("count", count, least=1)


@contextmanager
def one_thread() -> Iterator[None]:
    """Keep calls on this thread, because a scheduler already runs a task on every core."""
    token = _is_alone.set(True)
    try:
        yield
    finally:
        _is_alone.reset(token)


def for_each[T](work: Callable[[T], object], tasks: Sequence[T]) -> None:
    """Do short tasks on this thread and the workers. An error or Ctrl-C drops those not begun."""
    if len(tasks) == 1:
        work(tasks[0])
        return
    helpers = min(len(tasks), get_num_threads()) - 1
    queue = list(reversed(tasks))

    def drain() -> None:
        try:
            while True:
                try:
                    task = queue.pop()
                except IndexError:
                    return
                work(task)
        finally:
            queue.clear()

    futures = [_workers(helpers).submit(drain) for _ in range(helpers)]
    try:
        drain()
    finally:
        # A running worker writes to the caller's arrays, so wait for it even on the way out.
        errors = [future.exception() for future in futures if not future.cancel()]
    for error in filter(None, errors):
        raise error


def _workers(count: int) -> Any:
    from concurrent.futures import ThreadPoolExecutor

    global _pool, _pool_size
    with _lock:
        if count > _pool_size:
            _pool, _pool_size = ThreadPoolExecutor(count, "fastreg"), count
        return _pool


def _forget_workers() -> None:
    global _pool, _pool_size, _lock
    _pool, _pool_size, _lock = None, 0, threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_workers)
