"""`cupy.RawKernel`, built for the host by g++."""

import ctypes
import hashlib
import os
import subprocess
import tempfile
import threading
from functools import cache, cached_property
from pathlib import Path

import numpy as np

from emulator.arrays import ndarray
from emulator.cuda import Device

HERE = Path(__file__).parent
_ENTRY = """
extern "C" const char* entry(const long long* values, int count, int blocks, int threads) {
    return launch(%s, values, count, blocks, threads);
}"""
_one_grid_at_a_time = threading.Lock()


class RawKernel:
    def __init__(self, code, name, options=()):
        assert "--fmad=false" in options
        self.code, self.name, self.options = code, name, options

    def __call__(self, grid, block, args):
        values = np.array([_eight_bytes(value) for value in args], np.int64)
        with _one_grid_at_a_time:
            fault = self._entry(ctypes.c_void_p(values.ctypes.data), len(args), *grid, *block)
        assert fault is None, fault

    @cached_property
    def _entry(self):
        _scheduler()
        entry = ctypes.CDLL(_build(f'#include "host.h"\n{self.code}{_ENTRY % self.name}')).entry
        entry.restype = ctypes.c_char_p
        return entry


def _eight_bytes(value):
    if isinstance(value, ndarray):
        assert value.device == Device(), "an array on another device"
        return value.memory.ctypes.data
    assert value is None or type(value) is int, f"a kernel cannot take {type(value)}"
    return value or 0


@cache
def _scheduler():
    return ctypes.CDLL(_build((HERE / "scheduler.cpp").read_text(), "-O2"), ctypes.RTLD_GLOBAL)


def _build(source, *options):
    """Libraries are kept between runs, and shared by the workers of one."""
    digest = hashlib.sha256((source + (HERE / "host.h").read_text()).encode()).hexdigest()
    library = Path(tempfile.gettempdir(), f"fastreg-emulator-{os.getuid()}", digest + ".so")
    if not library.exists():
        library.parent.mkdir(mode=0o700, exist_ok=True)
        partial = library.with_suffix(f".{os.getpid()}")
        flags = "-std=c++17 -shared -fPIC -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique"
        command = ["g++", *flags.split(), *options, f"-I{HERE}", "-o", partial, "-xc++", "-"]
        built = subprocess.run(command, input=source, text=True, capture_output=True)
        assert built.returncode == 0, built.stderr[:4000]
        partial.replace(library)
    return str(library)
