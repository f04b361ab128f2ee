"""What both searches share: their state, how models are scored, and how columns enter.

A search runs in the working precision wherever that was enough for the model of all columns, since
no smaller model is harder. Collinear columns and near-exact fits are searched on wide numbers.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fastreg.core.arrays import Array, Namespace, count_true, nonzero
from fastreg.core.cholesky import inverse_cholesky, kept_columns
from fastreg.core.least_squares import factorise, moment_noise, residual_df, residual_floor, solve
from fastreg.core.moments import Moments
from fastreg.core.seams import State, Step
from fastreg.core.triangle import pack, unpack_symmetric
from fastreg.core.wide import Wide, WideNamespace, rounded, widen
from fastreg.models.linear import LinearModel
from fastreg.models.selection.candidates import Candidates, blocks, taken

CRITERIA = ("aic", "bic", "cp", "adj_r2")


class Remainder(NamedTuple):
    """The products of some columns and y, less what a model explains of them."""

    matrix: Array
    noise: Array  # bounds the norm of the uncertainty in each

    @property
    def rss(self) -> Array:
        return rounded(self.matrix[..., -1, -1])

    def absorb(self, xp: Namespace, enters: Array) -> tuple[Remainder, Array]:
        """What follows the first columns, once those that `enters` marks have joined the model;
        and which of them added to its rank."""
        (matrix, noise), size = self, enters.shape[-1]
        if size == 0:
            return self, enters
        block = xp.where(enters[..., None], matrix[..., :size, :size], 0.0)
        factor = inverse_cholesky(xp, block, noise[..., :size])
        overlap = matrix[..., size:, :size] @ factor.mT
        coefficients = xp.abs(rounded(overlap) @ rounded(factor))
        noise = noise[..., size:] + xp.sum(coefficients * noise[..., None, :size], axis=-1)
        rest = Remainder(matrix[..., size:, size:] - overlap @ overlap.mT, noise)
        return rest, kept_columns(xp, factor)


@dataclass(frozen=True)
class Search(Step):
    """One round of a search, to be repeated while state[self.flag] holds.

    It leaves its answer, a flag for each term, in state["search.chosen"].
    """

    model: LinearModel
    candidates: Candidates
    criterion: str
    wide: bool = False

    @property
    def flag(self) -> str:
        return "searching.wide" if self.wide else "searching"

    @property
    def rounds(self) -> int:
        """The most that it takes."""
        raise NotImplementedError

    def first_state(self, xp: Namespace, zeros: Array) -> State:
        """The entries that only this search uses, given zeros like a row of its matrix."""
        raise NotImplementedError

    def begin(self, xp: Namespace, moments: Moments) -> dict[str, Array]:
        """The state before the first round, with any intercept and the kept columns absorbed."""
        xp, design, precision = WideNamespace(xp), self.model.design, self.model.precision
        gram, x_origin = moments.gram, moments.origin[..., :-1]
        noise = moment_noise(xp, design, precision, gram, moments.origin)

        # Below the floor, a residual is only rounding. All exact fits then tie.
        full = factorise(xp, design, precision, gram[..., :-1, :-1], x_origin)
        solution = solve(xp, design, full, gram[..., -1, :])
        floor = nonzero(xp, residual_floor(xp, design, noise, solution.local) ** 2)
        variance = _at_least(xp, solution.rss, floor) / residual_df(xp, full.factor, moments.nobs)

        fixed = [0] * design.intercept + [1 + j for j in self.candidates.kept]
        order = np.array([*fixed, *(1 + j for j in self.candidates.columns), gram.shape[-1] - 1])
        noise = noise if self.wide else xp.zeros_like(noise)
        everything = Remainder(blocks(xp, gram, order), taken(xp, noise, order))
        rest, counted = everything.absorb(xp, xp.ones_like(noise[..., : len(fixed)]) > 0.0)
        return {
            **stored(xp, widen(xp, rest.matrix)),
            **self.first_state(xp, xp.zeros_like(rest.noise)),
            "search.noise": rest.noise,
            "search.rank": count_true(xp, counted, floor),
            "search.nobs": moments.nobs,
            "search.floor": floor,
            "search.variance": variance,
        }

    def recall(self, xp: Namespace, state: State) -> Remainder:
        high = unpack_symmetric(xp, state["search.high"])
        if not self.wide:
            return Remainder(high, xp.zeros_like(high[..., 0]))
        low = unpack_symmetric(xp, state["search.low"])
        return Remainder(Wide(xp, high, low), state["search.noise"])

    def score(self, xp: Namespace, state: State, rss: Array, rank: Array) -> Array:
        """Positive numbers in the order of the criterion, for models along a last axis.

        `rank` is what each adds to the intercept and the kept columns.
        """
        nobs, floor, variance, fixed = (
            state[f"search.{name}"][..., None] for name in ("nobs", "floor", "variance", "rank")
        )
        rss = _at_least(xp, rss, floor)
        if self.criterion == "cp":
            return rss + (2.0 * variance) * (fixed + rank)
        if self.criterion == "adj_r2":
            return rss * (1.0 / (nobs - fixed - rank))
        return rss * xp.exp((xp.log(nobs) if self.criterion == "bic" else 2.0) / nobs * rank)

    @property
    def tie(self) -> float:
        """Models whose n·log(score) differ by less are equally good."""
        return 1e-7 if self.model.precision.work == 64 else 1e-3

    def beats(self, state: State, score: Array, other: Array) -> Array:
        """Along a last axis, by more than a tie."""
        return score * (1.0 + self.tie / state["search.nobs"][..., None]) < other


def stored(xp: Namespace, matrix: Array) -> dict[str, Array]:
    if not isinstance(matrix, Wide):
        return {"search.high": pack(xp, matrix)}
    return {"search.high": pack(xp, matrix.high), "search.low": pack(xp, matrix.low)}


def _at_least(xp: Namespace, value: Array, floor: Array) -> Array:
    return xp.where(value > floor, value, floor)
