"""The derivatives of a generalised linear model: its score is zero at the solution.

The unknowns are the local coefficients, and last the constant of the null model.
"""

from collections.abc import Mapping
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, indicator, join, nonzero
from fastreg.core.cholesky import inverse_times
from fastreg.core.derivative import UNKNOWNS, Derivative
from fastreg.core.seams import Data, Products, State, Step, Wrapper
from fastreg.core.status import has_estimates
from fastreg.core.triangle import unpack_lower
from fastreg.models.glm.conclusion import Likelihood, Meat, standard_errors
from fastreg.models.glm.model import Evaluated, Fitted, GeneralisedModel
from fastreg.models.stand_ins import factor_stand_in, finite_or_zero, live_rows, root_stand_in


def glm_derivative(model: GeneralisedModel) -> Derivative:
    sums = [Likelihood(model), *([Meat(model)] if model.linear.is_robust else [])]
    steps = _Solution(model), *map(_AsItIs, sums), _StandardErrors(model)
    return Derivative(steps, root=_Score(model))


@dataclass(frozen=True)
class _AtSolution(Step):
    model: GeneralisedModel

    def rows(self, xp: Namespace, data: Data, state: State) -> tuple[Evaluated, Evaluated]:
        """Under the model, and under the null model."""
        fitted, has_null = _recall(xp, state), xp.isfinite(state["explained"])
        rows = self.model.at(xp, _live(data, state), fitted.origin, fitted.local)
        data = live_rows(data, has_null)
        level = finite_or_zero(xp, state[UNKNOWNS][..., -1:], has_null[..., None])
        return rows, self.model.at_level(xp, data, level)


@dataclass(frozen=True)
class _Score(_AtSolution):
    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        rows, null = self.rows(xp, data, state)
        score = Products(rows.weighted(xp, rows.slopes.score), rows.columns)
        return {"score": score, "null": null.weighted(xp, null.slopes.score)}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        factor, null = _recall(xp, state).factor, sums["null"]
        if "centred" in state:
            null = null * indicator(xp, state["centred"], null)[..., None]
        # The factor keeps the equations well conditioned, and holds aliased columns fixed.
        score = inverse_times(factor, sums["score"][..., 0, :])
        return {UNKNOWNS: join(xp, [score, null])}


@dataclass(frozen=True)
class _Solution(_AtSolution):
    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        rows, null = self.rows(xp, data, state)
        basis = rows.columns @ _recall(xp, state).factor.mT
        return {
            "gram": Products(basis * rows.weighted(xp, self.model.information(xp, rows)), basis),
            "pearson": self.model.pearson(xp, rows),
            "gain": null.objective(xp) - rows.objective(xp),
            "weight": rows.seen.weighted(rows.seen.one(xp)),
        }

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        linear, fitted, pearson = self.model.linear, _recall(xp, state), sums["pearson"][..., 0]
        fields = {"nobs": sums["weight"][..., 0]} if linear.weight_type == "frequency" else {}
        if self.model.family.has_dispersion:
            df = fitted._replace(**fields).df(xp)
            held = fitted.df(xp)
            change = pearson - fitted.sigma**2 * (df - held)
            fields["sigma"] = root_stand_in(xp, change / nonzero(xp, held), fitted.sigma)
        return fields | {
            "coef": linear.design.to_raw(xp, fitted.local, fitted.origin),
            "local": fitted.local[..., : linear.design.moved],
            "factor": factor_stand_in(xp, sums["gram"], fitted.factor),
            "residual_norm": root_stand_in(xp, pearson, state["residual_norm"]),
            "explained": 2.0 * xp.sum(sums["gain"], axis=-1),
        }


@dataclass(frozen=True)
class _AsItIs(Wrapper):
    """A plain sum at the solution, whose own step stands in for it."""

    def row(self, xp: Namespace, data: Data, state: State) -> Mapping[str, Array | Products]:
        return self.step.row(xp, _live(data, state), _recall(xp, state).to_state(xp))

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fields = self.step.finish(xp, sums, _recall(xp, state).to_state(xp))
        return {n.removeprefix("fit."): a for n, a in fields.items() if n.startswith("fit.")}


@dataclass(frozen=True)
class _StandardErrors(Step):
    model: GeneralisedModel

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        live = has_estimates(state["status"])[..., None]
        meat = finite_or_zero(xp, state["meat"], live) if "meat" in state else None
        return {"stderr": standard_errors(xp, self.model.linear.design, _recall(xp, state), meat)}


def _live(data: Data, state: State) -> Data:
    return live_rows(data, has_estimates(state["status"]))


def _recall(xp: Namespace, state: State) -> Fitted:
    """The solution from the results, and zeros where there is none."""
    live = has_estimates(state["status"])
    vectors = state["origin"], state[UNKNOWNS][..., :-1], state["factor"]
    origin, local, factor = (finite_or_zero(xp, vector, live[..., None]) for vector in vectors)
    sigma, nobs = (finite_or_zero(xp, state[name], live) for name in ("sigma", "nobs"))
    return Fitted(origin, local, unpack_lower(xp, factor), sigma, nobs)
