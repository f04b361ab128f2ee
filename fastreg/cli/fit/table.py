"""From the command line to the typed table that a model takes."""

import argparse
import math
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pyarrow.compute as pc

from fastreg.cli.console import note
from fastreg.cli.fit.columns import Column, Notation
from fastreg.cli.fit.header import Wanted
from fastreg.cli.fit.numbers import decimal_mark
from fastreg.cli.fit.reading import Sheet, read_parquet, read_text
from fastreg.core.checks import as_count
from fastreg.engines.threads import get_num_threads
from fastreg.inputs.formulas import factor_variables, parse

_THE_REST = "\0"  # what a formula's dot stands for, until the header is read
_TOTAL = re.compile(r"(grand )?totals?|sum|summe|gesamt|合计|总计|合計", re.IGNORECASE)


def load(options: argparse.Namespace) -> pa.Table:
    """The columns that the formula and the flags name, each typed for the part it plays."""
    left, right = parse(options.formula, (_THE_REST,))
    terms = [name for name in (*left.variables, *right.variables) if name != _THE_REST]
    keys = [*(options.by or ()), *filter(None, [options.cluster])]
    measured = [*(left.variables if left.is_plain else ()), *(options.responses or ())]
    measured += filter(None, [options.weights])
    named = dict.fromkeys([*terms, *measured, *filter(None, [options.time]), *keys])
    sheet = _read(options, Wanted(list(named), rest=_THE_REST in right.variables))
    only_keys = set(keys) - {*terms, *measured, options.time}
    values = {name: None for name in sheet.columns if name not in only_keys}
    factors = {
        factor_variables(factor)[0]
        for factor in right.factors
        if re.fullmatch(r"C\((\w+|`[^`]+`)(,.*)?\)", factor.expr)
    }
    if not len(sheet.rows):
        raise ValueError(f"{options.file} has no rows below its header")

    texts = {
        name: cells.cast(pa.string())
        for name, cells in sheet.columns.items()
        if cells.type in (pa.string(), pa.large_string(), pa.string_view())
        and (sheet.delimiter or name in values)  # Parquet's keys need no typing
    }
    numeric = (cells for name, cells in texts.items() if name in values and name not in factors)
    mark = options.decimal or decimal_mark(numeric, sheet.delimiter)
    notation = Notation(mark, options.na, options.date_format)

    def typed(name: str) -> pa.ChunkedArray:
        if name not in texts:
            cells = sheet.columns[name]
            is_amount = pa.types.is_decimal(cells.type) and name in values
            return cells.cast(pa.float64()) if is_amount else cells
        column = Column(name, texts[name], sheet.rows, notation)
        if name == options.time:
            return column.as_time()
        if name in factors and name not in measured:
            return column.as_factor()
        if name in values:
            return column.as_variable(may_be_factor=name not in measured)
        return column.as_key()

    with ThreadPoolExecutor(get_num_threads()) as threads:
        columns = dict(zip(sheet.columns, threads.map(typed, sheet.columns), strict=True))
    _refuse_totals(sheet, columns)
    _note_missing(sheet, {name: columns[name] for name in values})
    _note_infinities(sheet, columns)
    return pa.table(columns)


def _read(options: argparse.Namespace, wanted: Wanted) -> Sheet:
    if options.file.suffix.lower() in (".parquet", ".pq"):
        for flag in ("delimiter", "skip", "encoding"):
            if vars(options)[flag] is not None:
                raise ValueError(f"--{flag} is for text files, and {options.file} is Parquet")
        return read_parquet(options.file, wanted)
    return read_text(
        options.file,
        wanted,
        delimiter=options.delimiter,
        skip=options.skip and as_count("--skip", options.skip),
        encoding=options.encoding or "utf-8",
    )


def _refuse_totals(sheet: Sheet, columns: Mapping[str, pa.ChunkedArray]) -> None:
    """A last row that says "Total", and adds up, would pass for an outlier."""
    if not any(_TOTAL.fullmatch(cell.strip(" :")) for cell in sheet.last_row):
        return
    for values in columns.values():
        last = values[-1].as_py()
        if isinstance(last, float) and math.isclose(2 * last, pc.sum(values).as_py(), rel_tol=1e-3):
            raise ValueError(f"row {sheet.rows[-1]:,} holds totals, not an observation; remove it")


def _note_missing(sheet: Sheet, columns: Mapping[str, pa.ChunkedArray]) -> None:
    gaps = []
    for name, values in columns.items():
        missing = pc.is_null(values, nan_is_null=True)
        if (count := pc.sum(missing).as_py()) == len(values):
            raise ValueError(f"column {name!r} has no values")
        if count:
            first = sheet.rows[pc.index(missing, True).as_py()]
            gaps.append(f"{count:,} in {name!r} (first in row {first:,})")
    if gaps:
        note(f"rows with missing values are left out: {', '.join(gaps)}")


def _note_infinities(sheet: Sheet, columns: Mapping[str, pa.ChunkedArray]) -> None:
    for name, values in columns.items():
        if pa.types.is_floating(values.type) and pc.any(infinite := pc.is_inf(values)).as_py():
            note(f"{name!r} is infinite in row {sheet.rows[pc.index(infinite, True).as_py()]:,}")
