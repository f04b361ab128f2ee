"""Coefficients across groups, over time, and along a penalty's path."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.core.arrays import to_host
from fastreg.core.checks import check_choice
from fastreg.inputs.labels import Labels
from fastreg.results.base.fit import Fit
from fastreg.results.plots import canvas

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MAX_LINES = 10  # that colours tell apart
_MAX_NAMES = 40  # that fit along an axis
_MAX_BAND_POINTS = 4000  # beyond, a band is finer than the pixels, and Agg may refuse it


def plot_coef(
    fit: Any, term: str | None = None, *, level: float = 0.95, ax: Axes | None = None
) -> Axes:
    """Draw one coefficient with its confidence interval: over time for windows, and otherwise
    across the fits, sorted by its value. Fits that could not estimate it are left out.

    Args:
        fit: Fits along one axis.
        term: One of `fit.names`. It may be omitted if there is only one beside the intercept.
        level: The coverage of each interval.
        ax: The axes to draw on and return. By default, those of a new figure.
    """
    canvas.check_result("plot_coef", fit, "conf_int", "a model with intervals, such as ols", axes=1)
    if not fit.names:
        raise TypeError("plot_coef needs coefficients, and a smoother has none; try plot_fit")
    if term is None and len(fit.names) <= 1 + fit._about.design.intercept:
        term = fit.names[-1]
    check_choice("term", term, fit.names)
    column, rows = fit.names.index(term), fit._about.labels_of("row")
    values = np.column_stack([to_host(fit.coef)[:, column], fit.conf_int(level)[:, column]])
    label = f"{term}, with {100 * level:.6g}% interval"
    if rows is not None and rows.index.size > 1:
        return _over_time(fit, rows, values, label, ax)
    return _across_fits(fit, values, label, ax)


def plot_path(fit: Any, *, ax: Axes | None = None) -> Axes:
    """Draw each coefficient but the intercept against the penalty. The largest ten are named.

    Args:
        fit: One data set fitted at several penalties, as in `lasso(X, y, alphas)`.
        ax: The axes to draw on and return. By default, those of a new figure.
    """
    canvas.check_result("plot_path", fit, "alpha", "ridge, lasso or elastic_net", axes=1)
    alpha, first = to_host(fit.alpha), int(fit._about.design.intercept)
    if len(np.unique(alpha)) < 2 or any(a.index.size > 1 for a in fit._about.labels):
        raise ValueError(
            "plot_path needs one data set at several penalties: pass alpha as an array"
        )
    order = np.argsort(alpha)
    alpha, coef = alpha[order], to_host(fit.coef)[order, first:]
    named = np.sort(np.argsort(-np.fmax.reduce(np.abs(coef)))[:_MAX_LINES])

    ax = ax or canvas.new_axes("plot_path")
    ax.axhline(0, color="0.6", linewidth=1)
    ax.plot(alpha, np.delete(coef, named, axis=1), color="0.8", linewidth=0.8)
    canvas.legend(ax, ax.plot(alpha, coef[:, named]), [fit.names[first + j] for j in named])
    if alpha[0] > 0:
        ax.set_xscale("log")
    else:
        ax.set_xscale("symlog", linthresh=alpha[alpha > 0][0])
    ax.margins(x=0)
    canvas.name_axes(ax, "alpha", "coefficient", canvas.common_keys(fit))
    return ax


def _over_time(fit: Fit, rows: Labels, values: np.ndarray, label: str, ax: Axes | None) -> Axes:
    groups, clock = fit._about.labels_of("group"), rows.keys[-1]
    series = np.broadcast_to(0 if groups is None else groups.index, fit.shape)
    if len(distinct := np.unique(series)) > _MAX_LINES:
        raise ValueError(
            f"plot_coef draws the windows of at most {_MAX_LINES} groups, not {len(distinct):,}; "
            "select one with fit.group(key)"
        )
    ax, times, lines = ax or canvas.new_axes("plot_coef"), clock.values[rows.index], []
    for position in distinct:
        own = np.flatnonzero(series == position)
        own = own[np.argsort(times[own], kind="stable")]
        lines.append(_line_in_band(ax, times[own], values[own]))
    if groups is not None and len(distinct) > 1:
        canvas.legend(ax, lines, [canvas.key_text(groups, position) for position in distinct])
    canvas.name_axes(ax, clock.name, label, canvas.common_keys(fit))
    return ax


def _across_fits(fit: Fit, values: np.ndarray, label: str, ax: Axes | None) -> Axes:
    order = np.argsort(values[:, 0])[: np.count_nonzero(~np.isnan(values[:, 0]))]
    places, title = np.arange(len(order)), canvas.common_keys(fit)
    if len(order) > _MAX_NAMES:
        ax = ax or canvas.new_axes("plot_coef")
        _line_in_band(ax, places + 1, values[order])
        canvas.name_axes(ax, "fits, in order of the coefficient", label, title)
        return ax

    labels = next((a for a in fit._about.labels if a.index.size == len(values)), None)
    names = [str(i) if labels is None else canvas.key_text(labels, labels.index[i]) for i in order]
    ax = ax or canvas.new_axes("plot_coef", figsize=(6.4, max(3, 1 + 0.2 * len(order))))
    coef, low, high = values[order].T
    ax.hlines(places, low, high, "C0")
    ax.plot(coef, places, "C0o", markersize=4)
    ax.set_yticks(places, names, **canvas.PLAIN)
    kind = "fit" if labels is None else ", ".join(key.name for key in labels.keys)
    canvas.name_axes(ax, label, kind, title)
    return ax


def _line_in_band(ax: Axes, x: np.ndarray, values: np.ndarray) -> Any:
    (line,) = ax.plot(x, values[:, 0], linewidth=1.2)
    starts = np.arange(0, len(x), -(-len(x) // _MAX_BAND_POINTS))
    low, high = np.fmin.reduceat(values[:, 1], starts), np.fmax.reduceat(values[:, 2], starts)
    ax.fill_between(x[starts], low, high, color=line.get_color(), alpha=0.25, linewidth=0)
    return line
