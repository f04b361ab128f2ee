"""Regression that resists outliers in the response."""

import math
from typing import Any, Literal, Unpack

from fastreg.api.cubes import over_cubes
from fastreg.api.layouts import run_by_fit
from fastreg.api.levels import checked
from fastreg.api.settings import describe, linear_model
from fastreg.core.checks import as_count, check_choice, is_real
from fastreg.core.derivative import UNKNOWNS
from fastreg.core.losses import LOSSES, Loss
from fastreg.inputs.options import COVARIANCE_OPTIONS, WINDOW_OPTIONS, LinearOptions, parse_options
from fastreg.inputs.problem import prepare
from fastreg.models.robust.plan import robust_plan
from fastreg.results.robust import RobustFit


@over_cubes
def robust(
    X: Any,
    y: Any,
    loss: Literal["huber", "bisquare"] = "huber",
    *,
    tuning: float | None = None,
    max_iterations: int = 500,
    **options: Unpack[LinearOptions],
) -> RobustFit:
    """M-estimation from a start at least squares, scaled by the median absolute residual.

    The options are those of `ols`, but for windows and `cov_type`.

    Args:
        loss: "huber" bounds the pull of an outlier, and "bisquare" ignores a far one altogether.
        tuning: The residual, in scales, at which they do so: by default 1.345 and 4.685.
        max_iterations: A fit that needs more iterations is `NOT_CONVERGED`.

    >>> robust(range(10), [1, 3, 5, 7, 500, 11, 13, 15, 17, 19], "bisquare").coef
    array([1., 2.])
    """
    parsed = parse_options("robust", options, without=(*WINDOW_OPTIONS, *COVARIANCE_OPTIONS))
    chosen, limit = _as_loss(loss, tuning), as_count("max_iterations", max_iterations, least=1)
    problem = prepare(X, y, parsed)
    model = linear_model(problem)
    fields = run_by_fit(problem, robust_plan(model, problem.rows.widths["x"], chosen, limit))
    del fields[UNKNOWNS]
    fields = checked(problem, model, fields)
    return RobustFit(fields, describe(problem, model)._replace(model=chosen))


def _as_loss(name: str, tuning: Any) -> Loss:
    check_choice("loss", name, LOSSES)
    if tuning is None:
        return LOSSES[name]()
    if not is_real(tuning) or not 0 < float(tuning) < math.inf:
        raise ValueError(f"tuning must be a positive number, such as 1.345, not {tuning!r}")
    return LOSSES[name](float(tuning))
