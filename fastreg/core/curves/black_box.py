"""A curve that can only be called: one fit at a time on the host, with finite differences."""

import math
import sys
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, is_traced, to_host

_SMALLEST_SCALE = 1e-3  # of a parameter, relative to its start
_one_caller = threading.RLock()  # a user's function need not be safe in threads


class BlackBox:
    """`function(x, points)` maps one fit's NumPy arrays, (rows, k) and (m, p), to (m, rows).

    It sees all the rows that have an x, since it may combine them.
    """

    is_exact = is_differentiable = False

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
        x, point = host["x"], host["parameters"]
        leading = np.broadcast_shapes(*(array.shape[:-1] for array in host.values()))
        usable = np.broadcast_to(~np.isnan(x).any(-1) & np.isfinite(point).all(-1), leading)
        with _one_caller, np.errstate(all="ignore"):
            points, spans = self._stencil(host) if width > 1 else (point[..., None, :], None)
            values = np.full((*leading, points.shape[-2]), math.nan)
            x = np.broadcast_to(x, (*leading, x.shape[-1]))
            points = np.broadcast_to(points, (*leading[:-1], *points.shape[-3:]))
            for fit in np.ndindex(leading[:-1]):
                for rows, own in _by_parameters(np.flatnonzero(usable[fit]), points[fit]):
                    values[fit][rows] = self.function(x[fit][rows], own).T
            if spans is not None:
                slopes = (values[..., width:] - values[..., 1:width]) / spans
                values = np.concat([values[..., :1], slopes], axis=-1)
        return values.astype(dtype, copy=False)

    def _stencil(self, host: Mapping[str, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """The point, then one below it and one above in each parameter; and how far apart."""
        point, start = host["parameters"], host["start"]
        typical = _SMALLEST_SCALE * np.where(start == 0.0, 1.0, np.abs(start))
        step = self.rounding ** (1 / 3) / 4 * np.maximum(np.abs(point), typical)
        below = np.maximum(point - step, host.get("lower", -math.inf))
        above = np.minimum(point + step, host.get("upper", math.inf))
        moved, centre = np.eye(len(self.linear), dtype=bool), point[..., None, :]
        sides = [np.where(moved, end[..., None, :], centre) for end in (below, above)]
        return np.concat([centre, *sides], axis=-2), above - below


def _by_parameters(rows: np.ndarray, points: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """The rows that share their points, in order, and those. In a prediction, each row has some."""
    if not len(rows) or len(points) == 1:
        return [(rows, points[0])] if len(rows) else []
    _, owner, counts = np.unique(points[rows, 0], axis=0, return_inverse=True, return_counts=True)
    groups = np.split(rows[np.argsort(owner.ravel(), kind="stable")], np.cumsum(counts)[:-1])
    return [(own, points[own[0]]) for own in groups]
