"""Exponential decay of old rows, for any plan of a weighted linear model.

The plan runs with the decay as one more factor in the weights, measured from the start of an *era*
instead of from each window's own end. Windows of one era can then share sums, and an era is short
enough that their anchor still has weight. Afterwards each fit's decay factors d are scaled to add
up to its effective sample size (Σd)² / Σd², and count as frequencies.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial

from fastreg.core.arrays import Array, Namespace, count_true, join, nonzero
from fastreg.core.precision import Precision
from fastreg.core.seams import Data, Plan, Products, Stage, State, Step, Wrapper
from fastreg.core.wide import Wide, widen
from fastreg.models.altered import wrapped
from fastreg.models.linear import LinearModel

ERA = 16
"""Half-lives. Columns "era" and "phase" hold a row's time; the given "era", a window's."""

INTERIM = ("effective", "stretch", "log_weight")
"""Results of a decayed plan that are only for `AtEffectiveSize`."""


def horizon(precision: Precision) -> int:
    """The age, in half-lives, at which a row is forgotten."""
    return 128 if precision.work == 64 else 48


def weighted(model: LinearModel) -> LinearModel:
    """The model whose plan `decayed_plan` takes."""
    return replace(model, weight_type="precision")


@lru_cache(maxsize=256)
def decayed_plan(plan: Plan, model: LinearModel) -> Plan:
    wrap, derivative = partial(_Decayed, model=model), plan.derivative
    stages, sliding = (tuple(wrapped(s, wrap) for s in own) for own in (plan.stages, plan.sliding))
    if derivative is not None:
        derivative = derivative._replace(steps=wrapped(Stage(derivative.steps), wrap).steps)
    results = tuple(dict.fromkeys((*plan.results, *INTERIM)))
    return plan._replace(stages=stages, sliding=sliding, derivative=derivative, results=results)


@dataclass(frozen=True)
class AtEffectiveSize(Step):
    """Turns the results of a decayed plan, each given as "raw.<name>", into fields of a fit."""

    model: LinearModel

    @property
    def results(self) -> tuple[str, ...]:
        optional = ["meat"] * self.model.is_robust
        optional += ["log_weight"] * (self.model.weight_type == "precision")
        return "nobs", "stderr", "residual_norm", "explained_norm", "factor", *optional

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        state = {name.removeprefix("raw."): state[name] for name in state if "raw." in name}
        model, rows, nobs, stretch = self.model, state["nobs"], state["effective"], state["stretch"]
        rank = count_true(xp, ~xp.isnan(state["coef"]), nobs)
        has_df = nobs > rank
        inflation = xp.where(has_df, rows - rank, 1.0) / xp.where(has_df, nobs - rank, 1.0)
        if model.cov_type in ("HC1", "cluster"):
            spent = float(model.cov_type == "cluster")
            inflation = inflation * xp.where(
                has_df, (nobs - spent) / nonzero(xp, rows - spent), 1.0
            )
        elif model.is_robust:
            inflation = xp.ones_like(inflation)
        factors = {
            "stderr": xp.where(has_df, xp.sqrt(nonzero(xp, inflation)), math.nan)[..., None],
            "residual_norm": stretch,
            "explained_norm": stretch,
            "factor": 1.0 / stretch[..., None],
            "meat": inflation[..., None],
            "log_weight": nobs,
        }
        # The `where` keeps a NaN from reaching a factor's derivative.
        return {"nobs": nobs} | {
            name: state[name] * xp.where(xp.isfinite(state[name]), factors[name], 1.0)
            for name in self.results[1:]
        }


@dataclass(frozen=True)
class _Decayed(Wrapper):
    """A step that tallies rows also gives the "effective" size, the square root of the factor
    that scales the decay to it as "stretch", and as "log_weight" a mean instead of a sum."""

    model: LinearModel

    def anchor(self, xp: Namespace, data: Data) -> tuple[Array, Array] | None:
        return self.step.anchor(xp, _untimed(data))

    def row(self, xp: Namespace, data: Data, state: State) -> Mapping[str, Array | Products]:
        lead = (data["era"] - state["era"][..., None, None]) * float(ERA) + data["phase"]
        # Only padding is later than the era.
        decay = xp.exp(xp.where(lead > float(ERA), 0.0, lead) * math.log(2))
        data, weight_type = _untimed(data), self.model.weight_type
        terms = self.step.row(xp, data | {"weights": data.get("weights", 1.0) * decay}, state)
        if "nobs" not in terms:
            return terms

        seen = self.model.observe(xp, data)
        count = seen.weight if weight_type == "frequency" else seen.one(xp)
        logs = xp.zeros_like(count)
        if weight_type == "precision":
            logs = decay * xp.log(xp.where(seen.used, seen.weight, 1.0))
        powers = join(xp, [count * decay, count * decay * decay])
        tallies = {"nobs": count, "log_weight": logs, "decay": powers}
        if isinstance(terms["nobs"], Wide):
            tallies = {name: widen(xp, term) for name, term in tallies.items()}
        return {**terms, **tallies}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fields = dict(self.step.finish(xp, sums, state))
        if "log_weight" in fields:
            total, squares = sums["decay"][..., 0], sums["decay"][..., 1]
            factor = nonzero(xp, total) / nonzero(xp, squares)
            fields["log_weight"] = fields["log_weight"] / nonzero(xp, total)
            fields |= {"effective": total * factor, "stretch": xp.sqrt(factor)}
        return fields


def _untimed(data: Data) -> dict[str, Array]:
    return {name: column for name, column in data.items() if name not in ("era", "phase")}
