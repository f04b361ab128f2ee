"""The survey of benchmarks: that it is complete, runs, and judges its cells rightly."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.survey import jobs, report


def test_a_model_without_a_job_is_named(monkeypatch):
    jobs.check_every_model_has_a_job()
    monkeypatch.delitem(jobs.JOBS, "ridge")
    with pytest.raises(LookupError, match="no entry for ridge"):
        jobs.check_every_model_has_a_job()


def test_goals():
    def cell(job, size, fits, warm, **others):
        peer = {"peer": "NumPy", "peer_seconds": 3.0, "peer_sample": 1}
        return report.Cell(job, "numpy", "float64", size, fits, 30, 2, warm=warm, **peer, **others)

    cells = [
        cell("ols", "one", 1, 2.5, statsmodels=1.0),
        cell("ols", "thousand", 1000, 1.5),
        cell("ols", "tenth", 200, 0.2, peak_bytes=10),
        cell("ols", "many", 2000, 2.0, peak_bytes=130),
        cell("scan", "thousand", 1000, 9.0),
    ]
    found = [check(cells) for check in report.GOALS.values()]
    assert [judged for judged, _ in found] == [2, 1, 2]
    assert [by for _, misses in found for by, _ in misses] == pytest.approx([4 / 3, 2.5, 13])


def test_two_cells(tmp_path):
    pytest.importorskip("polars_ds", reason="needs the bench extra")
    path = tmp_path / "survey.csv"
    flags = "--models linregress --interfaces numpy polars --sizes thousand --dtypes float64"
    flags += " --seconds 0.001 --cold none"
    command = [sys.executable, "-m", "benchmarks.survey", *flags.split(), "--output", path]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[1], text=True)
    cells = report.read(path)
    assert [(cell.error, cell.disagreement, cell.speedup > 0) for cell in cells] == [
        ("", "", True)
    ] * 2
    assert "| `linregress` |" in printed
