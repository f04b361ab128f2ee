"""Least squares on wide numbers, for the fits that the working precision failed.

Three passes: find a centre and a scale, solve, and refine from the residuals. The state keeps
the solution in scaled units, under the prefix "wide.".
"""

from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, join, nonzero
from fastreg.core.least_squares import Solution, factorise, refine, solve
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.wide import WideNamespace, power_of_two_near, reportable
from fastreg.models.linear import (
    Anchored,
    Estimate,
    LinearModel,
    column_scale,
    report_design,
    report_response,
    resolved_ess,
)
from fastreg.models.solved import Solved


@dataclass(frozen=True)
class Survey(Anchored):
    """Find each column's weighted mean, and a power of two that brings its spread near one."""

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array]:
        seen = self.model.observe(xp, data)
        moves = seen.measured(xp, state["anchor"]).values(xp)
        columns = join(xp, [seen.one(xp), moves])
        terms = {"totals": seen.weighted(columns), "travel": xp.abs(columns)}
        return terms | self.model.tallies(xp, seen)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        anchor, totals, travel = state["anchor"], sums["totals"], sums["travel"]
        spread = travel[..., 1:] / travel[..., :1]
        if self.model.design.intercept:
            origin = anchor + totals[..., 1:] / totals[..., :1]  # exact for a constant column
        else:
            origin, spread = xp.zeros_like(anchor), spread + xp.abs(anchor)
        scale = 1.0 / power_of_two_near(xp, nonzero(xp, spread))
        origin = reportable(xp, origin * scale, self.model.precision)
        nobs = self.model.counts(sums, totals[..., 0])["nobs"]
        return {"wide.origin": origin, "wide.scale": scale, "wide.nobs": nobs}


@dataclass(frozen=True)
class WideSolve(Step):
    """The moments and the solve of the plain pass, on wide numbers."""

    model: LinearModel
    for_sharing: bool = False

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        seen, origin = self.model.observe(xp, data), state["wide.origin"]
        return {"gram": self.model.gram(WideNamespace(xp), seen, origin, state["wide.scale"])}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        xp, design, gram = WideNamespace(xp), self.model.design, sums["gram"]
        origin, scale, nobs = (state[f"wide.{name}"] for name in ("origin", "scale", "nobs"))
        precision = self.model.precision
        factored = factorise(xp, design, precision, gram[..., :-1, :-1], origin[..., :-1])
        solution = solve(xp, design, factored, gram[..., -1, :])
        solved = Solved(origin, factored.factor, solution.local, xp.sqrt(solution.rss), nobs, scale)
        fields = solved.to_state(xp) | {"wide.ess": solution.ess, "wide.size": solution.size}
        fields["wide.floor"] = solved.floor(xp, self.model, gram)
        if self.for_sharing:
            fields["norms"] = factored.norms / column_scale(xp, design, scale)
        if not design.intercept:
            fields["centred"] = factored.centred
        return fields


@dataclass(frozen=True)
class Refine(Step):
    """One step of iterative refinement, which also gives an RSS free of cancellation."""

    model: LinearModel

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        xp = WideNamespace(xp)
        seen = self.model.observe(xp, data)
        columns, _, residual = Solved.recall(xp, state, wide=True).rows(xp, self.model, seen)
        return {"moments": Products(seen.weighted(residual), join(xp, [columns, residual]))}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        xp, model = WideNamespace(xp), self.model
        solved = Solved.recall(xp, state, wide=True)
        local, rss = refine(xp, solved.factor, solved.local, sums["moments"][..., 0, :])

        size, ess, noise = state["wide.size"], state["wide.ess"], model.precision.wide_noise
        rss = xp.where(xp.sqrt(rss) <= noise * xp.sqrt(size), 0.0, rss)
        solution = resolved_ess(xp, model, Solution(local, rss, ess, size))
        finite = xp.isfinite(rss + size)
        estimate = Estimate(solved.origin, solved.factor, solution, solved.nobs, finite)
        fields = report_response(xp, model, estimate, solved.scale)
        fields |= report_design(xp, model, estimate, solved.scale)
        if model.is_robust:
            fields |= solved._replace(local=local, residual_norm=xp.sqrt(rss)).to_state(xp)
        return fields
