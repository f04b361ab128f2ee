"""How a robust fit's coefficients move.

With z a row of the orthonormal design and u = r / s, a solution has the score g = Σ ψ(u) z zero.
A move δ, in units of s, lowers each u by z·δ. It also lowers s by the share v·δ, where v is the
signed z of the median row over `NORMAL_MAD`. So Newton's move for s·g, which under Huber's loss is
linear in pieces, solves

    (Σ ψ'(u) z zᵀ - c vᵀ) δ = g,    c = Σ ψ'(u) u z - g

Reweighted least squares puts ψ(u) / u for ψ'(u), and leaves out c. It is slow but sure, and it
decides which solution is found. Newton's moves take over near that, and hand back if they falter.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, matvec, squared_norm
from fastreg.core.losses import Loss
from fastreg.core.seams import State

_NEAR = 0.1  # in standard errors: a move after which Newton's will find the same solution
_SETTLED = 12.0  # iterations, within which reweighting comes near any ordinary solution
_PATIENCE = 50.0  # iterations, after which reweighting is taken to crawl or to cycle


class System(NamedTuple):
    """One pass's equations for the move."""

    factor: Array  # the inverse Cholesky factor of the weighted Σ z zᵀ
    is_definite: Array
    g: Array
    c: Array
    v: Array
    scale: Array


class Course(NamedTuple):
    """What a fit remembers from one move to the next."""

    newton: Array  # whether the next is Newton's
    retry: Array  # the iteration that must pass before those resume
    imbalance: Array  # the length of s·g before the last move, if that was Newton's
    heading: Array  # the last move by reweighting
    gain: Array  # by which those are multiplied

    @classmethod
    def initial(cls, xp: Namespace, coef: Array) -> Course:
        zero = xp.zeros_like(coef[..., 0])
        return cls(zero > 0.0, zero, zero + math.inf, xp.zeros_like(coef), zero + 1.0)

    @classmethod
    def recall(cls, state: State) -> Course:
        return cls(*(state[f"robust.{name}"] for name in cls._fields))

    def to_state(self) -> dict[str, Array]:
        return {f"robust.{name}": value for name, value in self._asdict().items()}

    def steer(
        self, xp: Namespace, loss: Loss, system: System, iterations: Array, nobs: Array
    ) -> tuple[Array, Course]:
        """The move to make, and the course after it."""
        g, c, v = (matvec(system.factor, vector) for vector in (system.g, system.c, system.v))
        stiffness = 1.0 - xp.sum(v * c, axis=-1)  # by Sherman and Morrison's formula
        shrinkage = xp.where(self.newton, xp.sum(v * g, axis=-1) / stiffness, 0.0)
        move = matvec(system.factor.mT, g + c * shrinkage[..., None])
        distance = xp.sqrt(squared_norm(xp, move))

        near: Array = _NEAR
        if loss.is_convex:  # a scale that is collapsing gets to zero only by a long move
            near = xp.where(iterations < _SETTLED, 3 * _NEAR, 2.0 * xp.sqrt(nobs))
        imbalance = xp.sqrt(squared_norm(xp, system.g)) * system.scale
        # Low stiffness makes Newton's move rash, but it is also why reweighting crawls.
        is_stiff = (stiffness > 0.02) | ((stiffness > 0.0) & (iterations > _PATIENCE))
        is_sound = system.is_definite & is_stiff & (distance < 3.0 * near)
        falters = self.newton & ~(is_sound & (imbalance < self.imbalance))
        is_due = ((distance < near) | (iterations > _PATIENCE)) & (iterations >= self.retry)

        # Late in the loop, reweighting speeds up while it keeps its heading, and slows if it turns.
        onward = xp.minimum(1.3 * self.gain, 0.2 * xp.sqrt(nobs) / distance)
        gain = xp.where(xp.sum(move * self.heading, axis=-1) > 0.0, onward, 0.5 * self.gain)
        gain = xp.where(self.newton | (iterations < _PATIENCE), self.gain, gain)
        course = Course(
            ~falters & (self.newton | is_due),
            xp.where(falters, 1.25 * iterations + 1.0, self.retry),
            xp.where(self.newton & ~falters, imbalance, math.inf),
            xp.where(self.newton[..., None], self.heading, move),
            gain,
        )
        move = move * xp.where(self.newton, 1.0, gain)[..., None]
        return xp.where(falters[..., None], 0.0, move), course
