"""100,000 groups of 12 to 52 rows in one long table, from polars and from pandas."""

import duckdb
import numpy as np
import polars as pl
import polars_ds as pds
import pytest

import fastreg as fr

GROUPS = 100_000


def long_table(predictors, order):
    rng = np.random.default_rng(0)
    key = np.repeat(np.arange(GROUPS), rng.integers(12, 53, GROUPS))
    X = rng.standard_normal((predictors, len(key)))
    columns = {f"x{j}": column for j, column in enumerate(X)}
    table = pl.DataFrame({"y": X.sum(axis=0) + rng.standard_normal(len(key)), **columns})
    key = rng.permutation(key) if order == "shuffled" else key
    return table.with_columns(key=key), list(columns)


def estimates(names, frame):
    fit = fr.ols(f"y ~ {' + '.join(names)}", frame, by="key")
    return fit.coef, fit.stderr


@pytest.fixture(params=["polars", "pandas"])
def given(request):
    return lambda table: table if request.param == "polars" else table.to_pandas()


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_four_predictors(race, given, order):
    table, names = long_table(4, order)
    frame = given(table)

    def peer():
        return table.group_by("key").agg(coef=pds.lin_reg(*names, target="y", add_bias=True))

    coef, _ = race(lambda: estimates(names, frame), {"polars-ds": peer}, rounds=3)
    expected = np.array(peer().sort("key")["coef"].to_list())
    np.testing.assert_allclose(np.roll(coef, -1, axis=1), expected, atol=1e-8)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_one_predictor(race, given, order):
    table, names = long_table(1, order)
    frame, database = given(table), duckdb.connect()
    database.from_arrow(table.to_arrow()).create("observations")
    query = "select key, regr_slope(y, x0) from observations group by key"
    peers = {
        "DuckDB": lambda: database.sql(query).fetchnumpy(),
        "polars": lambda: table.group_by("key").agg(slope=pl.cov("x0", "y") / pl.var("x0")),
    }
    coef, _ = race(lambda: estimates(names, frame), peers)
    np.testing.assert_allclose(coef[:, 1], peers["polars"]().sort("key")["slope"], atol=1e-10)


@pytest.mark.parametrize("order", ["sorted", "shuffled"])
def test_string_keys(race, given, order):
    table, names = long_table(4, order)
    numbered, named = given(table), given(table.with_columns(key=pl.format("firm {}", "key")))
    is_polars = isinstance(named, pl.DataFrame)
    others = {
        "integer keys": lambda: estimates(names, numbered),
        "factorising": lambda: (
            named["key"].cast(pl.Categorical) if is_polars else named["key"].factorize()
        ),
    }
    coef, _ = race(lambda: estimates(names, named), others=others)
    np.testing.assert_allclose(
        np.sort(coef, axis=0), np.sort(estimates(names, numbered)[0], axis=0)
    )


def test_to_frame(race, given):
    table, names = long_table(4, "sorted")
    frame, report = given(table), pds.lin_reg_report(*names, target="y", add_bias=True)
    ours = race(
        lambda: fr.ols(f"y ~ {' + '.join(names)}", frame, by="key").to_frame(),
        {"polars-ds": lambda: table.group_by("key").agg(report)},
        rounds=2,
    )
    assert len(ours) == 5 * GROUPS
