"""Levenberg and Marquardt's search, at one pass over the rows for each trial.

A trial that fails is not solved again with more damping, as is usual. Its step is shortened, and
the damping rises for the next one. So a fit keeps no matrix from one pass to the next.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, join, nonzero
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.status import Status
from fastreg.core.wide import WideNamespace, rounded, widen
from fastreg.models.curves.linearised import CurveStep, column_norms, newton, without
from fastreg.models.iteration import Advance, Iteration, Working, begin

_FIRST_DAMPING = 1e-3
_MEMORY = 0.7  # how much of its past scale a parameter keeps at each step

_COLLAPSE = 0.03
"""A trial fails if a parameter keeps less than this share of its effect, relative to the residuals.
A lower RSS may well lie that way, but on a plateau from which no derivative leads back."""

_NEAR = 1e-5  # of a step's effect to the residuals, below which the rate of convergence is steady


def restart(xp: Namespace, point: Array, damping: float) -> dict[str, Array]:
    """The state of a search whose first trial is `point`."""
    zeros, one = xp.zeros_like(point), xp.ones_like(point[..., 0])
    vectors = {"point": point, "trial": point, "step": zeros, "scale": zeros}
    numbers = {
        "rss": math.inf,
        "decrement": math.inf,
        "damping": damping,
        "promise": 1.0,
        "blur": 0,
    }
    return vectors | {name: one * value for name, value in numbers.items()} | {"cut": one < 0.0}


@dataclass(frozen=True)
class Begin(Step):
    search: "Search"

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fields = restart(xp, self.search.clipped(xp, state, state["start"]), _FIRST_DAMPING)
        return fields | begin(xp, ~fields["cut"], fields["rss"])


@dataclass(frozen=True)
class Search(CurveStep, Iteration):
    """Judges the "trial", and sets the next one.

    The best "point" so far has the "rss", known to within its "blur", and the "decrement" that an
    undamped step would gain. The "step" from it has the "promise" of some gain, and may be "cut".
    """

    def working(self, xp: Namespace, data: Data, state: State) -> Working:
        seen, jacobian, residual = self.linearise(xp, data, state, state["trial"])
        y = seen.masked(xp, seen.y)
        if self.wide:
            jacobian, y = widen(xp, jacobian), widen(xp, y)
        return Working(jacobian, residual, seen.weight, {"squares": Products(seen.weighted(y), y)})

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        return super().row(WideNamespace(xp), data, state)

    def advance(self, xp: Namespace, sums: State, state: State) -> Advance:
        xp, gram, trial = WideNamespace(xp), sums["gram"], state["trial"]
        rss, norms = rounded(gram[..., -1, -1]), column_norms(xp, gram)
        floor = self.rounding(xp, rounded(sums["squares"])[..., 0, 0], trial, norms)
        finite = xp.isfinite(rss + floor)
        gram = without(xp, gram, self.pressed(xp, state, trial, gram))
        decrement = newton(xp, gram, norms * self.resolution).decrement

        # Where the RSS can no longer show progress, the decrement still does.
        gain, is_first = state["rss"] - rss, state["rss"] == math.inf
        is_blind = ~state["cut"] & (gain >= -state["blur"])
        is_better = (gain > state["blur"]) | (is_blind & (decrement < 1.001 * state["decrement"]))
        remembered = state["scale"] * xp.sqrt(rss / state["rss"])[..., None]
        accepted = finite & is_better & ~xp.any(norms < _COLLAPSE * remembered, axis=-1)

        # Nielsen's rule: the damping follows how much of its promise the step has kept.
        kept = xp.where(gain > state["blur"], 2.0 * gain / state["promise"] - 1.0, 1.0)
        change = xp.maximum(1.0 - kept * kept * kept, xp.full_like(kept, 0.1))
        damping = state["damping"] * xp.where(is_first | state["cut"], 1.0, change)
        damping = xp.maximum(damping, xp.full_like(damping, self.resolution**2))
        scale = xp.maximum(norms, _MEMORY * remembered)
        step, promise = _damped(xp, gram, damping[..., None] * scale * scale)
        blur = 4.0 * floor * xp.sqrt(rss)
        onward = {"point": trial, "step": step, "scale": scale, "rss": rss, "blur": blur}
        onward |= {"decrement": decrement, "damping": damping, "promise": promise}

        has_arrived = accepted & self._has_arrived(xp, onward, floor, state["decrement"])
        is_stuck = ~accepted & (state["promise"] <= state["blur"])
        share = xp.where(is_stuck, 0.0, xp.where(finite, 0.3, xp.full_like(rss, 0.1)))
        back = {name: state[name] for name in onward}
        back["step"], back["promise"] = back["step"] * share[..., None], back["promise"] * share
        back["damping"] = back["damping"] * 4.0

        fields = {
            name: xp.where(
                accepted[..., None] if new.ndim > rss.ndim else accepted, new, back[name]
            )
            for name, new in onward.items()
        }
        fields["trial"] = self.clipped(xp, state, fields["point"] + fields["step"])
        endings = {Status.NONFINITE: is_first & ~finite, Status.OK: has_arrived | is_stuck}
        return Advance(fields | {"cut": ~accepted}, endings)

    def _has_arrived(self, xp: Namespace, now: State, floor: Array, before: Array) -> Array:
        """Whether the two steps that are still to come, this and the report's, will be enough."""
        decrement, rss = now["decrement"], now["rss"]
        tolerance = 1e-9 if self.model.precision.result == 64 else 1e-7
        # A step that the damping has shortened is no guide to the rate.
        rate = xp.where(now["promise"] > 0.99 * decrement, decrement / nonzero(xp, before), 1.0)
        is_near = (decrement < _NEAR**2 * rss) & (decrement * rate * rate < tolerance**2 * rss)
        is_lost_in_noise = (decrement <= now["blur"]) & (decrement > 0.9 * before)
        return is_near | is_lost_in_noise | (decrement <= 16.0 * floor * floor)


def _damped(xp: Namespace, gram: Array, penalty: Array) -> tuple[Array, Array]:
    """The step under a penalty on each parameter's square, and the gain that it promises."""
    diagonal = beside(xp, np.eye(gram.shape[-1], dtype=bool), penalty)
    padded = join(xp, [penalty, xp.zeros_like(penalty[..., :1])])
    added = xp.where(diagonal, padded[..., None, :], 0.0)
    _, step, decrement = newton(xp, gram + added, xp.zeros_like(penalty))
    return step, decrement + xp.sum(penalty * step * step, axis=-1)
