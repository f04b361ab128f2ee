"""Qualitative predictors."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from formulaic import ModelSpec
from formulaic.transforms.contrasts import TreatmentContrasts

from fastreg.inputs.keys import Key, number_rows
from fastreg.inputs.terms import Baseline


def as_factor(name: str, column: Any, *, is_meant: bool) -> pd.Categorical:
    """The levels that occur, in the column's own order. Unless `is_meant`, they must look it."""
    codes, (distinct,) = number_rows([Key.of(name, column)])
    levels = distinct.values[~distinct.is_null()]
    if not is_meant and levels.dtype.kind in "OU":
        words = levels[pd.isna(pd.to_numeric(levels.astype(object), errors="coerce"))]
        if 0 < len(words) <= len(levels) // 10:
            raise TypeError(
                f"column {name!r} holds numbers, and also {words[0]!r}; "
                f"correct that, or write C({name}) if it is a factor"
            )
    return pd.Categorical.from_codes(np.where(codes < len(levels), codes, -1), levels)


def baselines(spec: ModelSpec) -> Iterator[Baseline]:
    """The levels that coefficients are measured from."""
    contrasts = {factor.expr: coded for factor, coded in sorted(spec.factor_contrasts.items())}
    # Each term's numeric factors, its factors coded as contrasts, and its columns.
    parts = []
    for part, indices in zip(spec.structure, spec.term_indices.values(), strict=True):
        for scoped in part.scoped_terms:
            numeric = {f.factor.expr for f in scoped.factors} - contrasts.keys()
            parts.append((numeric, {f.factor.expr for f in scoped.factors if f.reduced}, indices))

    first = 0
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
            yield Baseline(first + list(coded.levels).index(level), tuple(sorted(affected)))
        first += len(coded.levels)
