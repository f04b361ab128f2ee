"""Expand factors, interactions and transforms into columns, with formulaic.

It is handed columns that we have typed, so that every frame library gives the same design, and
it drops no rows: which rows a fit omits is decided per fit.
"""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.materializers import PandasMaterializer
from formulaic.transforms.contrasts import TreatmentContrasts

from fastreg.inputs import series
from fastreg.inputs.formulas import Side, factor_variables
from fastreg.inputs.keys import Key, number_rows
from fastreg.inputs.libraries import NUMPY
from fastreg.inputs.tables import Columns, numbers
from fastreg.inputs.terms import INTERCEPT, MAX_FACTOR_COLUMNS, Baseline, Predictors, Term


class Coding:
    """One side of a formula, with the levels and the statistics that it learnt from the data."""

    def __init__(self, side: Side) -> None:
        self._side = side
        self._spec = ModelSpec(SimpleFormula(side.terms), output="numpy", na_action="ignore")

    def learn(self, columns: Columns) -> Predictors:
        """Code the columns that the fits use."""
        frame, blank = self._typed(columns), self._spec
        matrix, factors = self._evaluate(frame, blank.update(transform_state={}, encoder_state={}))
        complete = np.isfinite(frame.select_dtypes("number")).all(axis=1)
        if any(matrix.model_spec.transform_state.values()) and not complete.all():
            # One gap would spoil the mean or the knots of a transform for all rows.
            learnt, _ = self._evaluate(
                frame[complete], blank.update(transform_state={}, encoder_state={})
            )
            state = learnt.model_spec.transform_state
            matrix, factors = self._evaluate(
                frame, blank.update(transform_state=state, encoder_state={})
            )
        self._spec = matrix.model_spec
        predictors = self._predictors(columns, matrix, factors)
        return predictors._replace(baselines=tuple(self._baselines(factors)))

    def apply(self, columns: Columns) -> Predictors:
        """Code new rows in the same way. A level not seen before is a missing value."""
        return self._predictors(columns, *self._evaluate(self._typed(columns), self._spec))

    @property
    def terms(self) -> tuple[Term, ...]:
        return tuple(
            Term(":".join(names) or INTERCEPT, tuple(part.columns), frozenset(names))
            for part in self._spec.structure
            for names in [[f.expr for f in part.term.factors if f.eval_method.value != "literal"]]
        )

    @property
    def has_factors(self) -> bool:
        return bool(self._spec.factor_contrasts)

    def _typed(self, columns: Columns) -> pd.DataFrame:
        """Floats, so that no product overflows; but labels stay as they are."""
        marked = {
            name
            for f in self._side.factors
            if f.expr.startswith("C(")
            for name in factor_variables(f)
        }
        typed = {}
        for name in self._side.variables:
            column = columns[name]
            if not series.is_number(column):
                codes, (levels,) = number_rows([Key.of(name, column)])
                known = levels.values[~levels.is_null()]
                typed[name] = pd.Categorical.from_codes(
                    np.where(codes < len(known), codes, -1), known
                )
            elif name in marked and (values := series.to_numpy(column)).dtype.kind != "f":
                typed[name] = values.astype(np.int64) if values.dtype.kind in "iu" else values
            else:
                typed[name] = numbers(name, column).astype(np.float64, copy=False)
        return pd.DataFrame(typed, copy=False)

    def _evaluate(self, frame: pd.DataFrame, spec: ModelSpec) -> tuple[Any, dict[str, pd.Series]]:
        materializer = _Materializer(frame)
        try:
            # Warnings about new levels and invalid values: those become missing values.
            with warnings.catch_warnings(action="ignore"):
                return materializer.get_model_matrix(spec), materializer.factors
        except FormulaicError as error:
            raise ValueError(f"cannot evaluate the formula: {error}") from None

    def _predictors(
        self, columns: Columns, matrix: Any, factors: dict[str, pd.Series]
    ) -> Predictors:
        missing = np.zeros(len(matrix), dtype=bool)
        for factor, coded in self._spec.factor_contrasts.items():
            missing |= ~factors[factor.expr].isin(coded.levels).to_numpy()
        single = {name for name in self._side.variables if series.is_float32(columns[name])}
        bits = [
            32 if any(single.intersection(factor_variables(f)) for f in part.term.factors) else 64
            for part in self._spec.structure
            for _ in part.columns
        ]
        first = int(self._side.has_intercept)
        block = NUMPY.numbers("the formula's terms", np.asarray(matrix.__wrapped__))[:, first:]
        return Predictors((block,), missing if missing.any() else None, tuple(bits[first:]))

    def _baselines(self, factors: dict[str, pd.Series]) -> Iterator[Baseline]:
        contrasts = {factor.expr: coded for factor, coded in self._spec.factor_contrasts.items()}
        # Each term's numeric factors, its factors coded as contrasts, and its columns.
        parts = []
        for part, indices in zip(
            self._spec.structure, self._spec.term_indices.values(), strict=True
        ):
            for scoped in part.scoped_terms:
                numeric = {f.factor.expr for f in scoped.factors} - contrasts.keys()
                parts.append(
                    (numeric, {f.factor.expr for f in scoped.factors if f.reduced}, indices)
                )

        for name, coded in contrasts.items():
            # A contrast measures from what is left of its term without the factor.
            affected = {
                index
                for numeric, reduced, _ in parts
                if name in reduced
                for other_numeric, other_reduced, indices in parts
                if other_numeric == numeric and other_reduced <= reduced
                for index in indices
            }
            levels = coded.levels
            if affected and isinstance(coded.contrasts, TreatmentContrasts):
                levels = [coded.contrasts.get_drop_field(levels, reduced_rank=False)]
            for level in levels if affected else ():
                yield Baseline((factors[name] == level).to_numpy(), tuple(sorted(affected)))


class _Materializer(PandasMaterializer):  # type: ignore[misc]
    """Counts a term's columns once its factors are known, before any is built."""

    REGISTER_NAME = "fastreg"
    REGISTER_INPUTS = ()
    INTERFACE_EXPLICIT_OVERRIDES = False

    def _build_model_matrix(self, spec: ModelSpec, drop_rows: Any) -> Any:
        self.factors = {
            name: pd.Series(factor.values.__wrapped__)
            for name, factor in self.factor_cache.items()
            if factor.metadata.kind.value == "categorical"
        }
        levels = (
            {} if spec.structure else {n: values.nunique() for n, values in self.factors.items()}
        )
        for name, count in levels.items():
            if count == 0:
                raise ValueError(f"the factor {name} has no levels: all its values are missing")
        for term in spec.formula:
            count = math.prod(levels.get(factor.expr, 1) for factor in term.factors)
            if count > MAX_FACTOR_COLUMNS + 1:
                raise ValueError(
                    f"the term {term} has {count:,} levels, past the limit of "
                    f"{MAX_FACTOR_COLUMNS:,} columns; for a fit per level, pass it as by= instead"
                )
        return super()._build_model_matrix(spec, drop_rows)
