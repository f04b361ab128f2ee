"""A row of the table for each public model: how to call it, and what it should answer."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

import fastreg as fr
from support import references


class Model(NamedTuple):
    call: Callable
    """Takes the predictors or a formula, the response or the frame, and options."""

    reference: Callable
    predictors: int = 2
    response: str = "positive"
    is_by_row: bool = False
    keeps_gaps: bool = False
    """Whether its reference takes the omitted rows too, with weight 0."""


def growth(x, size, rate):
    return size * np.exp(rate * x)


def _with(name, settings, **traits):
    """A model whose reference takes the same settings as it does."""
    call, reference = getattr(fr, name), getattr(references, name)
    return Model(partial(call, **settings), partial(reference, **settings), **traits)


def _scan(X, y, **options):
    if isinstance(X, str):
        return fr.scan(X, y, **options)
    if hasattr(X, "columns"):
        return fr.scan(X["a"], y, X[["b"]], **options)
    if isinstance(X, list):
        return fr.scan([part["a"] for part in X], y, [part[["b"]] for part in X], **options)
    return fr.scan(X[..., 0], y, X[..., 1:], **options)


def _moments(X, y, **options):
    return fr.moments(X, y, **options).ols()


_CURVE = {"predictors": 1, "is_by_row": True}
MODELS = {
    "ols": Model(fr.ols, references.ols),
    "linregress": Model(fr.linregress, references.ols, predictors=1),
    "polyfit": _with("polyfit", {"degree": 2}, predictors=1),
    "best_subset": Model(fr.best_subset, references.best_subset),
    "stepwise": Model(fr.stepwise, references.stepwise),
    "ridge": _with("ridge", {"alpha": 2.0}),
    "lasso": _with("lasso", {"alpha": 0.2}),
    "elastic_net": _with("elastic_net", {"alpha": 0.2, "l1_ratio": 0.5}),
    "pcr": Model(partial(fr.pcr, components=1), references.pcr),
    "pls": Model(partial(fr.pls, components=1), references.pls),
    "moments": Model(_moments, references.ols),
    "influence": Model(fr.influence, references.influence, is_by_row=True),
    "adequacy": Model(fr.adequacy, references.adequacy),
    "prais_winsten": Model(fr.prais_winsten, references.prais_winsten, keeps_gaps=True),
    "boxcox": Model(fr.boxcox, references.boxcox),
    "robust": Model(fr.robust, references.robust),
    "glm": Model(partial(fr.glm, family="poisson"), references.poisson, response="count"),
    "logistic": Model(fr.logistic, references.logistic, response="binary"),
    "curve_fit": Model(
        partial(fr.curve_fit, growth, start=[1.0, 0.0]),
        partial(references.curve_fit, model=growth, start=[1.0, 0.0]),
        predictors=1,
    ),
    "lowess": Model(
        partial(fr.lowess, frac=0.5, iterations=0), partial(references.lowess, frac=0.5), **_CURVE
    ),
    "kernel_smooth": _with("kernel_smooth", {"bandwidth": 0.8}, **_CURVE),
    "spline_smooth": _with("spline_smooth", {"penalty": 0.5, "knots": 5}, **_CURVE),
    "scan": Model(_scan, references.scan),
}
