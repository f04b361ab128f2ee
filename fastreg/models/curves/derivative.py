"""How a fitted curve changes with its data, its constants and its bounds."""

from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, nonzero
from fastreg.core.derivative import UNKNOWNS
from fastreg.core.seams import Data, Products, State
from fastreg.models.curves.kinks import linearise
from fastreg.models.curves.linearised import CurveStep, newton
from fastreg.models.curves.report import Summing
from fastreg.models.observations import Observations


@dataclass(frozen=True)
class Score(CurveStep):
    """The normal equations. A parameter on a bound follows that bound instead, and a fit on a
    kink stays on it."""

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        seen, jacobian, residual, terms = _at_solution(xp, self, data, state)
        return {"score": jacobian * seen.weighted(residual), **terms}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        score, point = sums["score"], state[UNKNOWNS]
        if self.two_sided:  # this blend vanishes only if the gap does too
            normal, gap, across = sums["kink"][..., :-1], sums["kink"][..., -1:], state["across"]
            along, turn = (xp.sum(across * v, axis=-1, keepdims=True) for v in (score, normal))
            score = score + normal * xp.where(turn < 0.0, (gap - along) / nonzero(xp, turn), 0.0)
        if self.bounded:
            is_lower = xp.abs(point - state["lower"]) < xp.abs(point - state["upper"])
            bound = xp.where(is_lower, state["lower"], state["upper"])
            score = xp.where(state["at_bound"], bound - point, score)
        return {UNKNOWNS: score}


@dataclass(frozen=True)
class Statistics(Summing):
    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        return self.terms(xp, state, *_at_solution(xp, self, data, state)[:3])

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        gram, point = sums["gram"], state[UNKNOWNS]
        factor = newton(xp, gram, xp.zeros_like(point)).factor
        return self.statistics(xp, sums, factor, gram[..., -1, -1]) | {"coef": point}


def _at_solution(
    xp: Namespace, step: CurveStep, data: Data, state: State
) -> tuple[Observations, Array, Array, dict[str, Array]]:
    """Without the parameters that have no estimate, nor any row of a fit that has none."""
    seen, jacobian, residual, terms = linearise(xp, step, data, state, state[UNKNOWNS])
    known = xp.isfinite(state["coef"])[..., None, :]
    seen = seen._replace(used=seen.used & xp.any(known, axis=-1)[..., None])
    if seen.weight is not None:
        seen = seen._replace(weight=seen.masked(xp, seen.weight))
    terms = {name: seen.masked(xp, term) for name, term in terms.items()}
    return seen, xp.where(known, jacobian, 0.0), seen.masked(xp, residual), terms
