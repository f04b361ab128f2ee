"""Code a part of a table, when other parts may bring other levels.

A contrast means nothing until all levels are known, so a part gets a column for every level, and
for every product of them in a term. Those mean the same in all parts, and the columns of any
contrast are sums of them. A part also keeps one row with each level, its *witnesses*, from which
an ordinary `Coding` learns in the end what it would have learnt from the whole table.
"""

from __future__ import annotations

import copy
import itertools
from collections import Counter
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic.transforms import C

from fastreg.inputs.frames import series
from fastreg.inputs.frames.coding import Coding, Materializer, check_width, evaluating, term_bits
from fastreg.inputs.frames.formulas import Side
from fastreg.inputs.frames.tables import Columns, row_count
from fastreg.inputs.keys import Key, joined
from fastreg.inputs.terms import Predictors, Term, plain_terms

type Column = tuple[tuple[str, Any], ...]
"""A product of factors, each with its level, or if it is numeric with its column's position."""


class Settled(NamedTuple):
    """The design, now that the levels are known."""

    coding: Coding
    witnesses: Predictors
    matrix: np.ndarray  # makes the design's columns, as rows, of the expansion's
    levels: list[int]  # the expansion's column for each level, or -1 if no row has it


class Expansion(Coding):
    """The predictors of a formula that `require_rowwise` has passed."""

    def __init__(self, side: Side) -> None:
        super().__init__(side)
        self.factors: frozenset[str] = frozenset()  # the qualitative ones
        self.columns: tuple[Column, ...] = ()
        self.rows = np.empty(0, np.int64)  # of the witnesses, in the part that it learnt from
        self._witnesses: dict[str, Key] = {}
        self._witnessed: list[Any] = []  # what each of those rows is there for

    def learn(self, columns: Columns, usable: np.ndarray | bool = True) -> Predictors:
        blocks, missing = self._blocks(columns, usable)
        made: dict[Column, list[np.ndarray]] = {}
        for names in [*self._products, *((name,) for name in sorted(self.factors))]:
            check_width(":".join(names), int(np.prod([len(blocks[name]) for name in names])))
            for labels in itertools.product(*(blocks[name] for name in names)):
                column = tuple(zip(names, labels, strict=True))
                made[column] = [blocks[name][label] for name, label in column]
        made = made or {(): [np.zeros(1)]}  # with no column at all, nothing would carry the gaps
        self.columns = tuple(made)
        matrix = np.empty((len(missing), len(made)), order="F")
        for j, factors in enumerate(made.values()):
            with np.errstate(all="ignore"):
                matrix[:, j] = reduce(np.multiply, factors)
        bits = max(term_bits(columns, term) for term in self._side.terms if term.degree)
        return Predictors((matrix,), missing if missing.any() else None, (bits,))

    @property
    def terms(self) -> tuple[Term, ...]:
        """The same in all parts that agree on what is a factor."""
        names = tuple(":".join(names) for names in self._products)
        return plain_terms(names, intercept=self._side.has_intercept)

    def united(self, other: Expansion) -> Expansion:
        """For the rows of both. This one's columns come first."""
        both = copy.copy(self)
        both.columns = tuple(dict.fromkeys(self.columns + other.columns))
        for names, count in Counter(map(_names, both.columns)).items():
            check_width(":".join(names), count)
        known = set(self._witnessed)
        new = np.flatnonzero([level not in known for level in other._witnessed])
        if len(new):
            both._witnessed = self._witnessed + [other._witnessed[row] for row in new]
            both._witnesses = {
                name: joined([key, other._witnesses[name].take(new)])
                for name, key in self._witnesses.items()
            }
        return both

    def coding(self) -> tuple[Coding, Predictors]:
        """What the whole table would have taught, and the witnesses' design."""
        coding = Coding(self._side)
        return coding, coding.learn({n: _as_series(key) for n, key in self._witnesses.items()})

    def settled(self) -> Settled:
        coding, witnesses = self.coding()
        contrasts = {f.expr: coded for f, coded in sorted(coding.spec.factor_contrasts.items())}
        blocks = [
            self._contrast(tuple(_factor_names(part.term)), scoped, contrasts)
            for part in coding.spec.structure
            if part.term.degree
            for scoped in part.scoped_terms
        ]
        where = {column: j for j, column in enumerate(self.columns)}
        levels = [where.get(((n, v),), -1) for n, coded in contrasts.items() for v in coded.levels]
        return Settled(coding, witnesses, np.concat(blocks), levels)

    @property
    def _products(self) -> list[tuple[str, ...]]:
        return [tuple(_factor_names(term)) for term in self._side.terms if term.degree]

    def _blocks(
        self, columns: Columns, usable: np.ndarray | bool
    ) -> tuple[dict[str, dict[Any, np.ndarray]], np.ndarray]:
        """Each factor's columns by label, and the rows with a gap that leaves no NaN in them."""
        with evaluating():
            materializer = Materializer(self._typed(columns), {"C": _uncoded})
            numeric, labelled = materializer.evaluate_factors(self._blank()), materializer.factors
        missing = self._hidden_gaps(columns, row_count(columns))
        numbered = {name: pd.factorize(values) for name, values in labelled.items()}
        for codes, _ in numbered.values():
            missing |= codes < 0
        complete = usable & ~missing
        for values in itertools.chain(*numeric.values()):
            complete &= ~np.isnan(values)

        blocks = {name: dict(enumerate(values)) for name, values in numeric.items()}
        rows = np.flatnonzero(complete)
        chosen: dict[Any, int] = {None: int(rows[0])} if len(rows) else {}
        for name, (codes, levels) in numbered.items():
            first = pd.Series(codes[rows]).drop_duplicates()
            check_width(name, len(first))
            blocks[name] = {levels[code]: codes == code for code in first}
            chosen |= {(name, levels[code]): rows[at] for at, code in first.items()}
        self.rows = np.array([*chosen.values()], np.int64)
        self.factors, self._witnessed = frozenset(labelled), list(chosen)
        self._witnesses = {n: Key(n, columns[n][self.rows]) for n in self._side.variables}
        return blocks, missing

    def _contrast(self, names: tuple[str, ...], scoped: Any, contrasts: dict[str, Any]) -> Any:
        """The rows of `Settled.matrix` for a piece of a term. It sums over the factors it lacks."""
        sources = {j: dict(c) for j, c in enumerate(self.columns) if _names(c) == names}
        block = np.zeros((1, len(self.columns)))
        block[0, list(sources)] = scoped.scale
        for factor in scoped.factors:
            name = factor.factor.expr
            labels = [source[name] for source in sources.values()]
            coded = _coded(contrasts.get(name), labels, reduced=factor.reduced)
            spread = np.zeros((coded.shape[1], 1, len(self.columns)))
            spread[:, 0, list(sources)] = coded.T
            block = (spread * block).reshape(-1, len(self.columns))  # the first varies fastest
        return block


def _coded(contrasts: Any, labels: list[Any], *, reduced: bool) -> np.ndarray:
    """For each label, the values that it gives to its factor's columns."""
    if contrasts is None:
        return np.eye(max(labels) + 1)[labels]
    if reduced and len(contrasts.levels) == 1:
        return np.empty((len(labels), 0))
    position = {level: i for i, level in enumerate(contrasts.levels)}
    matrix = np.asarray(contrasts.get_coding_matrix(reduced_rank=reduced), np.float64)
    return matrix[[position[label] for label in labels]]


def _uncoded(data: Any, contrasts: Any = None, *, levels: Any = None, **_: Any) -> Any:
    """`C`, without the contrasts, which may name a level that this part lacks."""
    values = pd.Series(data)
    return C(values if levels is None else values.where(values.isin(levels)))


def _factor_names(term: Any) -> list[str]:
    return [factor.expr for factor in term.factors if factor.eval_method.value != "literal"]


def _names(column: Column) -> tuple[str, ...]:
    return tuple(name for name, _ in column)


def _as_series(key: Key) -> Any:
    is_array = isinstance(key.column, np.ndarray)
    return series.as_series(pd.Series(key.column)) if is_array else key.column
