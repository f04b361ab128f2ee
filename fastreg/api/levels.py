"""Find the fits that lack a level of a factor. Only a rank-deficient one can."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from fastreg.api.layouts import estimate
from fastreg.core.arrays import Array, beside, is_known_to_hold
from fastreg.core.design import Design
from fastreg.core.seams import Rows, State
from fastreg.core.status import Status
from fastreg.inputs.problem import Problem, refuse_bad_values
from fastreg.models.linear import LinearModel


def checked(problem: Problem, model: LinearModel, fields: State) -> dict[str, Array]:
    """Once bad values are refused: the fields, and those of `unanchored` and `absent_levels`."""
    refuse_bad_values(problem, fields["status"])
    return {**fields, **unanchored(problem, model, fields), **absent_levels(problem, model, fields)}


def unanchored(problem: Problem, model: LinearModel, fields: State) -> dict[str, Array]:
    """A field "unanchored" for the coefficients that are measured from a level which their fit
    lacks, if there can be any. Another level would silently take its place."""
    if not problem.baselines or (lacks := _search(problem, model, fields)) is None:
        return {}
    xp = problem.library.xp
    hidden = xp.zeros_like(fields["coef"], dtype=xp.bool)
    for level, coefficients in problem.baselines:
        affected = np.isin(np.arange(hidden.shape[-1]), coefficients)
        hidden |= lacks(level) & beside(xp, affected, hidden)
    return {"unanchored": hidden}


def absent_levels(problem: Problem, model: LinearModel, fields: State) -> dict[str, Array]:
    """A field "absent" for the levels that a fit has not seen, and so cannot predict."""
    levels = problem.levels
    if levels is None or (lacks := _search(problem, model, fields)) is None:
        return {}
    absent = [lacks(level) for level in range(levels.max() + 1)]
    return {"absent": problem.library.xp.concat(absent, axis=-1)}


def _search(problem: Problem, model: LinearModel, fields: State) -> Callable[[int], Array] | None:
    """A function that tells, as (..., 1), which fits use no row of a level."""
    xp, columns = problem.library.xp, problem.rows.columns
    deficient = fields["status"] == int(Status.RANK_DEFICIENT)
    if not is_known_to_hold(deficient):
        return None
    if (moments := problem.moments) is not None:
        return lambda level: moments["lacks"][..., level : level + 1] & deficient[..., None]

    # The share of a fit's rows that have the level is the intercept of a fit to its dummy. Of
    # the other columns only the gaps matter, and a sum keeps those.
    summed = tuple(xp.sum(xp.abs(block), axis=-1, keepdims=True) for block in columns["x"])
    others = {
        name if name.startswith("weights") else "used." + name: blocks
        for name, blocks in {**columns, "x": summed}.items()
    }
    others["x"] = (columns["x"][0][..., :0],)
    tally = LinearModel(Design(), replace(model.precision, data=64), model.weight_type)
    quiet = problem._replace(options=replace(problem.options, progress=False))

    def lacks(level: int) -> Array:
        marks = np.any(problem.levels == level, axis=1)
        y = problem.library.numbers(
            "level", marks.reshape(*[1] * len(problem.rows.batch_shape), -1, 1)
        )
        share = estimate(quiet._replace(rows=Rows({**others, "y": (y,)})), tally)["coef"]
        return ~(share > 1e-14) & deficient[..., None]

    return lacks
