"""The losses of M-estimation, as functions of a residual in units of the scale."""

from dataclasses import dataclass
from typing import ClassVar

from fastreg.core.arrays import Array, Namespace, indicator

NORMAL_MAD = 0.6744897501960817
"""The median of |z| for a standard normal z."""


@dataclass(frozen=True)
class Loss:
    """Its derivative is ψ(u) = u · weight(u). Default tunings are 95% efficient on normal data."""

    tuning: float
    title: ClassVar[str]
    is_convex: ClassVar[bool]

    def weight(self, xp: Namespace, u: Array) -> Array:
        raise NotImplementedError

    def curvature(self, xp: Namespace, u: Array) -> Array:
        """ψ'(u)."""
        raise NotImplementedError


@dataclass(frozen=True)
class Huber(Loss):
    tuning: float = 1.345
    title, is_convex = "Huber", True

    def weight(self, xp: Namespace, u: Array) -> Array:
        return self.tuning / xp.where(xp.abs(u) < self.tuning, self.tuning, xp.abs(u))

    def curvature(self, xp: Namespace, u: Array) -> Array:
        return indicator(xp, xp.abs(u) <= self.tuning, u)


@dataclass(frozen=True)
class Bisquare(Loss):
    tuning: float = 4.685
    title, is_convex = "bisquare", False

    def weight(self, xp: Namespace, u: Array) -> Array:
        return self._room(xp, u) ** 2

    def curvature(self, xp: Namespace, u: Array) -> Array:
        room = self._room(xp, u)
        return room * (5.0 * room - 4.0)

    def _room(self, xp: Namespace, u: Array) -> Array:
        share = u * (1.0 / self.tuning)
        return xp.where(xp.abs(u) > self.tuning, 0.0, 1.0 - share * share)


LOSSES: dict[str, type[Huber | Bisquare]] = {"huber": Huber, "bisquare": Bisquare}
