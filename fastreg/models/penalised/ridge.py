"""The plans of ridge regression."""

from functools import lru_cache

from fastreg.core.derivative import Derivative
from fastreg.core.seams import Plan, Stage
from fastreg.models.linear import LinearModel
from fastreg.models.moments import FromRows, FromState, storing_stages, wide_stage
from fastreg.models.penalised.derivative import GivenAlpha, penalised_derivative
from fastreg.models.penalised.dual import DualRidge, DualStandIn
from fastreg.models.penalised.gcv import ChooseByGcv
from fastreg.models.penalised.solvers import DIFFERENTIABLE_RESULTS, PENALISED_RESULTS, Ridge
from fastreg.models.penalised.spectrum import spectrum_stages

_DUAL_WIDTH = 100  # the dual form takes no moments of the columns, so several fits go at once


@lru_cache(maxsize=256)
def ridge_plan(
    model: LinearModel, predictors: int, *, choose: bool, stored: bool, dual: bool
) -> Plan:
    """It is given "penalty" unless it is to `choose` one, and the moments if they are `stored`."""
    solver, width, stages = Ridge(model), predictors + 2, list[Stage]()
    if choose:
        stages += [*storing_stages(model), *spectrum_stages(model, standardise=False)]
        stages += [Stage((FromState(ChooseByGcv(model)),))]
    if not dual:
        solve = FromState(solver) if choose or stored else FromRows(model, solver=solver)
        stages += [Stage((solve,)), wide_stage(solver)]
        derivative = penalised_derivative(solver, by_gcv=choose)
        return Plan(tuple(stages), DIFFERENTIABLE_RESULTS, model.precision, width, None, derivative)

    stages += [Stage((DualRidge(model),)), Stage((DualRidge(model, wide=True),), "widen")]
    plan = Plan((*stages, wide_stage(solver)), PENALISED_RESULTS, model.precision, width)
    if choose:
        return plan
    derivative = Derivative((GivenAlpha(), DualStandIn(model)))
    return plan._replace(width=min(width, _DUAL_WIDTH), derivative=derivative)
