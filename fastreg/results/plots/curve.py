"""One fit through its data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.core.checks import as_level
from fastreg.inputs import series
from fastreg.inputs.keys import as_keys
from fastreg.inputs.libraries import host_numbers
from fastreg.inputs.tables import Table
from fastreg.results.frames import make_frame
from fastreg.results.new_rows import NewRows
from fastreg.results.plots import canvas
from fastreg.results.predictor import LinearPredictor

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_GRID = 200


def plot_fit(
    fit: LinearPredictor, X: Any, y: Any = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw one fit in one variable: its data, its curve, and any bands that the model offers.

    The inner band is for the mean, and the outer one for a new observation of weight 1.

    Args:
        fit: A single fit, such as `fits[3]` or `fits.group(key)`.
        X: The predictor's values, or the frame of a formula fit. Of a frame that has the columns
            of `by`, only the fit's own group is drawn.
        y: The responses, unless the frame holds them.
        level: The coverage of the bands, at each point.
        ax: The axes to draw on and return. By default, those of a new figure.
    """
    canvas.check_result("plot_fit", fit, "predict", "a model such as ols", axes=0)
    fit, percent, source = fit._host, f"{100 * as_level(level):.6g}%", fit._about.source
    is_frame = source is not None and (series.is_frame(X) or series.is_series(X))
    name, x, y = _from_frame(fit, X, y) if is_frame else _from_arrays(fit, X, y)
    known = np.isfinite(x)
    if not known.any():
        raise ValueError("X has no rows to draw for this fit")
    grid = _grid(x[known])
    new = make_frame({name: grid}, source.library) if is_frame and source else grid

    ax = ax or canvas.new_axes("plot_fit")
    canvas.points(ax, x, y)
    drawn: dict[str, Any] = {"fit": ax.plot(grid, fit.predict(new), "C0", zorder=3)[0]}
    if hasattr(fit, "predict_interval"):
        for kind, word, shade in (("mean", "confidence", 0.3), ("observation", "prediction", 0.12)):
            low, high = fit.predict_interval(new, level, kind).T
            band = ax.fill_between(grid, low, high, color="C0", alpha=shade, linewidth=0)
            drawn[f"{percent} {word}"] = band
    canvas.legend(ax, list(drawn.values()), list(drawn))
    response = "y" if source is None or source.has_response_axis else source.response_names[0]
    canvas.name_axes(ax, str(name), response, canvas.common_keys(fit))
    return ax


def _from_arrays(fit: LinearPredictor, X: Any, y: Any) -> tuple[str, np.ndarray, np.ndarray]:
    _check_one_variable(fit._fields["origin"].shape[-1])
    if y is None:
        raise TypeError("plot_fit needs y beside an array X")
    is_dates = isinstance(X, np.ndarray) and X.dtype.kind == "M"
    x, y = X if is_dates else host_numbers("X", X), host_numbers("y", y)
    if y.ndim != 1 or x.shape not in (y.shape, (*y.shape, 1)):
        raise ValueError(f"X and y must hold one fit's rows, not shapes {x.shape} and {y.shape}")
    return "x", x.ravel(), y


def _from_frame(fit: LinearPredictor, frame: Any, y: Any) -> tuple[Any, np.ndarray, np.ndarray]:
    source, groups, table = fit._about.source, fit._about.labels_of("group"), Table("X", frame)
    assert source is not None
    _check_one_variable(len(source.predictors.variables))
    (name,), coding = source.predictors.variables, source.predictors.coding
    if coding is not None and coding.has_factors:
        raise ValueError(f"plot_fit draws a curve, but {name!r} is a factor")
    if y is None and source.response is None:
        raise TypeError("plot_fit needs y, as the fit was made without a formula")
    x = series.to_numpy(table.read([name])[name])
    x = x if x.dtype.kind == "M" else host_numbers("X", x)
    y = host_numbers("y", NewRows(frame, y).read(fit, with_response=True).y)
    if groups is None or not source.keys or not set(source.keys) <= set(table.names):
        return name, x, y
    own = groups.locate(as_keys(list(table.read(source.keys).values()))) == groups.index
    return name, x[own], y[own]


def _check_one_variable(count: int) -> None:
    if count != 1:
        raise ValueError(
            f"plot_fit draws a fit in one variable, not {count}; "
            "for any fit, try plot_residuals(influence(X, y))"
        )


def _grid(x: np.ndarray) -> np.ndarray:
    if x.dtype.kind != "M":
        return np.linspace(float(x.min()), float(x.max()), _GRID)
    x = x.astype("M8[us]")
    return x.min() + (x.max() - x.min()) * np.linspace(0, 1, _GRID)
