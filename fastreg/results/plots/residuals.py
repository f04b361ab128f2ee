"""The four residual panels of one fit."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.core.arrays import to_host
from fastreg.results.influence import Influence
from fastreg.results.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED = 3  # rows in each panel
_GUIDE: dict[str, Any] = {"color": "0.6", "linewidth": 1, "linestyle": "--", "zorder": 1}
_COOK_CONTOURS = {0.5: "C3:", 1.0: "C3--"}


def plot_residuals(rows: Influence, *, ax: Any = None) -> np.ndarray:
    """Draw residuals against fitted values, a normal Q-Q plot, scale against location, and
    residuals against leverage. The most extreme rows are labelled with their input position.

    Args:
        rows: The result of `influence` for one fit.
        ax: Four axes to draw on. By default, those of a new figure. They are returned as an array.
    """
    from scipy.special import ndtri

    canvas.check_result("plot_residuals", rows, "cooks_distance", "influence(X, y)", axes=0)
    if ax is not None and np.size(ax) != 4:
        raise ValueError(f"ax must hold four axes, as from plt.subplots(2, 2), not {np.size(ax)}")
    fitted, resid, leverage, standardized, cooks = (
        to_host(getattr(rows, name)).astype(np.float64)
        for name in ("fitted", "resid", "leverage", "standardized", "cooks_distance")
    )
    count = np.count_nonzero(np.isfinite(standardized))
    offset = 3 / 8 if count <= 10 else 1 / 2  # R's plotting positions
    ranks = np.argsort(np.argsort(standardized)) + 1  # NaN last
    normal = ndtri(np.where(ranks <= count, ranks - offset, np.nan) / (count + 1 - 2 * offset))

    def panel(axes: Axes, x: np.ndarray, y: np.ndarray, weight: np.ndarray, *names: str) -> None:
        canvas.points(axes, x, y)
        canvas.name_axes(axes, *names)
        axes.margins(0.1)  # room for the labels
        for i in np.argsort(-np.abs(weight))[: min(_NAMED, np.isfinite(weight).sum())]:
            text = str(rows._numbers[i])
            axes.annotate(text, (x[i], y[i]), (3, 2), textcoords="offset points", size="x-small")

    grid = canvas.new_axes("plot_residuals", 2, 2, figsize=(8, 6)) if ax is None else np.array(ax)
    first, second, third, fourth = grid.flat
    label, root = "standardized residual", np.sqrt(np.abs(standardized))
    panel(first, fitted, resid, resid, "fitted", "residual", "Residuals and fitted values")
    panel(second, normal, standardized, root, "normal quantile", label, "Normal Q-Q")
    panel(third, fitted, root, root, "fitted", f"√|{label}|", "Scale and location")
    panel(fourth, leverage, standardized, cooks, "leverage", label, "Residuals and leverage")
    first.axhline(0, **_GUIDE)
    second.axline((0, 0), slope=1, **_GUIDE)
    _trend(first, fitted, resid)
    _trend(third, fitted, root)
    _cook_contours(fourth, float(rows._fields["nobs"] - rows._fields["df_resid"]))
    if ax is None and (title := canvas.common_keys(rows)):
        first.figure.suptitle(title, **canvas.PLAIN)
    return grid


def _trend(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    """Join the medians of a few runs of neighbours, which no single row can move."""
    known = np.isfinite(x + y)
    pairs = np.column_stack([x, y])[known][np.argsort(x[known])]
    if (runs := min(len(pairs) // 12, 12)) > 1:
        ax.plot(*np.transpose([np.median(a, axis=0) for a in np.array_split(pairs, runs)]), "C3")


def _cook_contours(ax: Axes, rank: float) -> None:
    ax.axhline(0, **_GUIDE)
    (_, right), heights = ax.get_xlim(), ax.get_ylim()
    ax.set(xlim=(0, right), ylim=heights)  # the contours must not stretch the panel
    leverage = np.linspace(0, min(right, 1), 200)[1:]
    lines = []
    for distance, style in _COOK_CONTOURS.items():
        height = np.sqrt(distance * rank * (1 - leverage) / leverage)
        lines.append(ax.plot(leverage, np.c_[height, -height], style, linewidth=1)[0])
    names = [f"Cook's distance {distance:g}" for distance in _COOK_CONTOURS]
    canvas.legend(ax, lines, names, size="x-small")
