"""Choose each fit's predictors."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Literal, Unpack

import numpy as np

from fastreg.api.cubes import over_cubes
from fastreg.api.layouts import run_in_layout
from fastreg.api.levels import absent_levels, unanchored
from fastreg.api.settings import describe, linear_model
from fastreg.core.arrays import Array, join
from fastreg.core.checks import check_choice
from fastreg.inputs.options import LinearOptions, parse_options
from fastreg.inputs.problem import Problem, prepare, refuse_bad_values
from fastreg.inputs.terms import Term
from fastreg.models.linear import LinearModel
from fastreg.models.selection.candidates import Candidates
from fastreg.models.selection.plan import selection_plan
from fastreg.models.selection.search import CRITERIA, Search
from fastreg.models.selection.stepwise import DIRECTIONS, Stepwise
from fastreg.models.selection.subsets import MAX_TERMS, Subsets
from fastreg.results.selected import SelectedFit

type Criterion = Literal["aic", "bic", "cp", "adj_r2"]
type Keep = str | int | Sequence[str | int] | np.ndarray | None


@over_cubes
def best_subset(
    X: Any,
    y: Any,
    criterion: Criterion = "bic",
    *,
    keep: Keep = None,
    **options: Unpack[LinearOptions],
) -> SelectedFit:
    """For each fit, the best of all subsets of up to 20 predictors. The options are those of `ols`.

    A factor's dummies count as one predictor, and an interaction needs the terms that it contains.

    Args:
        criterion: "aic", "bic", "cp" (Mallows') or "adj_r2".
        keep: What every model holds: names of terms, positions among the k columns, or k Booleans.

    >>> X = [[0, 1], [1, 0], [2, 0], [3, 1], [4, 1], [5, 0]]
    >>> best_subset(X, [1, 3, 5, 7, 9, 11]).selected
    array([ True, False])
    """
    check_choice("criterion", criterion, CRITERIA)
    problem = prepare(X, y, parse_options("best_subset", options))
    candidates = _candidates(problem.terms, keep)
    if len(candidates.terms) > MAX_TERMS:
        raise ValueError(
            f"best_subset chooses among at most {MAX_TERMS} predictors, not "
            f"{len(candidates.terms)}; use stepwise, or settle some of them with keep="
        )
    return _fit(problem, partial(Subsets, candidates=candidates, criterion=criterion))


@over_cubes
def stepwise(
    X: Any,
    y: Any,
    direction: Literal["both", "forward", "backward"] = "both",
    criterion: Criterion = "aic",
    *,
    keep: Keep = None,
    **options: Unpack[LinearOptions],
) -> SelectedFit:
    """For each fit, add or drop the term that helps most, until none does.

    The other arguments are those of `best_subset`, but any number of predictors will do.

    Args:
        direction: "backward" starts from all terms and drops. "forward" starts from the intercept
            and `keep`, and adds. "both" starts there too, and weighs both kinds of move each time.

    >>> X = [[0, 1], [1, 0], [2, 0], [3, 1], [4, 1], [5, 0]]
    >>> stepwise(X, [1, 3, 5, 7, 9, 11]).coef
    array([1., 2., 0.])
    """
    check_choice("direction", direction, DIRECTIONS)
    check_choice("criterion", criterion, CRITERIA)
    problem = prepare(X, y, parse_options("stepwise", options))
    candidates = _candidates(problem.terms, keep)
    search = partial(Stepwise, candidates=candidates, criterion=criterion, direction=direction)
    return _fit(problem, search)


def _fit(problem: Problem, search: Callable[[LinearModel], Search]) -> SelectedFit:
    model = linear_model(problem)
    fields = run_in_layout(problem, model, lambda solved, k: selection_plan(search(solved), k))
    refuse_bad_values(problem, fields["status"])
    fields |= _unanchored(problem, model, fields) | absent_levels(problem, model, fields)
    return SelectedFit(fields, describe(problem, model))


def _unanchored(problem: Problem, model: LinearModel, fields: dict[str, Array]) -> dict[str, Array]:
    """A factor that was left out has no reference level to lack."""
    xp, first, hidden = problem.library.xp, int(model.design.intercept), False
    for baseline in problem.baselines:
        if not (found := unanchored(problem._replace(baselines=(baseline,)), model, fields)):
            return {}
        slopes = found["unanchored"][..., first:] & fields["selected"]
        constant = found["unanchored"][..., :first] & xp.any(slopes, axis=-1, keepdims=True)
        hidden |= join(xp, [constant, slopes])
    return {"unanchored": hidden} if problem.baselines else {}


def _candidates(all_terms: Sequence[Term], keep: Keep) -> Candidates:
    terms = [term for term in all_terms if term.variables]
    owners = [term for term in terms for _ in term.columns]
    columns: dict[Term, tuple[int, ...]] = {}
    for column, term in enumerate(owners):
        columns[term] = (*columns.get(term, ()), column)

    named = _named(all_terms, owners, keep)
    kept = [t for t in columns if any(t.variables <= other.variables for other in named)]
    free = sorted((t for t in columns if t not in kept), key=lambda term: len(term.variables))
    contains = [
        (index, earlier)
        for index, term in enumerate(free)
        for earlier in range(index if len(term.variables) > 1 else 0)
        if free[earlier].variables < term.variables
    ]
    return Candidates(
        tuple(column for term in kept for column in columns[term]),
        tuple(columns[term] for term in free),
        tuple(contains),
    )


def _named(terms: Sequence[Term], owners: list[Term], keep: Keep) -> list[Term]:
    """The terms that `keep` names, or of which it names a column."""
    if keep is None:
        return []
    items = list(keep) if isinstance(keep, set | frozenset) else np.ravel(np.array(keep, object))
    if len(items) and all(isinstance(item, bool | np.bool) for item in items):
        if np.shape(keep) != (len(owners),):
            raise ValueError(
                f"keep must have one Boolean for each of the {len(owners)} columns, the same for "
                f"all fits, not shape {np.shape(keep)}"
            )
        return [term for term, item in zip(owners, items, strict=True) if item]
    known: dict[Any, Term] = {name: t for t in terms for name in (*t.columns, t.name)}
    known |= dict(enumerate(owners)) | dict(enumerate(owners, -len(owners)))
    for item in items:
        if isinstance(item, bool) or not isinstance(item, str | int | np.integer):
            raise TypeError(f"keep must hold names of terms or positions of columns, not {item!r}")
        if item not in known:
            raise ValueError(
                f"keep has {item!r}, but there are {len(owners)} columns, counted from 0, and the "
                f"terms are {', '.join(term.name for term in terms)}"
            )
    return [known[item] for item in items]
