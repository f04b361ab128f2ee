"""Windows against statsmodels, and against fresh fits on rows chosen one window at a time."""

from datetime import timedelta

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracles import BASE_X, BASE_Y, assert_close, gaussian
from statsmodels.regression.rolling import RollingWLS

import fastreg as fr
from fastreg.engines import chunks

FIELDS = ("status", "nobs", "coef", "stderr", "rss", "r2", "loglik", "cov")
DAY = np.timedelta64(1, "D")


def series(rows, predictors=2, seed=0, missing=0.0):
    X, y = (a[0] for a in gaussian(1, rows, predictors, seed))
    y[np.random.default_rng(seed + 1).random(rows) < missing] = np.nan
    return X, y


def members(rows, window=None, gap=0, by=None, time=None, min_rows=None):
    """Which rows are in each row's window, straight from the definition."""
    held = np.zeros((rows, rows), dtype=bool)
    by = np.zeros(rows) if by is None else by
    for key in np.unique(by):
        group = np.flatnonzero(by == key)
        group = group if time is None else group[np.argsort(time[group], kind="stable")]
        for place in range(gap, len(group)):
            chosen = group[: place + 1 - gap]
            if isinstance(window, int):
                chosen = chosen[-window:] if len(chosen) >= window or min_rows is not None else []
            elif isinstance(window, np.timedelta64):
                end, chosen = time[chosen[-1]], chosen if gap else group
                chosen = chosen[(end - window < time[chosen]) & (time[chosen] <= end)]
            held[group[place], chosen] = True
    return held


def assert_as_fresh(fit, X, y, held, **options):
    fresh = fr.ols(X, np.where(held, y[..., None, :], np.nan), **options)
    fitted = fresh.status <= fr.Status.RANK_DEFICIENT
    assert fitted.any()
    np.testing.assert_array_equal(fit.status, fresh.status)
    for name in FIELDS:
        ours, theirs = getattr(fit, name)[fitted], getattr(fresh, name)[fitted]
        np.testing.assert_allclose(ours, theirs, rtol=2e-8, atol=1e-11, err_msg=name)


def test_matches_statsmodels_rolling(engine):
    X, y = series(90, missing=0.1)
    weights = np.random.default_rng(2).uniform(0.5, 2, 90)
    fit = fr.ols(X, y, window=30, weights=weights, engine=engine)
    oracle = RollingWLS(y, sm.add_constant(X), 30, weights=weights).fit(reset=1)
    assert_close(fit.coef, oracle.params)
    assert_close(fit.stderr, oracle.bse)
    assert (fit.status[:29] == fr.Status.TOO_FEW_ROWS).all()


@pytest.mark.parametrize("cov_type", ["classical", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster"])
def test_every_covariance_per_window(cov_type, engine):
    X, y = series(60)
    rng = np.random.default_rng(3)
    time, labels = rng.permutation(60), rng.integers(6, size=60)
    options = {"HAC": {"lags": 2}, "cluster": {"cluster": labels}}.get(cov_type, {})
    fit = fr.ols(X, y, window=25, time=time, cov_type=cov_type, engine=engine, **options)
    order = np.argsort(time)
    for end in (25, 41, 60):
        rows = order[end - 25 : end]
        extra = {"HAC": {"maxlags": 2}, "cluster": {"groups": labels[rows]}}.get(cov_type)
        oracle = sm.OLS(y[rows], sm.add_constant(X[rows])).fit(
            cov_type=cov_type.replace("classical", "nonrobust"), cov_kwds=extra, use_t=True
        )
        assert_close(fit.stderr[rows[-1]], oracle.bse)
        assert_close(fit.pvalue[rows[-1]], oracle.pvalues, rtol=1e-8)
        assert_close(fit.fvalue[rows[-1]], oracle.fvalue)


@pytest.mark.parametrize("seed", range(24))
def test_any_layout_is_a_fresh_fit_per_row(seed, engine, monkeypatch):
    rng = np.random.default_rng(seed)
    rows = int(rng.integers(200, 700))
    monkeypatch.setattr(chunks, "_WINDOWS", [1, 1 << 18][seed % 2])
    X, y = series(rows, seed=seed, missing=rng.choice([0, 0.05, 0.6]))
    y[rows // 2 : rows // 2 + rng.choice([0, 90])] = np.nan
    if seed % 4 == 3:
        y = np.stack([y, y[::-1], np.roll(y, 7)])
    steps = rng.geometric(0.4, rows) - 1 + 400 * (rng.random(rows) < 0.004)
    time = np.datetime64("2020-01-01") + DAY * np.cumsum(
        steps * (rng.random(rows) < rng.choice([0.03, 1]))
    )
    layout = {
        "window": [int(rng.integers(5, 70)), "expanding", int(rng.integers(9, 300)) * DAY][
            seed % 3
        ],
        "gap": int(rng.choice([0, 0, 1, 20])),
        "by": rng.integers(3, size=rows) if rng.random() < 0.5 else None,
        "time": rng.permutation(time) if rng.random() < 0.5 else time,
        "min_rows": 4 if rng.random() < 0.5 else None,
    }
    fit = fr.ols(X, y, engine=engine, **layout)
    assert_as_fresh(fit, X, y, members(rows, **layout), min_rows=layout["min_rows"])


@pytest.mark.parametrize(
    "options",
    [{"intercept": False}, {"weight_type": "precision"}, {"weight_type": "frequency"}],
    ids=str,
)
def test_options_of_the_model(options, engine):
    X, y = series(300, missing=0.1)
    options = options | {"weights": np.random.default_rng(0).integers(4, size=300)}
    fit = fr.ols(X, y, window=60, engine=engine, **options)
    assert_as_fresh(fit, X, y, members(300, 60), **options)


def test_frame_with_a_missing_time():
    X, y = series(120)
    days, by = np.random.default_rng(0).permutation(120).astype("M8[D]"), np.arange(120) % 2
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "firm": by, "day": days})
    frame.loc[119, "day"] = pd.NaT
    fit = fr.ols("y ~ a + b", frame, by="firm", time="day", window="50d")
    held = members(119, 50 * DAY, by=by[:119], time=days[:119])
    assert_as_fresh(fit[:119], X[:119], y[:119], held)
    assert not fit.ok[119]


def test_many_predictors():
    X, y = series(200, 40)
    assert_as_fresh(fr.ols(X, y, window=120), X, y, members(200, 120))


def test_float32_stays_float32():
    X, y = (a.astype(np.float32) for a in series(200))
    fit, exact = fr.ols(X, y, window=50), fr.ols(X.astype(float), y.astype(float), window=50)
    assert fit.coef.dtype == np.float32
    assert_close(fit.stderr, exact.stderr, rtol=1e-6)
    assert_close(fit.residuals(X, y), exact.residuals(X, y), atol=1e-5)


def test_long_expanding_window(engine):
    X, y = series(30_000)
    fit = fr.ols(X, y, window="expanding", engine=engine)
    for end in (3000, 17_001, 30_000):
        assert_close(fit.stderr[end - 1], fr.ols(X[:end], y[:end]).stderr, rtol=1e-12)


def test_known_slopes():
    short, long = (fr.linregress(BASE_X, BASE_Y, window=n, min_rows=2) for n in (2, 10))
    assert_close(short.slope, [np.nan, 2, -1, 3])
    assert_close(long.slope, [np.nan, 2, 0.5, 1.1])


def test_only_windows_short_of_rows_are_flagged(engine):
    x = np.arange(1.0, 13)
    fit = fr.linregress(x, np.where((x >= 4) & (x <= 7), np.nan, 2 * x), window=3, engine=engine)
    assert np.flatnonzero(fit.ok).tolist() == [2, 3, 8, 9, 10, 11]
    assert_close(fit.slope[fit.ok], 2)


@pytest.mark.parametrize("bad", [np.inf, np.nan])
def test_bad_value_spoils_only_its_windows(bad, engine):
    X, y = series(150)
    clean = fr.ols(X, y, window=25)
    X[74, 0] = bad  # a row that anchors a block
    fit = fr.ols(X, y, window=25, nan_policy="propagate", engine=engine)
    spoilt = members(150, 25)[:, 74]
    np.testing.assert_array_equal(fit.status == fr.Status.NONFINITE, spoilt)
    assert_close(fit.coef[~spoilt], clean.coef[~spoilt])


def test_no_window_sees_a_later_row():
    X, y = series(100)
    time = np.arange(100)[::-1]
    before = fr.ols(X, y, window=30, time=time)
    y[:40] = 1e9
    np.testing.assert_array_equal(fr.ols(X, y, window=30, time=time).coef[40:], before.coef[40:])


@pytest.mark.parametrize("unit", ["ns", "s", "D"])
def test_spellings_of_a_duration(unit):
    X, y = series(80)
    time = (np.datetime64("1969-12-01") + np.arange(80) * DAY).astype(f"M8[{unit}]")
    counted = fr.ols(X, y, window=21, min_rows=3)
    spellings = "3w", "21d", "20d 12h", "20.5D", timedelta(21), pd.Timedelta("21D"), 21 * DAY
    for window in spellings:
        assert_close(fr.ols(X, y, window=window, time=time).coef, counted.coef)


def test_durations_in_groups_that_span_centuries():
    X, y = series(240)
    time = np.datetime64("1700-01-01", "ns") + np.arange(240) * DAY
    time[120:] = np.datetime64("2200-01-01", "ns") + np.arange(120) * DAY
    by = np.arange(240) % 3
    fit = fr.ols(X, y, window="60d", time=time, by=by)
    assert_as_fresh(fit, X, y, members(240, 60 * DAY, by=by, time=time))


@pytest.mark.parametrize("rows", [0, 1, 30])
@pytest.mark.parametrize(
    "options",
    [{"window": 10**30}, {"window": "expanding", "gap": 99}, {"window": "1ns"}, {"halflife": 1e-9}],
    ids=str,
)
def test_nothing_to_fit(rows, options, engine):
    X, y = series(rows)
    fit = fr.ols(X, y, time=np.arange(rows) * DAY, engine=engine, **options)
    assert fit.status.tolist() == [fr.Status.TOO_FEW_ROWS] * rows


def test_series_with_no_usable_row(engine):
    X, y = series(100)
    assert not fr.ols(X, y * np.nan, window=40, engine=engine).nobs.any()


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"window": 0}, ValueError, "window must be at least 1"),
        ({"window": 2.5}, TypeError, "window must be a count of rows"),
        ({"window": True}, TypeError, "window must be a count of rows"),
        ({"window": "3mo"}, ValueError, "months and years vary"),
        ({"window": np.timedelta64(1, "M")}, ValueError, "months and years vary"),
        ({"window": timedelta(-1)}, ValueError, "window must be"),
        ({"window": "3d"}, ValueError, "needs time="),
        ({"halflife": "3d", "time": BASE_X}, ValueError, "dates or timedeltas, not float64"),
        ({"window": 3, "gap": -1}, ValueError, "gap must be at least 0"),
        ({"window": 3, "min_rows": 4}, ValueError, "min_rows must be at most"),
        ({"window": 2, "cov_type": "HAC", "lags": 2}, ValueError, "lags must be less"),
        ({"halflife": 0}, ValueError, "halflife must be a positive"),
        ({"halflife": [1]}, TypeError, "halflife must be a positive"),
        ({"halflife": 1, "min_rows": 200}, ValueError, "forgotten after 128"),
    ],
)
def test_bad_call(options, error, message):
    with pytest.raises(error, match=message):
        fr.ols(BASE_X, BASE_Y, **options)
