"""The four residual panels of one fit."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastreg.core.arrays import to_host
from fastreg.inputs.libraries import host_numbers
from fastreg.results.base.by_row import RowFit
from fastreg.results.base.new_rows import column_beside
from fastreg.results.influence import Influence
from fastreg.results.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED = 3  # rows in each panel
_GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 1, "linestyle": "--", "zorder": 1}
_COOK_CONTOURS = {0.5: "C3:", 1.0: "C3--"}


class _Rows(NamedTuple):
    number: np.ndarray  # in the input
    fitted: np.ndarray
    resid: np.ndarray
    standardized: np.ndarray


def plot_residuals(
    fit: Any,
    X: Any = None,
    y: Any = None,
    *,
    weights: Any = None,
    offset: Any = None,
    ax: Any = None,
) -> np.ndarray:
    """Draw residuals against fitted values, a normal Q-Q plot, scale against location, and
    residuals against leverage or, where that is unknown, in the order of the rows. The most extreme
    rows are labelled with their input position.

    Args:
        fit: One fit: the result of `influence` or of a smoother, or any that has `residuals`.
            Those of `glm` are deviance residuals.
        X, y: The data, as `fit.residuals` takes them, unless the result holds its residuals. Of a
            frame that has the columns of `by`, only the fit's own group is drawn.
        weights, offset: Any that the fit was given, unless it is the result of `influence`.
        ax: Four axes to draw on. By default, those of a new figure. They are returned as an array.
    """
    from scipy.special import ndtri

    needed = "resid" if isinstance(fit, RowFit) else "residuals"
    canvas.check_result("plot_residuals", fit, needed, "influence, or a model such as glm", axes=0)
    if ax is not None and np.size(ax) != 4:
        raise ValueError(f"ax must hold four axes, as from plt.subplots(2, 2), not {np.size(ax)}")
    number, fitted, resid, standardized = _rows(fit, X, y, weights, offset)
    count = np.count_nonzero(np.isfinite(standardized))
    shift = 3 / 8 if count <= 10 else 1 / 2  # R's plotting positions
    ranks = np.argsort(np.argsort(standardized)) + 1  # NaN last
    normal = ndtri(np.where(ranks <= count, ranks - shift, np.nan) / (count + 1 - 2 * shift))

    def panel(axes: Axes, x: np.ndarray, y: np.ndarray, weight: np.ndarray, *names: str) -> None:
        canvas.points(axes, x, y)
        canvas.name_axes(axes, *names)
        axes.margins(0.1)  # room for the labels
        for i in np.argsort(-np.abs(weight))[: min(_NAMED, np.isfinite(weight).sum())]:
            text = str(number[i])
            axes.annotate(text, (x[i], y[i]), (3, 2), textcoords="offset points", size="x-small")

    grid = canvas.new_axes("plot_residuals", 2, 2, figsize=(8, 6)) if ax is None else np.array(ax)
    first, second, third, fourth = grid.flat
    label, root = "standardized residual", np.sqrt(np.abs(standardized))
    panel(first, fitted, resid, resid, "fitted", "residual", "Residuals and fitted values")
    panel(second, normal, standardized, root, "normal quantile", label, "Normal Q-Q")
    panel(third, fitted, root, root, "fitted", f"√|{label}|", "Scale and location")
    if isinstance(fit, Influence):
        leverage, cooks = to_host(fit.leverage), to_host(fit.cooks_distance)
        panel(fourth, leverage, standardized, cooks, "leverage", label, "Residuals and leverage")
        _cook_contours(fourth, float(fit._fields["nobs"] - fit._fields["df_resid"]))
    else:
        panel(fourth, number, standardized, root, "row", label, "Residuals in order")
    fourth.axhline(0, **_GUIDE)
    first.axhline(0, **_GUIDE)
    second.axline((0, 0), slope=1, **_GUIDE)
    # The residuals of counts and of 0 or 1 are skewed, so their medians bend even in a true model.
    centre: Any = np.mean if hasattr(fit, "deviance") else np.median
    _trend(first, fitted, resid, centre)
    _trend(third, fitted, root, np.median)
    if ax is None and (title := canvas.common_keys(fit)):
        first.figure.suptitle(title, **canvas.PLAIN)
    return grid


def _rows(fit: Any, X: Any, y: Any, weights: Any, offset: Any) -> _Rows:
    is_influence, is_glm = isinstance(fit, Influence), hasattr(fit, "deviance")
    holds_rows = isinstance(fit, RowFit)
    unwanted = {"X": holds_rows, "y": holds_rows, "offset": not is_glm}
    unwanted["weights"] = is_influence or fit._about.weight_type != "precision"
    for name, value in {"X": X, "y": y, "weights": weights, "offset": offset}.items():
        if value is not None and unwanted[name]:
            raise TypeError(f"plot_residuals has no use for {name} with this fit; leave it out")
        if value is None and not unwanted[name] and name in ("X", "weights"):
            raise TypeError(f"plot_residuals needs the {name} that this fit was given")
    if is_influence:
        return _Rows(fit._numbers, *map(_floats, (fit.fitted, fit.resid, fit.standardized)))

    if holds_rows:
        number, fitted, resid = fit._numbers, _floats(fit.fitted), _floats(fit.resid)
    else:
        moved = {"offset": offset} if is_glm else {}
        kind = {"kind": "deviance"} if is_glm else {}
        fitted = _floats(fit.predict(X, **moved))
        resid = _floats(fit.residuals(X, y, **moved, **kind))
        number = np.arange(resid.shape[-1])
    weights = column_beside(X, "weights", weights)
    weights = np.ones(resid.shape[-1]) if weights is None else _floats(weights, "weights")
    if resid.ndim != 1 or weights.shape != resid.shape:
        raise ValueError(f"the data and any weights must hold one fit's {resid.shape[-1]:,} rows")
    resid = np.where(weights > 0, resid, np.nan)
    scale = fit.scale if hasattr(fit, "scale") else fit.sigma
    with np.errstate(all="ignore"):
        standardized = resid * np.sqrt(weights) / float(scale or np.nan)
    own = canvas.own_rows(fit, X)
    return _Rows(number[own], fitted[own], resid[own], standardized[own])


def _floats(values: Any, name: str = "values") -> np.ndarray:
    return host_numbers(name, values).astype(np.float64)


def _trend(ax: Axes, x: np.ndarray, y: np.ndarray, centre: Callable[..., Any]) -> None:
    """Join the centres of a few runs of neighbours."""
    known = np.isfinite(x + y)
    pairs = np.column_stack([x, y])[known][np.argsort(x[known])]
    if (runs := min(len(pairs) // 12, 12)) > 1:
        ax.plot(*np.transpose([centre(a, axis=0) for a in np.array_split(pairs, runs)]), "C3")


def _cook_contours(ax: Axes, rank: float) -> None:
    (_, right), heights = ax.get_xlim(), ax.get_ylim()
    ax.set(xlim=(0, right), ylim=heights)  # the contours must not stretch the panel
    leverage = np.linspace(0, min(right, 1), 200)[1:]
    lines = []
    for distance, style in _COOK_CONTOURS.items():
        height = np.sqrt(distance * rank * (1 - leverage) / leverage)
        lines.append(ax.plot(leverage, np.c_[height, -height], style, linewidth=1)[0])
    names = [f"Cook's distance {distance:g}" for distance in _COOK_CONTOURS]
    canvas.legend(ax, lines, names, size="x-small")
