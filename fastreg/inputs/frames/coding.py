"""Expand factors, interactions and transforms into columns, with formulaic.

It is handed columns that we have typed, so that every frame library gives the same design, and
it drops no rows: which rows a fit omits is decided per fit.
"""

from __future__ import annotations

import math
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.materializers import PandasMaterializer

from fastreg.inputs.frames import series
from fastreg.inputs.frames.factors import as_factor, baselines
from fastreg.inputs.frames.formulas import Side, factor_variables
from fastreg.inputs.frames.tables import Columns, numbers
from fastreg.inputs.keys import Key
from fastreg.inputs.libraries import NUMPY
from fastreg.inputs.terms import INTERCEPT, MAX_FACTOR_COLUMNS, Predictors, Term

_LEARNING = ("center", "scale", "standardize", "poly", "bs", "cc", "cr", "cs")
_MINDS_GAPS = re.compile(r"\b(fillna|(is|not)(na|null)|isnan|isfinite|nan_to_num|lag|shift)\(")
_SUMMARISES = re.compile(r"\.(nan)?(mean|median|std|var|sum|min|max|quantile|percentile)\(")


class _Coded(NamedTuple):
    spec: ModelSpec
    matrix: np.ndarray
    factors: dict[str, pd.Series]  # before they became columns


class Coding:
    """One side of a formula, with the levels and the statistics that it learnt from the data."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self.spec = self._blank()

    def learn(self, columns: Columns, usable: np.ndarray | bool = True) -> Predictors:
        """Code the columns that the fits use. Levels come from the `usable` rows alone."""
        frame = self._typed(columns)
        coded = _evaluate(frame, self._blank())
        state = coded.spec.transform_state
        if any(state.values()):
            # One gap in what a transform is given would spoil its mean or its knots for all rows.
            given = _evaluate(frame, self._blank(), dict.fromkeys(_LEARNING, _unchanged))
            if not (complete := np.isfinite(given.matrix).all(axis=1)).all():
                state = _evaluate(frame[complete], self._blank()).spec.transform_state
                coded = _evaluate(frame, self._blank(state))
        if coded.factors:
            usable = usable & ~self._missing(columns, coded) & ~np.isnan(coded.matrix).any(axis=1)
            if usable.any() and any(
                v[usable].nunique() < v.nunique() for v in coded.factors.values()
            ):
                kept = frame[usable].apply(_without_unused_levels)
                coded = _evaluate(frame, _evaluate(kept, self._blank(state)).spec)
        self.spec = coded.spec
        return self._predictors(columns, coded)

    def apply(self, columns: Columns) -> Predictors:
        """Code new rows in the same way. A level not seen before is a missing value."""
        for factor in self._python_factors:
            if _SUMMARISES.search(factor.expr):
                raise ValueError(
                    f"{factor.expr} would summarise the new rows instead of the fitted ones; "
                    "fit with center() or scale(), or add the column to the frame"
                )
        return self._predictors(columns, _evaluate(self._typed(columns), self.spec))

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(
            Term(":".join(names) or INTERCEPT, tuple(part.columns), frozenset(names))
            for part in self.spec.structure
            for names in [[f.expr for f in part.term.factors if f.eval_method.value != "literal"]]
        )

    @property
    def has_factors(self) -> bool:
        return bool(self.spec.factor_contrasts)

    @property
    def _python_factors(self) -> list[Any]:
        return [factor for factor in self._side.factors if factor.eval_method.value == "python"]

    def _blank(self, transform_state: dict[str, Any] | None = None) -> ModelSpec:
        formula, state = SimpleFormula(self._side.terms), transform_state or {}
        return ModelSpec(formula, output="numpy", na_action="ignore", transform_state=state)

    def _typed(self, columns: Columns) -> pd.DataFrame:
        """Floats, so that no product overflows; but labels stay as they are."""
        in_c = [factor for factor in self._python_factors if factor.expr.startswith("C(")]
        marked = {name for factor in in_c for name in factor_variables(factor)}
        minding = [factor for factor in self._python_factors if _MINDS_GAPS.search(factor.expr)]
        watched = {name for factor in minding for name in factor_variables(factor)}
        learnt = {f.expr for f in self.spec.factor_contrasts} if self.spec.structure else set()
        typed = {}
        for name in self._side.variables:
            column = columns[name]
            if name in marked - watched - learnt:
                column = _without_gaps(column)
            if name in learnt or not series.is_number(column):
                typed[name] = as_factor(name, column, is_meant=name in marked | learnt)
            elif name in marked and (values := series.to_numpy(column)).dtype.kind != "f":
                typed[name] = values.astype(np.int64) if values.dtype.kind in "iu" else values
            else:
                typed[name] = numbers(name, column).astype(np.float64, copy=False)
        return pd.DataFrame(typed, copy=False)

    def _missing(self, columns: Columns, coded: _Coded) -> np.ndarray:
        """The gaps that leave no NaN in the matrix."""
        missing = self._hidden_gaps(columns, len(coded.matrix))
        for factor, contrasts in coded.spec.factor_contrasts.items():
            missing |= ~coded.factors[factor.expr].isin(contrasts.levels).to_numpy()
        return missing

    def _hidden_gaps(self, columns: Columns, count: int) -> np.ndarray:
        missing = np.zeros(count, dtype=bool)
        for factor in self._python_factors:  # a comparison, for one, turns a gap into False
            for name in () if _MINDS_GAPS.search(factor.expr) else factor_variables(factor):
                missing |= Key.of(name, columns[name]).is_null()
        return missing

    def _predictors(self, columns: Columns, coded: _Coded) -> Predictors:
        parts = [(term_bits(columns, part.term), part.columns) for part in coded.spec.structure]
        bits = [of_term for of_term, names in parts for _ in names]
        levels, count = [], 0
        for factor, contrasts in sorted(coded.spec.factor_contrasts.items()):
            codes = pd.Index(contrasts.levels).get_indexer(coded.factors[factor.expr])
            levels.append(count + np.maximum(codes, 0))
            count += len(contrasts.levels)
        first, missing = int(self._side.has_intercept), self._missing(columns, coded)
        return Predictors(
            (coded.matrix[:, first:],),
            missing if missing.any() else None,
            tuple(bits[first:]),
            tuple(baselines(coded.spec)),
            np.stack(levels, axis=-1) if levels else None,
        )


def term_bits(columns: Columns, term: Any) -> int:
    """The precision that a term's values were stored in."""
    names = (name for factor in term.factors for name in factor_variables(factor))
    return 32 if any(series.is_float32(columns[name]) for name in names) else 64


def check_width(term: Any, count: int) -> None:
    if count > MAX_FACTOR_COLUMNS + 1:
        raise ValueError(
            f"the term {term} has {count:,} levels, past the limit of "
            f"{MAX_FACTOR_COLUMNS:,} columns; for a fit per level, pass it as by= instead"
        )


@contextmanager
def evaluating() -> Iterator[None]:
    try:
        # Warnings about new levels and invalid values: those become missing values.
        with warnings.catch_warnings(action="ignore"):
            yield
    except FormulaicError as error:
        raise ValueError(f"cannot evaluate the formula: {error}") from None


def _evaluate(
    frame: pd.DataFrame, spec: ModelSpec, context: dict[str, Any] | None = None
) -> _Coded:
    materializer = Materializer(frame, context)
    with evaluating():
        coded = materializer.get_model_matrix(spec)
    matrix = NUMPY.numbers("the formula's terms", np.asarray(coded.__wrapped__))
    return _Coded(coded.model_spec, matrix, materializer.factors)


def _unchanged(values: Any, *_: Any, **__: Any) -> Any:
    return values


def _without_gaps(column: Any) -> Any:
    """Nulls would make floats of integer labels. `_hidden_gaps` still finds the filled rows."""
    if not (column.dtype.is_integer() or column.dtype.is_boolean()) or not column.null_count():
        return column
    present = column.drop_nulls()
    return column.fill_null(present[0]) if len(present) else column


def _without_unused_levels(column: pd.Series) -> pd.Series:
    return column.cat.remove_unused_categories() if column.dtype == "category" else column


class Materializer(PandasMaterializer):  # type: ignore[misc]
    """Counts a term's columns once its factors are known, before any is built."""

    REGISTER_NAME = "fastreg"
    REGISTER_INPUTS = ()
    INTERFACE_EXPLICIT_OVERRIDES = False

    @property
    def factors(self) -> dict[str, pd.Series]:
        """The qualitative ones that have been evaluated."""
        return {
            name: pd.Series(factor.values.__wrapped__)
            for name, factor in self.factor_cache.items()
            if factor.metadata.kind.value == "categorical"
        }

    def evaluate_factors(self, spec: ModelSpec) -> dict[str, list[np.ndarray]]:
        """Evaluate them all, but build no terms. It gives the columns of the numeric ones."""
        found = [self._evaluate_factor(f, spec, set()) for t in spec.formula for f in t.factors]
        return {
            factor.expr: [
                NUMPY.numbers("the formula's terms", np.asarray(column))
                for column in self._encode_evaled_factor(factor, spec, []).values()
            ]
            for factor in found
            if factor.metadata.kind.value == "numerical"
        }

    def _build_model_matrix(self, spec: ModelSpec, drop_rows: Any) -> Any:
        levels = (
            {} if spec.structure else {n: values.nunique() for n, values in self.factors.items()}
        )
        for name, count in levels.items():
            if count == 0:
                raise ValueError(f"the factor {name} has no levels: no row has a value for it")
        for term in spec.formula:
            check_width(term, math.prod(levels.get(factor.expr, 1) for factor in term.factors))
        return super()._build_model_matrix(spec, drop_rows)
