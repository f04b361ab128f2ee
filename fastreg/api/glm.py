"""Generalised linear models."""

from dataclasses import replace
from typing import Any, Literal, Unpack

from fastreg.api.cubes import over_cubes
from fastreg.api.layouts import run_by_fit
from fastreg.api.levels import checked
from fastreg.api.settings import describe, linear_model
from fastreg.core.checks import as_count, check_choice
from fastreg.core.derivative import UNKNOWNS
from fastreg.core.families import FAMILIES, Binomial, Family
from fastreg.inputs import binary
from fastreg.inputs.frames.call import check_alignment
from fastreg.inputs.options import (
    COLUMN_OPTIONS,
    WINDOW_OPTIONS,
    LinearOptions,
    Options,
    parse_options,
)
from fastreg.inputs.problem import prepare
from fastreg.models.glm.model import GeneralisedModel
from fastreg.models.glm.plan import glm_plan
from fastreg.results.glm import GLMFit, GLMSettings


@over_cubes
def glm(
    X: Any,
    y: Any,
    family: Literal["binomial", "poisson", "gamma"],
    link: Literal["logit", "probit", "log", "inverse"] | None = None,
    offset: Any = None,
    *,
    max_iterations: int = 100,
    **options: Unpack[LinearOptions],
) -> GLMFit:
    """A generalised linear model, by maximum likelihood.

    A fit whose likelihood has no finite maximum is `SEPARATED`, and one with a response outside
    the family's domain is `NONFINITE`. The options are those of `ols`, but for windows.

    Args:
        family: "binomial" takes 0 and 1, Booleans, two labels, or proportions with the numbers of
            trials as `weights`. "poisson" takes counts, and "gamma" positive values.
        link: For "binomial", "logit" (the default) or "probit"; for "poisson", "log"; for "gamma",
            "inverse" (the default) or "log".
        offset: A term of the linear predictor whose coefficient is one, (..., n) or a column name.
        max_iterations: A fit that needs more is `NOT_CONVERGED`.

    >>> fit = glm([0, 0, 1, 1], [1, 3, 5, 7], "poisson")
    >>> fit.predict([0, 1])
    array([2., 6.])
    """
    parsed = parse_options("glm", options, without=WINDOW_OPTIONS)
    return _fit(X, y, _family(family, link), replace(parsed, offset=offset), max_iterations)


@over_cubes
def logistic(
    X: Any,
    y: Any,
    *,
    offset: Any = None,
    max_iterations: int = 100,
    **options: Unpack[LinearOptions],
) -> GLMFit:
    """Logistic regression: `glm` with the binomial family and the logit link.

    >>> logistic([0, 0, 0, 1, 1, 1], [0, 0, 1, 0, 1, 1]).predict([0, 1]).round(3)
    array([0.333, 0.667])
    """
    parsed = parse_options("logistic", options, without=WINDOW_OPTIONS)
    return _fit(X, y, _family("binomial", "logit"), replace(parsed, offset=offset), max_iterations)


def _family(name: Any, link: Any) -> Family:
    check_choice("family", name, dict.fromkeys(family.name for family in FAMILIES))
    links = {family.link_name: family for family in FAMILIES if family.name == name}
    link = next(iter(links)) if link is None else link
    check_choice(f"the link of the {name} family", link, links)
    return links[link]


def _fit(X: Any, y: Any, family: Family, options: Options, max_iterations: Any) -> GLMFit:
    limit, offset = as_count("max_iterations", max_iterations, 1), options.offset
    settings = GLMSettings(family, offset if isinstance(offset, str) else offset is not None)
    is_binary = isinstance(family, Binomial)
    if is_binary and not isinstance(X, str) and binary.holds_labels(y):
        check_alignment({"X": X, "y": y} | {n: getattr(options, n) for n in COLUMN_OPTIONS})
        settings = settings._replace(levels=binary.two_levels("y", y))
        y = binary.as_successes("y", y, settings.levels)
    problem = prepare(X, y, replace(options, binary=is_binary))
    linear = linear_model(problem)
    model = GeneralisedModel(linear, family, offset is not None, limit)
    fields = run_by_fit(problem, glm_plan(model, problem.rows.widths["x"]))
    del fields[UNKNOWNS]
    fields = checked(problem, linear, fields)
    return GLMFit(fields, describe(problem, linear)._replace(model=settings))
