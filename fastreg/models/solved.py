"""A solved fit as later steps see it, in the working precision or on wide numbers."""

from __future__ import annotations

import math
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, nonzero, squared_norm
from fastreg.core.least_squares import moment_noise, residual_floor
from fastreg.core.precision import Precision
from fastreg.core.seams import State
from fastreg.core.triangle import pack, unpack_lower
from fastreg.core.wide import from_pairs, rounded, to_pairs
from fastreg.models.linear import LinearModel
from fastreg.models.observations import Observations


class Solved(NamedTuple):
    origin: Array
    factor: Array
    local: Array
    residual_norm: Array
    nobs: Array
    scale: Array | None = None  # given on wide numbers; the other fields are then in its units

    def to_state(self, xp: Namespace) -> dict[str, Array]:
        if self.scale is None:
            stored = self._replace(factor=pack(xp, self.factor))
            return {f"solved.{name}": getattr(stored, name) for name in self._fields[:-1]}
        stored = self._replace(factor=to_pairs(self.factor), local=to_pairs(self.local))
        return {f"wide.{name}": value for name, value in stored._asdict().items()}

    @classmethod
    def recall(cls, xp: Namespace, state: State, *, wide: bool) -> Solved:
        if not wide:
            stored = cls(*(state[f"solved.{name}"] for name in cls._fields[:-1]))
            return stored._replace(factor=unpack_lower(xp, stored.factor))
        stored = cls(*(state[f"wide.{name}"] for name in cls._fields))
        factor, local = from_pairs(xp, stored.factor), from_pairs(xp, stored.local)
        return stored._replace(factor=factor, local=local)

    def floor(self, xp: Namespace, model: LinearModel, gram: Array) -> Array:
        """The length of the residuals that storing x and y may cause, given their moments."""
        noise = moment_noise(xp, model.design, model.precision, gram, self.origin)
        return residual_floor(xp, model.design, noise, self.local)

    def rows(
        self, xp: Namespace, model: LinearModel, seen: Observations
    ) -> tuple[Array, Array, Array]:
        """The design's columns, the response and the residuals, in the local basis."""
        local = seen.measured(xp, self.origin, self.scale)
        columns = model.design.columns(xp, local.x, seen.one(xp))
        return columns, local.y, local.y - columns @ self.local[..., None]


def residual_unit(xp: Namespace, solved: Solved) -> Array:
    """(..., 1, 1): residuals times this have squares that sum to one."""
    return 1.0 / nonzero(xp, solved.residual_norm)[..., None, None]


def as_one_row(model: LinearModel, rows: Observations, squares: Array) -> Array:
    """Precision weights scale a row's squares. Frequency weights only repeat the row."""
    return rows.weighted(squares) if model.weight_type == "precision" else squares


def leverage_of(xp: Namespace, model: LinearModel, rows: Observations, basis: Array) -> Array:
    return as_one_row(model, rows, squared_norm(xp, basis)[..., None])


def positive_share(xp: Namespace, precision: Precision, share: Array) -> Array:
    """`1 - leverage`, rounded, or NaN if it cannot be told from zero."""
    share = rounded(share)
    return xp.where(share > precision.gram_noise, share, math.nan)
