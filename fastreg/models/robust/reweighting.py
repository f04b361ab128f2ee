"""The loop of a robust fit: a median for the scale, then a move of the coefficients.

With z a row of the orthonormal design and u = r / s, a solution has the score g = Σ ψ(u) z zero.
A move δ, in units of s, lowers each u by z·δ. It also lowers s by the share v·δ, where v is the
signed z of the median row over `NORMAL_MAD`. So Newton's move for s·g, which is linear
in pieces under Huber's loss, solves

    (Σ ψ'(u) z zᵀ - c vᵀ) δ = g,    c = Σ ψ'(u) u z - g

Reweighted least squares puts ψ(u) / u for ψ'(u), and leaves out c. It is slow but sure, and it
decides which solution is found. Newton's moves take over near that, and hand back if they falter.
"""

import math
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, indicator, matvec, nonzero, squared_norm
from fastreg.core.cholesky import inverse_cholesky
from fastreg.core.least_squares import kept_columns
from fastreg.core.losses import NORMAL_MAD, Loss
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.status import Status
from fastreg.core.wide import Wide, WideNamespace, to_pairs
from fastreg.models.iteration import Advance, Iteration, Working
from fastreg.models.linear import LinearModel
from fastreg.models.robust.residuals import Position, residual_norm, scale_of

WIDE = "active.wide"

_TOLERANCE = 1e-10  # for the score, which is about the error in units of a standard error
_NEAR = 0.1  # in the same units, a move after which Newton's will find the same solution
_SETTLED = 12.0  # iterations, within which reweighting comes near any ordinary solution
_PATIENCE = 50.0  # iterations, after which reweighting is taken to crawl or to cycle


def resting(xp: Namespace, coef: Array) -> dict[str, Array]:
    """The loop's own state, before it has run."""
    zero = xp.zeros_like(coef[..., 0])
    return {
        "robust.middle": xp.concat([zero[..., None]] * 2, axis=-1),
        "robust.scale": zero,
        "robust.residual_norm": zero,
        "robust.heading": xp.zeros_like(coef),  # the last move by reweighting
        "robust.gain": zero + 1.0,
        "robust.newton": zero > 0.0,
        "robust.retry": zero,  # the iteration that must pass before Newton's moves resume
        "robust.score": zero + math.inf,  # its length before the last move, if that was Newton's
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
        u = rows.residual * (1.0 / xp.where(scale < far**-2.4, far**-2.4, scale))
        u = xp.where(u > far, far, xp.where(u < -far, -far, u))

        size, margin = xp.abs(rows.residual), math.sqrt(precision.epsilon) / 16
        is_low = rows.used & (size <= middle[..., None, 1:] * (1 + margin))
        is_middle = indicator(xp, is_low & (size >= middle[..., None, :1] * (1 - margin)), u)
        weight = loss.weight(xp, u)
        terms = {
            "score": Products(rows.counted(weight * u), rows.basis),
            "middle": Products(xp.where(u < 0.0, -is_middle, is_middle), rows.basis),
            "middle_rows": is_middle,
            "spread": rows.spread_terms(xp, loss, u),
        }
        if self.wide:
            terms["response"] = rows.counted(xp.where(is_low, xp.abs(rows.response), 0.0))
        weight = xp.where(state["robust.newton"][..., None, None], loss.curvature(xp, u), weight)
        return Working(rows.basis, u, rows.counted(weight), terms)

    def advance(self, xp: Namespace, sums: State, state: State) -> Advance:
        precision, position, nobs = self.model.precision, Position.recall(xp, state), state["nobs"]
        scale, score = scale_of(xp, state["robust.middle"]), sums["score"][..., 0, :]
        length = xp.sqrt(squared_norm(xp, score))
        move, fields = self._move(xp, sums, state, score, length * scale)
        fields["robust.local"] = to_pairs(self._moved(xp, position, move * scale[..., None]))
        fields["robust.residual_norm"] = residual_norm(
            xp, sums["spread"], scale, position.factor, nobs
        )

        if self.wide:  # half of the rows are summed, so this is two roundings of a typical y
            is_exact = scale <= 4 * precision.epsilon * sums["response"][..., 0] / nobs
            fields["robust.scale"], cancellation = xp.where(is_exact, 0.0, scale), 0.0
            endings = {Status.OK: is_exact}
        else:
            sizes = xp.abs(position.local.high) * state["norms"] / xp.sqrt(nobs)[..., None]
            level = int(self.model.design.intercept)
            size = xp.sum(sizes[..., level:], axis=-1)
            floor = 16 * precision.epsilon * sizes[..., 0] + size / precision.max_amplification
            fields |= {"robust.scale": scale, WIDE: ~(scale > floor)}
            endings, cancellation = {Status.NOT_CONVERGED: fields[WIDE]}, size / scale
        noise = precision.epsilon * (1000.0 + 4.0 * xp.sqrt(nobs) * (1.0 + cancellation))
        converged = (length < _TOLERANCE) | (length < noise)
        endings[Status.OK] = endings.get(Status.OK, converged) | converged
        return Advance(fields, endings)

    def _move(
        self, xp: Namespace, sums: State, state: State, score: Array, length: Array
    ) -> tuple[Array, dict[str, Array]]:
        """The next move, and the state that chooses the kind of the one after."""
        newton, iterations, gram = state["robust.newton"], state["iterations"], sums["gram"]
        noise = xp.full_like(score, 4 * math.sqrt(self.model.precision.epsilon))
        factor = inverse_cholesky(xp, gram[..., :-1, :-1], noise)
        v = sums["middle"][..., 0, :] / (nonzero(xp, sums["middle_rows"]) * NORMAL_MAD)
        g, c, v = (matvec(factor, vector) for vector in (score, gram[..., -1, :-1] - score, v))
        stiffness = 1.0 - xp.sum(v * c, axis=-1)  # by Sherman and Morrison's formula
        shrinkage = xp.where(newton, xp.sum(v * g, axis=-1) / stiffness, 0.0)
        move = matvec(factor.mT, g + c * shrinkage[..., None])
        distance, kept = xp.sqrt(squared_norm(xp, move)), kept_columns(xp, factor)

        near: Array = _NEAR
        if self.loss.is_convex:  # a scale that is collapsing gets to zero only by a long move
            near = xp.where(iterations < _SETTLED, 3 * _NEAR, 2.0 * xp.sqrt(state["nobs"]))
        is_definite = xp.all(kept | ~kept_columns(xp, Position.recall(xp, state).factor), axis=-1)
        sound = is_definite & (stiffness > 0.02) & (distance < 3.0 * near)
        falters = newton & ~(sound & (length < state["robust.score"]))
        is_due = (distance < near) | (iterations > _PATIENCE)
        is_due = is_due & (iterations >= state["robust.retry"])
        gain, pace = _paced(xp, state, move, distance)
        return xp.where(falters[..., None], 0.0, move * gain[..., None]), pace | {
            "robust.newton": ~falters & (newton | is_due),
            "robust.retry": xp.where(falters, 1.25 * iterations + 1.0, state["robust.retry"]),
            "robust.score": xp.where(newton & ~falters, length, math.inf),
        }

    def _moved(self, xp: Namespace, position: Position, move: Array) -> Wide:
        """A coefficient that is only the move's rounding becomes zero, lest it decay forever."""
        local = position.local + matvec(position.factor.mT, move)
        reach = xp.sum(xp.abs(position.factor), axis=-2) * xp.sum(xp.abs(move), axis=-1)[..., None]
        is_noise = xp.abs(local.high) < 64 * self.model.precision.epsilon * reach
        return WideNamespace(xp).where(is_noise, 0.0, local)


def _paced(
    xp: Namespace, state: State, move: Array, distance: Array
) -> tuple[Array, dict[str, Array]]:
    """A factor for the move. Late in the loop it grows while reweighting keeps its heading, and
    shrinks when that turns back."""
    newton, heading, gain = (state[f"robust.{name}"] for name in ("newton", "heading", "gain"))
    onward = xp.minimum(1.3 * gain, 0.2 * xp.sqrt(state["nobs"]) / distance)
    paced = xp.where(xp.sum(move * heading, axis=-1) > 0.0, onward, 0.5 * gain)
    gain = xp.where(newton | (state["iterations"] < _PATIENCE), gain, paced)
    heading = xp.where(newton[..., None], heading, move)
    return xp.where(newton, 1.0, gain), {"robust.gain": gain, "robust.heading": heading}
