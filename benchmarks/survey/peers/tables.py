"""Libraries that take a long table or a labelled array."""

import duckdb
import numpy as np
import polars as pl
import polars_ds as pds
import polars_ols  # noqa: F401  (it registers `least_squares`)
import xarray as xr

from ..interfaces import long_columns
from ..jobs import ALPHA, DEGREE, L1_RATIO, WINDOW
from .registry import Peer, register


def _table(data):
    columns = long_columns(data)
    return pl.DataFrame(columns).set_sorted("key"), [name for name in columns if name[0] == "x"]


def _by_key(expression, *, by_row=False):
    """`expression` is a function of the predictors' names."""

    def load(data):
        table, names = _table(data)
        found = expression(*names).alias("found")
        if by_row:
            return lambda: table.select(found.over("key"))["found"]
        return lambda: table.group_by("key", maintain_order=True).agg(found)["found"]

    return load


def _intercept_first(found):
    """From a list or a struct for each fit, in which it comes last."""
    if isinstance(found.dtype, pl.Struct):
        return np.roll(found.struct.unnest().to_numpy(), 1, axis=-1)
    return np.roll(found.to_list(), 1, axis=-1)


def _pvalues(report):
    return np.roll(report.explode().struct["p>|t|"].to_numpy().reshape(len(report), -1), 1, -1)


def _ds(jobs, function, tidy=_intercept_first, tolerance=0.0, by_row=False, **options):
    load = _by_key(lambda *x: function(*x, target="y", add_bias=True, **options), by_row=by_row)
    register(jobs, Peer("polars-ds", "table", load, tidy, tolerance))


def _double(name):
    """polars-ols fails on single precision."""
    return pl.col(name).cast(pl.Float64)


def _ols(jobs, method, tidy=_intercept_first, tolerance=0.0, by_row=False, **options):
    def expression(*names):
        function = getattr(_double("y").least_squares, method)
        settings = {"add_intercept": True, "mode": "coefficients"} | options
        return function(*map(_double, names), **settings)

    register(jobs, Peer("polars-ols", "table", _by_key(expression, by_row=by_row), tidy, tolerance))


def _rolled(found):
    rows = found.struct["coeffs"].to_list()
    return np.roll([row or [np.nan] * len(rows[-1]) for row in rows], 1, axis=-1)


_ds("ols moments", pds.lin_reg)
_ds("ols.pvalue ols.to_frame", pds.lin_reg_report, _pvalues)
_ds("ols-window", pds.rolling_lin_reg, _rolled, by_row=True, window_size=WINDOW)
_ds("ridge", pds.lin_reg, l2_reg=ALPHA)
_ds("lasso", pds.lin_reg, tolerance=0.01, l1_reg=ALPHA)
_ds(
    "elastic_net",
    pds.lin_reg,
    tolerance=0.01,
    l1_reg=ALPHA * L1_RATIO,
    l2_reg=ALPHA * (1 - L1_RATIO),
)
_ds("logistic", pds.logistic_reg, tolerance=0.01)
_ols("ols moments", "ols", solve_method="chol")
_ols("ols-weights", "wls", sample_weights=_double("weights"), solve_method="chol")
_ols("ols-window", "rolling_ols", by_row=True, window_size=WINDOW, min_periods=WINDOW)
_ols("ols.predict", "ols", np.asarray, by_row=True, mode="predictions", solve_method="chol")
_ols("ols.residuals", "ols", np.asarray, by_row=True, mode="residuals", solve_method="chol")


def _polars_line(x):
    slope = pl.cov(x, "y") / pl.var(x)
    return pl.struct(slope=slope, intercept=pl.mean("y") - slope * pl.mean(x))


def _duckdb_line(data):
    database = duckdb.connect()
    database.from_arrow(_table(data)[0].to_arrow()).create("observations")
    query = (
        "select key, regr_intercept(y, x1) a, regr_slope(y, x1) b from observations group by key"
    )
    return lambda: database.sql(query).fetchnumpy()


def _sorted_lines(found):
    return np.column_stack([found["a"], found["b"]])[found["key"].argsort()]


def _xarray_polyfit(data):
    cube = xr.DataArray(data.arrays["y"], {"x": data.arrays["x"]}, ("fit", "x"))
    return lambda: cube.polyfit("x", DEGREE, skipna=False).polyfit_coefficients


register(
    "linregress",
    Peer("polars", "table", _by_key(_polars_line), _intercept_first),
    Peer("DuckDB", "table", _duckdb_line, _sorted_lines),
)
register("polyfit", Peer("xarray", "xarray", _xarray_polyfit, lambda found: found.values[::-1].T))
