"""From the user's function to a `Curve`."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.arrays import Array, Namespace, to_host
from fastreg.core.curves import Curve
from fastreg.core.curves.black_box import BlackBox
from fastreg.core.curves.expression import Node
from fastreg.inputs.curves.predictors import Bundle, as_called
from fastreg.inputs.curves.recording import Tape, UntraceableError

MAX_PARAMETERS = 100
_ROUNDING = {8: 2e-14, 4: 5e-7}  # of a function's values, by their size in bytes


class Signature(NamedTuple):
    """The parameters that a function takes after x."""

    named: tuple[str, ...] = ()
    required: int = 0
    rest: str | None = "p"  # the name of any *args

    @classmethod
    def of(cls, model: Any) -> Signature:
        if not callable(model):
            raise TypeError(f"model must be a function model(x, *params), not {model!r}")
        try:
            parameters = inspect.signature(model).parameters.values()
        except ValueError:  # a builtin
            return cls()
        named = [p for p in parameters if p.kind <= p.POSITIONAL_OR_KEYWORD][1:]
        rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), None)
        return cls(tuple(p.name for p in named), sum(p.default is p.empty for p in named), rest)

    def names(self, size: int) -> tuple[str, ...]:
        """For a start of so many values."""
        if size > MAX_PARAMETERS:
            raise ValueError(
                f"start has {size:,} values on its last axis, but a curve may have at most "
                f"{MAX_PARAMETERS} parameters; start is (..., p)"
            )
        if size < max(self.required, 1) or (size > len(self.named) and self.rest is None):
            raise ValueError(
                f"start has {size} values on its last axis, but after x the model takes "
                f"({', '.join(self.named)}); it is called as model(x, *start)"
            )
        return (*self.named[:size], *(f"{self.rest}{j}" for j in range(size - len(self.named))))


class Form(NamedTuple):
    """All that a result needs to know of the function."""

    curve: Curve
    axis: int | None  # of the predictors
    obstacle: str | None = None  # why it could not be traced


def trace(
    model: Callable[..., Any], axis: int | None, predictors: int, size: int
) -> tuple[Form, list[Array]] | str:
    """The function as an expression, and the constants that it reads; or else the obstacle.

    Every call traces afresh: nothing tells when a function's closure or globals have changed.
    """

    def call(x: Sequence[Any], parameters: Sequence[Any]) -> Any:
        return model(x[0] if axis is None else Bundle(x, axis), *parameters)

    obstacle = None
    for through_jax in (False, True)[: 1 + (sys.modules.get("jax") is not None)]:
        tape = Tape()
        x = [tape.add_node(Node("x", leaf=j)) for j in range(predictors)]
        parameters = [tape.add_node(Node("parameters", leaf=j)) for j in range(size)]
        try:
            if through_jax:
                from fastreg.inputs.curves.jaxprs import record

                result = record(tape, call, x, parameters)
            else:
                result = call(x, parameters)
            expression, constants = tape.expression(result, size)
        except UntraceableError as error:
            obstacle = str(error)
        except Exception:  # if it is the function's own, it comes again on true data
            continue
        else:
            return Form(expression, axis), constants
    return obstacle or "it needs true arrays or numbers"


def black_box(
    model: Callable[..., Any], axis: int | None, xp: Namespace, x: np.ndarray, start: np.ndarray
) -> BlackBox:
    """Calls the function once, on one fit's `x` (rows, k) and `start`: its errors surface here.

    It is given NumPy arrays, or those of the data's library `xp` if it takes no others.
    """
    function = _OnNumbers(model, axis, None)
    with np.errstate(all="ignore"):
        try:
            values = function.at(x, start)
        except TypeError:
            if xp is np or xp.__name__.startswith("jax"):
                raise
            function = _OnNumbers(model, axis, xp.asarray)
            values = function.at(x, start)
    return BlackBox(function, len(start), _ROUNDING[4 if values.dtype == np.float32 else 8])


@dataclass(frozen=True, eq=False)
class _OnNumbers:
    model: Callable[..., Any]
    axis: int | None
    convert: Callable[[Any], Array] | None

    def __call__(self, x: np.ndarray, points: np.ndarray) -> np.ndarray:
        values = np.empty((len(points), len(x)))
        for i, parameters in enumerate(points):
            values[i] = self.at(x, parameters)
        return values

    def at(self, x: np.ndarray, parameters: np.ndarray) -> np.ndarray:
        arguments = [as_called(x, self.axis).copy(), *parameters]  # it may write to its x
        result = self.model(*(map(self.convert, arguments) if self.convert else arguments))
        values = result if type(result) is np.ndarray else to_host(result)
        if values.dtype.kind not in "biuf":
            kind = values.dtype if values.dtype.kind == "c" else type(result).__name__
            raise TypeError(f"model must return real numbers, not {kind}")
        if values.shape != x.shape[:1]:
            raise ValueError(
                f"model must return a value for each row, shape {x.shape[:1]}, but for an x of "
                f"shape {arguments[0].shape} it returned {values.shape}; several predictors go "
                "in a tuple, x=(x1, x2), and the model takes them as x[0] and x[1]"
            )
        return values
