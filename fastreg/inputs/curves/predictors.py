"""Several predictors: which axis of `x` holds them, and how the user's function takes them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from fastreg.core.arrays import Array, namespace_of
from fastreg.inputs.curves.recording import UntraceableError
from fastreg.inputs.curves.signature import Signature
from fastreg.inputs.frames import series
from fastreg.inputs.libraries import NUMPY, library_of, without_mask
from fastreg.inputs.options import Options
from fastreg.inputs.problem import Problem, prepare

FIRST, LAST = -2, -1
"""One fit's x is (k, n), as for SciPy, or (n, k), as for `ols`. A single predictor has no axis."""


@dataclass(frozen=True)
class Bundle:
    """Stands in for an x of several predictors, and lets a function pick them out."""

    columns: Sequence[Any]
    axis: int

    def __getitem__(self, key: Any) -> Any:
        parts = key if isinstance(key, tuple) else (key,)
        *rest, index = parts if self.axis == LAST else parts[::-1]
        is_whole = all(part is Ellipsis or part == slice(None) for part in rest)
        if not isinstance(index, int) or not is_whole or (self.axis == LAST and not rest):
            raise UntraceableError("it indexes the rows of x")
        return self.columns[index]

    def __iter__(self) -> Iterator[Any]:
        if self.axis == LAST:
            raise UntraceableError("it loops over the rows of x")
        return iter(self.columns)

    @property
    def T(self) -> Bundle:
        return Bundle(self.columns, FIRST if self.axis == LAST else LAST)


class _Probe:
    """An x that stops a function at its first use, and notes any axis that it picks along."""

    axis: int | None = None

    def __getitem__(self, key: Any) -> NoReturn:
        parts = key if isinstance(key, tuple) else (key,)
        self._stop(FIRST if type(parts[0]) is int else LAST if type(parts[-1]) is int else None)

    @property
    def T(self) -> NoReturn:
        self._stop(LAST)

    def _stop(self, axis: int | None) -> NoReturn:
        self.axis = axis
        raise UntraceableError


def indexed_axis(model: Callable[..., Any], signature: Signature, start: Any) -> int | None:
    """The axis along which the function begins to take x apart, if it does."""
    probe = _Probe()
    with suppress(Exception), np.errstate(all="ignore"):  # a true error comes again, on true data
        model(probe, *np.ones(signature.likely_size(start)))
    return probe.axis


def prepare_curve(
    x: Any, y: Any, options: Options, indexed: Callable[[], int | None]
) -> tuple[Problem, int | None]:
    """The problem, and the axis along which the model takes the predictors."""
    if isinstance(x, str) or series.is_frame(x):
        problem = prepare(x, y, options)
        if not (count := problem.rows.widths["x"]):
            raise ValueError("curve_fit needs a predictor, as in 'y ~ x'")
        return problem, LAST if indexed() == LAST else FIRST if count > 1 else None
    if _is_several(x):
        return prepare(as_matrix(x, None), y, options), indexed() or FIRST

    # An array holds several predictors if its shape says so, or else if the model indexes it.
    own, of_y = _shape("x", x), (len(y),) if series.is_frame(y) else _shape("y", y)
    axis = None if len(own) < 2 or own == of_y else indexed()
    if len(own) > 1 and own[-2:-1] == of_y[-1:] and (own[-1:] != of_y[-1:] or axis == LAST):
        return prepare(x, y, options), LAST if own[-1] > 1 or axis == LAST else None
    if axis == FIRST and own[-2] > 1:
        return prepare(as_matrix(x, FIRST), y, options), FIRST
    return prepare(x, y, options, one_predictor=True), None


def _shape(name: str, value: Any) -> tuple[int, ...]:
    if value is None:
        raise TypeError(f"{name} must be an array, not None")
    return tuple((value if hasattr(value, "shape") else NUMPY.numbers(name, value)).shape)


def _is_several(x: Any) -> bool:
    return isinstance(x, tuple) and any(np.ndim(part) for part in x)


def as_matrix(x: Any, axis: int | None) -> Array:
    """(..., n, k), from a tuple of predictors or an array that has them along `axis`."""
    if not _is_several(x):
        x = library_of({"x": x}).numbers("x", x)
        return namespace_of(x).moveaxis(x, FIRST, LAST) if axis == FIRST and x.ndim > 1 else x
    library = library_of({f"x[{j}]": part for j, part in enumerate(x)})
    xp, parts = library.xp, [without_mask(library.numbers("x", part)) for part in x]
    shapes = [tuple(part.shape) for part in parts]
    try:
        shape = np.broadcast_shapes(*shapes)
    except ValueError:
        raise ValueError(f"the predictors in x must broadcast, but have shapes {shapes}") from None
    return xp.stack([xp.broadcast_to(part, shape) for part in parts], axis=-1)


def as_called(x: Array, axis: int | None) -> Array:
    """From (..., n, k) back to the form that the user's functions take."""
    return x[..., 0] if axis is None else x.mT if axis == FIRST else x
