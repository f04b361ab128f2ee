"""Least squares on overlapping windows, in steps whose sums neighbours can share.

The wide steps of a fresh fit read its rows again, at a cost that grows with the window. Two steps
that slide stand in for them. The first solves on wide moments, which is enough unless the fit is
all but exact. The second takes the moments of the residuals from one window's solution, in which
little is left to cancel for any window that agrees with it. Only what remains is fitted afresh.
"""

from dataclasses import dataclass
from functools import lru_cache

from fastreg.core.arrays import Array, Namespace, join
from fastreg.core.cholesky import kept_columns
from fastreg.core.least_squares import factorise, is_accurate, is_in_range, residual_df, solve
from fastreg.core.precision import Precision
from fastreg.core.seams import Data, Plan, Products, Stage, State
from fastreg.core.wide import WideNamespace, from_pairs, rounded, to_pairs, widen
from fastreg.models.linear import (
    Estimate,
    LinearModel,
    report_design,
    report_response,
    resolved_ess,
)
from fastreg.models.ols.plain import Solve
from fastreg.models.ols.plan import ols_plan

_GUIDES = 3  # windows that may guide a block in turn, as its first ones can be of another regime


@lru_cache(maxsize=256)
def window_plan(model: LinearModel, predictors: int) -> Plan:
    fresh = ols_plan(model, predictors, share_design=False)
    if model.is_robust:  # those errors need each window's own residuals
        return fresh
    guided = Stage((WideSlide(model, guided=True),), "widen", repeat=_GUIDES)
    stages = Stage((Slide(model),)), Stage((WideSlide(model),), "widen"), guided
    return fresh._replace(sliding=(*stages, fresh.stages[-1]))


@dataclass(frozen=True)
class Slide(Solve):
    slides = True


@dataclass(frozen=True)
class WideSlide(Slide):
    """Solve on wide moments, and leave "widen" set where even those were not enough.

    Unless `guided`, it leaves its solution in the state as a guide for other windows.
    """

    guided: bool = False

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        xp, model, origin = WideNamespace(xp), self.model, self.origin(xp, state)
        seen = model.observe(xp, data)
        gram = model.gram(xp, seen, origin, xp.ones_like(origin))
        terms: dict[str, Array | Products] = {"gram": gram}
        if self.guided:
            columns, first = gram.right, int(not model.design.intercept)
            fitted = columns[..., first:-1] @ self._guide(xp, state)[..., None]
            residual = columns[..., -1:] - fitted
            others = join(xp, [columns[..., :-1], residual])
            terms["residuals"] = Products(seen.weighted(residual), others)
        return terms | {name: widen(xp, t) for name, t in model.tallies(xp, seen).items()}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        xp, model, origin = WideNamespace(xp), self.model, self.origin(xp, state)
        design, precision, gram = model.design, model.precision, sums["gram"]
        factored = factorise(xp, design, precision, gram[..., :-1, :-1], origin[..., :-1])
        kept, nobs = kept_columns(xp, factored.factor), self._nobs(sums)
        solution = judged = solve(xp, design, factored, gram[..., -1, :])
        sound = self._has_sound_moments(xp, rounded(gram), kept)
        if self.guided:
            guide, floor = self._guide(xp, state), precision.wide_noise**2 * solution.size
            change = solve(xp, design, factored, sums["residuals"][..., 0, :])
            judged = change._replace(rss=change.rss + floor)
            rss = xp.where(change.rss <= floor, 0.0, change.rss)
            solution = solution._replace(local=guide + change.local, rss=rss)
            sound = sound & xp.all(kept | (rounded(guide) == 0.0), axis=-1)
        solution = resolved_ess(xp, model, solution)

        plain = factored._replace(factor=rounded(factored.factor))
        df = residual_df(xp, factored.factor, nobs)
        sound = sound & is_accurate(xp, _Doubled(**vars(precision)), plain, judged, df)
        estimate = Estimate(origin, factored.factor, solution, nobs, xp.isfinite(nobs))
        fields = report_response(xp, model, estimate, xp.ones_like(origin))
        fields |= report_design(xp, model, estimate) | {"widen": ~sound}
        if not design.intercept:
            fields["centred"] = factored.centred
        if not self.guided:
            fields |= {"guide.origin": origin, "guide.local": to_pairs(solution.local)}
        return fields

    def _nobs(self, sums: State) -> Array:
        plain = {name: rounded(total) for name, total in sums.items()}
        return self.model.counts(plain, plain["gram"][..., 0, 0])["nobs"]

    def _guide(self, xp: Namespace, state: State) -> Array:
        """The guiding window's coefficients, in the local basis of this block."""
        design, local = self.model.design, from_pairs(xp, state["guide.local"])
        if not design.intercept:
            return local
        shift = widen(xp, state["guide.origin"]) - state["anchor"]
        local = design.to_raw(xp, local, shift[..., :-1])
        return join(xp, [local[..., :1] + shift[..., -1:], local[..., 1:]])

    def _has_sound_moments(self, xp: Namespace, gram: Array, kept: Array) -> Array:
        """Whether doing without the centre and the scale of a fresh wide fit did no harm."""
        design, precision = self.model.design, self.model.precision
        totals, squares = gram[..., 0], xp.linalg.diagonal(gram)
        sound = xp.all(is_in_range(xp, precision, totals, squares), axis=-1)
        if design.intercept:  # an anchor of little weight may lie far from the rest
            about_mean = squares - totals * (totals / totals[..., :1])
            is_near = about_mean * (1e3 * precision.max_amplification) >= squares
            sound = sound & xp.all(is_near[..., 1:], axis=-1)
        if design.degree > 1:  # and powers look collinear sooner from the edge of their range
            sound = sound & (xp.all(kept, axis=-1) | (squares[..., 1] == 0.0))
        return sound


class _Doubled(Precision):
    """Wide numbers may magnify their rounding errors that much more, less a margin."""

    @property
    def max_amplification(self) -> float:
        return super().max_amplification * (5e13 if self.work == 64 else 1e5)
