"""The derivatives of least squares.

In the local basis, whose origin can stay where it is, let z be a row of the design, r its
residual, w its weight and W the inverse Cholesky factor. With W and the coefficients held fixed,

    d coefficients = WᵀW d(Σ w r z)          as the score Σ w r z stays zero
    d RSS          = d(Σ w r²)               as the coefficients minimise it
    dW             = -Φ(d(Σ w Wz zᵀWᵀ)) W    as that sum stays the identity

where Φ keeps the lower triangle and halves the diagonal. An aliased column is zero in W, so these
are the derivatives of the reduced model.
"""

from dataclasses import dataclass

from fastreg.core.arrays import (
    Array,
    Namespace,
    column_runs,
    indicator,
    join,
    nonzero,
    squared_norm,
)
from fastreg.core.derivative import Derivative
from fastreg.core.design import all_local
from fastreg.core.least_squares import raw_spread, residual_df
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.status import has_estimates
from fastreg.core.triangle import unpack_lower, unpack_symmetric
from fastreg.models.linear import LinearModel
from fastreg.models.sandwich import sandwich_steps
from fastreg.models.solved import Solved
from fastreg.models.stand_ins import factor_stand_in, finite_or_zero, live_rows, root_stand_in

_FEW_COLUMNS = 5


def ols_derivative(model: LinearModel) -> Derivative:
    sandwich = [_Meat(step) for step in sandwich_steps(model, wide=False)]
    return Derivative((_Solution(model), *sandwich, StandardErrors(model)))


@dataclass(frozen=True)
class _Solution(Step):
    """Each result has sums of its own, so that those which nobody asks for cost nothing."""

    model: LinearModel

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        model, design, fitted = self.model, self.model.design, has_estimates(state["status"])
        solved = _recall(xp, state, fitted)
        seen = model.observe(xp, live_rows(data, fitted))
        one, local = seen.one(xp), solved.local[..., None, :]
        response = seen.masked(xp, seen.y - local[..., :1] if design.intercept else seen.y)
        slopes, origin = local[..., int(design.intercept) :], solved.origin[..., None, :-1]

        residual, features = response, []
        for run in column_runs(seen.x.shape[-1], _FEW_COLUMNS):
            features.append(design.features(xp, seen.masked(xp, seen.x[run] - origin[run])))
            own = slopes[run] if design.degree == 1 else slopes
            residual = residual - features[-1] @ own.mT
        weighted = seen.weighted(residual)
        columns = design.columns(xp, seen.measured(xp, solved.origin).x, one)
        basis = columns @ solved.factor.mT
        return model.tallies(xp, seen) | {
            **{f"score.{i}": Products(weighted, part) for i, part in enumerate(features)},
            "constant_score": weighted,
            "rss": weighted * residual,
            "gram": Products(seen.weighted(basis), basis),
            "weight": seen.weighted(one),
            "response": seen.weighted(response),
            "squares": seen.weighted(response) * response,
        }

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        design, fitted = self.model.design, has_estimates(state["status"])
        solved = _recall(xp, state, fitted)
        factor, runs = solved.factor, column_runs(state["origin"].shape[-1], _FEW_COLUMNS)
        score = join(xp, [sums[f"score.{i}"][..., 0, :] for i in range(len(runs))])
        if design.intercept:
            score = join(xp, [sums["constant_score"], score])
        effects = xp.sum(factor * score[..., None, :], axis=-1)
        local = xp.sum(factor * effects[..., None], axis=-2)

        weight, total, rss = (sums[name][..., 0] for name in ("weight", "response", "rss"))
        about_mean = 1.0 if design.intercept else indicator(xp, state["centred"], total)
        tss = sums["squares"][..., 0] - about_mean * total * total / nonzero(xp, weight)
        fields = self.model.counts(sums, weight)
        if self.model.carries_exact_rss:
            fields["exact_rss"] = xp.where(state["residual_norm"] == 0.0, rss, 0.0)
        return fields | {
            "coef": design.to_raw(xp, local, solved.origin[..., :-1]),
            "local": local[..., : design.moved],
            "factor": factor_stand_in(xp, sums["gram"], factor),
            "residual_norm": root_stand_in(xp, rss, state["residual_norm"]),
            "explained_norm": root_stand_in(xp, tss - rss, state["explained_norm"]),
        }


@dataclass(frozen=True)
class _Meat(Step):
    """A robust covariance is a plain sum at the solution, so its own step stands in for it."""

    sandwich: Step

    def row(self, xp: Namespace, data: Data, state: State) -> State:
        return self.sandwich.row(
            xp, live_rows(data, _has_errors(xp, state)), self._state(xp, state)
        )

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fields = self.sandwich.finish(xp, sums, self._state(xp, state))
        return {name: fields[name] for name in ("meat", "effects")}

    def _state(self, xp: Namespace, state: State) -> State:
        live = _has_errors(xp, state)
        unread = {"status": state["status"], "stderr": state["stderr"], "widen": live}
        return unread | _recall(xp, state, live).to_state(xp)


@dataclass(frozen=True)
class StandardErrors(Step):
    model: LinearModel

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        live = _has_errors(xp, state)
        solved = _recall(xp, state, live)
        spread = raw_spread(xp, self.model.design, solved.factor, solved.origin[..., :-1])
        if self.model.is_robust:
            meat = unpack_symmetric(xp, finite_or_zero(xp, state["meat"], live[..., None]))
            variance = xp.sum(spread * (meat @ spread), axis=-2)
        else:
            df = residual_df(xp, solved.factor, solved.nobs)
            variance = squared_norm(xp, spread.mT) / nonzero(xp, df)[..., None]
        positive = variance > 0.0
        root = xp.where(positive, xp.sqrt(xp.where(positive, variance, 1.0)), 0.0)
        return {"stderr": solved.residual_norm[..., None] * root}


def _recall(xp: Namespace, state: State, live: Array) -> Solved:
    """The solution from the results, and zeros where it is not `live`."""
    local, per_column = all_local(xp, state), live[..., None]
    origin = join(xp, [state["origin"], xp.zeros_like(local[..., :1])])  # y's is in `local`
    return Solved(
        finite_or_zero(xp, origin, per_column),
        unpack_lower(xp, finite_or_zero(xp, state["factor"], per_column)),
        finite_or_zero(xp, local, per_column),
        finite_or_zero(xp, state["residual_norm"], live),
        finite_or_zero(xp, state["nobs"], live),
    )


def _has_errors(xp: Namespace, state: State) -> Array:
    return xp.any(xp.isfinite(state["stderr"]), axis=-1)
