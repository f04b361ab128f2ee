"""NVRTC compiles the kernels for an H100, which needs no card, and they fit its registers."""

import re

import emulator
import numpy as np
import pytest
from oracles import gaussian

import fastreg as fr
from fastreg import engines
from fastreg.core.arrays import namespace_of
from fastreg.core.design import Design
from fastreg.core.precision import Precision
from fastreg.core.seams import Ranges, Rows
from fastreg.models.linear import LinearModel
from fastreg.models.ols.plan import ols_plan

nvrtc = pytest.importorskip("cuda.bindings.nvrtc", reason="needs NVRTC and cuda-bindings")


def compile_for(architecture, kernel):
    """The assembler's report."""
    _, program = nvrtc.nvrtcCreateProgram(kernel.code.encode(), b"kernel.cu", 0, [], [])
    flags = [*kernel.options, f"-arch={architecture}", "-ftz=true", "--ptxas-options=-v"]
    (status,) = nvrtc.nvrtcCompileProgram(program, len(flags), [flag.encode() for flag in flags])
    log = bytearray(nvrtc.nvrtcGetProgramLogSize(program)[1])
    nvrtc.nvrtcGetProgramLog(program, log)
    nvrtc.nvrtcDestroyProgram(program)
    assert status == nvrtc.nvrtcResult.NVRTC_SUCCESS, log.decode()
    return log.decode()


@pytest.fixture
def kernels_of(monkeypatch):
    """The kernels that a call launches, without running them. It is given a maker of arrays."""
    try:
        nvrtc.nvrtcVersion()
    except RuntimeError as error:
        pytest.skip(f"needs NVRTC: {error}")
    with emulator.installed() as cupy:
        from fastreg.engines.cuda import launch, sweep

        compiled = launch.compiled

        def kernels_of(call, *, wide):
            kernels = {}
            monkeypatch.setattr(
                launch, "compiled", lambda *key: lambda *_: kernels.update({key: compiled(*key)})
            )
            if not wide:
                monkeypatch.setattr(sweep.Sweeper, "select", lambda *_: None)
            call(lambda *shape, dtype="f8": cupy.zeros(shape, dtype))
            assert kernels
            return kernels.values()

        yield kernels_of


def shuffled_columns(new, predictors):
    """As from a data frame, with groups in any row order."""
    columns = {"x": tuple(new(1, 99, 1) for _ in range(predictors)), "y": (new(1, 99, 1),)}
    rows = Rows(columns, Ranges(np.array([0, 50]), np.array([50, 49]), np.arange(99)))
    plan = ols_plan(LinearModel(Design(), Precision()), predictors, share_design=False)
    return engines.run(namespace_of(columns["y"][0]), plan, rows)


CALLS = {
    "stacked": lambda new, k: fr.ols(new(64, 32, k), new(64, 32)).predict(new(5, k)),
    "float32": lambda new, k: fr.ols(new(64, 32, k, dtype="f4"), new(64, 32, dtype="f4")),
    "integers": lambda new, k: fr.ols(new(64, 32, k, dtype="i2"), new(64, 32, dtype="?")),
    "fortran": lambda new, k: fr.ols(new(k, 32, 64).T, new(32, 64).T),
    "shared": lambda new, k: fr.ols(new(32, k), new(64, 32)),
    "long": lambda new, k: fr.ols(new(2, 2000, k), new(2, 2000)),
    "groups": shuffled_columns,
    "no intercept": lambda new, k: fr.ols(new(64, 32, k), new(64, 32), intercept=False),
    "weighted HC3": lambda new, k: fr.ols(
        new(64, 32, k), new(64, 32), weights=new(64, 32), cov_type="HC3"
    ),
}


@pytest.mark.parametrize(("call", "predictors"), [("stacked", 1), *((call, 8) for call in CALLS)])
def test_nothing_spills_up_to_eight_predictors(kernels_of, call, predictors):
    for kernel in kernels_of(lambda new: CALLS[call](new, predictors), wide=False):
        spills = re.findall(r"(\d+) bytes (?:stack frame|spill)", compile_for("sm_90", kernel))
        assert set(spills) == {"0"}


def test_sixteen_warps_share_a_multiprocessor_at_four_predictors(kernels_of):
    (kernel,) = kernels_of(lambda new: fr.ols(new(64, 32, 4), new(64, 32)), wide=False)
    registers, shared = re.search(
        r"Used (\d+) registers.* (\d+) bytes smem", compile_for("sm_90", kernel)
    ).groups()
    assert 16 * 32 * int(registers) <= 64 << 10
    assert 16 * (int(shared) + 1024) <= 228 << 10


@pytest.mark.parametrize(
    ("architecture", "call"),
    [("sm_90", "long"), ("sm_90", "shared"), ("sm_90", "weighted HC3"), ("sm_75", "groups")],
)
def test_the_wide_pass_compiles(kernels_of, architecture, call):
    for kernel in kernels_of(lambda new: CALLS[call](new, 2), wide=True):
        assert "warning" not in compile_for(architecture, kernel)


def test_the_most_columns_fit_in_shared_memory(kernels_of):
    for kernel in kernels_of(lambda new: shuffled_columns(new, 16), wide=False):
        assert "warning" not in compile_for("sm_90", kernel)


def test_a_curve_compiles(kernels_of, monkeypatch):
    from fastreg.engines.cuda import sweep

    def curve(x, a, b, c):
        return a * np.expm1(-b * x) * np.sin(x + c) + np.arctan(np.cos(c * x)) + np.floor(x)

    def select(self, chunk, stage):  # nothing runs, so no fit has a flag
        return None if stage.where == "widen" or stage.steps[0].wide else self._all_of(chunk)

    def call(new):
        monkeypatch.setattr(sweep.Sweeper, "select", select)
        fr.curve_fit(curve, new(32), new(64, 32), [1, 1, 0], (-9, 9), max_iterations=1)

    for kernel in kernels_of(call, wide=False):
        assert "0 bytes spill stores" in compile_for("sm_90", kernel)


@pytest.mark.parametrize(
    ("model", "options"),
    [(fr.ols, {"cov_type": "HAC", "lags": 2}), (fr.logistic, {}), (fr.robust, {})],
)
def test_registers_medians_and_loops_compile(kernels_of, monkeypatch, model, options):
    from fastreg.engines.cuda import sweep

    loops = []

    def select(self, chunk, stage):  # one turn of the first loop
        loops.append(stage.repeat > 1)
        return self._all_of(chunk) if loops[-1] and sum(loops) == 1 else None

    def call(new):
        monkeypatch.setattr(sweep.Sweeper, "select", select)
        model(new(64, 32, 2), new(64, 32), **options)

    for kernel in kernels_of(call, wide=False):
        assert "0 bytes spill stores" in compile_for("sm_90", kernel)


def test_windows_compile(kernels_of, monkeypatch):
    """What they launch depends on the values, so these kernels also run."""
    import cupy

    from fastreg.engines.cuda import launch

    compiled, keys = launch.compiled, set()
    monkeypatch.setattr(launch, "compiled", lambda *key: keys.add(key) or compiled(*key))
    X, y = (cupy.asarray(array[0]) for array in gaussian(1, 200, 2))
    fr.ols(X, y, window=50)
    assert keys
    for key in keys:
        assert "0 bytes spill stores" in compile_for("sm_90", compiled(*key))
