"""The columns of a linear model, measured from an origin inside the data.

Sums of squares lose their digits to a distant origin, so every fit works in a *local* basis:
the constant, and the (powers of the) predictors less an origin of its own. Only the reported
coefficients are in the user's *raw* basis. Without an intercept the origin must stay at zero.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, join


@dataclass(frozen=True)
class Design:
    intercept: bool = True
    degree: int = 1  # other than one, the powers of a single predictor

    @property
    def moved(self) -> int:
        """How many leading coefficients differ between the local basis and the raw one."""
        return max(self.degree, 1) if self.intercept else 0

    def size(self, predictors: int) -> int:
        """The number of coefficients."""
        return self.intercept + predictors * self.degree

    def features(self, xp: Namespace, x: Array) -> Array:
        """The columns other than the constant."""
        powers = [x if self.degree else x[..., :0]]
        while len(powers) < self.degree:
            powers.append(powers[-1] * x)
        return join(xp, powers)

    def columns(self, xp: Namespace, x: Array, one: Array) -> Array:
        """All columns, with `one` of shape (..., 1) as the constant."""
        features = self.features(xp, x)
        return join(xp, [one, features]) if self.intercept else features

    def to_raw(self, xp: Namespace, local: Array, origin: Array) -> Array:
        """Turn coefficients, along the last axis, from the local basis to the raw one."""
        if not self.intercept:
            return local
        if self.degree == 1:
            slopes = local[..., 1:]
            return join(xp, [local[..., :1] - xp.sum(slopes * origin, axis=-1)[..., None], slopes])
        # A Taylor shift, by repeated synthetic division.
        terms = [local[..., power : power + 1] for power in range(self.degree + 1)]
        for lowest in range(self.degree):
            for power in reversed(range(lowest, self.degree)):
                terms[power] = terms[power] - terms[power + 1] * origin
        return join(xp, terms)


def all_local(xp: Namespace, fields: Mapping[str, Array]) -> Array:
    """A fit's coefficients in the local basis. Its field "local" holds only those that moved."""
    moved = fields["local"]
    return join(xp, [moved, fields["coef"][..., moved.shape[-1] :]])
