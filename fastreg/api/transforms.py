"""Least squares after a transform of the data that each fit estimates for itself."""

import math
from numbers import Real
from typing import Any, Unpack

from fastreg.api.cubes import over_cubes
from fastreg.api.layouts import run_by_fit
from fastreg.api.levels import checked
from fastreg.api.settings import describe, linear_model
from fastreg.core.seams import Plan
from fastreg.inputs.options import WINDOW_OPTIONS, LinearOptions, parse_options
from fastreg.inputs.problem import Problem, prepare
from fastreg.models.transforms.boxcox import boxcox_plan
from fastreg.models.transforms.prais import prais_plan
from fastreg.results.boxcox import BoxCoxFit
from fastreg.results.linear import LinearFit
from fastreg.results.prais import PraisWinstenFit


@over_cubes
def prais_winsten(X: Any, y: Any, **options: Unpack[LinearOptions]) -> PraisWinstenFit:
    """Least squares with AR(1) errors, whose correlation `rho` each fit estimates.

    The rows of a fit are one step apart, in the order of `time` or else of the input, and an
    omitted row keeps its place. The options are those of `ols`, but for windows and frequencies.

    >>> fit = prais_winsten(range(10), [1, 3, 5, 6, 6, 6, 7, 8, 10, 13])
    >>> float(fit.rho.round(3))
    0.685
    """
    parsed = parse_options("prais_winsten", options, without=WINDOW_OPTIONS)
    if parsed.weight_type == "frequency":
        raise ValueError(
            "prais_winsten cannot place the copies of a row in time; "
            "repeat the rows instead of passing weight_type='frequency'"
        )
    problem = prepare(X, y, parsed, ordered=True)
    plan = prais_plan(linear_model(problem), problem.rows.widths["x"])
    return _fit(PraisWinstenFit, problem, plan)


@over_cubes
def boxcox(
    X: Any, y: Any, *, bounds: tuple[float, float] = (-5, 5), **options: Unpack[LinearOptions]
) -> BoxCoxFit:
    """Least squares on `(y**power - 1) / power`, with each fit's `power` of greatest likelihood.

    Coefficients and tests are on that scale, and predictions on the scale of `y`. A fit with a
    response of zero or less is `NONFINITE`. The options are those of `ols`, but for windows.

    Args:
        bounds: The least and the greatest power. Equal bounds fix it.

    >>> fit = boxcox([1, 2, 3, 4], [1, 4, 9, 16])
    >>> float(fit.power.round(6)), fit.predict([5]).round(6)
    (0.5, array([25.]))
    """
    parsed, bounds = parse_options("boxcox", options, without=WINDOW_OPTIONS), _as_bounds(bounds)
    problem = prepare(X, y, parsed)
    plan = boxcox_plan(linear_model(problem), problem.rows.widths["x"], bounds)
    return _fit(BoxCoxFit, problem, plan)


def _as_bounds(bounds: Any) -> tuple[float, float]:
    match bounds:
        case (Real() as low, Real() as high) if -math.inf < float(low) <= float(high) < math.inf:
            return float(low), float(high)
    raise ValueError(f"bounds must be two finite powers in order, such as (-2, 2), not {bounds!r}")


def _fit[F: LinearFit](result: type[F], problem: Problem, plan: Plan) -> F:
    model = linear_model(problem)
    return result(checked(problem, model, run_by_fit(problem, plan)), describe(problem, model))
