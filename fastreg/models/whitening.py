"""Rows with AR(1) errors, as independent rows with weights, for the steps of `ols`.

With precision weights s², a = rho^d · s_p / s and p the last usable row, the whitened row is

    s (z - a p) / √(1 - rho^2d)  =  [z + (z - p) a / (1 - a)] · s (1 - a) / √(1 - rho^2d)

The bracket leaves a constant as it is, so it serves as the row, and the rest squared as its weight.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, indicator
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.wide import Wide
from fastreg.models.linear import LinearModel
from fastreg.models.observations import Observations


class _WhitenedRows(Observations):
    """They are whitened once measured, so that a distant origin costs no digits."""

    previous: Array  # the position of p
    gain: Array  # a / (1 - a)
    precision: Array  # s² / (1 - rho^2d)

    def measured(self, xp: Namespace, origin: Array, scale: Array | None = None) -> Observations:
        def whitened(z: Array) -> Array:
            return self.masked(xp, z + (z - _rows_at(xp, z, self.previous)) * self.gain)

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
        return _whiten(xp, seen, data["rho"]) if "rho" in data else seen

    def tallies(self, xp: Namespace, seen: Observations) -> dict[str, Array]:
        if isinstance(seen, _WhitenedRows):
            seen = Observations(seen.x, seen.y, seen.precision, seen.used)
        return super().tallies(xp, seen)


@dataclass(frozen=True)
class Whitened(Step):
    """A step of a `SerialModel`, at state["serial.rho"]."""

    step: Step

    whole_fit = True

    @staticmethod
    def rows(data: Data, state: State) -> Data:
        return {**data, "rho": state["serial.rho"][..., None, None]}

    def anchor(self, xp: Namespace, data: Data) -> tuple[Array, Array] | None:
        return self.step.anchor(xp, data)

    def row(self, xp: Namespace, data: Data, state: State) -> Mapping[str, Array | Products]:
        return self.step.row(xp, self.rows(data, state), state)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return self.step.finish(xp, sums, state)


def shifted(xp: Namespace, values: Array) -> Array:
    """In each row, the row before it; and zeros in the first."""
    first, others = values[..., : min(1, values.shape[-2]), :], values[..., :-1, :]
    return xp.concat([xp.zeros_like(first), others], axis=-2)


def _whiten(xp: Namespace, seen: Observations, rho: Array) -> _WhitenedRows:
    unused = xp.astype(~seen.used, xp.int8)
    used_first = xp.argsort(unused, axis=-2, stable=True)
    earlier = shifted(xp, xp.cumulative_sum(xp.astype(seen.used, used_first.dtype), axis=-2))
    follows = seen.used & (earlier > 0)
    previous = xp.take_along_axis(used_first, xp.where(follows, earlier - 1, 0), axis=-2)

    place = xp.cumulative_sum(xp.ones_like(previous), axis=-2) - 1
    distance = xp.where(follows, place - previous, 1)
    link = indicator(xp, follows, rho) * rho ** xp.astype(distance, rho.dtype)
    weight = xp.where(seen.used, seen.weight, 1.0)
    a = xp.where(follows, link * xp.sqrt(_rows_at(xp, weight, previous) / weight), 0.0)
    rest = xp.where(a == 1.0, float(xp.finfo(a.dtype).eps), 1.0 - a)

    precision = seen.weight / ((1.0 - link) * (1.0 + link))
    rows = _WhitenedRows(seen.x, seen.y, precision * rest * rest, seen.used)
    rows.previous, rows.gain, rows.precision = previous, a / rest, precision
    return rows


def _rows_at(xp: Namespace, values: Array, positions: Array) -> Array:
    if isinstance(values, Wide):
        return values.each(lambda half: _rows_at(xp, half, positions))
    return xp.take_along_axis(*xp.broadcast_arrays(values, positions), axis=-2)
