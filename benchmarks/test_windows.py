"""Rolling fits on 4 predictors, from polars and from pandas."""

import numpy as np
import polars as pl
import polars_ds as pds
import polars_ols  # noqa: F401  (it registers `least_squares`)
import pytest

import fastreg as fr

ROWS, WINDOW = 1_000_000, 252
NAMES = ["x0", "x1", "x2", "x3"]
FORMULA = f"y ~ {' + '.join(NAMES)}"


def table_of(rows, noise=1.0):
    rng = np.random.default_rng(0)
    X = rng.standard_normal((len(NAMES), rows))
    y = X.sum(axis=0) + noise * rng.standard_normal(rows)
    return pl.DataFrame({"y": y, **dict(zip(NAMES, X, strict=True))})


def estimates(frame, **options):
    fit = fr.ols(FORMULA, frame, **options)
    return fit.coef, fit.stderr


def peer_expressions():
    """Both give coefficients only, the intercept last."""
    rolling = pds.rolling_lin_reg(*NAMES, target="y", window_size=WINDOW, add_bias=True)
    return {
        "polars-ds": rolling,
        "polars-ols": pl.col("y").least_squares.rolling_ols(
            *map(pl.col, NAMES), window_size=WINDOW, add_intercept=True, mode="coefficients"
        ),
    }


def assert_agrees(coef, peer):
    expected = peer.to_series().struct.field("coeffs").tail(1000).to_list()
    np.testing.assert_allclose(np.roll(coef[-1000:], -1, axis=1), expected, atol=1e-6)


@pytest.fixture(params=["polars", "pandas"])
def given(request):
    return lambda table: table if request.param == "polars" else table.to_pandas()


def test_one_series(race, given):
    table = table_of(ROWS)
    frame = given(table)
    peers = {name: lambda e=e: table.select(e) for name, e in peer_expressions().items()}
    coef, _ = race(lambda: estimates(frame, window=WINDOW), peers, rounds=3)
    assert_agrees(coef, peers["polars-ds"]())


@pytest.mark.parametrize("order", ["by group", "by date"])
def test_groups(race, given, order):
    groups, rows = 2000, 1500
    place = np.arange(groups * rows)
    key = place // rows if order == "by group" else place % groups
    table = table_of(groups * rows).with_columns(key=key)
    frame = given(table)
    peers = {n: lambda e=e: table.select(e.over("key")) for n, e in peer_expressions().items()}
    coef, _ = race(lambda: estimates(frame, window=WINDOW, by="key"), peers, rounds=2)
    assert_agrees(coef, peers["polars-ds"]())


@pytest.mark.parametrize(
    "options",
    [
        {"window": 20},
        {"window": 100_000},
        {"window": "expanding"},
        {"window": "7h", "time": "time"},
        {"halflife": 60},
        {"halflife": 6000},
        {"window": WINDOW, "cov_type": "HC1"},
    ],
    ids=str,
)
def test_other_windows(race, options):
    seconds = np.cumsum(np.random.default_rng(1).geometric(0.01, ROWS))
    table = table_of(ROWS).with_columns(time=(1000 * seconds).astype("M8[ms]"))
    others = {f"window {WINDOW}": lambda: estimates(table, window=WINDOW)}
    race(lambda: estimates(table, **options), others=others, rounds=2)


@pytest.mark.parametrize("window", [WINDOW, 100_000])
@pytest.mark.parametrize("noise", [1e-6, 0.0])
def test_data_that_need_wide_numbers(race, noise, window):
    table, plain = table_of(ROWS, noise), table_of(ROWS)
    others = {"noisy data": lambda: estimates(plain, window=window)}
    coef, _ = race(lambda: estimates(table, window=window), others=others, rounds=2)
    np.testing.assert_allclose(coef[-1, 1:], 1, atol=1e-5)
