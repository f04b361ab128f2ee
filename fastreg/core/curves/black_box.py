"""A curve that can only be called: one fit at a time on the host, with finite differences."""

import math
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, is_traced, to_host

_SMALLEST_SCALE = 1e-3  # of a parameter, relative to its start
_one_caller = threading.RLock()  # a user's function need not be safe in threads


class BlackBox:
    """`function(x, parameters)` maps one fit's NumPy arrays, (rows, k) and (p,), to (rows,).

    It sees all the rows that have an x, since it may combine them.
    """

    is_exact = False

    def __init__(self, function: Callable[..., np.ndarray], size: int, rounding: float) -> None:
        self.function, self.rounding, self.linear = function, rounding, (False,) * size

    def linearise(
        self, xp: Namespace, x: Array, parameters: Array, given: Mapping[str, Array], slopes: bool
    ) -> tuple[Array, Array | None]:
        arrays = {**given, "x": x, "parameters": parameters}
        leading = np.broadcast_shapes(*(tuple(array.shape[:-1]) for array in arrays.values()))
        shape = (*leading, 1 + slopes * len(self.linear))
        if any(map(is_traced, arrays.values())):
            jax, dtype = sys.modules["jax"], parameters.dtype
            call = partial(self._on_host, shape[-1], dtype)
            result = jax.ShapeDtypeStruct(shape, dtype)
            both = jax.pure_callback(call, result, arrays, vmap_method="broadcast_all")
        else:
            both = beside(xp, self._on_host(shape[-1], np.float64, arrays), parameters)
            both = xp.astype(both, parameters.dtype, copy=False)
        return both[..., :1], both[..., 1:] if slopes else None

    def _on_host(self, width: int, dtype: Any, arrays: Mapping[str, Array]) -> np.ndarray:
        host = {name: to_host(array).astype(np.float64) for name, array in arrays.items()}
        leading = np.broadcast_shapes(*(array.shape[:-1] for array in host.values()))
        is_one_fit = host["parameters"].shape[-2] == 1
        host = {name: np.broadcast_to(a, (*leading, a.shape[-1])) for name, a in host.items()}
        usable: Array = ~np.isnan(host["x"]).any(axis=-1) & np.isfinite(host["parameters"]).all(
            axis=-1
        )
        both = np.full((*leading, width), math.nan, dtype)
        with _one_caller, np.errstate(all="ignore"):
            for index in np.ndindex(leading[:-1]):
                rows = np.flatnonzero(usable[index])
                for own in [rows] if is_one_fit else _by_fit(rows, host["parameters"][index]):
                    if len(own):
                        fit = {name: array[index][own[0]] for name, array in host.items()}
                        both[index][own] = self._one_fit(host["x"][index][own], fit, width > 1)
        return both

    def _one_fit(self, x: np.ndarray, fit: Mapping[str, np.ndarray], slopes: bool) -> np.ndarray:
        point = fit["parameters"]
        columns = [self.function(x, point)]
        if slopes:
            typical = _SMALLEST_SCALE * np.where(fit["start"] == 0.0, 1.0, np.abs(fit["start"]))
            step = self.rounding ** (1 / 3) / 4 * np.maximum(np.abs(point), typical)
            below = np.maximum(point - step, fit.get("lower", -math.inf))
            above = np.minimum(point + step, fit.get("upper", math.inf))
            for moved, span in zip(np.eye(len(point), dtype=bool), above - below, strict=True):
                low, high = (self.function(x, np.where(moved, e, point)) for e in (below, above))
                columns.append((high - low) / span)
        return np.stack(columns, axis=-1)


def _by_fit(rows: Any, parameters: np.ndarray) -> Iterator[np.ndarray]:
    """The rows that share their parameters, in order."""
    _, owner, counts = np.unique(parameters[rows], axis=0, return_inverse=True, return_counts=True)
    return iter(np.split(rows[np.argsort(owner.ravel(), kind="stable")], np.cumsum(counts)[:-1]))
