"""Moments that merge: those of two sets of rows give those of all the rows.

Each set keeps wide products about its own means. Changing that origin is a linear map of the
columns, which costs the products only a few wide roundings, and about one origin they add.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, join, matvec, nonzero
from fastreg.core.cholesky import without_columns
from fastreg.core.precision import Precision
from fastreg.core.seams import State
from fastreg.core.triangle import pack, unpack_symmetric
from fastreg.core.wide import (
    Wide,
    from_pieces,
    power_of_two_near,
    reportable,
    rounded,
    to_pieces,
    widen,
)

GRAM, COUNTS, ORIGIN, UNIT = PART_FIELDS = ("part.gram", "part.counts", "part.origin", "part.unit")


class Part(NamedTuple):
    """The moments of some rows, or zeros for none. Its methods take a `WideNamespace`."""

    gram: Wide  # the weighted products of [1, features, y], with x and y as (value - origin) / unit
    counts: Wide  # of the rows, and the sum of the logarithms of precision weights
    origin: Array  # of x and y: near their means, and equal to a column that is constant
    unit: Array  # of x and y: powers of two near their spreads, and zero for a constant

    @property
    def weight(self) -> Array:
        """The total, as (..., 1)."""
        return rounded(self.gram[..., 0, :1])

    def merged(self, xp: Namespace, other: Part, degree: int, precision: Precision) -> Part:
        # An empty part takes the other's origin, so that a constant stays one.
        own = self._replace(origin=xp.where(self.weight == 0.0, other.origin, self.origin))
        other = other._replace(origin=xp.where(other.weight == 0.0, own.origin, other.origin))
        gap = other.origin - own.origin
        share = other.weight / nonzero(xp, own.weight + other.weight)
        origin = reportable(xp, own.origin + gap * share, precision)
        unit = xp.maximum(xp.maximum(power_of_two_near(xp, xp.abs(gap)), own.unit), other.unit)
        first, second = (part.moved(xp, degree, origin, unit) for part in (own, other))
        return Part(first.gram + second.gram, own.counts + other.counts, origin, unit)

    def moved(self, xp: Namespace, degree: int, origin: Array, unit: Array) -> Part:
        """The same rows from another origin, in units that are powers of two as well."""
        inverse = (1.0 / nonzero(xp, unit))[..., None, :]
        ratio = self.unit[..., None, :] * inverse
        shift = (widen(xp, self.origin) - origin)[..., None, :].each(lambda half: half * inverse)

        def move(columns: Wide) -> Array:
            one, rest = columns[..., :1], columns[..., 1:]
            if degree == 1:
                return join(xp, [one, rest.each(lambda half: half * ratio) + one * shift])
            y = rest[..., -1:] * ratio[..., 1:] + one * shift[..., 1:]
            return join(xp, [*_moved_powers(columns[..., :-1], ratio[..., :1], shift[..., :1]), y])

        return Part(_on_both_axes(move, self.gram), self.counts, origin, unit)

    def combined(self, xp: Namespace, matrix: Array, precision: Precision) -> Part:
        """The moments of new columns, each of which a row of `matrix` makes of x and y."""
        unit = power_of_two_near(xp, matvec(xp.abs(matrix), self.unit))
        local = matrix * self.unit[..., None, :] / nonzero(xp, unit)[..., :, None]
        gram = _on_both_axes(lambda g: join(xp, [g[..., :1], g[..., 1:] @ local.mT]), self.gram)
        exact = matvec(widen(xp, matrix), self.origin)
        means = gram[..., 0, 1:] / nonzero(xp, self.weight)
        origin = reportable(xp, rounded(exact + means * unit), precision)
        part = Part(gram, self.counts, exact, unit).moved(xp, 1, origin, unit)

        # Columns that vary can add up to one that does not, but for the rounding of their products.
        lengths = xp.sqrt(xp.linalg.diagonal(rounded(self.gram))[..., 1:])
        noise = precision.gram_noise * matvec(xp.abs(local), lengths)
        about_means = xp.linalg.diagonal(
            rounded(gram[..., 1:, 1:] - _outer(gram[..., 0, 1:], means))
        )
        return part.flattened(xp, about_means <= noise * noise)

    def flattened(self, xp: Namespace, constant: Array) -> Part:
        """With the marked columns of x and y equal to their origins."""
        flat = join(xp, [xp.zeros_like(constant[..., :1], dtype=xp.bool), constant])
        gram = without_columns(xp, self.gram, flat)
        return self._replace(gram=gram, unit=xp.where(constant, 0.0, self.unit))

    def to_state(self, xp: Namespace, bits: int) -> dict[str, Array]:
        """The entries `PART_FIELDS`, which lose nothing in floats of so many bits."""
        gram = self.gram.each(lambda half: pack(xp, half))
        sums = {GRAM: to_pieces(gram, bits), COUNTS: to_pieces(self.counts, bits)}
        return sums | {ORIGIN: self.origin, UNIT: self.unit}

    @classmethod
    def recall(cls, xp: Namespace, state: State, prefix: str = "") -> Part:
        gram, counts, origin, unit = (state[prefix + name] for name in PART_FIELDS)
        square = from_pieces(xp, gram).each(lambda half: unpack_symmetric(xp, half))
        return cls(square, from_pieces(xp, counts), origin, unit)


def _on_both_axes(change: Callable[[Wide], Wide], gram: Wide) -> Wide:
    return change(change(gram).mT)


def _outer(left: Wide, right: Wide) -> Wide:
    return left[..., :, None] * right[..., None, :]


def _moved_powers(powers: Wide, ratio: Array, shift: Wide) -> list[Wide]:
    """Products with the powers of `ratio * u + shift`, from those with 1, u, u² and so on."""
    terms, factor = [powers[..., :1]], ratio
    for power in range(1, powers.shape[-1]):
        terms.append(powers[..., power : power + 1] * factor)
        factor = factor * ratio
    for lowest in range(1, len(terms)):  # Pascal's triangle
        for power in reversed(range(lowest, len(terms))):
            terms[power] = terms[power] + terms[power - 1] * shift
    return terms
