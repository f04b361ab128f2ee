import json
import subprocess
import sys
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pytest

from fastreg.cli.bench import backends, measure
from fastreg.cli.bench.backends import FINDERS, Backend, fit_ols
from fastreg.cli.main import main

SMALL = ["bench", "--fits", "1024", "--rows", "8", "--predictors", "2", "--seconds", "0"]


@pytest.fixture(autouse=True)
def small_probe(monkeypatch):
    monkeypatch.setattr(backends, "_PROBE_BYTES", 2**20)


@pytest.fixture
def bench(tmp_path, capsys):
    """Runs the command, and gives its text and its JSON."""

    def run(*arguments):
        assert main([*SMALL, "--json", str(tmp_path / "report.json"), *arguments]) == 0
        return capsys.readouterr().out, json.loads((tmp_path / "report.json").read_text())

    return run


@dataclass
class Card:
    """An accelerator on a simulated clock. Its work costs time only when it is waited for."""

    now: float = 0.0
    queued: float = 0.0
    launch: float = 100.0
    error: float = 0.0

    def put(self, array):
        self.queued += 0.25 * len(array)
        return array

    def fit(self, X, y):
        self.queued += self.launch + 0.125 * len(X)
        coef, stderr = fit_ols(X, y)
        return coef, stderr * (1 + self.error)

    def total(self, probe):
        self.queued += probe.nbytes / 2e12

    def wait(self, arrays):
        self.now, self.queued = self.now + self.queued, 0.0

    def fit_on_cpu(self, X, y):
        self.now += len(X)
        return fit_ols(X, y)


@pytest.fixture
def card(monkeypatch):
    card = Card()
    gpu = Backend("a card", card.fit, card.put, card.wait).on_accelerator(card.total)
    cpu = Backend("a CPU", card.fit_on_cpu)
    monkeypatch.setattr(backends, "time", SimpleNamespace(perf_counter=lambda: card.now))
    monkeypatch.setattr(measure, "host_ceiling", lambda: 1e3)
    for name, backend in {"cpu": cpu, "numpy": cpu, "cupy": gpu}.items():
        monkeypatch.setitem(FINDERS, name, lambda backend=backend: backend)
    return card


@pytest.mark.parametrize(("dtype", "size", "gap"), [("float64", 8, 1e-10), ("float32", 4, 1e-3)])
def test_back_ends_agree_and_rates_follow_from_times(bench, dtype, size, gap):
    text, report = bench("--backends", "portable", "--dtype", dtype)
    assert list(report["results"]) == ["cpu", "numpy", "portable"]
    for result in report["results"].values():
        rate = 1024 / result["timings"][0]["seconds"]
        assert result["fits_per_second"] == pytest.approx(rate)
        assert result["gb_per_second"] == pytest.approx(rate * 8 * 3 * size / 1e9)
        assert result["difference"] < gap
        assert f"{rate:,.0f}" in text


def test_jax_is_measured_on_the_platforms_that_it_has(bench):
    pytest.importorskip("jax")
    _, report = bench("--backends", "jax-cpu", "jax-tpu", "--predictors", "1")
    assert report["results"]["jax-cpu"]["difference"] < 1e-10
    assert report["absent"] == {"jax-tpu": "JAX finds no TPU"}


def test_an_accelerator_is_timed_to_the_end_of_its_work(bench, card):
    text, report = bench("--backends", "cupy")
    result = report["results"]["cupy"]
    assert result["timings"][0] == {"fits": 1024, "seconds": 228, "seconds_with_transfers": 740}
    assert result["ceiling_gb_per_second"] == pytest.approx(2000, rel=1e-3)
    # 100 + n / 8 < n from 115 fits, and with n / 2 for the transfers, from 267.
    assert (result["wins_from"], result["wins_from_with_transfers"]) == (256, 1024)
    assert "from 256 fits with its data in place, and from 1,024 fits with transfers" in text


@pytest.mark.parametrize(("launch", "fits"), [(0, 1), (1e4, None)])
def test_an_accelerator_may_always_win_or_never(bench, card, launch, fits):
    card.launch = launch
    assert bench("--backends", "cupy")[1]["results"]["cupy"]["wins_from"] == fits


@pytest.mark.parametrize(("error", "difference"), [(1e-3, pytest.approx(1e-3)), (np.nan, None)])
def test_a_wrong_answer_shows(bench, card, error, difference):
    card.error = error
    assert bench("--backends", "cupy")[1]["results"]["cupy"]["difference"] == difference


def test_a_back_end_that_fails_is_named_and_the_rest_go_on(bench, monkeypatch):
    def exhausted(X, y):
        raise MemoryError("out of memory\non the card")

    monkeypatch.setitem(FINDERS, "portable", lambda: Backend("a card", exhausted))
    monkeypatch.setitem(sys.modules, "cupy", None)
    text, report = bench("--backends", "portable", "cupy")
    assert report["absent"] == {
        "portable": "out of memory on the card",
        "cupy": "cupy is not installed",
    }
    assert "cupy is not installed" in text


def test_slow_back_ends_take_a_sample(bench, monkeypatch):
    monkeypatch.setattr(measure, "_SAMPLE_BYTES", 100 * 8 * 3 * 8)
    results = bench("--backends", "portable")[1]["results"]
    assert [result["timings"][0]["fits"] for result in results.values()] == [1024, 100, 100]


def test_a_streamed_call_has_only_a_time_with_transfers(bench, card, monkeypatch):
    streamed = replace(FINDERS["cupy"](), put=np.asarray, resident=False)
    monkeypatch.setitem(FINDERS, "streamed", lambda: streamed)
    text, _ = bench("--backends", "streamed")
    assert "streamed beats the CPU from 256 fits with transfers" in text


def test_the_plot_is_written(bench, card, tmp_path):
    pytest.importorskip("matplotlib")
    bench("--backends", "cupy", "--plot", str(tmp_path / "plot.svg"))
    assert "with transfers" in (tmp_path / "plot.svg").read_text()


def test_it_loads_no_extra_that_it_does_not_measure():
    script = (
        "import sys; from fastreg.cli.main import main\n"
        f"assert main({[*SMALL, '--backends', 'portable']}) == 0\n"
        "print(*sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert "NumPy baseline" in run.stdout
    assert not {"jax", "torch", "matplotlib", "pyarrow", "formulaic"} & set(run.stdout.split())


def test_a_plot_names_its_extra(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert main(["bench", "--plot", "plot.png"]) == 1
    assert "the 'plot' extra of fastreg-engine" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--rows 3", "--rows must be at least 6, not 3"),
        ("--fits 0", "--fits must be at least 1"),
        ("--fits 1000000000000", "lower --fits"),
        ("--seconds nan", "--seconds must be finite"),
        ("--plot plot.txt", "'.png'"),
        ("--json nowhere/report.json", "there is no folder nowhere"),
    ],
)
def test_a_bad_option_is_one_line(capsys, arguments, message):
    assert main(["bench", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
