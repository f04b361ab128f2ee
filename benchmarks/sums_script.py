"""What `fastreg fit FILES "y ~ x1 + x2 + x3 + x4" --by key -o OUT` writes, from a query engine.

Usage: sums_script.py ENGINE FILES OUT. It solves the raw normal equations and checks nothing.
"""

import sys
from itertools import combinations_with_replacement

import numpy as np
from scipy.special import stdtr, stdtrit

COLUMNS = ["1", "x1", "x2", "x3", "x4", "y"]
PAIRS = list(combinations_with_replacement(range(6), 2))
PRODUCTS = [" * ".join(COLUMNS[i] for i in pair if i) for pair in PAIRS]
SUMS = ", ".join(f"{f'sum({p})' if p else 'count(*)'} AS s{n}" for n, p in enumerate(PRODUCTS))
COMPLETE = " AND ".join(f"{name} IS NOT NULL" for name in COLUMNS[1:])
QUERY = f"SELECT key, {SUMS} FROM {{}} WHERE {COMPLETE} GROUP BY key ORDER BY key"


def solve(keys, *sums):
    gram = np.empty((len(keys), 6, 6))
    for (i, j), values in zip(PAIRS, sums, strict=True):
        gram[:, i, j] = gram[:, j, i] = values
    inverse, right, df = np.linalg.inv(gram[:, :5, :5]), gram[:, :5, 5], gram[:, 0, :1] - 5
    coef = np.einsum("gij,gj->gi", inverse, right)
    rss = gram[:, 5, 5:] - (coef * right).sum(axis=1, keepdims=True)
    stderr = np.sqrt(rss / df * np.einsum("gii->gi", inverse))
    distinct, which = np.unique(df, return_inverse=True)
    margin, t = stdtrit(distinct, 0.975)[which] * stderr, coef / stderr
    table = {"key": np.repeat(keys, 5), "term": np.tile(np.arange(5), len(keys))}
    table |= {"coef": coef, "stderr": stderr, "tvalue": t, "pvalue": 2 * stdtr(df, -abs(t))}
    table |= {"conf_low": coef - margin, "conf_high": coef + margin}
    return {name: values.ravel() for name, values in table.items()}


def with_polars(files, out):
    import polars as pl

    rows = (pl.scan_csv if files.endswith("csv") else pl.scan_parquet)(files)
    sums = rows.sql(QUERY.format("self")).collect(engine="streaming")
    pl.DataFrame(solve(*(column.to_numpy() for column in sums))).write_parquet(out)


def with_duckdb(files, out):
    import duckdb

    table = solve(*duckdb.sql(QUERY.format(repr(files))).fetchnumpy().values())  # noqa: F841
    duckdb.sql(f"COPY (SELECT * FROM 'table') TO {out!r}")


if __name__ == "__main__":
    engine, files, out = sys.argv[1:]
    {"polars": with_polars, "duckdb": with_duckdb}[engine](files, out)
