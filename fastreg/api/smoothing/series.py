"""Sorted series, and running steps on runs of their rows."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from array_api_compat import is_jax_array

from fastreg import engines
from fastreg.core.arrays import Array, Namespace, is_traced, join, to_host
from fastreg.core.precision import Precision
from fastreg.core.seams import Plan, Ranges, Rows, Stage, State, Step
from fastreg.engines import ordering


@dataclass(frozen=True)
class Runner:
    """The engine that a call asks for. Results stay in the working precision."""

    xp: Namespace
    precision: Precision
    portable: bool
    device: str | None
    fits: int  # in the whole call

    @property
    def on_host(self) -> bool:
        return self.xp is np and self.device is None

    def portion(self, size: int) -> int:
        """How much to take at once, if `size` suits a cache. Elsewhere, operations cost more."""
        return size if self.on_host else 16 * size

    def plan(
        self,
        stages: tuple[Stage, ...],
        results: tuple[str, ...],
        rows: Rows,
        given: State,
        width: int,
        runs: int = 1,
    ) -> dict[str, Array]:
        plan = Plan(stages, results, self.precision, width, runs=runs).unrounded()
        return engines.run(self.xp, plan, rows, given, portable=self.portable, device=self.device)

    def on_runs(
        self,
        step: Step,
        results: tuple[str, ...],
        table: Array,
        runs: Runs,
        given: State,
    ) -> dict[str, Array]:
        """Run a step on runs (series, ...) of the rows of a table (series, rows, width)."""
        start, length = (a if is_jax_array(a) else to_host(a) for a in runs)
        table = table[(slice(None), *[None] * (start.ndim - 1), ...)]
        rows = Rows({"table": (table,)}, Ranges(start, length))
        return self.plan((Stage((step,)),), results, rows, given, width=4)


class Runs(NamedTuple):
    start: Array
    length: Array


@dataclass(frozen=True)
class Series:
    """Arrays (series, rows), in order of x. Unused rows come last, at infinity, with zeros."""

    run: Runner
    x: Array
    y: Array
    weight: Array | None  # None if all rows are used, and weigh 1
    count: Array  # of the rows used, as integers (series, 1)

    @property
    def xp(self) -> Namespace:
        return self.run.xp

    @property
    def nobs(self) -> Array:
        return self.xp.astype(self.count, self.x.dtype)

    def below(self, keys: Array, values: Array, *, inclusive: bool = False) -> Array:
        """How many of each series' sorted keys lie below each value."""
        portable = self.run.portable
        return ordering.count_below(self.xp, keys, values, inclusive=inclusive, portable=portable)

    def pick(self, values: Array, index: Array) -> Array:
        """Each series' values at these positions, or at the nearest that it has."""
        return ordering.pick(self.xp, values, self.xp.clip(index, 0, values.shape[1] - 1))

    def nearest(self, targets: Array) -> Array:
        """The x that is closest to each target."""
        after = self.below(self.x, targets)
        left, right = self.pick(self.x, after - 1), self.pick(self.x, after)
        return self.xp.where(targets - left <= right - targets, left, right)

    def positions(self, count: int) -> Array:
        return ordering.positions(self.xp, count, self.x)[None, :]

    def weighted(self, values: Array) -> Array:
        """Values times the weights, and zero on unused rows."""
        if self.weight is None:
            return values
        return self.xp.where(self.weight > 0.0, values * self.weight, 0.0)

    def used(self, values: Array, otherwise: float = 0.0) -> Array:
        return (
            values if self.weight is None else self.xp.where(self.weight > 0.0, values, otherwise)
        )

    def total(self, values: Array) -> Array:
        """The sum over the rows used, (series, 1)."""
        return self.xp.sum(self.used(values), axis=-1, keepdims=True)

    def extent(self) -> tuple[Array, Array]:
        """The first and the last x, or zeros if there is none."""
        if self.weight is None:
            return self.x[:, :1], self.x[:, -1:]
        ends = self.x[:, :1], self.pick(self.x, self.count - 1)
        low, high = (self.xp.where(self.count > 0, end, 0.0) for end in ends)
        return low, high

    def ranks(self, values: Array) -> Array:
        """For sorted values, how many distinct ones are smaller. Unused rows get infinity."""
        xp = self.xp
        steps = xp.astype(values[:, 1:] != values[:, :-1], values.dtype)
        ranks = xp.cumulative_sum(join(xp, [xp.zeros_like(values[:, :1]), steps]), axis=-1)
        return self.used(ranks, math.inf)

    def table(self, *columns: Array | None) -> Array:
        return self.xp.stack([column for column in columns if column is not None], axis=-1)

    def select(self, choose: Callable[[Array], Array]) -> Series:
        """The series that `choose` takes from each array, along its first axis."""
        weight = None if self.weight is None else choose(self.weight)
        return Series(self.run, choose(self.x), choose(self.y), weight, choose(self.count))


class Curve(NamedTuple):
    """A smooth at some points, each field (series, points)."""

    value: Array
    variance: Array  # over sigma²
    leverage: Array = None  # where the points are the series' own rows


class Smoothed(NamedTuple):
    own: Curve
    new: Curve | None  # at the new points, if there are any
    setting: Array = None  # the bandwidth or the penalty, (series, 1)
    trust: Array = None  # the rows' robustness weights, which also weigh their shares in sigma²
    shrinkage: float = 1.0  # by which those make sigma² fall short


type Smoother = Callable[..., Smoothed]
"""Takes series, any given setting (series, 1), any new points (series, points), and options."""


def nearest_to_zero(xp: Namespace, low: Array, high: Array) -> Array:
    """The offset of values in this range. Taking it off costs none of them any digits."""
    return xp.minimum(xp.clip(low, min=0.0), high)


def may_hold(xp: Namespace, condition: Array) -> bool:
    """Whether any entry is true or, under a JAX trace, might be."""
    somewhere = xp.any(condition)
    return is_traced(somewhere) or bool(somewhere)
