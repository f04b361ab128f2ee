"""The plans of ridge regression."""

from functools import lru_cache

from fastreg.core.derivative import Derivative
from fastreg.core.seams import Plan, Stage, Step
from fastreg.models.gcv import ChooseByGcv
from fastreg.models.linear import LinearModel
from fastreg.models.moments import FromRows, FromState, storing_stages, wide_stage
from fastreg.models.penalised import (
    DIFFERENTIABLE_RESULTS,
    PENALISED_RESULTS,
    Ridge,
    penalised_derivative,
)
from fastreg.models.ridge_dual import DualRidge, DualStandIn
from fastreg.models.spectrum import spectrum_stages

_DUAL_WIDTH = 100  # the dual form takes no moments of the columns, so several fits go at once


@lru_cache(maxsize=256)
def ridge_plan(
    model: LinearModel, predictors: int, *, choose: bool, stored: bool, dual: bool
) -> Plan:
    """It is given "penalty" unless it is to `choose` one, and the moments if they are `stored`."""
    solver, sizes = Ridge(model), (model.precision, predictors + 2)
    solve: Step = FromState(solver) if choose or stored else FromRows(model, solver=solver)
    first = [Stage((solve,))]
    if dual:
        first = [Stage((DualRidge(model),)), Stage((DualRidge(model, wide=True),), "widen")]
    solving = *first, wide_stage(solver)
    if choose:
        spectrum = spectrum_stages(model, standardise=False)
        choosing = *storing_stages(model), *spectrum, Stage((FromState(ChooseByGcv(model)),))
        return Plan((*choosing, *solving), PENALISED_RESULTS, *sizes)
    if dual:
        width, derivative = min(predictors + 2, _DUAL_WIDTH), Derivative((DualStandIn(model),))
        return Plan(solving, PENALISED_RESULTS, model.precision, width, derivative=derivative)
    return Plan(solving, DIFFERENTIABLE_RESULTS, *sizes, derivative=penalised_derivative(solver))
