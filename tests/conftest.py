import gc
import os
from pathlib import Path

import pytest
from backends import BACKENDS, load
from clusters import two_workers

os.environ["JAX_ENABLE_X64"] = "1"
os.environ["JAX_NUM_CPU_DEVICES"] = "4"  # for the tests of sharding
# Compiling dominates the tests' time. Those of accuracy under XLA turn optimisation back on.
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
# The cached traces are millions of objects, which each full collection would walk.
gc.set_threshold(50_000, 20, 100)


@pytest.fixture(params=BACKENDS)
def backend(request):
    """Runs a test on every array library and engine."""
    return load(request.param)


@pytest.fixture(params=["auto", "portable"])
def engine(request):
    return request.param


@pytest.fixture(scope="session")
def cluster():
    """A Dask client, for `compute(scheduler=cluster)`."""
    with two_workers() as client:
        yield client


@pytest.fixture
def reference_data():
    folder = os.environ.get("FASTREG_REFERENCE_DATA")
    if not folder:
        pytest.skip("FASTREG_REFERENCE_DATA is not set")
    return Path(folder)
