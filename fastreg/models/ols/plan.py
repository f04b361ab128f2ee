"""The stages of least squares: one plain pass, and wide ones for the fits that need them."""

from dataclasses import replace
from functools import lru_cache

from fastreg.core.seams import Plan, Stage
from fastreg.models.linear import LinearModel
from fastreg.models.ols.derivative import ols_derivative
from fastreg.models.ols.plain import Respond, Solve
from fastreg.models.ols.wide import Refine, Survey, WideSolve
from fastreg.models.sandwich import sandwich_results, sandwich_steps


@lru_cache(maxsize=256)
def ols_plan(model: LinearModel, predictors: int, *, share_design: bool) -> Plan:
    """With `share_design`, responses without gaps of their own reuse one factorisation."""
    design_fields = ["origin", "factor", "nobs"]
    design_fields += ["centred"] * (not model.design.intercept)
    design_fields += ["log_weight"] * (model.weight_type == "precision")
    response_fields = ["status", "coef", "stderr", "local", "residual_norm", "explained_norm"]
    response_fields += ["exact_rss"] * model.carries_exact_rss
    results = (*response_fields, *design_fields, *sandwich_results(model))
    sizes = model.precision, model.design.size(predictors) + 1
    derivative = ols_derivative(model)
    if not share_design:
        return Plan(_stages(model), results, *sizes, derivative=derivative)

    once = _stages(replace(model, cov_type="classical"), for_sharing=True)
    shared = Plan(once, (*design_fields, "norms", "total_weight"), *sizes)
    respond = Stage((Respond(model), *sandwich_steps(model, wide=False)))
    return Plan((respond, *_stages(model, where="alone")), results, *sizes, shared, derivative)


def _stages(
    model: LinearModel, *, where: str | None = None, for_sharing: bool = False
) -> tuple[Stage, ...]:
    plain = (Solve(model, for_sharing), *sandwich_steps(model, wide=False))
    wide = (Survey(model), WideSolve(model, for_sharing), Refine(model))
    return Stage(plain, where), Stage((*wide, *sandwich_steps(model, wide=True)), "widen")
