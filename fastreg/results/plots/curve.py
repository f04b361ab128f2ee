"""One fit through its data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.core.arrays import to_host
from fastreg.core.checks import as_level
from fastreg.inputs import binary
from fastreg.inputs.frames import series
from fastreg.inputs.frames.tables import Table
from fastreg.inputs.libraries import host_numbers, is_on_host
from fastreg.results.base.new_rows import NewRows
from fastreg.results.plots import canvas
from fastreg.results.reports.frames import make_frame
from fastreg.results.smooth import SmoothFit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID, _MAX_POINTS = 200, 4000
_BANDS = {"confidence": 0.3, "prediction": 0.12}  # and their shades


def plot_fit(
    fit: Any, X: Any, y: Any = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw one fit in one variable: its data, its curve, and any bands that the model offers.

    The inner band is for the mean, and the outer one for a new observation of weight 1.
    A smoother is drawn through its own points: the rows, or those of `at`.

    Args:
        fit: A single fit, such as `fits[3]` or `fits.group(key)`.
        X: The predictor's values, or the frame of a formula fit. Of a frame that has the columns
            of `by`, only the fit's own group is drawn.
        y: The responses, unless the frame holds them.
        level: The coverage of the bands, at each point.
        ax: The axes to draw on and return. By default, those of a new figure.
    """
    is_smooth = isinstance(fit, SmoothFit)
    needed = "fitted" if is_smooth else "predict"
    canvas.check_result("plot_fit", fit, needed, "a model such as ols", axes=0)
    percent, source = f"{100 * as_level(level):.6g}%", fit._about.source
    is_frame = source is not None and (series.is_frame(X) or series.is_series(X))
    name, x, y = _from_frame(fit, X, y) if is_frame else _from_arrays(fit, X, y)
    if not np.isfinite(x).any():
        raise ValueError("X has no rows to draw for this fit")
    if is_smooth:
        grid, curve, bands = _stored(fit, level)
        if source is not None and source.predictors.coding is not None:  # it is over coded values
            name, x = fit._method.predictor, NewRows(X).read(fit).X[canvas.own_rows(fit, X)]
    else:
        grid = _grid(x[np.isfinite(x)])
        new = make_frame({name: grid}, source.library) if is_frame and source else grid
        curve, bands = _predicted(fit._host, new, level)

    ax = ax or canvas.new_axes("plot_fit")
    canvas.points(ax, x, y)
    drawn: dict[str, Any] = {"fit": ax.plot(grid, curve, "C0", zorder=3)[0]}
    for limits, (word, shade) in zip(bands, _BANDS.items(), strict=False):
        band = ax.fill_between(grid, *limits.T, color="C0", alpha=shade, linewidth=0)
        drawn[f"{percent} {word}"] = band
    canvas.legend(ax, list(drawn.values()), list(drawn))
    response = "y" if source is None or source.has_response_axis else source.response_names[0]
    canvas.name_axes(ax, str(name), response, canvas.common_keys(fit))
    return ax


def _predicted(fit: Any, new: Any, level: float) -> tuple[np.ndarray, list[np.ndarray]]:
    if getattr(fit._about.model, "offset", False):
        raise ValueError("with an offset, a fit is no curve in one variable; try plot_residuals")
    kinds = ["mean", "observation"] if hasattr(fit, "predict_interval") else []
    if getattr(fit, "_is_asymptotic", False):  # its errors are not normal
        kinds = ["mean"]
    return fit.predict(new), [fit.predict_interval(new, level, kind) for kind in kinds]


def _stored(fit: SmoothFit, level: float) -> tuple[np.ndarray, np.ndarray, list[np.ndarray]]:
    """A smoother's curve at its own points, in order, and no more of them than pixels can show."""
    points, fitted = fit._points, to_host(fit.fitted)
    known = np.flatnonzero(np.isfinite(fitted))
    known = known[np.argsort(points[known])]
    if len(known) > _MAX_POINTS:
        known = known[np.linspace(0, len(known) - 1, _MAX_POINTS).astype(np.int64)]
    return points[known], fitted[known], [fit.conf_int(level)[known]]


def _from_arrays(fit: Any, X: Any, y: Any) -> tuple[str, np.ndarray, np.ndarray]:
    if not fit._about.one_predictor:
        _check_one_variable(fit._fields["origin"].shape[-1])
    if y is None:
        raise TypeError("plot_fit needs y beside an array X")
    if series.is_series(X):
        X = series.to_numpy(series.as_series(X))
    if (levels := getattr(fit._about.model, "levels", ())) and binary.holds_labels(y):
        y = binary.as_successes("y", y, levels)
    is_dates = is_on_host(X) and np.asarray(X).dtype.kind == "M"
    x, y = np.asarray(X) if is_dates else host_numbers("X", X), host_numbers("y", y)
    if y.ndim != 1 or x.shape not in (y.shape, (*y.shape, 1)):
        raise ValueError(f"X and y must hold one fit's rows, not shapes {x.shape} and {y.shape}")
    return "x", x.ravel(), y


def _from_frame(fit: Any, frame: Any, y: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    source = fit._about.source
    _check_one_variable(len(source.predictors.variables))
    (name,), coding = source.predictors.variables, source.predictors.coding
    if coding is not None and coding.has_factors:
        raise ValueError(f"plot_fit draws a curve, but {name!r} is a factor")
    if y is None and source.response is None:
        raise TypeError("plot_fit needs y, as the fit was made without a formula")
    x = series.to_numpy(Table("X", frame).read([name])[name])
    x = x if x.dtype.kind == "M" else host_numbers("X", x)
    y = host_numbers("y", NewRows(frame, y).read(fit, with_response=True).y)
    own = canvas.own_rows(fit, frame)
    return name, x[own], y[own]


def _check_one_variable(count: int) -> None:
    if count != 1:
        raise ValueError(
            f"plot_fit draws a fit in one variable, not {count}; "
            "for any fit, try plot_residuals(fit, X, y)"
        )


def _grid(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "M":
        return np.linspace(float(x.min()), float(x.max()), _GRID)
    x = x.astype("M8[us]")
    return x.min() + (x.max() - x.min()) * np.linspace(0, 1, _GRID)
