"""Ridge, lasso, elastic net, and regression on components."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, Unpack

from fastreg.api.cubes import over_cubes
from fastreg.api.layouts import batch_shape, run_in_layout
from fastreg.api.settings import describe, linear_model
from fastreg.core.arrays import Array
from fastreg.core.checks import as_count, is_real
from fastreg.core.seams import Plan
from fastreg.inputs.options import COVARIANCE_OPTIONS, LinearOptions, parse_options
from fastreg.inputs.per_fit import in_library_of, is_chosen, line_up_setting
from fastreg.inputs.problem import Problem, prepare, refuse_bad_values
from fastreg.models.moments import moments_plan
from fastreg.models.penalised.components import pcr_plan, pls_plan
from fastreg.models.penalised.lasso import lasso_plan
from fastreg.models.penalised.ridge import ridge_plan
from fastreg.results import shrunken
from fastreg.results.shrunken import ComponentFit, PenalisedFit, ShrunkenFit

_FEW_PREDICTORS = 8  # up to which ridge's fused kernels beat its dual form on any number of rows


@over_cubes
def ridge(X: Any, y: Any, alpha: Any, **options: Unpack[LinearOptions]) -> PenalisedFit:
    """Minimise `rss + alpha * sum(slopes**2)`. The intercept is not penalised.

    Args:
        alpha: A number, or an array that broadcasts against the batch axes, which gives paths.
            "gcv" chooses it for each fit by generalised cross-validation.
        options: Those of `ols`, but for the ones on standard errors.

    >>> ridge([-1, 0, 1], [48, 50, 52], [0, 2]).coef
    array([[50.,  2.],
           [50.,  1.]])
    """
    problem = _prepare("ridge", X, y, options)
    dual = _is_wide(problem)
    plan_of = partial(ridge_plan, dual=dual)
    return _penalised(shrunken.RidgeFit, problem, plan_of, alpha, "gcv", {}, on_moments=not dual)


@over_cubes
def lasso(X: Any, y: Any, alpha: Any, **options: Unpack[LinearOptions]) -> PenalisedFit:
    """Minimise `rss / (2 * n) + alpha * sum(abs(slopes))`, where n adds up any weights.

    `alpha` and the options are as for `ridge`, but "bic" chooses alpha.

    >>> lasso([-1, 0, 1], [48, 50, 52], [1, 2]).coef
    array([[50. ,  0.5],
           [50. ,  0. ]])
    """
    return _sparse(shrunken.LassoFit, _prepare("lasso", X, y, options), alpha, 1.0)


@over_cubes
def elastic_net(
    X: Any, y: Any, alpha: Any, l1_ratio: float = 0.5, **options: Unpack[LinearOptions]
) -> PenalisedFit:
    """The lasso with `l1_ratio` of its penalty, and the rest on `sum(slopes**2) / 2`.

    >>> elastic_net([-1, 0, 1], [48, 50, 52], 2 / 3, 0.5).coef
    array([50.,  1.])
    """
    problem = _prepare("elastic_net", X, y, options)
    return _sparse(shrunken.ElasticNetFit, problem, alpha, _as_l1_ratio(l1_ratio))


@over_cubes
def pcr(X: Any, y: Any, components: int, **options: Unpack[LinearOptions]) -> ComponentFit:
    """Least squares on the leading principal components of the standardised predictors.

    The coefficients are in the original units. The options are as for `ridge`.

    >>> pcr([[0, 0], [1, 2], [2, 4]], [1, 3, 5], 1).coef.round(12)
    array([1. , 1. , 0.5])
    """
    return _on_components(shrunken.PCRFit, _prepare("pcr", X, y, options), pcr_plan, components)


@over_cubes
def pls(X: Any, y: Any, components: int, **options: Unpack[LinearOptions]) -> ComponentFit:
    """Partial least squares: like `pcr`, but each component covaries most with what is left of y.

    >>> pls([[0, 0], [1, 2], [2, 4]], [1, 3, 5], 1).coef.round(12)
    array([1. , 1. , 0.5])
    """
    return _on_components(shrunken.PLSFit, _prepare("pls", X, y, options), pls_plan, components)


def _prepare(name: str, X: Any, y: Any, options: Mapping[str, Any]) -> Problem:
    problem = prepare(X, y, parse_options(name, options, without=COVARIANCE_OPTIONS))
    if not problem.rows.widths["x"]:
        raise ValueError(f"{name} needs at least one predictor; for the intercept alone, use ols")
    return problem


def _is_wide(problem: Problem) -> bool:
    runs, predictors = problem.layout.runs, problem.rows.widths["x"]
    longest = problem.rows.length if runs is None else int(runs.length.max(initial=0))
    return not problem.options.is_windowed and 0 < longest < predictors > _FEW_PREDICTORS


def _sparse[F: ShrunkenFit](result: type[F], problem: Problem, alpha: Any, l1_ratio: float) -> F:
    plan_of = partial(lasso_plan, is_lasso=l1_ratio == 1)
    return _penalised(result, problem, plan_of, alpha, "bic", {"l1_ratio": l1_ratio})


def _penalised[F: ShrunkenFit](
    result: type[F],
    problem: Problem,
    plan_of: Callable[..., Plan],
    alpha: Any,
    rule: str,
    settings: dict[str, Any],
    *,
    on_moments: bool = True,
) -> F:
    choose, batch = is_chosen("alpha", alpha, rule), batch_shape(problem)
    moved = in_library_of(problem, "alpha", alpha)
    model, shape = linear_model(moved), batch
    given: dict[str, Array] = {}
    if not choose:
        given["penalty"], shape = line_up_setting(moved, "alpha", alpha, batch)
    given |= {n: line_up_setting(moved, n, value, shape)[0] for n, value in settings.items()}

    # A path sums the moments once, unless they would be rounded on their way to its plan.
    stored = on_moments and math.prod(shape) > math.prod(batch) and model.precision.work == 64
    if stored:
        lead = (*[None] * (len(shape) - len(batch)), ...)
        moments = run_in_layout(moved, model, moments_plan)
        given |= {name: value[lead] for name, value in moments.items()}
    plan_of = partial(plan_of, choose=choose, stored=stored)
    fields = run_in_layout(moved, model, plan_of, given, () if shape == batch else shape)
    refuse_bad_values(problem, fields["status"])
    fields.pop("factor", None)  # only derivatives need it
    return result(fields, describe(problem, model))


def _on_components[F: ShrunkenFit](
    result: type[F], problem: Problem, plan_of: Callable[..., Plan], components: Any
) -> F:
    components, predictors = as_count("components", components, 1), problem.rows.widths["x"]
    if components > predictors:
        raise ValueError(
            f"components must be at most the {predictors} predictors, not {components}"
        )
    model = linear_model(problem)
    fields = run_in_layout(problem, model, partial(plan_of, components=components))
    refuse_bad_values(problem, fields["status"])
    return result(fields, describe(problem, model))


def _as_l1_ratio(value: Any) -> float:
    if not is_real(value) or not 0 <= float(value) <= 1:
        raise ValueError(f"l1_ratio must be a number from 0 (ridge) to 1 (lasso), not {value!r}")
    return float(value)
