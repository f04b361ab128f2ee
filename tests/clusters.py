"""A real Dask cluster on loopback, and a way to lose one of its workers part-way."""

import logging
import os
import signal
from contextlib import contextmanager


@contextmanager
def two_workers():
    """A client of two single-threaded processes. Dask uses it only where it is the `scheduler`."""
    from distributed import Client, LocalCluster

    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its health checks still listen
        silence_logs=logging.CRITICAL,
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        yield client


def die_once(value, marker):
    """For use in a task: kills the first worker to get here, and gives later ones `value`."""
    from distributed import get_worker

    get_worker()  # raises outside a worker, so that the tests' own process is safe
    try:
        marker.touch(exist_ok=False)
    except FileExistsError:
        return value
    os.kill(os.getpid(), signal.SIGKILL)
    raise AssertionError("the worker outlived its signal")
