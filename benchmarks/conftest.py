"""Benchmarks report ratios within one run. They assert agreement, never speed."""

import math
import os
import time

import pytest

os.environ["JAX_ENABLE_X64"] = "1"
_report = []


@pytest.fixture
def race(benchmark, request):
    """Time `ours` and each rival in turns, and report the ratios of their best times.

    `peers` count towards "the fastest peer"; `others` are only compared.
    """

    def run(ours, peers=None, others=None, rounds=5):
        peers, others = peers or {}, others or {}
        best = dict.fromkeys(peers | others, math.inf)

        def time_rivals():
            for name, call in (peers | others).items():
                began = time.perf_counter()
                call()
                best[name] = min(best[name], time.perf_counter() - began)
            time.sleep(0.2)  # until their idle threads stop spinning
            ours()

        result = benchmark.pedantic(ours, setup=time_rivals, rounds=rounds)
        own = benchmark.stats.stats.min
        benchmark.extra_info.update(best)
        parts = [f"{own * 1e3:.4g} ms"]
        if peers:
            parts.append(f"{min(best[name] for name in peers) / own:.2f}x the fastest peer")
        parts += [f"{name} {best[name] * 1e3:.4g} ms" for name in peers]
        parts += [
            f"{own / best[name]:.2f}x the time of {name} ({best[name] * 1e3:.4g} ms)"
            for name in others
        ]
        _report.append(f"{request.node.name}: {'; '.join(parts)}")
        return result

    return run


@pytest.fixture
def note(request):
    """Add a measurement that is not a race to the report."""
    return lambda text: _report.append(f"{request.node.name}: {text}")


def pytest_terminal_summary(terminalreporter):
    terminalreporter.section("ratios")
    for line in _report:
        terminalreporter.write_line(line)
