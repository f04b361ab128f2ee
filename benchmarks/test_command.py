"""`fastreg fit` as a whole process, beside a process that only reads the file."""

import subprocess
import sys

import numpy as np
import polars as pl
import pytest

ROWS, GROUPS = 3_000_000, 100_000
READERS = {
    "csv": "import pyarrow.csv as c; c.read_csv({!r})",
    "parquet": "import pyarrow.parquet as p; p.read_table({!r})",
}


def python(*arguments):
    return lambda: subprocess.run([sys.executable, *arguments], check=True)


@pytest.mark.parametrize("form", READERS)
def test_groups_from_a_file(race, tmp_path, form):
    rng = np.random.default_rng(0)
    columns = {name: rng.normal(size=ROWS).round(6) for name in ("x1", "x2", "x3", "x4", "y")}
    frame = pl.DataFrame({"key": rng.integers(0, GROUPS, ROWS), **columns})
    path, out = str(tmp_path / f"data.{form}"), str(tmp_path / "out.parquet")
    getattr(frame, f"write_{form}")(path)

    fit = python("-m", "fastreg", "fit", path, "y ~ x1 + x2 + x3 + x4", "--by", "key", "-o", out)
    read = READERS[form].format(path)
    others = {
        "reading": python("-c", read),
        "reading and importing formulaic": python("-c", f"import formulaic; {read}"),
    }
    race(fit, others=others, rounds=2)
    assert len(pl.read_parquet(out)) == 5 * GROUPS
