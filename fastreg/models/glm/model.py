"""What all steps of a generalised linear model share: its settings, and its rows at a point."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, join, squared_norm
from fastreg.core.families import Family, InverseGamma, Logit, Slopes
from fastreg.core.least_squares import residual_df
from fastreg.core.seams import Data, State
from fastreg.core.triangle import pack, unpack_lower
from fastreg.models.linear import LinearModel
from fastreg.models.observations import Observations


class Evaluated(NamedTuple):
    """Rows at some coefficients. Unused rows hold harmless values, and have weight zero."""

    seen: Observations
    columns: Array
    eta: Array
    y: Array
    slopes: Slopes

    @property
    def used(self) -> Array:
        return self.seen.used

    def weighted(self, xp: Namespace, values: Array) -> Array:
        return self.seen.weighted(self.seen.masked(xp, values))

    def objective(self, xp: Namespace) -> Array:
        """Terms whose sum is minus the log-likelihood, as far as that depends on η."""
        cost, factor = self.slopes[:2]
        if factor is None:
            return self.weighted(xp, cost)
        logs = self.seen.weighted(xp.log(xp.where(self.used, factor, 1.0)))
        return join(xp, [self.weighted(xp, cost), logs])


@dataclass(frozen=True)
class GeneralisedModel:
    linear: LinearModel
    family: Family
    has_offset: bool
    max_iterations: int

    @property
    def tolerance(self) -> float:
        """For the `extent` of the last step. About its square is left, before `Conclude`."""
        if self.linear.precision.work == 32:
            return 3e-3
        return 3e-4 if isinstance(self.family, Logit) and self.linear.weight_type is None else 1e-6

    def reach(self, state: State) -> Array:
        """Per column, how far a unit of its coefficient can move a row. Zero if it is aliased."""
        return state["reach"][..., int(not self.linear.design.intercept) :]

    def columns(self, xp: Namespace, data: Data, origin: Array) -> Array:
        """The design in the local basis, and zero on unused rows."""
        seen = self.linear.observe(xp, data)
        x = seen.masked(xp, seen.x - origin[..., None, :])
        return self.linear.design.columns(xp, x, seen.one(xp))

    def evaluate(self, xp: Namespace, data: Data, columns: Array, local: Array) -> Evaluated:
        seen = self.linear.observe(xp, data)
        eta = columns @ local[..., None]
        if self.has_offset:
            eta = eta + seen.masked(xp, data["offset"])
        if isinstance(self.family, InverseGamma):  # for which an unused row's zero is no η
            eta = xp.where(seen.used, eta, 1.0)
        y = xp.where(seen.used, seen.y, 1.0)
        return Evaluated(seen, columns, eta, y, self.family.slopes(xp, eta, y))

    def at(self, xp: Namespace, data: Data, origin: Array, local: Array) -> Evaluated:
        return self.evaluate(xp, data, self.columns(xp, data, origin), local)

    def at_level(self, xp: Namespace, data: Data, level: Array) -> Evaluated:
        """The rows under a constant (..., 1) and any offset."""
        return self.evaluate(xp, data, self.linear.observe(xp, data).one(xp), level)

    def damped(self, xp: Namespace, curvature: Array, score: Array) -> Array:
        """A row far on the wrong side pulls, but no longer curves. It must keep some weight."""
        if isinstance(self.family, InverseGamma):  # which has no such side
            return curvature
        least = math.sqrt(self.linear.precision.epsilon) * xp.abs(score)
        return xp.where(curvature < least, least, curvature)

    def floored(self, xp: Namespace, curvature: Array) -> Array:
        """A weight that can be divided by, and is otherwise negligible where it is raised."""
        if not self.family.bounds:  # only near those does a weight vanish
            return curvature
        least = 1e-150 if self.linear.precision.work == 64 else 1e-30
        return xp.where(curvature < least, least, curvature)

    def information(self, xp: Namespace, rows: Evaluated) -> Array:
        """Each row's weight in the covariance. A sandwich does not trust the model's own."""
        slopes = rows.slopes
        return self.floored(xp, slopes.observed if self.linear.is_robust else slopes.expected)

    def pearson(self, xp: Namespace, rows: Evaluated) -> Array:
        score = rows.slopes.score
        return rows.weighted(xp, score * (score / self.floored(xp, rows.slopes.expected)))


def extent(xp: Namespace, change: Array, reach: Array) -> Array:
    """About the furthest that a change of the coefficients can move any row's η."""
    return xp.sqrt(squared_norm(xp, change * reach))


class Fitted(NamedTuple):
    """A solution as later steps see it."""

    origin: Array
    local: Array
    factor: Array
    sigma: Array  # the square root of the dispersion
    nobs: Array

    def df(self, xp: Namespace) -> Array:
        return residual_df(xp, self.factor, self.nobs)

    def to_state(self, xp: Namespace) -> dict[str, Array]:
        stored = self._replace(factor=pack(xp, self.factor))
        return {f"fit.{name}": value for name, value in stored._asdict().items()}

    @classmethod
    def recall(cls, xp: Namespace, state: State) -> Fitted:
        stored = cls(*(state[f"fit.{name}"] for name in cls._fields))
        return stored._replace(factor=unpack_lower(xp, stored.factor))
