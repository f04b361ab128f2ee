"""What each cell of the table must do: give the reference's answer, or one of these refusals."""

import re
from typing import NamedTuple

import numpy as np

from support.interfaces import INTERFACES
from support.layouts import LAYOUTS, data_for, expected
from support.models import MODELS

FRAMES = ("pandas", "polars", "Dask frames")
ARRAYS = tuple(name for name in INTERFACES if name not in (*FRAMES, "xarray"))
_NEED_ROWS = "influence adequacy prais_winsten boxcox robust glm logistic curve_fit"
_SMOOTHERS = "lowess kernel_smooth spline_smooth"


class Refusal(NamedTuple):
    message: str  # a part of it, in which "…" is anything
    layouts: tuple[str, ...]
    interfaces: tuple[str, ...] = tuple(INTERFACES)
    models: tuple[str, ...] = tuple(MODELS)


def _of_scan(message, layouts, interfaces=tuple(INTERFACES)):
    return Refusal(message, layouts, interfaces, ("scan",))


# The first that fits a cell holds.
REFUSALS = [
    _of_scan(
        "this model takes arrays, not a Dask data frame",
        tuple(layout for layout in LAYOUTS if layout != "stacked"),
        ("Dask frames",),
    ),
    _of_scan("scan() has no option 'by'", ("groups",)),
    _of_scan("scan() has no option 'responses'", ("shared",), FRAMES),
    _of_scan("candidates and Y both have 'fit'; rename it in one", ("stacked",), ("xarray",)),
    _of_scan("covariates must have shape (n, c) or (n,)", ("stacked",)),
    _of_scan("Y must be a DataArray, not a Dataset", ("formula",), ("xarray",)),
    _of_scan("candidates must be an array, not 'y ~ …'", ("formula",)),
    Refusal(
        "…() has no option 'window'",
        ("windows",),
        models=(*_NEED_ROWS.split(), *_SMOOTHERS.split(), "moments", "scan"),
    ),
    Refusal("a formula reads a frame or a Dataset", ("formula",), ("Dask arrays",)),
    Refusal("with a formula, the second argument must be a data frame", ("formula",), ARRAYS),
]


def refusal_of(model, layout, interface):
    """The message that the cell raises, or None if it answers."""
    for message, layouts, interfaces, models in REFUSALS:
        if layout in layouts and interface in interfaces and model in models:
            return message
    return None


def check(model, layout, interface):
    def run(fields):
        return INTERFACES[interface].run(
            MODELS[model].call, layout, data_for(model, layout), fields
        )

    if message := refusal_of(model, layout, interface):
        try:
            run(())
        except (TypeError, ValueError) as error:
            if re.search(re.escape(message).replace("…", ".*"), str(error)):
                return
            raise
        raise AssertionError(f"it answered, where it should have said: {message}")
    answer = expected(model, layout)
    found = run(tuple(answer))
    for field, value in answer.items():
        assert np.shape(found[field]) == np.shape(value), f"{field}: {np.shape(found[field])}"
        np.testing.assert_allclose(found[field], value, rtol=1e-7, atol=1e-7, err_msg=field)
