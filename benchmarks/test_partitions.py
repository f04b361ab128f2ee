"""200 million rows in 100,000 groups, from Parquet. FASTREG_BENCHMARK_SCALE=0.05 takes a twentieth.

Every file holds rows of every group, which is the worst order for us.
"""

import os
import subprocess
import sys

import dask.dataframe as dd
import duckdb
import numpy as np
import polars as pl
import pytest

import fastreg as fr

SCALE = float(os.environ.get("FASTREG_BENCHMARK_SCALE", "1"))
GROUPS, FILE_ROWS, FILES = 100_000, 2_000_000, max(1, round(100 * SCALE))
NAMES = ["x1", "x2", "x3"]

PEAK = """
import sys, dask.dataframe as dd, fastreg as fr
fr.ols("y ~ x1 + x2 + x3", dd.read_parquet(sys.argv[1]), by="key")
print(next(line.split()[1] for line in open("/proc/self/status") if line.startswith("VmHWM")))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """About 7 GB at full size."""
    folder, rng = tmp_path_factory.mktemp("parquet"), np.random.default_rng(0)
    for number in range(FILES):
        X, key = rng.standard_normal((3, FILE_ROWS)), rng.integers(0, GROUPS, FILE_ROWS)
        y = X[0] * (key % 7) + X[1] + rng.standard_normal(FILE_ROWS)
        table = pl.DataFrame({"key": key, "y": y, **dict(zip(NAMES, X, strict=True))})
        table.write_parquet(folder / f"{number:03}.parquet", compression="snappy")
    yield folder
    for file in folder.iterdir():
        file.unlink()


def solved(sums, size):
    """Coefficients from each group's sums of products of [1, x, y], by the normal equations."""
    gram = np.zeros((len(sums), size, size))
    gram[:, *np.triu_indices(size)] = gram.mT[:, *np.triu_indices(size)] = sums
    return np.linalg.solve(gram[:, :-1, :-1], gram[:, :-1, -1:])[..., 0]


@pytest.mark.parametrize("predictors", [1, 3])
def test_groups_from_parquet(race, folder, predictors):
    names, files = NAMES[:predictors], str(folder / "*.parquet")
    columns = ["1", *names, "y"]
    products = [f"{a} * {b}" for i, a in enumerate(columns) for b in columns[i:]]
    sums = ", ".join(f"sum({product})::double as s{i}" for i, product in enumerate(products))

    def with_duckdb():
        found = duckdb.sql(f"select {sums} from '{files}' group by key order by key").fetchnumpy()
        return solved(np.column_stack(list(found.values())), len(columns))

    def with_polars():
        terms = [pl.sql_expr(p).sum().alias(p) for p in products[1:]]
        found = pl.scan_parquet(files).group_by("key").agg(pl.len(), *terms).sort("key")
        return solved(found.collect(engine="streaming").drop("key").to_numpy(), len(columns))

    def reading():
        table = dd.read_parquet(folder, columns=["key", "y", *names])
        return table.map_partitions(len).compute()

    fit = race(
        lambda: fr.ols(f"y ~ {' + '.join(names)}", dd.read_parquet(folder), by="key"),
        {"DuckDB": with_duckdb, "polars": with_polars},
        {"Dask's reading": reading},
        rounds=1 if FILES > 20 else 2,
    )
    np.testing.assert_allclose(fit.coef, with_duckdb(), atol=1e-8)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_peak_memory(note, folder):
    run = subprocess.run([sys.executable, "-c", PEAK, folder], capture_output=True, check=True)
    note(f"{FILES * FILE_ROWS:,} rows at a peak of {int(run.stdout) * 1024 / 1e9:.2f} GB")
