# mypy: allow-untyped-calls
"""Record a function written with `jax.numpy`, which takes no values but JAX's own."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Literal

from fastreg.inputs.curves.recording import Tape, UntraceableError, Value

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_SPECIAL: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": lambda t, params, x, *_: x,
    "convert_element_type": lambda t, params, x: t.lift(x).astype(params["new_dtype"]),
    "integer_pow": lambda t, params, x: x ** params["y"],
    "select_n": lambda t, params, condition, no, yes: t.where(condition, yes, no),
    "max": lambda t, params, a, b: t.maximum(a, b),
    "min": lambda t, params, a, b: t.minimum(a, b),
    "clamp": lambda t, params, low, x, high: t.clip(x, low, high),
    "is_finite": lambda t, params, x: t.isfinite(x),
}


def record(
    tape: Tape, function: Callable[..., Any], x: list[Value], parameters: list[Value]
) -> Any:
    """`function(x, parameters)`, by way of its jaxpr.

    The number of rows is a symbol, so that no use of it can pass for a constant. JAX caches
    jaxprs by function, so this one must be new.
    """
    with jax.enable_x64(True):  # or the function's constants would be rounded
        column = jax.ShapeDtypeStruct(jax.export.symbolic_shape("rows"), np.float64)
        scalar = jax.ShapeDtypeStruct((), np.float64)
        closed = jax.make_jaxpr(function)([column] * len(x), [scalar] * len(parameters))
        if [result.shape for result in closed.out_avals] not in ([()], [column.shape]):
            raise UntraceableError("it does not give one value for each row")
        with jax.ensure_compile_time_eval():
            return _evaluate(tape, closed, [*x, *parameters])[0]


def _evaluate(tape: Tape, closed: Any, arguments: Sequence[Any]) -> list[Any]:
    jaxpr = closed.jaxpr
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*closed.consts, *arguments], strict=True))

    def read(variables: Sequence[Any]) -> list[Any]:
        return [v.val if isinstance(v, Literal) else values[v] for v in variables]

    for equation in jaxpr.eqns:
        name, params, inputs = equation.primitive.name, equation.params, read(equation.invars)
        shapes = [variable.aval.shape for variable in equation.outvars]
        spans_rows = any(jax.export.is_symbolic_dim(size) for shape in shapes for size in shape)
        if name in _CALLS:
            results = _evaluate(tape, params[_CALLS[name]], inputs)
        elif not spans_rows and inputs and not any(isinstance(value, Value) for value in inputs):
            results = jax.tree.leaves(equation.primitive.bind(*inputs, **params))
        elif any(len(shape) != spans_rows for shape in shapes) or not inputs:
            raise UntraceableError("it makes an array of its arguments")
        elif name in _SPECIAL:
            results = [tape.lift(_SPECIAL[name](tape, params, *inputs))]
        else:
            results = [tape.call(name, *inputs)]
        values |= zip(equation.outvars, results, strict=True)
    return read(jaxpr.outvars)
