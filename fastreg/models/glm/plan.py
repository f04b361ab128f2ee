"""The stages of a generalised linear model."""

from dataclasses import replace
from functools import lru_cache, partial

from fastreg.core.derivative import UNKNOWNS
from fastreg.core.families import Binomial
from fastreg.core.seams import Plan, Stage, Step
from fastreg.models.altered import wrapped
from fastreg.models.glm.conclusion import Conclude, Deviances, Meat, Report, Restore
from fastreg.models.glm.derivative import glm_derivative
from fastreg.models.glm.model import GeneralisedModel
from fastreg.models.glm.newton import Newton
from fastreg.models.glm.start import Guess, Launch, Reweighted
from fastreg.models.rebased import Rebased, in_new_basis, rebasing_steps

_QUICK_STEPS = 5  # most fits need no more, and only later ones look for separation
_RESULTS = (
    *("status", "coef", "stderr", "local", "origin", "factor", "nobs", "sigma", "residual_norm"),
    *("deviance", "loglik", "explained", "iterations", UNKNOWNS),
)


@lru_cache(maxsize=256)
def glm_plan(model: GeneralisedModel, predictors: int) -> Plan:
    """Fits that prove ill-conditioned, at first or at last, start again in an orthonormal basis."""
    linear, limit = model.linear, model.max_iterations
    null = [Newton(model, null=True, limit=100).stage()] if model.has_offset else []
    quick = [Stage((Newton(model, quick=True, limit=limit),), "active", _QUICK_STEPS)]
    plain = (
        Stage((Guess(model),)),
        *null,
        Stage((Launch(model),)),
        *(quick if model.family.bounds else []),
        Newton(model, limit=limit).stage(),
        Stage(_conclusion(model)),
        Stage((Deviances(model),), "fractional" if isinstance(model.family, Binomial) else None),
    )

    basis = [Reweighted(step, model) for step in rebasing_steps(replace(linear, weight_type=None))]
    hard = replace(model, linear=in_new_basis(linear))
    rebased = partial(Rebased, design=linear.design)
    again = (
        Stage((*basis, rebased(Guess(hard, rebased=True)), Launch(hard, rebased=True)), "widen"),
        wrapped(Newton(hard, limit=limit).stage(), rebased),
        wrapped(
            Stage((*_conclusion(hard), Deviances(hard), Restore(linear.design)), "widen"), rebased
        ),
    )

    results = [*_RESULTS, *["centred"] * (not linear.design.intercept)]
    results += ["meat"] * linear.is_robust + ["clusters"] * (linear.cov_type == "cluster")
    stages, width = (*plain, *again, Stage((Report(model),))), linear.design.size(predictors) + 1
    return Plan(stages, tuple(results), linear.precision, width, derivative=glm_derivative(model))


def _conclusion(model: GeneralisedModel) -> tuple[Step, ...]:
    return (Conclude(model), Meat(model)) if model.linear.is_robust else (Conclude(model),)
