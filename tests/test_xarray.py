"""Models on xarray objects: names decide everything, and the coordinates come back."""

import inspect
import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from cubes import CALLS, ROWS, assert_same, make_cube, plain, plane

import fastreg as fr


@pytest.fixture
def X():
    return make_cube()[0]


@pytest.fixture
def y():
    return make_cube()[1]


def test_every_model_is_tested_on_cubes():
    functions = {name: getattr(fr, name) for name in fr.__all__}
    models = {
        name
        for name, function in functions.items()
        if inspect.isfunction(function) and function.__module__.startswith("fastreg.api")
    }
    assert models == {*CALLS, "scan", "moments"}


@pytest.mark.parametrize("model", CALLS)
def test_dataset_holds_what_plain_arrays_give(model, X, y):
    expected = CALLS[model](*plain(X, y), engine="portable")
    found = CALLS[model](X, y, dim="time", engine="portable").to_dataset()
    assert found.status.dims == ("lat", "lon")
    xr.testing.assert_identical(found.area, y.area)
    for name in found.data_vars.keys() & dir(expected):
        value = getattr(expected, name)
        assert found[name].dims[:2] == ("lat", "lon")
        assert_same(found[name], getattr(value, "statistic", value))


def test_trend_is_per_day_where_xarray_has_nanoseconds(y):
    fit = fr.linregress(y.time, y, dim="time")
    found = fit.to_dataset()
    days = y.assign_coords(time=(y.time - np.datetime64("1970-01-01")) / np.timedelta64(1, "D"))
    expected = days.polyfit("time", 1).polyfit_coefficients
    assert found.term.values.tolist() == ["Intercept", "time"]
    assert found.coef.dims == ("lat", "lon", "term")
    assert_same(found.slope, expected.sel(degree=1))
    assert_same(found.intercept, expected.sel(degree=0))
    per_nanosecond = y.polyfit("time", 1).polyfit_coefficients.sel(degree=1)
    assert_same(found.slope, per_nanosecond * 86_400e9, 1e-6)
    assert "Counted in days" in fit.summary()
    assert found.lat.attrs == {"units": "degrees_north"}
    assert "time" not in found.coords
    xr.testing.assert_identical(fit.predict(y.to_dataset()), fit.predict(y.time))
    found["slope"] *= 365.25


@pytest.mark.parametrize(
    ("calendar", "year"), [("noleap", 365), ("360_day", 360), ("all_leap", 366)]
)
def test_cftime_counts_the_days_of_its_calendar(calendar, year):
    time = xr.date_range("0850-01-01", periods=8, freq="YS", calendar=calendar, use_cftime=True)
    series = xr.DataArray([0.0, 1, 2, 3, 4, 5, 6, 7], {"time": time})
    fit = fr.linregress(series.time, series)
    assert fit.slope == pytest.approx(1 / year, rel=1e-12)
    assert fit.intercept == pytest.approx(1970 - 850, rel=1e-12)
    assert_same(fit.predict(series.time), series)
    assert_same(fit.predict(time.values), series)
    rolling = fr.ols(None, series, window=f"{2 * year}d")
    assert_same(rolling.nobs, [1.0, 2, 2, 2, 2, 2, 2, 2])
    with pytest.raises(ValueError, match="convert_calendar"):
        fit.predict(xr.DataArray(pd.date_range("2000", periods=2).values, dims="time"))


def test_a_missing_cftime_date_drops_its_row():
    time = xr.date_range("2000", periods=4, calendar="noleap", use_cftime=True).values.copy()
    time[0] = np.nan
    fit = fr.linregress(xr.DataArray(time, dims="t"), xr.DataArray([9.0, 1, 3, 5], dims="t"))
    assert (fit.slope, fit.nobs) == (2, 3)


def test_order_of_dimensions_and_labels_does_not_matter(X, y):
    rng = np.random.default_rng(1)
    weights = xr.DataArray(rng.uniform(1, 2, (3, ROWS)), {"lon": y.lon, "time": y.time})
    expected = fr.ols(*plain(X, y), weights=weights.values)
    shuffled = X.isel(time=rng.permutation(ROWS), lat=[2, 0, 3, 1]).transpose("lon", "lat", ...)
    found = fr.ols(shuffled, y, dim="time", weights=weights.T.isel(lon=[2, 1, 0]))
    assert_same(found.stderr, expected.stderr)
    assert found.names == ["Intercept", "rain", "sun"]


def test_labels_are_joined_as_in_arithmetic(X, y):
    found = fr.ols(X.isel(time=slice(3, None)), y.isel(lat=[1, 2]), dim="time").to_dataset()
    part = {"time": slice(3, None), "lat": [1, 2]}
    assert found.lat.values.tolist() == [20, 10]
    assert_same(found.coef, fr.ols(*plain(X.isel(part), y.isel(part))).coef)
    with xr.set_options(arithmetic_join="exact"), pytest.raises(ValueError, match="do not align"):
        fr.ols(X.isel(time=slice(3, None)), y, dim="time")


def test_dimensions_broadcast_by_name(X, y):
    x, series = X.isel(driver=0, lon=0, drop=True), y.isel(lat=0, drop=True)
    found = fr.linregress(x, series, dim="time").to_dataset()
    assert found.slope.dims == ("lat", "lon")
    assert_same(found.slope, fr.linregress(x.values.T[:, None], series.values.T).slope)
    several = fr.ols(X, y.isel(lat=0, drop=True), dim="time", term_dim="driver")
    assert several.to_dataset().coef.dims == ("lat", "lon", "term")


def test_plain_arrays_along_the_rows_go_by_position(X, y):
    design, weights = X.values[:, :, 0, 0], np.arange(1.0, ROWS + 1)
    expected = fr.ols(design, plain(X, y)[1], weights=weights)
    assert_same(fr.ols(design, y, dim="time", weights=pd.Series(weights)).coef, expected.coef)
    assert fr.ols(None, y, dim="time").to_dataset().term.values.tolist() == ["Intercept"]


def test_pandas_objects_keep_their_names_and_labels(X, y):
    X = X.isel(lat=0, lon=0, drop=True)
    frame, expected = X.to_pandas()[::-1], fr.ols(X, y, dim="time")
    fit = fr.ols(frame, y, dim="time")
    assert fit.names == ["Intercept", "rain", "sun"]
    assert_same(fit.coef, expected.coef)
    assert_same(fit.predict(frame[["sun", "rain"]]).sortby("time"), expected.predict(X))
    line = fr.linregress(frame.sun, y, dim="time", weights=frame.rain**2)
    expected = fr.linregress(X[:, 1], y, dim="time", weights=X[:, 0] ** 2)
    assert line.names == ["Intercept", "sun"]
    assert_same(line.coef, expected.coef)
    trend = fr.ols(pd.DataFrame({"day": y.time}), y, dim="time").to_dataset()
    assert trend.attrs == {"counted_in_days_since_1970": "day"}
    with pytest.raises(TypeError, match="to_numpy"):
        fr.ols(frame.set_axis(np.arange(ROWS) + 5), y, dim="time")
    with pytest.raises(TypeError, match="Dataset or a frame"):
        fit.predict(X)


def test_a_join_keeps_the_order_of_the_response(X, y):
    found, expected = (fr.ols(a, y, dim="time", window=6) for a in (X[:0:-1], X[1:]))
    assert_same(found.coef, expected.coef)


def test_groups_by_a_level_of_stacked_rows(y):
    pooled = y.stack(row=["time", "lon"])
    found = fr.linregress(pooled.time, pooled, dim="row", by="lon").to_dataset().slope
    assert_same(found.transpose("lat", "lon"), fr.linregress(y.time, y, dim="time").slope)


def test_windows_keep_cftime_dates(y):
    y = y.assign_coords(time=xr.date_range("0001", periods=ROWS, calendar="360_day"))
    table = fr.linregress(y.time, y[:, 0, 0], window="5d").to_frame("fits")
    assert list(table["time_key"]) == list(y.time.values)


def test_dimensions_may_have_any_name_and_size(X, y):
    names = {"time": "rows", "driver": "terms", "lat": "points", "lon": "parameters"}
    X = X.rename(names)
    fit = fr.ols(X, y.rename({old: names[old] for old in y.dims}), dim="rows")
    assert fit.to_dataset().coef.dims == ("points", "parameters", "term")
    assert fit.names == ["Intercept", "rain", "sun"]
    for size in (0, 1):
        assert fr.linregress(y.time, y[:, :size], dim="time").to_dataset().sizes["lat"] == size


def test_datasets_and_formulas_name_their_predictors(X, y):
    data = X.to_dataset("driver").assign(growth=y, double=2 * y)
    days = (y.time.values - np.datetime64("1970")) / np.timedelta64(1, "D")
    design, response = plain(X, y)
    design = np.stack(np.broadcast_arrays(days, design[..., 1]), axis=-1)
    expected = fr.ols(design, response)
    fit = fr.ols("growth ~ time + sun", data, dim="time")
    assert fit.names == ["Intercept", "time", "sun"]
    assert_same(fit.coef, expected.coef)
    assert_same(fit.predict(data).transpose("lat", "lon", "time"), expected.predict(design))
    assert_same(fr.ols(xr.Dataset({"t": y.time, "s": data.sun}), y, dim="time").coef, expected.coef)
    both = fr.ols("~ sun - 1", data, dim="time", responses=["growth", "double"]).to_dataset()
    assert_same(both.coef.sel(response="double"), 2 * both.coef.sel(response="growth"))
    assert both.term.values.tolist() == ["sun"]
    assert fr.best_subset(X, y, dim="time", keep="sun").selected[..., 1].all()


def test_penalties_are_lined_up_by_name(X, y):
    alpha = xr.DataArray([0.1, 10.0], {"alpha": [0.1, 10.0]})
    found = fr.ridge(X, y, alpha * (1 + y.lat), dim="time").to_dataset()
    assert found.coef.dims == ("alpha", "lat", "lon", "term")
    assert_same(found.coef.sel(alpha=10, lat=20), fr.ridge(*plain(X, y), 210.0).coef[1])
    assert found.fit_alpha.sel(alpha=10, lat=20, lon=1) == 210


def test_groups_and_windows_get_dimensions(X, y):
    month = y.time.dt.month
    grouped = fr.ols(X, y, dim="time", by="time.month")
    assert grouped.to_dataset().coef.dims == ("month", "lat", "lon", "term")
    expected = fr.ols(*plain(X, y), by=month.values)
    assert_same(grouped.to_dataset().coef, expected.coef)
    residuals = grouped.residuals(X, y).transpose("lat", "lon", "time")
    assert_same(residuals, expected.residuals(*plain(X, y), by=month.values))

    rolling = fr.ols(X, y, dim="time", window="50d")
    expected = fr.ols(*plain(X, y), window="50d", time=y.time.values)
    assert rolling.to_dataset().coef.dims == ("lat", "lon", "time", "term")
    xr.testing.assert_identical(rolling.to_dataset().time, y.time)
    assert_same(rolling.predict(X).transpose(..., "time"), expected.predict(plain(X, y)[0]))


def test_values_per_row_keep_the_time(X, y):
    found = fr.influence(X, y, dim="time", by=y.time.dt.month > 2, engine="portable")
    dataset = found.to_dataset()
    assert dataset.dfbetas.dims == ("lat", "lon", "time", "term")
    assert dataset.coef.dims == ("month", "lat", "lon", "term")
    xr.testing.assert_identical(dataset.time, y.time)
    assert (found.group(True).to_dataset("leverage").time.dt.month > 2).all()


def test_predictions_line_up_with_the_fits(X, y):
    fit, (design, response) = fr.ols(X, y, dim="time"), plain(X, y)
    expected = fr.ols(design, response)
    new = X.isel(driver=[1, 0], lat=[3, 1, 0]).transpose("lon", ...)
    found = fit.predict(new)
    assert found.dims == y.dims
    assert found.sel(lat=10).isnull().all()
    assert_same(found.transpose(..., "time")[[0, 1, 3]], expected.predict(design)[[0, 1, 3]])
    xr.testing.assert_allclose(fit.residuals(X, y), y - fit.predict(X))
    limits = fit.predict_interval(X, kind="observation")
    assert limits.dims == (*y.dims, "limit")
    assert_same(
        limits.transpose("lat", "lon", ...), expected.predict_interval(design, kind="observation")
    )
    scenarios = fit.predict(X * xr.DataArray([1, 2], dims="scenario"))
    assert scenarios.dims == ("scenario", *y.dims)
    assert fit.predict(X.rename(time="day")).dims == ("day", "lat", "lon")
    xr.testing.assert_allclose(fit.predict(X.isel(time=3)), fit.predict(X).isel(time=3))
    xr.testing.assert_allclose(fit[1].predict(X.isel(lat=1)), fit.predict(X).isel(lat=1))


def test_selections_and_tables_keep_their_labels(X, y):
    fit = pickle.loads(pickle.dumps(fr.ols(X, y, dim="time")))
    whole = fit.to_dataset()
    xr.testing.assert_identical(fit[1:3, 2].to_dataset(), whole.isel(lat=slice(1, 3), lon=2))
    chosen = fit[fit.r2 > np.median(fit.r2)].to_dataset(["r2", "cov"])
    assert chosen["cov"].dims == ("fit", "term", "other_term")
    assert_same(chosen.r2, whole.r2.sel(lat=chosen.lat, lon=chosen.lon))
    assert fit.to_frame("fits").set_index(["lat", "lon"]).r2[20, 3] == whole.r2.sel(lat=20, lon=3)
    assert "lat = 20.0, lon = 3" in fit[1, 2].summary()


def test_fits_from_frames_and_arrays_make_datasets_too():
    frame = pd.DataFrame({"x": [0, 1, 2, 3] * 2, "y": [1, 3, 2, 5, 0, 2, 4, 7], "g": [*"bbbbaaaa"]})
    assert fr.ols("y ~ x", frame, by="g").to_dataset().coef.sel(g="b", term="x") == pytest.approx(
        1.1
    )
    assert fr.ols(frame.x.values, np.ones((2, 3, 8))).to_dataset().rss.dims == ("fit0", "fit1")


def test_scan_labels_its_pairs(X, y):
    candidates, Y = X.isel(driver=0, lon=0, drop=True), y.isel(lat=0, drop=True)
    covariates = X.isel(lat=0, lon=1, drop=True)
    expected = fr.scan(candidates.values.T, Y.values.T, covariates.values)
    found = fr.scan(candidates, Y, covariates, dim="time").to_dataset()
    assert found.pvalue.dims == ("lat", "lon")
    assert_same(found.pvalue, expected.pvalue)
    hits = fr.scan(candidates, Y, covariates, dim="time", max_pvalue=0.5)[1:]
    kept = hits.to_dataset()
    assert_same(kept.pvalue, found.pvalue.sel(lat=kept.lat, lon=kept.lon))
    assert_same(hits.to_frame().lat, kept.lat)


def test_smooths_are_given_at_the_rows_or_at_new_points(y):
    days = pd.date_range("2001-02-01", periods=3)
    response, options = y.transpose(..., "time").values, {"engine": "portable"}
    expected = fr.kernel_smooth(y.time.values, response, 20, at=days.values, **options)
    for at, dim in ((xr.DataArray(days, {"time": days}), "time"), (days.values, "point")):
        found = fr.kernel_smooth(y.time, y, 20, at=at, dim="time", **options).to_dataset()
        assert found.fitted.dims == found.conf_low.dims == ("lat", "lon", dim)
        assert (found[dim] == days).all()
        assert_same(found.fitted, expected.fitted)


def test_curves_take_tuples_starts_and_bounds_by_name(X, y):
    (design, response), (rain, sun) = plain(X, y), X.transpose("driver", ...)
    top = xr.DataArray([9.0, 9.0], dims="parameter") * xr.where(y.lat > 10, 1, 0.02)
    options = {"engine": "portable"}
    bounds = -9, top.T.values[:, None]
    expected = fr.curve_fit(
        plane, np.unstack(design, axis=-1), response, [0.1, 0], bounds, **options
    )
    fit = fr.curve_fit(
        plane, (rain, sun), y, [0.1 + 0 * y.lon, 0], (-9, top), dim="time", **options
    )
    assert_same(fit.coef, expected.coef)
    assert fit.to_dataset().at_bound.any("lon").sel(term="a").values.tolist() == [0, 0, 1, 1]
    coef = fit.to_dataset().coef
    by_hand = plane((rain, sun), coef.sel(term="a"), coef.sel(term="b"))
    assert_same(fit.predict((rain, sun)), by_hand.transpose(*y.dims))


def test_moments_of_cubes_add_on_one_grid(y):
    early, late = y[:10], y[10:]
    total = sum(fr.moments(part.time, part, degree=1, dim="time") for part in (early, late))
    expected = fr.linregress(y.time, y, dim="time")
    xr.testing.assert_allclose(total.linregress().to_dataset(), expected.to_dataset())
    with pytest.raises(ValueError, match="one grid"):
        total + fr.moments(late.time, late[:, ::-1], degree=1, dim="time")
    with pytest.raises(TypeError, match="plain array"):
        total.ridge(y.lon)


def test_jax_arrays_inside_stay_in_jax(y):
    jax = pytest.importorskip("jax")
    cube = y.copy(data=jax.numpy.asarray(y.values))
    fit = jax.tree.map(lambda leaf: leaf, fr.linregress(cube.time, cube, dim="time"))
    assert isinstance(fit.slope, jax.Array)
    expected = fr.linregress(y.time, y, dim="time").to_dataset("coef")
    xr.testing.assert_allclose(fit.to_dataset("coef"), expected)


def test_a_cube_stored_time_first_is_not_copied():
    values = np.random.default_rng(0).random((400, 50, 50), np.float32)
    cube = xr.DataArray(values, {"time": np.arange(400.0)}, ("time", "lat", "lon"))
    fr.linregress(cube.time, cube, dim="time")
    tracemalloc.start()
    fr.linregress(cube.time, cube, dim="time")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: fr.ols(X, y), "dim= must name"),
        (lambda X, y: fr.ols(X, y, dim="day"), "not 'day'"),
        (lambda X, y: fr.ols(X, y, dim=["lat", "lon"]), "stack"),
        (lambda X, y: fr.ols(*plain(X, y), dim="time"), "DataArrays, but none came"),
        (lambda X, y: fr.ols(X.isel(time=0), y, dim="time"), "X has dimensions"),
        (lambda X, y: fr.ols(X, y[:, 0], dim="time"), "term_dim= must say"),
        (lambda X, y: fr.linregress(y.time, y, dim="time", term_dim="lat"), "has none"),
        (lambda X, y: fr.ols(X.values, y, dim="time"), "make it a DataArray too"),
        (lambda X, y: fr.ridge(X, y, [1, 2, 3], dim="time"), "alpha has shape"),
        (lambda X, y: fr.ols(X.assign_coords(lon=X.lon + 0.1), y, dim="time"), "no label of 'lon'"),
        (lambda X, y: fr.ols(X, y, dim="time", by=y > 1), "by must lie along 'time' alone"),
        (lambda X, y: fr.ols(X, y, dim="time", weights="depth"), "no such variable"),
        (lambda X, y: fr.ols("growth ~ log(time)", y.to_dataset(), dim="time"), "Dataset.assign"),
        (lambda X, y: fr.scan(y[..., 0], y[..., 1], dim="time"), "both have 'lat'"),
        (lambda X, y: fr.ols(X, y, dim="time").predict(X[:, :1]), "lacks 'sun'"),
        (lambda X, y: fr.ols(X, y, dim="time").to_dataset(["slope"]), "no array of LinearFit"),
    ],
)
def test_mistakes_are_named(call, message, X, y):
    with pytest.raises((TypeError, ValueError), match=message):
        call(X, y)
