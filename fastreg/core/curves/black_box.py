"""A curve that can only be called, on the host."""

import math
import sys
import threading
from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, is_traced, to_host
from fastreg.core.curves.differences import Differences

_FEWEST_FITS, _MOST_FITS, _MOST_ROWS = 4, 512, 1 << 15  # in a call for several fits
_one_caller = threading.RLock()  # a user's function need not be safe in threads


class Function(Protocol):
    """Maps x (fits, rows, k) and points (fits, p) to values (fits, rows), all NumPy arrays."""

    def singly(self, x: np.ndarray, points: np.ndarray) -> np.ndarray:
        """By a call for each fit."""

    def at_once(self, x: np.ndarray, points: np.ndarray) -> np.ndarray | None:
        """By one call, if that gives an array of the right shape. Its values may be wrong."""


class BlackBox:
    """The function sees all of a fit's rows that have an x, since it may combine them.

    Values always come from a call for that fit alone. Finite differences come from calls for many
    fits at once, for as long as such a call reproduces every one of those values.
    """

    is_exact = is_differentiable = False
    may_kink = True

    def __init__(self, function: Function, size: int, rounding: float) -> None:
        self.function, self.rounding = function, rounding
        self.linear = self.amplitudes = (False,) * size
        self._broadcasts = True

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
        host = {name: np.asarray(to_host(array), np.float64) for name, array in arrays.items()}
        leading = np.broadcast_shapes(*(array.shape[:-1] for array in host.values()))
        blocks = _blocks(host["x"], host["parameters"], leading)
        host = {name: np.broadcast_to(a, (*leading, a.shape[-1])) for name, a in host.items()}
        every_x = host.pop("x")
        every_x = every_x.reshape(-1, every_x.shape[-1])
        results = np.full((width, len(every_x)), math.nan, dtype)
        with _one_caller, np.errstate(all="ignore"):
            for rows in blocks:
                first = np.unravel_index(rows[:, 0], leading)
                own = {name: array[first] for name, array in host.items()}
                x, points = every_x.take(rows, axis=0), own.pop("parameters")
                results[0][rows] = values = self.function.singly(x, points)
                if width > 1:
                    self._check_broadcasting(x, points, values)
                    differences = Differences(self._values, self.rounding, x, points, values, **own)
                    for j, column in enumerate(results[1:]):
                        column[rows] = differences.slopes(j)
        return results.T.reshape(*leading, width)

    def _check_broadcasting(self, x: np.ndarray, points: np.ndarray, values: np.ndarray) -> None:
        found = self._values(x, points) if self._is_joint(points) else values
        slack = self.rounding * np.abs(values).max(axis=-1, keepdims=True)
        agrees = (np.abs(found - values) <= slack) | ~np.isfinite(slack)
        self._broadcasts &= bool(agrees.all())

    def _is_joint(self, points: np.ndarray) -> bool:
        return self._broadcasts and len(points) >= _FEWEST_FITS

    def _values(self, x: np.ndarray, points: np.ndarray) -> np.ndarray:
        if self._is_joint(points):
            if (values := self.function.at_once(x, points)) is not None:
                return values
            self._broadcasts = False
        return self.function.singly(x, points)


def _blocks(x: np.ndarray, points: np.ndarray, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Flat indices (fits, rows) of the usable rows, for a few fits of one length at a time."""
    usable = ~np.isnan(x).any(axis=-1) & np.isfinite(points).all(axis=-1)
    rows = np.flatnonzero(np.broadcast_to(usable, shape))
    owners = rows // max(shape[-1], 1)
    if points.shape[-2] > 1:  # a prediction by group: rows with one point make up one fit
        own = np.broadcast_to(points, (*shape, points.shape[-1]))[np.unravel_index(rows, shape)]
        owners = np.unique(np.column_stack([owners, own]), axis=0, return_inverse=True)[1].ravel()
        rows = rows[np.argsort(owners, kind="stable")]
    lengths = np.bincount(owners)
    starts = np.cumsum(lengths) - lengths
    for length in np.unique(lengths[lengths > 0]):
        firsts, size = starts[lengths == length], np.clip(_MOST_ROWS // length, 1, _MOST_FITS)
        for part in np.array_split(firsts, math.ceil(len(firsts) / size)):
            yield rows[part[:, None] + np.arange(length)]
