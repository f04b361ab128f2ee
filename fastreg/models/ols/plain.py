"""Least squares in the working precision: one pass over the rows."""

from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, join, matvec, squared_norm
from fastreg.core.cholesky import kept_columns
from fastreg.core.least_squares import (
    Factored,
    factorise,
    is_accurate,
    is_in_range,
    residual_df,
    solve,
)
from fastreg.core.seams import SHARED, Data, Products, State
from fastreg.core.status import has_estimates
from fastreg.core.triangle import unpack_lower
from fastreg.models.linear import (
    Anchored,
    Estimate,
    LinearModel,
    has_constant,
    report_design,
    report_response,
)
from fastreg.models.solved import Solved


@dataclass(frozen=True)
class _OnePass(Anchored):
    """Measures from each fit's first usable row, so that centring needs no pass of its own."""

    def origin(self, xp: Namespace, state: State) -> Array:
        return state["anchor"] if self.model.design.intercept else xp.zeros_like(state["anchor"])


@dataclass(frozen=True)
class Solve(_OnePass):
    """Sum the moments, solve, and set "widen" where the working precision was not enough."""

    for_sharing: bool = False

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        model = self.model
        seen = model.observe(xp, data)
        terms = {"gram": model.gram(xp, seen, self.origin(xp, state))}
        if not model.design.intercept:
            terms["variation"] = xp.abs(seen.measured(xp, state["anchor"]).x)
        return terms | model.tallies(xp, seen)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        factored, estimate, counts, sound = self.solve(xp, sums, state)
        fields = _conclude(xp, self.model, factored, estimate, sound)
        if self.for_sharing:
            fields |= {"norms": factored.norms, "total_weight": factored.total_weight}
        return fields | counts | report_design(xp, self.model, estimate)

    def solve(
        self, xp: Namespace, sums: State, state: State
    ) -> tuple[Factored, Estimate, dict[str, Array], Array]:
        """Also the counts, and whether the range and the rank of the moments can be trusted."""
        model, gram, origin = self.model, sums["gram"], self.origin(xp, state)
        design, precision = model.design, model.precision
        factored = factorise(xp, design, precision, gram[..., :-1, :-1], origin[..., :-1])
        counts = model.counts(sums, factored.total_weight)
        totals, squares = gram[..., 0], xp.linalg.diagonal(gram)
        # Powers may overflow on finite data, so only the constant, x and y are asked.
        plain = join(xp, [totals[..., : origin.shape[-1]], totals[..., -1:]])
        finite = xp.all(xp.isfinite(plain), axis=-1)

        # A column whose squares underflowed to zero still shows in one of its products.
        traces = xp.abs(totals) + xp.abs(gram[..., 1]) + xp.abs(gram[..., -1])
        sound = xp.all(is_in_range(xp, precision, traces, squares), axis=-1)
        sound = sound & (
            xp.all(kept_columns(xp, factored.factor) | (factored.norms == 0.0), axis=-1)
        )
        if design.degree > 1:  # and underflow, where x itself does not
            sound = sound & ((squares[..., -2] > 0.0) | (squares[..., 1] == 0.0))
        if not design.intercept:
            constant = has_constant(xp, model, sums, state["anchor"])
            spanned = squared_norm(xp, matvec(factored.factor, totals[..., 1:-1])) / totals[..., 0]
            sound = sound & (constant | (spanned < 1.0 - 10.0 / precision.max_amplification))
            factored = factored._replace(centred=constant)
            counts["centred"] = constant

        solution = solve(xp, design, factored, gram[..., -1, :])
        estimate = Estimate(origin, factored.factor, solution, counts["nobs"], finite)
        return factored, estimate, counts, sound


@dataclass(frozen=True)
class Respond(_OnePass):
    """Fit a response on a factorised design, or set "alone" if it has gaps of its own."""

    def anchor(self, xp: Namespace, data: Data) -> tuple[Array, Array]:
        seen = self.model.observe(xp, data, response_gaps=False)
        return seen.y, seen.used

    def origin(self, xp: Namespace, state: State) -> Array:
        return join(xp, [state[SHARED + "origin"], super().origin(xp, state)])

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        seen = self.model.observe(xp, data, response_gaps=False)
        x = seen.masked(xp, seen.x - state[SHARED + "origin"][..., None, :])
        y = seen.masked(xp, seen.y - super().origin(xp, state)[..., None, :])
        columns = join(xp, [seen.one(xp), self.model.design.features(xp, x)])
        weighted = seen.weighted(y)
        return {"products": Products(weighted, columns), "squares": weighted * y}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        model, design = self.model, self.model.design
        moments = join(xp, [sums["products"][..., 0, :], sums["squares"]])
        factored = Factored(
            unpack_lower(xp, state[SHARED + "factor"]),
            state[SHARED + "norms"],
            state[SHARED + "total_weight"],
            None if design.intercept else state[SHARED + "centred"],
        )
        solution = solve(xp, design, factored, moments)
        complete = xp.all(xp.isfinite(moments), axis=-1)
        nobs = state[SHARED + "nobs"]
        estimate = Estimate(self.origin(xp, state), factored.factor, solution, nobs, complete)
        traces = xp.sum(xp.abs(moments), axis=-1)
        sound = is_in_range(xp, model.precision, traces, moments[..., -1])
        sound = sound & (xp.all(factored.norms < model.precision.max_norm, axis=-1))
        return _conclude(xp, model, factored, estimate, sound) | {"alone": ~complete}


def _conclude(
    xp: Namespace, model: LinearModel, factored: Factored, estimate: Estimate, sound: Array
) -> dict[str, Array]:
    fields = report_response(xp, model, estimate)
    origin, factor, solution, nobs, _ = estimate
    df = residual_df(xp, factor, nobs)
    sound = sound & is_accurate(xp, model.precision, factored, solution, df)
    fields["widen"] = has_estimates(fields["status"]) & ~sound
    if model.is_robust:
        fields |= Solved(origin, factor, solution.local, xp.sqrt(solution.rss), nobs).to_state(xp)
    return fields
