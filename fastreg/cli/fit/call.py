"""The models behind `--model`, and the call that a command line makes of one."""

import argparse
import inspect
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import fastreg
from fastreg.cli.console import reason
from fastreg.cli.fit.usage import usage_of
from fastreg.core.checks import as_count
from fastreg.inputs.frames.rowwise import learning_factor
from fastreg.inputs.options import COVARIANCE_OPTIONS, WINDOW_OPTIONS, LinearOptions


class Obstacle(NamedTuple):
    """What needs all the rows at once, and how to get round it."""

    cause: str
    remedy: str


class Model(NamedTuple):
    """What the command must know of the public function of the same name.

    Attributes:
        implies: The `cov_type` that each of these keywords stands for, if none is given.
        needs: The keywords that it has no default for.
        is_by_row: Whether its table has a row for each row of data.
    """

    implies: Mapping[str, str] = {}
    needs: tuple[str, ...] = ()
    is_by_row: bool = False


_ROBUST = {"lags": "HAC", "cluster": "cluster"}
MODELS = {
    "ols": Model(_ROBUST),
    "polyfit": Model(_ROBUST, needs=("degree",)),
    "best_subset": Model(_ROBUST),
    "stepwise": Model(_ROBUST),
    "prais_winsten": Model(_ROBUST),
    "boxcox": Model(_ROBUST),
    "glm": Model(_ROBUST, needs=("family",)),
    "logistic": Model(_ROBUST),
    "robust": Model(),
    "influence": Model(is_by_row=True),
    "adequacy": Model(),
    "ridge": Model(needs=("alpha",)),
    "lasso": Model(needs=("alpha",)),
    "elastic_net": Model(needs=("alpha",)),
    "pcr": Model(needs=("components",)),
    "pls": Model(needs=("components",)),
    "lowess": Model(is_by_row=True),
    "kernel_smooth": Model(is_by_row=True),
    "spline_smooth": Model(is_by_row=True),
}

_KEYWORDS = (
    *("criterion", "direction", "keep"),
    *("by", "time", "window", "gap", "halflife", "min_rows", "responses"),
    *("weights", "weight_type", "cov_type", "lags", "cluster", "device"),
    *("alpha", "l1_ratio", "components"),
    *("family", "link", "offset", "loss", "tuning", "max_iterations"),
    *("degree", "frac", "iterations", "bandwidth", "penalty", "knots", "at"),
)
_OF_ROWS = ("by", "responses", "weights", "weight_type", "device", "degree")  # what `moments` takes


class Call:
    """A model with its formula and keywords, checked as far as it can be without rows."""

    def __init__(self, options: argparse.Namespace) -> None:
        self._name = options.model or (
            "glm" if options.family else "robust" if options.loss else "ols"
        )
        self._formula, self._progress = options.formula, options.progress
        self._model, self._function = MODELS[self._name], getattr(fastreg, self._name)
        given = {name: value for name in _KEYWORDS if (value := vars(options)[name]) is not None}
        own = inspect.signature(self._function).parameters
        for name in self._model.needs:
            if name not in given:
                raise ValueError(f"--model {self._name} needs {_flag(name)}")
        for name in given:
            if name not in own and name not in LinearOptions.__annotations__:
                raise ValueError(f"--model {self._name} does not take {_flag(name)}")
        for name, cov_type in self._model.implies.items():
            if name in given:
                given.setdefault("cov_type", cov_type)
        self._keywords = given
        with _in_flags():
            as_count("min_rows", given.get("min_rows", 0))
        self.usage = usage_of(options)

    @property
    def is_by_row(self) -> bool:
        return self._model.is_by_row or self.is_windowed

    @property
    def is_windowed(self) -> bool:
        return not self._keywords.keys().isdisjoint(WINDOW_OPTIONS)

    def obstacle(self) -> Obstacle | None:
        if not hasattr(fastreg.Moments, self._name):
            return Obstacle(f"--model {self._name}", "choose one that streams, such as ols")
        for name in (*WINDOW_OPTIONS, *reversed(COVARIANCE_OPTIONS), "time"):
            if (value := self._keywords.get(name, "classical")) != "classical":
                return Obstacle(f"{_flag(name)} {value}", "do without it")
        if not self.usage.response and (expression := learning_factor(self._formula)):
            return Obstacle(expression, "spell out its constants, as in I(x - 10)")
        return None

    def on_rows(self, table: Any) -> Any:
        with _in_flags():
            return self._function(*self._sides(table), **self._keywords, progress=self._progress)

    def moments(self, table: Any) -> Any:
        keywords = {name: value for name, value in self._keywords.items() if name in _OF_ROWS}
        with _in_flags():
            return fastreg.moments(*self._sides(table), **keywords, progress=False)

    def on_moments(self, moments: Any) -> Any:
        keywords = {n: v for n, v in self._keywords.items() if n not in (*_OF_ROWS, "cov_type")}
        with _in_flags():
            return getattr(moments, self._name)(**keywords)

    def _sides(self, table: Any) -> tuple[Any, Any]:
        response, terms = self.usage.response, self.usage.terms
        if response and not any(hasattr(table[name].type, "value_type") for (name,) in terms):
            return table, response
        return self._formula, table


def _flag(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"


@contextmanager
def _in_flags() -> Iterator[None]:
    """The library's errors, with its keywords spelled as this command's flags."""
    try:
        yield
    except (TypeError, ValueError) as error:
        message = reason(error).replace(", an array of them", "")
        if refused := re.match(r"(\w+)\(\) has no option '(\w+)'", message):
            raise ValueError(f"--model {refused[1]} does not take {_flag(refused[2])}") from error
        keyword = rf"\b({'|'.join(_KEYWORDS)})(?:=(?:\.\.\.|\[.*?\]|('[^']*'|\w+))?|(?= must))"
        flagged = re.sub(keyword, lambda m: f"{_flag(m[1])} {m[2] or ''}".rstrip(), message)
        raise ValueError(flagged) from error
