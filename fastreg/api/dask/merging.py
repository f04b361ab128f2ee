"""A call on rows that come in parts, as the moments of each part and then one fit of their sum."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from fastreg.api.moments import NEED_ROWS, Moments, moments
from fastreg.inputs.options import LinearOptions, Options
from fastreg.results.base.fit import Fit

OF_MOMENTS = {"X", "x", "y", "degree", *LinearOptions.__annotations__}
"""The arguments that go to `reduce_part`. The model's others go to `fit_total`."""


def needs_only_moments(model: Callable[..., Any], arguments: Mapping[str, Any]) -> bool:
    return hasattr(Moments, model.__name__) and all(
        _is_default(name, arguments[name]) for name in NEED_ROWS if name in arguments
    )


def reduce_part(**arguments: Any) -> Moments:
    arguments = {name: value for name, value in arguments.items() if name not in NEED_ROWS}
    if "x" in arguments:
        return moments(arguments.pop("x"), **{"degree": 1, **arguments})
    return moments(**arguments)


def fit_total(model: str, total: Moments, **settings: Any) -> Fit:
    return getattr(total, model)(**settings, progress=False)


def _is_default(option: str, value: Any) -> bool:
    return not np.ndim(value) and value == getattr(Options, option)
