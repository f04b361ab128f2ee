"""From the user's function to a `Curve`."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_jax_array, is_jax_namespace

from fastreg.core.arrays import Array, is_traced, join, to_host
from fastreg.core.curves import Curve
from fastreg.core.curves.black_box import BlackBox
from fastreg.core.curves.expression import Expression, Node
from fastreg.core.seams import State
from fastreg.inputs.curves.predictors import FIRST, Bundle, as_called
from fastreg.inputs.curves.recording import Tape, UntraceableError
from fastreg.inputs.problem import Problem

_ROUNDING = {8: 2e-14, 4: 5e-7}  # of a function's values, by their size in bytes


class Form(NamedTuple):
    """All that a result needs to know of the function."""

    curve: Curve
    axis: int | None  # of the predictors
    obstacle: str | None = None  # why it could not be traced


class Traced(NamedTuple):
    expression: Expression | None
    constants: Sequence[Array] = ()
    obstacle: str | None = None


def trace(model: Callable[..., Any], axis: int | None, predictors: int, size: int) -> Traced:
    """Every call traces afresh: nothing tells when a function's closure or globals have changed."""

    def call(x: Sequence[Any], parameters: Sequence[Any]) -> Any:
        return model(x[0] if axis is None else Bundle(x, axis), *parameters)

    obstacle = "it needs true arrays"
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
            traced = Traced(*tape.expression(result, size))
        except UntraceableError as error:
            obstacle = str(error)
        except Exception:  # if it is the function's own, it comes again on true data
            continue
        else:  # a function that has caught a refusal may have taken another path
            return Traced(None, obstacle=tape.refusal) if tape.refusal else traced
    return Traced(None, obstacle=obstacle)


def black_box(
    model: Callable[..., Any], axis: int | None, problem: Problem, given: State
) -> BlackBox:
    """Calls the function once, on the first fit, so that its errors surface even under a trace.

    It is given NumPy arrays, or those of the data's library if it takes no others.
    """
    xp, (x, start) = problem.library.xp, _first_fit(problem, given)
    function, arguments = _OnNumbers(model, axis, None), (as_called(x, axis).copy(), *start)
    with np.errstate(all="ignore"):
        try:
            values = function.call(arguments, x.shape[:1])
        except TypeError:
            if xp is np or is_jax_namespace(xp):
                raise
            function = _OnNumbers(model, axis, xp.asarray)
            values = function.call(arguments, x.shape[:1])
    box = BlackBox(function, len(start), _ROUNDING[4 if values.dtype == np.float32 else 8])
    is_staged = any(map(is_traced, [values, *problem.rows.blocks, *given.values()]))
    if not (is_staged and is_jax_array(values)):
        return box
    from fastreg.core.curves.staged import Staged

    closed = sys.modules["jax"].make_jaxpr(lambda *arrays: function.native(*arrays))(x, start)
    if xp is np or any(map(is_traced, closed.consts)):
        raise TypeError(
            "under a JAX transformation, a model that is not elementwise arithmetic needs JAX "
            "arrays as data, and must not close over a traced value; pass that as a predictor"
        )
    return Staged(box, function.native)


def _first_fit(problem: Problem, given: State) -> tuple[np.ndarray, np.ndarray]:
    """Its x and its start, on the host. Plausible numbers stand in for those that are not known."""

    def first(array: Array, axes: int) -> np.ndarray:
        if is_traced(array) or not math.prod(array.shape):
            return np.full(array.shape[-axes:], math.nan)
        return to_host(array[(*[0] * (array.ndim - axes), ...)]).astype(np.float64)

    x = join(np, [first(block, 2) for block in problem.rows.columns["x"]])
    if (runs := problem.layout.runs) is not None and len(runs.length):
        rows = runs.start[0] + np.arange(runs.length[0])
        x = x[rows if runs.order is None else runs.order[rows]]
    usable = x[~np.isnan(x).any(axis=-1)]
    start = np.nan_to_num(first(given["start"], 1), nan=1.0)
    if "lower" in given:
        start = np.fmin(np.fmax(start, first(given["lower"], 1)), first(given["upper"], 1))
    return usable if len(usable) else np.linspace(1, 2, x.size).reshape(x.shape), start


@dataclass(frozen=True, eq=False)
class _OnNumbers:
    """The user's function as a black box calls it."""

    model: Callable[..., Any]
    axis: int | None
    convert: Callable[[Any], Array] | None

    def singly(self, x: np.ndarray, points: np.ndarray) -> np.ndarray:
        values, own = np.empty(x.shape[:-1]), as_called(x, self.axis).copy()  # it may write to x
        for i, arguments in enumerate(zip(own, *points.T, strict=True)):
            values[i] = self.call(arguments, values.shape[1:])
        return values

    def at_once(self, x: np.ndarray, points: np.ndarray) -> np.ndarray | None:
        own = np.moveaxis(x, -1, 0) if self.axis == FIRST else as_called(x, self.axis)
        with suppress(Exception):  # if it is the function's own, it comes again for a single fit
            values = self.model(own.copy(), *points.T[..., None].copy())
            if type(values) is np.ndarray and values.shape == x.shape[:-1]:
                return values.astype(np.float64, casting="safe", copy=True)
        return None

    def native(self, x: Array, parameters: Array) -> Array:
        return self.model(as_called(x, self.axis), *parameters)

    def call(self, arguments: Sequence[Any], shape: tuple[int, ...]) -> Array:
        result = self.model(*(map(self.convert, arguments) if self.convert else arguments))
        values = result if type(result) is np.ndarray or is_jax_array(result) else to_host(result)
        if values.dtype.kind not in "biuf":
            kind = values.dtype if values.dtype.kind == "c" else type(result).__name__
            raise TypeError(f"model must return real numbers, not {kind}")
        if values.shape != shape:
            raise ValueError(
                f"model must return a value for each row, shape {shape}, but for an x of "
                f"shape {arguments[0].shape} it returned {values.shape}; several predictors go "
                "in a tuple, x=(x1, x2), and the model takes them as x[0] and x[1]"
            )
        return values
