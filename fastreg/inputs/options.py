"""The options that models share."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from fastreg.core.arrays import Array
from fastreg.core.checks import as_count, as_flag, check_choice


class LinearOptions(TypedDict, total=False):
    """The keywords of a linear model. `Options` has their defaults."""

    intercept: bool
    weights: Array | None
    weight_type: Literal["precision", "frequency"]
    nan_policy: Literal["omit", "propagate", "raise"]
    min_rows: int | None
    cov_type: Literal["classical", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster"]
    lags: int | None
    cluster: Array | None
    by: Any
    time: Any
    window: Any
    gap: int
    halflife: Any
    responses: Sequence[str] | None
    dim: Hashable
    term_dim: Hashable
    device: Literal["gpu"] | None
    engine: Literal["auto", "portable"]
    progress: bool | None


@dataclass(frozen=True)
class Options:
    intercept: bool = True
    weights: Array | None = None
    weight_type: str = "precision"
    nan_policy: str = "omit"
    min_rows: int | None = None
    cov_type: str = "classical"
    lags: int | None = None
    cluster: Array | None = None
    by: Any = None
    time: Any = None
    window: Any = None
    gap: int = 0
    halflife: Any = None
    responses: Sequence[str] | None = None
    dim: Any = None  # by now a `Naming`: see api/cubes.py
    device: str | None = None
    engine: str = "auto"
    progress: bool | None = None
    # A model that has these sets them itself.
    offset: Array | None = None
    binary: bool = False  # whether a frame's response may hold two labels

    @property
    def is_windowed(self) -> bool:
        return self.window is not None or self.halflife is not None


COLUMN_OPTIONS = ("weights", "offset", "cluster", "by", "time")
"""The options that hold a value per row, or name a column that does."""


_DEFAULTS = Options()
_CHOICES = {
    "weight_type": ("precision", "frequency"),
    "nan_policy": ("omit", "propagate", "raise"),
    "cov_type": ("classical", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster"),
    "device": (None, "gpu"),
    "engine": ("auto", "portable"),
}


WINDOW_OPTIONS = ("window", "gap", "halflife")
COVARIANCE_OPTIONS = ("cov_type", "lags", "cluster")


def parse_options(model: str, keywords: Mapping[str, Any], without: Sequence[str] = ()) -> Options:
    """Check the keywords of a call to `model`, which cannot honour those in `without`.

    None is ignored: what has no effect is an error.
    """
    if not keywords:
        return _DEFAULTS
    known = [name for name in LinearOptions.__annotations__ if name not in without]
    values = dict(keywords)
    for name, value in keywords.items():
        if name not in known:
            raise TypeError(f"{model}() has no option {name!r}; it takes {', '.join(known)}")
        if name in _CHOICES:
            check_choice(name, value, _CHOICES[name])
        elif name == "intercept" or (name == "progress" and value is not None):
            values[name] = as_flag(name, value)
        elif name in ("min_rows", "lags") and value is not None:
            values[name] = as_count(name, value)
    options = Options(**values)

    for name, cov_type in (("lags", "HAC"), ("cluster", "cluster")):
        if getattr(options, name) is None and options.cov_type == cov_type:
            raise ValueError(f"cov_type={cov_type!r} needs {name}=")
        if getattr(options, name) is not None and options.cov_type != cov_type:
            raise ValueError(f"{name}= needs cov_type={cov_type!r}, not {options.cov_type!r}")
    if options.gap and not options.is_windowed:
        raise ValueError("gap= moves a window's end, so it needs window=")
    if options.weight_type == "frequency":
        if options.weights is None:
            raise ValueError("weight_type='frequency' needs weights=, the count of each row")
        if options.cov_type == "HAC":
            raise ValueError(
                "cov_type='HAC' cannot place the copies of a row in time; "
                "repeat the rows instead of passing weight_type='frequency'"
            )
    return options
