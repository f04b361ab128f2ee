"""Run a linear model in whichever layout a call asks for."""

from dataclasses import replace

import numpy as np

from fastreg import engines
from fastreg.core.arrays import Array, beside
from fastreg.core.design import Design
from fastreg.core.seams import Plan, Rows, State
from fastreg.core.status import Status
from fastreg.inputs.problem import Problem
from fastreg.models.linear import LinearModel
from fastreg.models.ols import ols_plan


def estimate(problem: Problem, model: LinearModel) -> dict[str, Array]:
    """The fields of the fits, with the batch axes that the user sees."""
    xp, options = problem.library.xp, problem.options
    if options.is_windowed:
        from fastreg.api.windows import fit_windows

        fields = fit_windows(problem, options, model)
        if problem.source is not None and problem.source.has_response_axis:
            return {name: xp.moveaxis(value, 0, 1) for name, value in fields.items()}
        return fields

    plan = ols_plan(model, problem.rows.widths["x"], share_design=problem.shares_design)
    return run_by_fit(problem, plan)


def run_by_fit(problem: Problem, plan: Plan, given: State | None = None) -> dict[str, Array]:
    """Run any plan on stacked, shared or grouped rows. `given` has the batch axes of the result."""
    options, given = problem.options, given or {}
    only_reordered = problem.layout.runs is not None and not problem.layout.keys
    fields = engines.run(
        problem.library.xp,
        plan,
        problem.rows_by_fit,
        {name: value[None, ...] for name, value in given.items()} if only_reordered else given,
        portable=options.engine == "portable",
        progress=options.progress,
        device=options.device,
    )
    return {name: value[0, ...] for name, value in fields.items()} if only_reordered else fields


def unanchored(problem: Problem, model: LinearModel, fields: dict[str, Array]) -> dict[str, Array]:
    """A field "unanchored" for the coefficients that are measured from a level which their fit
    lacks, if there can be any. Another level would silently take its place."""
    xp = problem.library.xp
    deficient = fields["status"] == int(Status.RANK_DEFICIENT)
    if not problem.baselines or not xp.any(deficient):
        return {}

    # The share of a fit's rows that have the level is the intercept of a fit to its indicator.
    columns, leading = problem.rows.columns, [1] * len(problem.rows.batch_shape)
    gaps = {
        name if name.startswith("weights") else "used." + name: b for name, b in columns.items()
    }
    nothing = (columns["x"][0][..., :0],)
    tally = LinearModel(Design(), replace(model.precision, data=64), model.weight_type)
    options = replace(problem.options, progress=False)
    hidden = xp.zeros_like(fields["coef"], dtype=xp.bool)
    for rows, coefficients in problem.baselines:
        level = problem.library.numbers("level", rows.reshape(*leading, -1, 1))
        counting = problem._replace(
            rows=Rows({**gaps, "x": nothing, "y": (level,)}), options=options
        )
        absent = ~(estimate(counting, tally)["coef"] > 1e-14) & deficient[..., None]
        hidden |= absent & beside(xp, np.isin(np.arange(hidden.shape[-1]), coefficients), hidden)
    return {"unanchored": hidden}
