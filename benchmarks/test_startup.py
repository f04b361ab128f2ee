"""What a new process pays."""

import os
import subprocess
import sys

import pytest


def measure(script, **environment):
    prologue = "import time, numpy as np\n"
    command = [sys.executable, "-c", prologue + script]
    return float(subprocess.check_output(command, env=os.environ | environment))


def test_import(note):
    script = "t = time.perf_counter(); import fastreg; print(time.perf_counter() - t)"
    note(f"{min(measure(script) for _ in range(5)):.3f} s beyond NumPy")


@pytest.mark.parametrize(("predictors", "noise"), [(4, 1), (4, 1e-9), (16, 1), (48, 1)])
def test_first_fit(note, tmp_path, predictors, noise):
    script = f"""
import fastreg
X = np.random.default_rng(0).standard_normal((4000, 100, {predictors}))
y = X[..., 0] + {noise} * X[::-1, :, 0]
t = time.perf_counter(); fastreg.ols(X, y); print(time.perf_counter() - t)
"""
    first, later = (measure(script, FASTREG_CACHE_DIR=str(tmp_path)) for _ in range(2))
    note(f"{first:.2f} s on a new install, {later:.2f} s later")


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("noise", [1, 1e-9])
def test_memory_at_ten_million_fits(note, noise):
    script = f"""
import fastreg
X, y = np.random.default_rng(0).random((10**7, 8, 4)), np.random.default_rng(1).random((10**7, 8))
y *= {noise}
y += X[..., 0]
peak = lambda: 1024 * int(open("/proc/self/status").read().partition("VmHWM:")[2].split()[0])
before, fit = peak(), fastreg.ols(X, y)
print(peak() - before - sum(array.nbytes for array in fit._fields.values()))
"""
    note(f"{measure(script) / 1e6:.0f} MB beyond input and result, the compiler included")
