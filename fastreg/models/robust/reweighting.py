"""The loop of a robust fit: a median for the scale, then a move of the coefficients."""

import math
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, clamp, indicator, matvec, nonzero, squared_norm
from fastreg.core.cholesky import inverse_cholesky, kept_columns
from fastreg.core.losses import NORMAL_MAD, Huber, Loss
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.status import Status
from fastreg.core.wide import Wide, WideNamespace, to_pairs
from fastreg.models.iteration import Advance, Iteration, Working
from fastreg.models.linear import LinearModel
from fastreg.models.robust.moves import Course, System
from fastreg.models.robust.residuals import Position, residual_norm, scale_of

WIDE = "active.wide"

_TOLERANCE = 1e-10  # for the score, which is about the error in units of a standard error


def resting(xp: Namespace, coef: Array) -> dict[str, Array]:
    """The loop's own state, before it has run."""
    zero = xp.zeros_like(coef[..., 0])
    return Course.initial(xp, coef).to_state() | {
        "robust.middle": xp.concat([zero[..., None]] * 2, axis=-1),
        "robust.scale": zero,
        "robust.residual_norm": zero,
        "robust.stranded": zero > 0.0,  # whether some coefficient has next to no weight
        WIDE: zero > 0.0,
    }


@dataclass(frozen=True)
class Rank(Step):
    """Find the middle two of the absolute residuals."""

    model: LinearModel
    wide: bool

    def row(self, xp: Namespace, data: Data, state: State) -> State:
        rows = Position.recall(xp, state).rows(xp, self.model, data, wide=self.wide)
        return {"middle": rows.median(xp)}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return {"robust.middle": sums["middle"]}


@dataclass(frozen=True)
class Reweight(Iteration):
    """Unless it is `wide`, it sets `WIDE` for a fit whose scale nears the rounding of its rows."""

    model: LinearModel
    loss: Loss
    wide: bool

    def working(self, xp: Namespace, data: Data, state: State) -> Working:
        loss, precision, middle = self.loss, self.model.precision, state["robust.middle"]
        rows = Position.recall(xp, state).rows(xp, self.model, data, wide=self.wide)
        # Neither the reciprocal nor a far outlier may overflow.
        scale, far = scale_of(xp, middle)[..., None, None], precision.max_norm
        least = far**-2.4  # near the smallest normal number
        u = rows.residual * (1.0 / xp.where(scale < least, least, scale))
        u = clamp(xp, u, -far, far)

        size, margin = xp.abs(rows.residual), math.sqrt(precision.epsilon) / 16
        is_low = rows.used & (size <= middle[..., None, 1:] * (1 + margin))
        is_middle = indicator(xp, is_low & (size >= middle[..., None, :1] * (1 - margin)), u)
        weight, newton = loss.weight(xp, u), state["robust.newton"][..., None, None]
        if not loss.is_convex:
            # A coefficient whose rows are all rejected is drawn, faintly, to their median.
            is_drawn = state["robust.stranded"][..., None, None] & ~newton
            faint = self._faintest * indicator(xp, is_drawn, u)
            weight = weight + faint * Huber(loss.tuning).weight(xp, u)
        terms = {
            "score": Products(rows.counted(weight * u), rows.basis),
            "middle": Products(xp.where(u < 0.0, -is_middle, is_middle), rows.basis),
            "middle_rows": is_middle,
            "spread": rows.spread_terms(xp, loss, u),
        }
        if self.wide:
            terms["response"] = rows.counted(xp.where(is_low, xp.abs(rows.response), 0.0))
        weight = xp.where(newton, loss.curvature(xp, u), weight)
        return Working(rows.basis, u, rows.counted(weight), terms)

    def advance(self, xp: Namespace, sums: State, state: State) -> Advance:
        position, nobs = Position.recall(xp, state), state["nobs"]
        system = self._system(xp, sums, state)
        move, course = Course.recall(state).steer(xp, self.loss, system, state["iterations"], nobs)
        scale, is_weak = system.scale, xp.any(xp.linalg.diagonal(system.factor) > 100.0, axis=-1)
        fields = course.to_state() | {
            "robust.local": to_pairs(self._moved(xp, position, move * scale[..., None])),
            "robust.residual_norm": residual_norm(xp, sums["spread"], scale, position.factor, nobs),
            "robust.stranded": is_weak | ~system.is_definite,
        }

        precision = self.model.precision
        if self.wide:  # half of the rows are summed, so this is two roundings of a typical y
            is_exact = scale <= 4 * precision.epsilon * sums["response"][..., 0] / nobs
            fields["robust.scale"] = xp.where(is_exact, 0.0, scale)
            return Advance(fields, {Status.OK: is_exact | self._is_solved(xp, system, nobs, 0.0)})

        sizes = xp.abs(position.local.high) * state["norms"] / xp.sqrt(nobs)[..., None]
        cancelled = xp.sum(sizes[..., int(self.model.design.intercept) :], axis=-1)
        floor = 16 * precision.epsilon * sizes[..., 0] + cancelled / precision.max_amplification
        fields |= {"robust.scale": scale, WIDE: ~(scale > floor)}
        is_solved = self._is_solved(xp, system, nobs, cancelled / scale)
        return Advance(fields, {Status.NOT_CONVERGED: fields[WIDE], Status.OK: is_solved})

    @property
    def _faintest(self) -> float:
        """The length of a column of the basis whose square just stands out from rounding."""
        return 4 * math.sqrt(self.model.precision.epsilon)

    def _system(self, xp: Namespace, sums: State, state: State) -> System:
        gram, g = sums["gram"], sums["score"][..., 0, :]
        factor = inverse_cholesky(xp, gram[..., :-1, :-1], xp.full_like(g, self._faintest))
        aliased = ~kept_columns(xp, Position.recall(xp, state).factor)
        is_definite = xp.all(kept_columns(xp, factor) | aliased, axis=-1)
        v = sums["middle"][..., 0, :] / (nonzero(xp, sums["middle_rows"]) * NORMAL_MAD)
        scale = scale_of(xp, state["robust.middle"])
        return System(factor, is_definite, g, gram[..., -1, :-1] - g, v, scale)

    def _is_solved(self, xp: Namespace, system: System, nobs: Array, cancellation: Array) -> Array:
        """Whether the score is negligible, or no more than its own rounding."""
        noise = self.model.precision.epsilon * (1000.0 + 4.0 * xp.sqrt(nobs) * (1.0 + cancellation))
        length = xp.sqrt(squared_norm(xp, system.g))
        return system.is_definite & ((length < _TOLERANCE) | (length < noise))

    def _moved(self, xp: Namespace, position: Position, move: Array) -> Wide:
        """A coefficient that is only the move's rounding becomes zero, lest it decay forever."""
        local = position.local + matvec(position.factor.mT, move)
        reach = xp.sum(xp.abs(position.factor), axis=-2) * xp.sum(xp.abs(move), axis=-1)[..., None]
        is_noise = xp.abs(local.high) < 64 * self.model.precision.epsilon * reach
        return WideNamespace(xp).where(is_noise, 0.0, local)
