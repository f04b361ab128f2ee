"""`fastreg fit` as a whole process, beside scripts that do its job with polars and DuckDB."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import polars as pl
import pytest

SCRIPT = str(Path(__file__).with_name("sums_script.py"))
FIT = ("y ~ x1 + x2 + x3 + x4", "--by", "key")
# A child's ru_maxrss would count this process too.
WITH_PEAK = """
from fastreg.cli.main import main
assert not main()
print(open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


def python(*arguments):
    return lambda: subprocess.check_output([sys.executable, *arguments])


def write_files(folder, form, rows, groups, copies=1):
    """A pattern for so many copies of a file of shuffled rows."""
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=rows).round(6) for name in ("x1", "x2", "x3", "x4", "y")}
    frame = pl.DataFrame({"key": rng.integers(0, groups, rows), **columns})
    getattr(frame, f"write_{form}")(folder / f"in0.{form}")
    for copy in range(1, copies):
        os.link(folder / f"in0.{form}", folder / f"in{copy}.{form}")
    return str(folder / f"in*.{form}")


@pytest.mark.parametrize(
    ("form", "rows", "groups", "copies"),
    [
        ("csv", 2000, 50, 1),
        ("csv", 3_000_000, 100_000, 1),
        ("csv", 3_000_000, 100, 1),
        ("parquet", 3_000_000, 100_000, 4),
        ("parquet", 3_000_000, 100, 4),
    ],
)
def test_groups_from_files(race, tmp_path, form, rows, groups, copies):
    files = write_files(tmp_path, form, rows, groups, copies)
    out = {name: str(tmp_path / f"{name}.parquet") for name in ("fastreg", "polars", "duckdb")}
    peers = {name: python(SCRIPT, name, files, out[name]) for name in ("polars", "duckdb")}
    race(python("-m", "fastreg", "fit", files, *FIT, "-o", out["fastreg"]), peers, rounds=2)
    ours, *theirs = (pl.read_parquet(path).drop("term").to_numpy() for path in out.values())
    for table in theirs:
        np.testing.assert_allclose(ours, table, rtol=1e-6, atol=1e-9)


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
@pytest.mark.parametrize(
    ("form", "copies"), [("csv", 3), ("csv", 15), ("parquet", 3), ("parquet", 30)]
)
def test_peak_memory(note, tmp_path, form, copies):
    files, out = write_files(tmp_path, form, 2_000_000, 100_000, copies), tmp_path / "out.parquet"
    began = time.perf_counter()
    kibibytes = int(python("-c", WITH_PEAK, "fit", files, *FIT, "--table=fits", "-o", out)())
    seconds = time.perf_counter() - began
    assert pl.read_parquet(out)["nobs"].sum() == 2_000_000 * copies
    note(f"{2 * copies} million rows in {seconds:.1f} s and {kibibytes * 1024e-6:.0f} MB")
