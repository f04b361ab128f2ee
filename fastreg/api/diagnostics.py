"""Checks of least-squares fits."""

from typing import Any, Unpack

import numpy as np

from fastreg.api.cubes import over_cubes
from fastreg.api.layouts import run_by_fit
from fastreg.api.levels import unanchored
from fastreg.api.settings import describe, linear_model
from fastreg.core.arrays import on_device_of, with_floats_as
from fastreg.core.checks import as_count
from fastreg.core.seams import Rows
from fastreg.engines.by_row import run_by_row
from fastreg.inputs.options import COVARIANCE_OPTIONS, WINDOW_OPTIONS, LinearOptions, parse_options
from fastreg.inputs.problem import prepare, refuse_bad_values
from fastreg.models.diagnostics.checks import checks_plan
from fastreg.models.diagnostics.influence import influence_plans
from fastreg.models.diagnostics.replicates import TIES_PLAN
from fastreg.results.adequacy import Adequacy
from fastreg.results.base.by_row import ROW, RowIndex
from fastreg.results.influence import Influence

_WITHOUT = (*WINDOW_OPTIONS, *COVARIANCE_OPTIONS)


@over_cubes
def influence(X: Any, y: Any, **options: Unpack[LinearOptions]) -> Influence:
    """How much each row moves its least-squares fit, in closed form.

    The arguments are those of `ols`, without windows or `cov_type`. Each measure is (..., n), in
    input order; with `by`, too.

    >>> influence([0, 1, 2, 3], [1, 3, 2, 5]).leverage
    array([0.7, 0.3, 0.3, 0.7])
    """
    problem = prepare(X, y, parse_options("influence", options, (*_WITHOUT, "time")))
    xp, model = problem.library.xp, linear_model(problem)
    by_fit, by_row = influence_plans(model, problem.rows.widths["x"])
    fields = run_by_fit(problem, by_fit)
    refuse_bad_values(problem, fields["status"])
    carried = {name: fields.pop(name) for name in by_fit.results if name.startswith("fit.")}
    fields |= unanchored(problem, model, fields)

    owner = problem.layout.owners()
    table = {
        name: value[..., None, :] if owner is None else xp.moveaxis(value, 0, -2)
        for name, value in carried.items()
    }
    parsed = problem.options
    per_row = run_by_row(
        xp, by_row, problem.rows, table, owner,
        portable=parsed.engine == "portable", progress=parsed.progress, device=parsed.device,
    )  # fmt: skip
    with on_device_of(fields["status"]), np.errstate(over="ignore"):
        fields = with_floats_as(xp, fields, problem.precision.result)
    fields |= {ROW + name: a for name, a in per_row.items()}
    return Influence(fields, describe(problem, model), RowIndex(owner))


@over_cubes
def adequacy(X: Any, y: Any, **options: Unpack[LinearOptions]) -> Adequacy:
    """Tests of each least-squares fit's assumptions. Start with `summary()`.

    The arguments are those of `ols`, without windows or `cov_type`. Here `time` orders the rows
    for the serial tests, and `lags` (by default 1) is the order of the Breusch-Godfrey test.

    >>> X = [[1, 2], [2, 1], [3, 4], [4, 3]]
    >>> adequacy(X, [1, 3, 2, 5]).vif
    array([1.5625, 1.5625])
    """
    asked = options.pop("lags", None)
    lags = 1 if asked is None else as_count("lags", asked, least=1)
    problem = prepare(X, y, parse_options("adequacy", options, _WITHOUT), ordered=True)
    if lags > 1 and lags >= problem.rows.length:
        raise ValueError(f"lags must be less than the {problem.rows.length} rows, not {lags}")
    model, predictors = linear_model(problem), problem.rows.widths["x"]
    last = problem._replace(rows=Rows({"x": (problem.rows.columns["x"][-1][..., -1:],)}))
    sieved = run_by_fit(last, TIES_PLAN._replace(precision=model.precision))["tied"]
    fields = run_by_fit(problem, checks_plan(model, predictors, lags), {"sieved": sieved})
    refuse_bad_values(problem, fields["status"])
    return Adequacy(fields | unanchored(problem, model, fields), describe(problem, model))
