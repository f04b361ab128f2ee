"""One small set of data in each layout, and the answers that a model's reference gives there."""

from functools import cache
from typing import NamedTuple

import numpy as np

from fastreg import Status
from support.models import MODELS

FITS, ROWS, WINDOW = 4, 20, 12

LAYOUTS = {
    "one fit": "`X` (n, k) and `y` (n,); or a frame of predictors and a series.",
    "weights": "The same with `weights`.",
    "stacked": "`X` (m, n, k) and `y` (m, n); or lists of frames and of series.",
    "shared": "`X` (n, k) and `y` (m, n); or a formula with `responses`.",
    "groups": "`by`, with interleaved groups of unequal size.",
    "windows": "`window`, a count of rows.",
    "formula": "A formula, and the data in the back end's own container.",
}


class Data(NamedTuple):
    X: np.ndarray  # (..., rows, predictors)
    y: np.ndarray
    columns: dict  # the options that hold a value per row
    options: dict


@cache
def data_for(name, layout):
    """The first fit lacks a row. Where there are several, the last holds an infinity."""
    model, rng = MODELS[name], np.random.default_rng(0)
    X = rng.normal(size=(FITS, ROWS, 2))
    signal = 0.5 + X @ [0.4, 0.1]
    y = {
        "positive": np.exp(signal + 0.3 * rng.normal(size=signal.shape)),
        "count": rng.poisson(np.exp(signal)).astype(float),
        "binary": (signal + rng.logistic(size=signal.shape) > 0.5).astype(float),
    }[model.response]
    X = X[..., : model.predictors]
    y[0, 7], y[-1, 3] = np.nan, np.inf
    if layout == "groups":
        row, key = np.divmod(np.arange(FITS * ROWS - 2), FITS)
        return Data(X[key, row], y[key, row], {"by": key}, {})
    if layout in ("stacked", "shared"):
        return Data(X if layout == "stacked" else X[0], y, {}, {})
    columns = {"weights": rng.uniform(0.5, 2, ROWS)} if layout == "weights" else {}
    return Data(X[0], y[0], columns, {"window": WINDOW} if layout == "windows" else {})


@cache
def expected(name, layout):
    """The fields of the result, by name."""
    model, (X, y, columns, options) = MODELS[name], data_for(name, layout)
    if "by" in columns:
        members = [columns["by"] == key for key in range(FITS)]
        fits = [_answer(model, X[rows], y[rows]) for rows in members]
        if model.is_by_row:
            back = np.argsort(np.argsort(columns["by"], kind="stable"))
            fields = {field: np.hstack([fit[field] for fit in fits]) for field in fits[0]}
            return fields | {field: fields[field][back] for field in fields.keys() - {"status"}}
    elif "window" in options:
        spans = [slice(end - WINDOW, end) for end in range(WINDOW, ROWS + 1)]
        fits = [_answer(model, X[rows], y[rows]) for rows in spans]
        fits = [_failed(fits[0], Status.TOO_FEW_ROWS)] * (WINDOW - 1) + fits
    elif y.ndim == 2:
        fits = [_answer(model, X[i] if X.ndim == 3 else X, y[i]) for i in range(FITS)]
    else:
        return _answer(model, X, y, columns.get("weights", 1.0))
    return {field: np.array([fit[field] for fit in fits]) for field in fits[0]}


def _answer(model, X, y, weights=1.0):
    used = np.isfinite(y)
    weights, rows = weights * used, slice(None) if model.keeps_gaps else used
    fit = model.reference(X[rows], y[rows], weights[rows])
    if model.is_by_row:
        fit = {
            field: np.where(used, row[np.cumsum(used) - 1], np.nan) for field, row in fit.items()
        }
    return _failed(fit, Status.NONFINITE) if np.isinf(y).any() else fit | {"status": Status.OK}


def _failed(like, status):
    return {field: value * np.nan for field, value in like.items()} | {"status": status}
