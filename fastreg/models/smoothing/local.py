"""Local polynomials: each target point is a weighted least-squares fit to the rows near it.

Steps read one column, "table", whose entries are x, the weighted y, and then any of the weight and
the squared weight over the precision. An absent one equals the one before it, or else 1. All but x
are *loads*: they enter the sums linearly, which is what lets `condensed.py` merge rows.
"""

import math
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, indicator, join, matvec
from fastreg.core.cholesky import inverse_cholesky, inverse_times
from fastreg.core.design import Design
from fastreg.core.precision import Precision
from fastreg.core.seams import Data, Products, State, Step

_NEGLIGIBLE = 1e-12  # of a tricube weight, as company


@dataclass(frozen=True)
class LocalFit(Step):
    """Distances are `(x - origin) * unit`, and the target lies at `offset`, all in the state.

    It gives the "value" there, its "variance" over sigma², and "pull": the leverage that a row of
    weight 1 has at the target. They are NaN where no row has weight.
    """

    precision: Precision
    gaussian: bool  # or else tricube
    degree: int = 1
    needs_company: bool = False
    """Whether fewer than two rows with weight give NaN too."""
    with_variance: bool = True

    @property
    def results(self) -> tuple[str, ...]:
        return ("value", "pull", "variance")[: 2 + self.with_variance]

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        table, offset = data["table"], state["offset"][..., None, None]
        x = (table[..., :1] - state["origin"][..., None, None]) * state["unit"][..., None, None]
        if self.gaussian:  # relative to the origin's, so that far from the data it cannot underflow
            kernel = _exp_within_reach(x * (offset - 0.5 * x))
        else:
            distance = xp.abs(x - offset)
            inside = 1.0 - distance * distance * distance
            # What rounding leaves on a row at the very edge must not decide a slope.
            kernel = xp.where(inside > self.precision.gram_noise, inside * inside * inside, 0.0)
        if "present" in data:
            kernel = xp.where(data["present"], kernel, 0.0)

        one = xp.ones_like(x)
        weight = table[..., 2:3] if table.shape[-1] > 2 else one
        spread = table[..., 3:] if table.shape[-1] > 3 else weight
        columns = Design(degree=self.degree).columns(xp, x, one)
        near = columns * kernel
        terms = {
            "gram": Products(near, columns * weight, symmetric=True),
            "products": Products(table[..., 1:2], near),
        }
        if self.with_variance:
            terms["spread"] = Products(near * spread, near, symmetric=True)
        if self.needs_company:
            terms["company"] = indicator(xp, (kernel > _NEGLIGIBLE) & (weight != 0.0), x)
        return terms

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        gram, offset = sums["gram"], state["offset"][..., None]
        # Where ties leave too few distinct x, the rank test lowers the degree.
        noise = xp.sqrt(xp.abs(xp.linalg.diagonal(gram))) * math.sqrt(self.precision.gram_noise)
        factor = inverse_cholesky(xp, gram, noise)
        target = Design(degree=self.degree).columns(xp, offset, xp.ones_like(offset))
        loadings = inverse_times(factor, target)
        known = gram[..., 0, 0] > 0.0
        if self.needs_company:
            known = known & (sums["company"][..., 0] > 1.0)
        loadings = xp.where(known[..., None], loadings, math.nan)
        value = xp.sum(loadings * sums["products"][..., 0, :], axis=-1)
        fit = {"value": value, "pull": loadings[..., 0]}
        if self.with_variance:
            fit["variance"] = xp.abs(xp.sum(loadings * matvec(sums["spread"], loadings), axis=-1))
        return fit


def _exp_within_reach(t: Array) -> Array:
    """exp(t) to within 1e-13, for t from -60 to 0, in half the operations that any t would take."""
    terms: list[Array] = [1 / (math.factorial(power) * 64.0**power) for power in range(8)]
    while len(terms) > 1:  # Estrin's scheme, whose steps do not wait for one another
        terms, t = [terms[i + 1] * t + terms[i] for i in range(0, len(terms), 2)], t * t
    value = terms[0]
    for _ in range(6):
        value = value * value
    return value


@dataclass(frozen=True)
class PartOfFit(LocalFit):
    """Leaves the sums over one run of rows side by side, for `FromParts`."""

    @property
    def results(self) -> tuple[str, ...]:
        return ("sums",)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        size = self.degree + 1
        flat = [sums[name][..., i, :] for name in ("gram", "spread") for i in range(size)]
        company = [sums["company"]] if self.needs_company else []
        return {"sums": join(xp, [*flat, sums["products"][..., 0, :], *company])}


@dataclass(frozen=True)
class FromParts(LocalFit):
    """Its rows are the results of `PartOfFit`."""

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        return {"all": data["table"]}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        size, flat = self.degree + 1, sums["all"]
        rows = xp.reshape(
            flat[..., : (2 * size + 1) * size], (*flat.shape[:-1], 2 * size + 1, size)
        )
        parts = {"gram": rows[..., :size, :], "spread": rows[..., size:-1, :]}
        parts |= {"products": rows[..., -1:, :], "company": flat[..., -1:]}
        return super().finish(xp, parts, state)
