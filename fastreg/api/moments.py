"""Run models that depend on the data only through their moments, in any layout."""

from collections.abc import Callable

from fastreg.api.layouts import run_by_fit
from fastreg.core.arrays import Array
from fastreg.core.seams import Plan, State
from fastreg.inputs.problem import Problem
from fastreg.models.linear import LinearModel
from fastreg.models.moments import moments_plan


def run_in_layout(
    problem: Problem,
    model: LinearModel,
    plan_of: Callable[[LinearModel, int], Plan],
    given: State | None = None,
) -> dict[str, Array]:
    """The results of `plan_of(model, predictors)`, with the batch axes that the user sees."""
    return run_by_fit(problem, plan_of(model, problem.rows.widths["x"]), given)


def stored_moments(problem: Problem, model: LinearModel) -> dict[str, Array]:
    """Each fit's moments, as the `given` of a plan that needs no rows."""
    return run_in_layout(problem, model, moments_plan)
