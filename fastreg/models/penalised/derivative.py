"""The derivatives of penalised fits: those of least squares, with the penalty in the score.

A lasso's active columns and signs are held fixed, as they are between the knots of its path.
"""

from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, diagonal_sum, join, matvec, squared_norm
from fastreg.core.cholesky import inverse_times
from fastreg.core.derivative import Derivative
from fastreg.core.moments import Moments
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.status import has_estimates
from fastreg.core.triangle import pack, unpack_lower
from fastreg.models.linear import LinearModel
from fastreg.models.moments import FromRows, Solver
from fastreg.models.penalised.shrinkage import Totals, coefficients
from fastreg.models.penalised.solvers import Ridge, effective_df
from fastreg.models.stand_ins import finite_or_zero, half_lower, live_rows, root_stand_in


def penalised_derivative(solver: Ridge, *, by_gcv: bool = False) -> Derivative:
    model = solver.model
    alpha = _AtSolution(model, solver=_ChosenAlpha(model, solver)) if by_gcv else GivenAlpha()
    return Derivative((alpha, _AtSolution(model, solver=_NewtonStep(model, solver))))


def solution_origin(xp: Namespace, model: LinearModel, state: State) -> Array:
    """An origin for x and y that stays put as the data move."""
    origin, live = state["origin"], has_estimates(state["status"])[..., None]
    height = state["local"] if model.design.intercept else xp.zeros_like(origin[..., :1])
    return finite_or_zero(xp, join(xp, [origin, height]), live)


def stand_ins(
    xp: Namespace, model: LinearModel, state: State, totals: Totals, slopes: Array, rss: Array
) -> dict[str, Array]:
    """Those of a `Derivative`, from slopes and an RSS that move as the solution does."""
    moved = coefficients(xp, model, totals, slopes)
    return {
        "coef": moved["coef"],
        "local": moved["local"],
        "residual_norm": root_stand_in(xp, rss, state["residual_norm"]),
        "total_norm": root_stand_in(xp, totals.squares, state["total_norm"]),
        "nobs": totals.nobs,
    }


@dataclass(frozen=True)
class GivenAlpha(Step):
    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return {"alpha": state["penalty"]}


@dataclass(frozen=True)
class _AtSolution(FromRows):
    """Sums the moments of the fits that have estimates."""

    def origin(self, xp: Namespace, state: State) -> Array:
        return solution_origin(xp, self.model, state)

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        return super().row(xp, live_rows(data, has_estimates(state["status"])), state)


@dataclass(frozen=True)
class _NewtonStep(Solver):
    """From the solution, it moves the slopes and the factor as the data and alpha move them."""

    solver: Ridge

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        slopes, factor, rss, l2 = self._move(xp, moments, state)
        moved = stand_ins(xp, self.model, state, Totals.of(xp, moments), slopes, rss)
        return moved | {"factor": pack(xp, factor), "df": effective_df(xp, factor, l2)}

    def _move(self, xp: Namespace, moments: Moments, state: State) -> tuple[Array, ...]:
        intercept, live = self.model.design.intercept, has_estimates(state["status"])
        alpha = finite_or_zero(xp, state["alpha"], live)
        slopes = finite_or_zero(xp, state["coef"][..., int(intercept) :], live[..., None])
        factor = unpack_lower(xp, finite_or_zero(xp, state["factor"], live[..., None]))
        scatter = moments.scatter(xp, about_means=intercept)
        gram, products = scatter[..., :-1, :-1], scatter[..., -1, :-1]
        weights = self.solver.weights(xp, moments, {**state, "penalty": alpha})
        l1, l2 = (weight[..., None] for weight in weights)

        score = products - matvec(gram, slopes) - l2 * slopes - l1 * xp.sign(slopes)
        slopes = slopes + inverse_times(factor, score)
        explained = xp.sum(slopes * (2.0 * products - matvec(gram, slopes)), axis=-1)

        unit = factor @ gram @ factor.mT + l2[..., None] * (factor @ factor.mT)
        factor = 1.5 * factor - half_lower(xp, unit) @ factor
        return slopes, factor, scatter[..., -1, -1] - explained, l2


@dataclass(frozen=True)
class _ChosenAlpha(_NewtonStep):
    """A Newton step on RSS'·D - 2·RSS·D' = 0, where D = n - df, and a prime is d/d alpha.

    With H the inverse of XᵀX + alpha, all follows from H' = -H² and b' = -Hb.
    """

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        slopes, factor, rss, l2 = self._move(xp, moments, state)
        alpha, inverse = l2[..., 0], factor.mT @ factor
        change = matvec(inverse, slopes)
        overlap = xp.sum(slopes * change, axis=-1)
        rss1, rss2 = 2.0 * alpha * overlap, 2.0 * overlap - 6.0 * alpha * squared_norm(xp, change)

        square = inverse @ inverse
        powers = inverse, square, square @ inverse
        first, second, third = (diagonal_sum(xp, power) for power in powers)
        spare = moments.nobs - float(self.model.design.intercept) - effective_df(xp, factor, l2)
        spare1, spare2 = first - alpha * second, 2.0 * (alpha * third - second)

        slope = rss1 * spare - 2.0 * rss * spare1
        curvature = rss2 * spare - rss1 * spare1 - 2.0 * rss * spare2
        is_minimum = curvature > 0.0
        return {"alpha": xp.where(is_minimum, -slope, 0.0) / xp.where(is_minimum, curvature, 1.0)}
