"""What the pictures share: axes, plain text, and checks on what they are given."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.core.extras import require
from fastreg.inputs.frames import series
from fastreg.inputs.frames.tables import Table
from fastreg.inputs.keys import as_keys
from fastreg.inputs.labels import Labels
from fastreg.results.base.fit import Fit

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
"""For text that comes from the data, where a dollar sign is no formula."""

_MAX_VECTOR_POINTS = 5000  # more would make an SVG or a PDF slow to open


def new_axes(caller: str, *grid: int, **options: Any) -> Any:
    pyplot = require("matplotlib.pyplot", "plot", caller)
    return pyplot.subplots(*grid, layout="constrained", **options)[1]


def points(ax: Axes, x: Any, y: Any) -> None:
    size = float(np.clip(2000 / max(len(x), 1), 2, 18))
    many = len(x) > _MAX_VECTOR_POINTS
    ax.scatter(x, y, size, "0.25", alpha=0.6, linewidths=0, zorder=2, rasterized=many)


def name_axes(ax: Axes, x: str, y: str, title: str = "") -> None:
    ax.set_xlabel(x, **PLAIN)
    ax.set_ylabel(y, **PLAIN)
    if title:
        ax.set_title(title, **PLAIN)
    locator = ax.xaxis.get_major_locator()
    if hasattr(locator, "tz"):  # dates, whose full labels collide
        dates = import_module("matplotlib.dates")
        ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def legend(ax: Axes, handles: Sequence[Any], names: Sequence[str], size: str = "small") -> None:
    # The names go in afterwards, as matplotlib may drop one that begins with an underscore.
    box = ax.legend(handles, [" "] * len(names), frameon=False, fontsize=size)
    for text, name in zip(box.get_texts(), names, strict=True):
        text.set(text=name, **PLAIN)


def key_text(labels: Labels, position: int) -> str:
    return ", ".join(str(key.values[position]) for key in labels.keys)


def common_keys(fit: Fit) -> str:
    """The group or the response that all these fits have."""
    common = [a for a in fit._about.labels if a.index.size == 1 and a.kind != "row"]
    return ", ".join(key_text(labels, labels.index.item()) for labels in common)


def own_rows(fit: Fit, X: Any) -> Any:
    """An index of one fit's rows: in a frame with the columns of `by`, those of its group."""
    source, groups = fit._about.source, fit._about.labels_of("group")
    if groups is None or source is None or not source.keys or not series.is_frame(X):
        return slice(None)
    table = Table("X", X)
    if not set(source.keys) <= set(table.names):
        return slice(None)
    return groups.locate(as_keys(list(table.read(source.keys).values()))) == groups.index


def check_result(caller: str, fit: Any, attribute: str, source: str, axes: int) -> None:
    """`fit` must have the attribute, as results of `source` do, and so many batch axes."""
    if not isinstance(fit, Fit) or not hasattr(type(fit), attribute):
        hint = "; call compute() on it first" * hasattr(type(fit), "compute")
        raise TypeError(f"{caller} takes the result of {source}, not {type(fit).__name__}{hint}")
    if len(fit.shape) != axes:
        wanted = "fits along one axis" if axes else "one fit"
        hint = "; select with fit[i] or fit.group(key)" * (len(fit.shape) > axes)
        raise ValueError(f"{caller} draws {wanted}, but the fits have shape {fit.shape}{hint}")
