"""Levenberg and Marquardt's search, at one pass over the rows for each trial.

A trial that fails is not solved again with more damping, as is usual. Its step is shortened, and
the damping rises for the next one. So a fit keeps no matrix from one pass to the next.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, diagonal_matrix, join, nonzero
from fastreg.core.cholesky import kept_columns
from fastreg.core.seams import Data, Products, State
from fastreg.core.status import Status
from fastreg.core.wide import WideNamespace, rounded, widen
from fastreg.models.curves.linearised import CurveStep, jacobian_norms, newton, without
from fastreg.models.iteration import Advance, Iteration, Working, begin

_FIRST_DAMPING, _SLIGHT_DAMPING = 1e-3, 1e-6
_MEMORY = 0.7  # how much of its past scale a parameter keeps at each step
_DWARFED = 0.2  # the share of y's squares that a start must account for

_COLLAPSE = 0.03
"""A trial fails if a parameter keeps less than this share of its effect, relative to the residuals.
A lower RSS may well lie that way, but on a plateau from which no derivative leads back."""

_NEAR = 1e-5  # of a step's effect to the residuals, below which the rate of convergence is steady


class Memory(NamedTuple):
    """All that a search carries from pass to pass. Each field is (..., p), or else (..., 1)."""

    point: Array  # the best so far
    step: Array  # from there to the next trial
    scale: Array  # of each parameter's effect
    rss: Array
    blur: Array  # how far rounding may have moved the RSS
    decrement: Array  # what an undamped step would gain
    damping: Array
    promise: Array  # what this step should gain
    cuts: Array  # how often it has been shortened

    @classmethod
    def at(cls, xp: Namespace, point: Array, damping: float) -> Memory:
        """Of a search whose first trial is `point`."""
        zeros = xp.zeros_like(point)
        numbers = math.inf, 0.0, math.inf, damping, 1.0, 0.0
        return cls(point, zeros, zeros, *(xp.full_like(point[..., :1], n) for n in numbers))

    @classmethod
    def recall(cls, state: State) -> Memory:
        packed, numbers = state["search"], len(cls._fields) - 3
        size = (packed.shape[-1] - numbers) // 3
        ends = accumulate([0] + [size] * 3 + [1] * numbers)
        return cls(*(packed[..., first:end] for first, end in pairwise(ends)))

    def to_state(self, xp: Namespace) -> dict[str, Array]:
        return {"search": join(xp, self)}


@dataclass(frozen=True)
class Begin(CurveStep):
    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        memory = Memory.at(xp, self.clipped(xp, state, state["start"]), _FIRST_DAMPING)
        rss = memory.rss[..., 0]
        return memory.to_state(xp) | begin(xp, rss > 0.0, rss)


@dataclass(frozen=True)
class Resume(CurveStep):
    """Begins the wide search where the plain one has ended."""

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        memory = Memory.at(xp, Memory.recall(state).point, 0.0)
        ending = xp.full_like(state["ending"], float(Status.NOT_CONVERGED))
        return memory.to_state(xp) | {"ending": ending, "active": state["widen"]}


def trial_of(xp: Namespace, step: CurveStep, state: State) -> Array:
    memory = Memory.recall(state)
    return step.clipped(xp, state, memory.point + memory.step)


@dataclass(frozen=True)
class Search(CurveStep, Iteration):
    """Judges the trial, and sets the next one."""

    def working(self, xp: Namespace, data: Data, state: State) -> Working:
        seen, jacobian, residual = self.linearise(xp, data, state, trial_of(xp, self, state))
        y = seen.masked(xp, seen.y)
        if self.wide:
            jacobian, y = widen(xp, jacobian), widen(xp, y)
        return Working(jacobian, residual, seen.weight, {"squares": Products(seen.weighted(y), y)})

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        return super().row(WideNamespace(xp), data, state)

    def advance(self, xp: Namespace, sums: State, state: State) -> Advance:
        xp, gram, old = WideNamespace(xp), sums["gram"], Memory.recall(state)
        trial, norms = trial_of(xp, self, state), jacobian_norms(xp, gram)
        rss = rounded(gram[..., -1, -1:])
        squares = rounded(sums["squares"])[..., 0]
        floor = self.rounding(xp, squares[..., 0], trial, norms)[..., None]
        finite = xp.isfinite(rss + floor)
        gram = without(xp, gram, self.pressed(xp, state, trial, gram))
        undamped = newton(xp, gram, norms * self.resolution)
        decrement = undamped.decrement[..., None]

        # Where the RSS can no longer show progress, the decrement still does.
        gain, is_whole = old.rss - rss, old.cuts == 0.0
        is_blind = is_whole & (gain >= -old.blur)
        is_better = (gain > old.blur) | (is_blind & (decrement < 1.001 * old.decrement))
        remembered = old.scale * xp.sqrt(rss / old.rss)
        collapses = xp.any(norms < _COLLAPSE * remembered, axis=-1)[..., None]
        accepted, is_first = finite & is_better & ~collapses, old.rss == math.inf

        # Nielsen's rule: the damping follows how much of its promise the step has kept.
        kept = xp.where(gain > old.blur, 2.0 * gain / old.promise - 1.0, 1.0)
        change = xp.maximum(1.0 - kept * kept * kept, xp.full_like(kept, 0.1))
        damping = old.damping * xp.where(is_whole & ~is_first, change, 1.0)
        damping = xp.maximum(damping, xp.full_like(damping, self.resolution**2))
        scale = xp.maximum(norms, _MEMORY * remembered)
        # With little damping, rounding errors would drive a parameter that others explain.
        held = ~kept_columns(xp, undamped.factor) & (damping < _SLIGHT_DAMPING)
        if any(self.curve.amplitudes):
            # A start far smaller than y would throw its shape far off, so it first only grows.
            is_dwarfed = is_first & (xp.abs(rss - squares) < _DWARFED * squares)
            held = held | (is_dwarfed & beside(xp, ~np.array(self.curve.amplitudes), norms))
        step, promise = _damped(xp, without(xp, gram, held), damping * scale * scale)
        blur, none = 4.0 * floor * xp.sqrt(rss), xp.zeros_like(rss)
        onward = Memory(trial, step, scale, rss, blur, decrement, damping, promise, none)

        is_stuck = old.promise <= old.blur
        share = xp.where(finite, 0.3, xp.full_like(rss, 0.1))
        back = old._replace(
            step=xp.where(is_stuck, 0.0, old.step * share),
            promise=old.promise * share,
            damping=old.damping * 4.0,
            cuts=old.cuts + 1.0,
        )
        has_ended = xp.where(accepted, self._has_arrived(xp, old, onward, floor), is_stuck)
        endings = {Status.NONFINITE: (is_first & ~finite)[..., 0], Status.OK: has_ended[..., 0]}
        return Advance({"search": xp.where(accepted, join(xp, onward), join(xp, back))}, endings)

    def _has_arrived(self, xp: Namespace, old: Memory, new: Memory, floor: Array) -> Array:
        """Whether the two steps that are still to come, this and the report's, will be enough."""
        left, tolerance = new.decrement, 1e-9 if self.model.precision.result == 64 else 1e-7
        # A step that the damping has shortened is no guide to the rate.
        rate = xp.where(new.promise > 0.99 * left, left / nonzero(xp, old.decrement), 1.0)
        is_near = (left < _NEAR**2 * new.rss) & (left * rate * rate < tolerance**2 * new.rss)
        is_lost_in_noise = (left <= new.blur) & (left > 0.9 * old.decrement)
        return is_near | is_lost_in_noise | (left <= 16.0 * floor * floor)


def _damped(xp: Namespace, gram: Array, penalty: Array) -> tuple[Array, Array]:
    """The step under a penalty on each parameter's square, and the gain that it promises."""
    added = diagonal_matrix(xp, join(xp, [penalty, xp.zeros_like(penalty[..., :1])]))
    _, step, decrement = newton(xp, gram + added, xp.zeros_like(penalty))
    return step, (decrement + xp.sum(penalty * step * step, axis=-1))[..., None]
