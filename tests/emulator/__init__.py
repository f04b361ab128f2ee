"""A stand-in for CuPy that keeps its arrays in NumPy and builds its kernels for the host."""

import shutil
import sys
from contextlib import contextmanager
from functools import cache, wraps
from types import ModuleType

import numpy as np
import pytest

from emulator import arrays, cuda, kernels

_SHAPED_BY_VALUES = ("flatnonzero", "nonzero", "unique")


@cache
def has_card():
    try:
        import cupy
    except ImportError:
        return False
    return cupy.cuda.is_available()


@contextmanager
def installed():
    """The module `cupy`: the real one if there is a card, and otherwise the stand-in."""
    if has_card():
        yield sys.modules["cupy"]
        return
    if not (shutil.which("g++") and sys.platform == "linux"):
        pytest.skip("emulating CUDA needs g++ on Linux")
    with pytest.MonkeyPatch.context() as patch:
        for name, module in _modules().items():
            patch.setitem(sys.modules, name, module)
        yield sys.modules["cupy"]


@cache
def _modules():
    cupy, cupyx = _mirror("cupy", np), ModuleType("cupyx")
    cupy.linalg, cupy.fft = _mirror("cupy.linalg", np.linalg), _mirror("cupy.fft", np.fft)
    cupy.cuda, cupy.RawKernel = cuda, kernels.RawKernel
    cupy.ndarray, cupy.empty = arrays.ndarray, arrays.empty
    cupy.asarray, cupy.asnumpy = arrays.asarray, arrays.ndarray.get
    cupy.array = lambda a, dtype=None, copy=True: arrays.asarray(a, dtype, copy=copy or None)
    cupyx.empty_pinned = arrays.garbage
    modules = {module.__name__: module for module in (cupy, cupy.linalg, cupy.fft, cupyx)}
    return modules | {"cupy.cuda": cuda, "cupy.cuda.device": cuda}


def _mirror(name, original):
    module = ModuleType(name)
    module.__all__ = [n for n in original.__all__ if n in vars(original) and n[0] != "_"]
    for attribute in module.__all__:
        value = getattr(original, attribute)
        if callable(value) and not isinstance(value, type):
            value = _function(attribute, value)
        setattr(module, attribute, value)
    return module


def _function(name, original):
    @wraps(original, updated=())
    def call(*args, **options):
        if name in _SHAPED_BY_VALUES:
            cuda.log.append(("read", cuda.get_current_stream()))
        return arrays.on_device(original)(*args, **options)

    return call
