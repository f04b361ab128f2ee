"""The solve of `ols`, kept for passes that examine its residuals."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, indicator, join, matvec
from fastreg.core.seams import Data, Stage, State, Step
from fastreg.core.status import has_estimates
from fastreg.core.triangle import pack
from fastreg.core.wide import WideNamespace, rounded
from fastreg.models.linear import LinearModel
from fastreg.models.observations import Observations
from fastreg.models.ols.plain import Solve
from fastreg.models.ols.wide import Refine, Survey, WideSolve
from fastreg.models.solved import Solved

_TIGHT = 1e-2  # a remainder that is a smaller share of its whole has lost too many digits


def solve_then(model: LinearModel, *kinds: Callable[..., Examine]) -> tuple[Stage, Stage]:
    """Solve, and examine the fit. Where a step sets "widen", do it all again on wide numbers."""
    plain, wide = ([kind(model, wide=wide) for kind in kinds] for wide in (False, True))
    model = replace(model, cov_type="HC0")  # whose steps leave a `Solved` in the state
    return (
        Stage((_Solve(model), *plain)),
        Stage((Survey(model), _WideSolve(model), _Refine(model), *wide), "widen"),
    )


@dataclass(frozen=True)
class _Solve(Solve):
    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fields = super().finish(xp, sums, state)
        solved = Solved.recall(xp, fields, wide=False)
        is_faint = solved.residual_norm < solved.floor(xp, self.model, sums["gram"])
        return {**fields, **_moments(xp, sums["gram"], solved), **widen_where(is_faint, fields)}


@dataclass(frozen=True)
class _WideSolve(WideSolve):
    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fields, xp = super().finish(xp, sums, state), WideNamespace(xp)
        return {**fields, **_moments(xp, sums["gram"], Solved.recall(xp, fields, wide=True))}


@dataclass(frozen=True)
class _Refine(Refine):
    """A fit is exact if the rounding of its data could explain its residuals."""

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fields = super().finish(xp, sums, state)
        is_exact = fields["wide.residual_norm"] <= state["wide.floor"]
        names = "residual_norm", "wide.residual_norm"
        return {**fields, **{n: xp.where(is_exact, 0.0 * fields[n], fields[n]) for n in names}}


def _moments(xp: Namespace, gram: Array, solved: Solved) -> dict[str, Array]:
    """Of x and y, in the units of `solved`. The effects are the coefficients of `Seen.basis`."""
    totals = gram[..., 0, 1:]
    means = totals / gram[..., 0, :1]
    scatter = gram[..., 1:-1, 1:-1] - totals[..., :-1, None] * means[..., None, :-1]
    effects = matvec(solved.factor, gram[..., -1, -1 - solved.factor.shape[-1] : -1])
    return {
        "total_weight": rounded(gram[..., 0, :1]),
        "means": rounded(means),
        "scatter": pack(xp, rounded(scatter)),
        "effects": rounded(effects),
    }


class Seen(NamedTuple):
    """Rows (..., rows, width) as their fit sees them: unweighted, and zero where unused."""

    basis: Array  # the design, made orthonormal under the weights
    y: Array
    residual: Array

    @classmethod
    def by(cls, xp: Namespace, model: LinearModel, solved: Solved, rows: Observations) -> Seen:
        columns, y, residual = solved.rows(xp, model, rows)
        return cls(columns @ solved.factor.mT, y, residual)


@dataclass(frozen=True)
class Examine(Step):
    """A pass over the rows of a fit that has just been solved."""

    model: LinearModel
    wide: bool

    def look(self, xp: Namespace, data: Data, state: State) -> tuple[Observations, Solved, Seen]:
        rows, solved = self.model.observe(xp, data), Solved.recall(xp, state, wide=self.wide)
        return rows, solved, Seen.by(xp, self.model, solved, rows)


def tight_rows(xp: Namespace, share: Array) -> Array:
    """A term that is positive if any of these shares needs wide numbers."""
    return indicator(xp, share < _TIGHT, share)


def widen_where(condition: Array, state: State) -> dict[str, Array]:
    return {"widen": state["widen"] | (condition & has_estimates(state["status"]))}


def user_scale(xp: Namespace, solved: Solved) -> Array:
    """What x and y were multiplied by."""
    return xp.ones_like(solved.origin) if solved.scale is None else solved.scale


def whiten(xp: Namespace, model: LinearModel, rows: Observations, *columns: Array) -> Array:
    """The columns side by side, as an unweighted fit to rescaled rows would have them."""
    joined = join(xp, [rounded(part) for part in columns])
    return joined * xp.sqrt(rows.weight) if model.weight_type == "precision" else joined
