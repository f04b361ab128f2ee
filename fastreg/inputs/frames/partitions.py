"""A call on a Dask data frame, as the same call on each pandas partition."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

from fastreg.inputs.cubes.roles import is_partitioned
from fastreg.inputs.frames import formulas, series
from fastreg.inputs.frames.call import column_names, read_call, response_names
from fastreg.inputs.frames.tables import Table
from fastreg.inputs.options import COLUMN_OPTIONS, Options

EXTRA = "fastreg.extra"
"""A column that we add: whether a row is a copy."""


@dataclass(frozen=True)
class Lent:
    """Stands for a Dask series, which travels as a column of the table."""

    column: Any
    name: Any


@dataclass(frozen=True)
class Call:
    """A model's arguments by name, without their data."""

    arguments: Mapping[str, Any]
    predictors: str  # the name of the first: "X" or "x"
    holder: str | None  # of the one that takes the table's own columns, if any

    @property
    def formula(self) -> str | None:
        first = self.arguments[self.predictors]
        return first if isinstance(first, str) else None

    @property
    def keys(self) -> list[Any]:
        """The table's columns that `by` stands for."""
        by = self.arguments.get("by")
        return column_names(by) or [part.column for part in _listed(by) if part is not None]

    def on(self, part: pd.DataFrame) -> dict[str, Any]:
        """The arguments for these rows of the table."""
        lent = []

        def resolved(value: Any) -> Any:
            if not isinstance(value, Lent):
                return value
            lent.append(value.column)
            return part[value.column].rename(value.name)

        arguments = {name: _each(name, resolved, value) for name, value in self.arguments.items()}
        return arguments | ({self.holder: part.drop(columns=lent)} if self.holder else {})

    def with_extra_key(self) -> Call:
        """With `EXTRA` as a first key, which keeps copies of rows out of the real groups."""
        by = self.arguments["by"]
        by = Lent(by, by) if type(by) is int else by  # which cannot stand in a list of names
        extra = EXTRA if column_names(by) else Lent(EXTRA, EXTRA)
        return replace(self, arguments={**self.arguments, "by": [extra, *_listed(by)]})


def split_call(arguments: Mapping[str, Any]) -> tuple[Call, dd.DataFrame]:
    """The call, and one table of all the columns that it reads."""
    predictors = "X" if "X" in arguments else "x"
    if predictors not in arguments:
        raise TypeError("this model takes arrays, not a Dask data frame; pass .to_dask_array(True)")
    holder = "y" if isinstance(arguments[predictors], str) else predictors
    frame, columns = arguments[holder], dict[str, dd.Series]()
    has_frame = isinstance(frame, dd.DataFrame)
    if holder == "y" and not has_frame:
        raise TypeError(
            "with a formula and Dask series, the second argument must be a Dask data frame, "
            f"not {type(frame).__name__}"
        )
    by = _listed(arguments.get("by"))
    if any(map(is_partitioned, by)) and not all(map(is_partitioned, by)):
        raise TypeError("pass either the names of columns or the columns themselves, not both")

    def lend(name: str, value: Any) -> Any:
        if isinstance(value, dd.Series):
            lent = Lent(f"fastreg.{len(columns)}", value.name)
            columns[lent.column] = value
            return lent
        is_data = name in (predictors, "y", *COLUMN_OPTIONS) and value is not None
        if is_partitioned(value) or (is_data and not (has_frame and column_names(value))):
            raise TypeError(
                f"beside a Dask data frame, {name} must name a column or be a Dask series of the "
                f"same rows, not {type(value).__name__}"
                + "; for several responses, pass responses="
                * (name == "y")
            )
        return value

    others = {name: a for name, a in arguments.items() if not (has_frame and name == holder)}
    others = {name: _each(name, partial(lend, name), value) for name, value in others.items()}
    call = Call({holder: None} | others, predictors, holder if has_frame else None)
    if not has_frame:
        first = next(iter(columns))
        frame = columns.pop(first).to_frame(first)
    elif call.formula is not None:
        frame = frame[_needed(call, frame)]
    return call, frame.assign(**columns) if columns else frame


def may_hold_labels(call: Call, table: dd.DataFrame) -> bool:
    """Whether a partition could code a factor or a response otherwise than the whole table does."""
    if call.formula is not None and not _sides(call, table)[1].is_plain:
        return True
    columns = Table("y", table._meta).read(_variables(call, table))
    return not all(map(series.is_number, columns.values()))


def witnesses(call: Call, *parts: pd.DataFrame) -> pd.DataFrame:
    """A few of these rows, among which is every level of a factor and every label of a response."""
    rows = pd.concat(parts, ignore_index=True)
    read = Table("y", rows).read(_responses(call, rows))
    text = [column.name for column in read.values() if not series.is_number(column)]
    picks = [rows[name].dropna().drop_duplicates().index[:7] for name in text]  # enough to refuse
    if call.formula is not None:
        given = call.on(
            rows.assign(**{name: np.where(rows[name].isna(), np.nan, 0) for name in text})
        )
        options = Options(**{n: given[n] for n in (*COLUMN_OPTIONS, "responses") if n in given})
        found = read_call(formulas.OnPart(call.formula), given["y"], options)
        picks.append(getattr(found.source.predictors.coding, "rows", []))
    return rows.take(np.unique(np.concat([[], *picks])).astype(int))


def _listed(by: Any) -> list[Any]:
    return list(by) if isinstance(by, list | tuple) else [by]


def _each(name: str, change: Callable[[Any], Any], value: Any) -> Any:
    is_several = name == "by" and isinstance(value, list | tuple)
    return [change(part) for part in value] if is_several else change(value)


def _sides(call: Call, frame: Any) -> tuple[formulas.Side, formulas.Side]:
    named = {n for option in COLUMN_OPTIONS for n in column_names(call.arguments.get(option))}
    return formulas.parse(call.formula, tuple(str(n) for n in frame.columns if n not in named))


def _responses(call: Call, frame: Any) -> list[Any]:
    y = call.arguments["y"]
    named = response_names(call.arguments.get("responses"), y.column if isinstance(y, Lent) else y)
    return named or ([] if call.formula is None else _sides(call, frame)[0].variables)


def _variables(call: Call, frame: Any) -> list[Any]:
    right = [] if call.formula is None else _sides(call, frame)[1].variables
    return [*right, *_responses(call, frame)]


def _needed(call: Call, frame: dd.DataFrame) -> list[Any]:
    named = [n for option in COLUMN_OPTIONS for n in column_names(call.arguments.get(option))]
    read = Table("y", frame._meta).read([*_variables(call, frame), *named])
    return list(dict.fromkeys(column.name for column in read.values()))
