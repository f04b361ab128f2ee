"""The moments of a fit's rows: all that many estimators need to know of them."""

from __future__ import annotations

from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, nonzero
from fastreg.core.seams import State
from fastreg.core.triangle import pack, unpack_symmetric
from fastreg.core.wide import rounded

STORED = "moments."


class Moments(NamedTuple):
    """Of the data times `scale`, less `origin`. Without an intercept, the origin is zero."""

    gram: Array  # the weighted products of [1, x, y], ordinary or wide
    origin: Array  # of x and y
    scale: Array  # of x and y: powers of two, which are one unless the rows were surveyed
    nobs: Array
    log_weight: Array  # the sum of the logarithms of precision weights
    finite: Array
    rows: Array  # what `min_rows` counts: `nobs`, unless old rows decay
    centred: Array  # whether the design has an intercept or a constant column

    @property
    def total_weight(self) -> Array:
        return self.gram[..., 0, 0]

    def local_means(self, xp: Namespace) -> Array:
        """The means of x and y, less the origin."""
        weight = self.gram[..., 0, :1]
        return self.gram[..., 0, 1:] / xp.where(rounded(weight) == 0.0, 1.0, weight)

    def scatter(self, xp: Namespace, *, about_means: bool) -> Array:
        """The products of [x, y], about their means or about the origin."""
        products = self.gram[..., 1:, 1:]
        if not about_means:
            return products
        return products - self.gram[..., 1:, :1] * self.local_means(xp)[..., None, :]

    def total_squares(self, xp: Namespace) -> Array:
        """The sum of squares that R² refers to, in the working precision."""
        gram = self.gram
        of_mean = gram[..., 0, -1] * self.local_means(xp)[..., -1]
        return rounded(gram[..., -1, -1] - xp.where(self.centred, of_mean, 0.0))

    def unscaled(self, xp: Namespace) -> Moments:
        """The same moments in the user's units."""
        one = xp.ones_like(self.scale[..., :1])
        unit = xp.concat([one, 1.0 / nonzero(xp, self.scale)], axis=-1)
        gram = self.gram * unit[..., :, None] * unit[..., None, :]
        origin = self.origin * unit[..., 1:]
        return self._replace(gram=gram, origin=origin, scale=xp.ones_like(self.scale))

    def to_state(self, xp: Namespace) -> dict[str, Array]:
        """The entries `STORED_FIELDS`, in the user's units and the working precision."""
        plain = self._replace(gram=rounded(self.gram)).unscaled(xp)
        entries = plain._replace(gram=pack(xp, plain.gram))._asdict()
        return {name: entries[name.removeprefix(STORED)] for name in STORED_FIELDS}

    @classmethod
    def recall(cls, xp: Namespace, state: State) -> Moments:
        entries = {name.removeprefix(STORED): state[name] for name in STORED_FIELDS}
        entries["gram"] = unpack_symmetric(xp, entries["gram"])
        return cls(scale=xp.ones_like(entries["origin"]), **entries)


STORED_FIELDS = tuple(STORED + name for name in Moments._fields if name != "scale")
