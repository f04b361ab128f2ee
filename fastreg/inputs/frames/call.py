"""Calls on data frames: `model(formula, frame)`, and `model(frame_of_predictors, series)`."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastreg.inputs import binary
from fastreg.inputs.frames import formulas, series
from fastreg.inputs.frames.tables import Selection, Table, plain_predictors
from fastreg.inputs.libraries import host_numbers, is_on_host
from fastreg.inputs.options import COLUMN_OPTIONS, Options
from fastreg.inputs.terms import Predictors, Term, plain_terms

if TYPE_CHECKING:
    from fastreg.inputs.frames.coding import Coding


@dataclass(frozen=True)
class Recipe:
    """How to get one side of a model from a frame: these columns, through any coding."""

    variables: tuple[Any, ...]
    coding: Coding | None = field(default=None, compare=False)
    levels: tuple[tuple[Any, tuple[Any, ...]], ...] = ()  # of the responses that hold two labels

    def apply(self, columns: Selection) -> Predictors:
        if self.coding is None:
            return plain_predictors(columns, self.variables)
        return self.coding.apply(columns)

    def responses(self, columns: Selection) -> np.ndarray:
        """(responses, rows)."""
        if self.coding is not None:
            return self.coding.apply(columns).dense().T
        if not self.levels:
            return columns.matrix(self.variables)
        coded = {n: binary.as_successes(repr(n), columns[n], two) for n, two in self.levels}
        return np.stack([coded[n] if n in coded else columns.numbers(n) for n in self.variables])


class Source(NamedTuple):
    """What a fit remembers of its frame, to read a new one."""

    library: str
    predictors: Recipe
    response: Recipe | None
    response_names: tuple[str, ...]
    keys: tuple[str, ...]  # the columns named by `by`
    has_response_axis: bool


class FrameCall(NamedTuple):
    x: Predictors
    y: Any
    options: Options  # with columns in place of their names
    terms: tuple[Term, ...]
    source: Source
    dates: tuple[str, ...]


def read_call(X: Any, y: Any, options: Options) -> FrameCall:
    is_formula = isinstance(X, str)
    if options.responses is not None and not is_formula:
        raise ValueError("responses= goes with a formula, as in '~ x'; here, pass a frame as y")
    table = Table("with a formula, the second argument", y) if is_formula else Table("X", X)
    named = {option: column_names(getattr(options, option)) for option in COLUMN_OPTIONS}
    extras = [name for names in named.values() for name in names]
    y_names = response_names(options.responses, y)
    taken = {*extras, *y_names}
    x_names = [name for name in table.names if name not in taken]
    left = right = None
    if is_formula:
        left, right = _sides(X, x_names, options)
        options = replace(options, intercept=right.has_intercept)
        x_names, y_names = right.variables, y_names or left.variables

    columns = table.read([*x_names, *y_names, *extras])
    for option, names in named.items():
        if names:
            chosen: Any = [columns[name] for name in names]
            options = replace(options, **{option: chosen if option == "by" else chosen[0]})

    labels: tuple[str, ...] = (str(getattr(y, "name", None) or "y"),)
    response, has_axis = None, False
    if y_names or series.is_frame(y):
        y_columns = columns if y_names else Table("y", y).read_all()
        side = left if left and left.variables else None
        response, values, labels = _learn_response(
            side, y_names or list(y_columns), y_columns, is_binary=options.binary
        )
        has_axis = options.responses is not None or not y_names or len(labels) > 1
        y = values if has_axis else values[0]
    usable = partial(_usable_rows, y, options.weights)
    in_parts = isinstance(X, formulas.OnPart)
    predictors, x, terms = _learn(right, x_names, columns, options.intercept, usable, in_parts)

    dates = tuple(str(n) for n in x_names if n not in columns.floats and series.is_time(columns[n]))
    source = Source(columns.library, predictors, response, labels, tuple(named["by"]), has_axis)
    return FrameCall(x, y, options, terms, source, dates)


def responses_of(frame: Any) -> np.ndarray:
    """A frame that is passed as `y` holds one response per column."""
    columns = Table("y", frame).read_all()
    return _learn_response(None, list(columns), columns)[1]


def check_alignment(arguments: dict[str, Any]) -> None:
    """Rows are matched by position, so pandas objects must agree on their index."""
    indexed = [
        (name, part.index)
        for name, value in arguments.items()
        for part in (value[:8] if name == "by" and isinstance(value, list | tuple) else [value])
        if type(part).__module__.startswith("pandas") and hasattr(part, "index")
    ]
    for name, index in indexed[1:]:
        if len(index) == len(indexed[0][1]) and not index.equals(indexed[0][1]):
            raise ValueError(
                f"{indexed[0][0]} and {name} have different indexes; align them, "
                "or pass .to_numpy() to match the rows by position"
            )


def column_names(value: Any) -> list[str]:
    """The columns that an option names, if it names any."""
    names = list(value) if isinstance(value, list | tuple) else [value]
    if any(map(series.is_series, names[:8])) and any(isinstance(name, str) for name in names):
        raise TypeError("pass either the names of columns or the columns themselves, not both")
    is_name = type(value) is int or all(isinstance(name, str) for name in names)
    return names if is_name else []


def response_names(responses: Any, y: Any) -> list[Any]:
    """The response columns that the call names outside a formula."""
    if responses is None:
        return [y] if isinstance(y, str) else []
    names = [responses] if isinstance(responses, str) else list(responses)
    if not names or len(set(names)) < len(names):
        raise ValueError("responses must name at least one column, and each only once")
    return names


def _sides(formula: str, free: list[Any], options: Options) -> tuple[formulas.Side, formulas.Side]:
    has_dot = re.search(r"(?<![\w)`])\.(?!\w)", formula)
    available = tuple(map(str, free)) if has_dot else ()
    if re.search("`[01]`", formula) or {"0", "1"}.intersection(available):
        raise ValueError("a formula reads 0 and 1 as the intercept; rename the columns so named")
    left, right = formulas.parse(str(formula), available)
    if bool(left.variables) == (options.responses is not None):
        raise ValueError(
            "name the response either in the formula, as in 'y ~ x', "
            "or beside it, as in '~ x' with responses=[...]"
        )
    factors = [factor for side in (left, right) if not side.is_plain for factor in side.factors]
    code = [factor.expr for factor in factors if factor.eval_method.value == "python"]
    is_laid_out = options.by is not None or options.time is not None
    if is_laid_out and any(re.search(r"\blag\(", expression) for expression in code):
        raise ValueError(
            "lag() in a formula knows nothing of by= or time=; add the lagged column to the frame"
        )
    return left, right if options.intercept else right.without_intercept()


def _usable_rows(y: np.ndarray, weights: Any) -> Any:
    """Where some fit has a response and a weight."""
    usable = ~np.isnan(y).reshape(-1, y.shape[-1]).all(axis=0) if y.size else np.True_
    if is_on_host(weights) and np.shape(weights) == y.shape[-1:]:
        return usable & (host_numbers("weights", weights) > 0)
    return usable


def _learn(
    side: formulas.Side | None,
    names: list[Any],
    columns: Selection,
    intercept: bool = False,
    usable: Callable[[], Any] = lambda: True,
    in_parts: bool = False,
) -> tuple[Recipe, Predictors, tuple[Term, ...]]:
    if side is None or (side.is_plain and not columns.labels_among(names)):
        terms = plain_terms(tuple(map(str, names)), intercept=intercept)
        return Recipe(tuple(names)), plain_predictors(columns, names), terms
    from fastreg.inputs.frames.coding import Coding
    from fastreg.inputs.frames.expansion import Expansion

    coding = Expansion(side) if in_parts else Coding(side)
    predictors = coding.learn(columns, usable())
    return Recipe(tuple(names), coding), predictors, coding.terms


def _learn_response(
    side: formulas.Side | None, names: list[Any], columns: Selection, *, is_binary: bool = False
) -> tuple[Recipe, np.ndarray, tuple[str, ...]]:
    if side is None or side.is_plain:
        text = columns.labels_among(names)
        if text and not is_binary:
            name = text[0]
            raise TypeError(f"the response {name!r} must hold numbers, not {columns[name].dtype}")
        levels = tuple((name, binary.two_levels(repr(name), columns[name])) for name in text)
        recipe = Recipe(tuple(names), levels=levels)
        return recipe, recipe.responses(columns), tuple(map(str, names))
    recipe, values, terms = _learn(side, names, columns)
    if recipe.coding is not None and recipe.coding.has_factors:
        raise TypeError(f"the response {terms[0].name} must be a number, not a factor")
    return recipe, values.dense().T, tuple(name for term in terms for name in term.columns)
