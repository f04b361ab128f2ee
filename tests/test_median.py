"""The `Median` term, on every engine, against NumPy's median of the repeated rows."""

from dataclasses import dataclass

import numpy as np
import pytest
from backends import load

from fastreg import engines
from fastreg.core.arrays import namespace_of, to_host
from fastreg.core.median import Median
from fastreg.core.seams import Plan, Ranges, Rows, Stage, Step


@dataclass(frozen=True)
class Middle(Step):
    def row(self, xp, data, state):
        used = ~xp.isnan(data["v"])
        used = used & data["present"] if "present" in data else used
        total = xp.where(used, data["v"], 0.0)
        return {"total": total, "middle": Median(data["v"], used, data.get("counts"))}

    def finish(self, xp, sums, state):
        return {"median": 0.5 * xp.sum(sums["middle"], axis=-1), "total": sums["total"][..., 0]}


def run(backend, values, counts=None, ranges=None):
    given = {"v": values} if counts is None else {"v": values, "counts": counts}
    with backend.importable():
        columns = {name: (backend.asarray(a[..., None]),) for name, a in given.items()}
        plan = Plan((Stage((Middle(),)),), ("median", "total"))
        xp, portable = namespace_of(columns["v"][0]), backend.engine == "portable"
        results = engines.run(xp, plan, Rows(columns, ranges), portable=portable)
    return to_host(results["median"]), to_host(results["total"])


def sample(shape, counted):
    rng = np.random.default_rng(0)
    values = rng.standard_normal(shape).round(2)
    values[rng.random(shape) < 0.1] = np.nan
    return values, rng.integers(0, 4, shape).astype(float) if counted else None


def expected(values, counts):
    rows = values if counts is None else np.repeat(values, counts.astype(int))
    return np.nanmedian(rows) if np.isfinite(rows).any() else np.inf


def check_groups(backend, length, counted):
    start = np.cumsum(length) - length
    values, counts = sample((1, length.sum()), counted)
    median, total = run(backend, values, counts, Ranges(start, length))
    runs = [np.s_[0, first : first + size] for first, size in zip(start, length, strict=True)]
    wanted = [expected(values[run], counts[run] if counted else None) for run in runs]
    np.testing.assert_array_equal(median, wanted)
    np.testing.assert_allclose(total, [np.nansum(values[run]) for run in runs], atol=1e-9)


@pytest.mark.parametrize("counted", [False, True])
def test_groups(backend, counted):
    check_groups(backend, np.array([9, 0, 12, 7, 10, 11, 1]), counted)


@pytest.mark.parametrize("counted", [False, True])
@pytest.mark.parametrize("name", ["numpy", "numpy-portable", "cupy-emulated"])
def test_short_and_long_groups(name, counted):
    check_groups(load(name), np.array([*range(70), 127, 128, 129, 512]), counted)
    check_groups(load(name), np.array([3, 512, 513, 0, 70_001, 5000, 600]), counted)


@pytest.mark.parametrize("counted", [False, True])
def test_stacks_of_every_length(counted):
    for length in [*range(40), 100, 257, 512, 513, 5000]:
        values, counts = sample((5, length), counted)
        wanted = [expected(v, counts[i] if counted else None) for i, v in enumerate(values)]
        np.testing.assert_array_equal(run(load("numpy"), values, counts)[0], wanted)


@pytest.mark.parametrize("counted", [False, True])
def test_the_cuda_kernel_compiles(monkeypatch, counted):
    from test_cuda_compiles import compile_for

    backend, kernels = load("cupy-emulated"), []
    with backend.importable():
        from fastreg.engines.cuda import launch

        compiled = launch.compiled
        monkeypatch.setattr(launch, "compiled", lambda *k: kernels.append(k) or compiled(*k))
        run(backend, *sample((5, 100), counted))
        (kernel,) = kernels
        assert "0 bytes spill stores" in compile_for("sm_90", compiled(*kernel))


@pytest.mark.parametrize("name", ["numpy", "numpy-portable"])
def test_equal_fractional_counts_tie(name):
    values = np.arange(30.0)[None]
    assert run(load(name), values, np.full_like(values, 0.1))[0] == 14.5
