"""Rows with AR(1) errors, as independent rows with weights, for the steps of `ols`.

With precision weights s², a = rho^d · s_p / s and p the last usable row, the whitened row is

    s (z - a p) / √(1 - rho^2d)  =  [z + (z - p) a / (1 - a)] · s (1 - a) / √(1 - rho^2d)

The bracket leaves a constant as it is, so it serves as the row, and the rest squared as its weight.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace
from fastreg.core.recurrence import IN_ORDER, carried, last_used
from fastreg.core.seams import Data, Products, State, Wrapper
from fastreg.models.linear import LinearModel
from fastreg.models.observations import Observations


class _WhitenedRows(Observations):
    """They are whitened once measured, so that a distant origin costs no digits."""

    gain: Array  # a / (1 - a)
    precision: Array  # s² / (1 - rho^2d)

    def measured(self, xp: Namespace, origin: Array, scale: Array | None = None) -> Observations:
        def whitened(z: Array) -> Array:
            return self.masked(xp, z + (z - last_used(xp, z, self.used)) * self.gain)

        local = Observations(*self).measured(xp, origin, scale)
        return local._replace(x=whitened(local.x), y=whitened(local.y))


@dataclass(frozen=True)
class SerialModel(LinearModel):
    """Its rows always have weights, and are whitened if the data hold "rho"."""

    def observe(self, xp: Namespace, data: Data, *, response_gaps: bool = True) -> Observations:
        columns = {name: column for name, column in data.items() if name != "rho"}
        seen = super().observe(xp, columns, response_gaps=response_gaps)
        if seen.weight is None:
            seen = seen._replace(weight=seen.one(xp))
        return _whiten(xp, seen, data["rho"], self.precision.epsilon) if "rho" in data else seen

    def tallies(self, xp: Namespace, seen: Observations) -> dict[str, Array]:
        if isinstance(seen, _WhitenedRows):
            seen = Observations(seen.x, seen.y, seen.precision, seen.used)
        return super().tallies(xp, seen)


@dataclass(frozen=True)
class Whitened(Wrapper):
    """A step of a `SerialModel`, at state["serial.rho"]."""

    def __post_init__(self) -> None:
        vars(self).update(whole_fit=self.step.whole_fit or IN_ORDER)

    @staticmethod
    def rows(data: Data, state: State) -> Data:
        return {**data, "rho": state["serial.rho"][..., None, None]}

    def row(self, xp: Namespace, data: Data, state: State) -> Mapping[str, Array | Products]:
        return self.step.row(xp, self.rows(data, state), state)


def _whiten(xp: Namespace, seen: Observations, rho: Array, epsilon: float) -> _WhitenedRows:
    earlier = last_used(xp, seen.weight, seen.used)
    skipped = carried(xp, 1.0 - seen.one(xp), ~seen.used)
    link = xp.where(seen.used & (earlier > 0.0), rho * _power(xp, rho, skipped), 0.0)
    a = link * xp.sqrt(earlier / xp.where(seen.used, seen.weight, 1.0))
    rest = xp.where(a == 1.0, epsilon, 1.0 - a)

    precision = seen.weight / ((1.0 - link) * (1.0 + link))
    rows = _WhitenedRows(seen.x, seen.y, precision * rest * rest, seen.used)
    rows.gain, rows.precision = a / rest, precision
    return rows


def _power(xp: Namespace, base: Array, count: Array) -> Array:
    size = xp.where(count > 0.0, xp.exp(count * xp.log(xp.abs(base))), 1.0)
    return xp.where((base < 0.0) & (2.0 * xp.floor(0.5 * count) < count), -size, size)
