"""From the command line to the typed table that a model takes."""

import argparse
import re
from concurrent.futures import ThreadPoolExecutor
from enum import Enum, auto

import pyarrow as pa

from fastreg.cli.fit.columns import Column, Notation
from fastreg.cli.fit.header import Wanted
from fastreg.cli.fit.numbers import decimal_mark
from fastreg.cli.fit.reading import Sheet, read_parquet, read_text
from fastreg.cli.fit.remarks import note_unusable, refuse_empty, refuse_totals
from fastreg.core.checks import as_count
from fastreg.engines.threads import get_num_threads
from fastreg.inputs.formulas import factor_variables, parse

_THE_REST = "\0"  # what a formula's dot stands for, until the header is read


class Role(Enum):
    KEY = auto()
    PREDICTOR = auto()
    FACTOR = auto()
    NUMBER = auto()
    TIME = auto()


def load(options: argparse.Namespace) -> pa.Table:
    """The columns that the formula and the flags name, each typed for the part it plays."""
    roles = _roles(options)
    has_dot = roles.pop(_THE_REST, None) is not None
    sheet = _read(options, Wanted(list(roles), rest=has_dot))
    if not len(sheet.rows):
        raise ValueError(f"{options.file} has no rows below its header")
    roles = dict.fromkeys(sheet.columns, Role.PREDICTOR) | roles

    texts = {
        name: cells.cast(pa.string())
        for name, cells in sheet.columns.items()
        if sheet.delimiter or _needs_typing(cells.type, roles[name], has_na=bool(options.na))
    }
    numeric = [cells for name, cells in texts.items() if roles[name] not in (Role.KEY, Role.FACTOR)]
    mark = options.decimal or decimal_mark(numeric, sheet.delimiter)
    notation = Notation(mark, options.na, options.date_format)

    def typed(name: str) -> pa.ChunkedArray:
        column = Column(name, texts[name], sheet.rows, notation)
        match roles[name]:
            case Role.KEY:
                return column.as_key()
            case Role.FACTOR:
                return column.as_factor()
            case Role.TIME:
                return column.as_time()
            case role:
                return column.as_variable(may_be_factor=role is Role.PREDICTOR)

    with ThreadPoolExecutor(get_num_threads()) as threads:
        columns = sheet.columns | dict(zip(texts, threads.map(typed, texts), strict=True))
    if options.date_format and not any(pa.types.is_temporal(columns[name].type) for name in texts):
        raise ValueError(f"--date-format {options.date_format} fits no predictor and no --time")
    refuse_empty(columns)
    refuse_totals(sheet, columns)
    note_unusable(sheet, {n: values for n, values in columns.items() if roles[n] is not Role.KEY})
    return pa.table(columns)


def _roles(options: argparse.Namespace) -> dict[str, Role]:
    """A column with two parts to play is typed for the later one."""
    left, right = parse(options.formula, (_THE_REST,))
    declared = [f for f in right.factors if re.fullmatch(r"C\((\w+|`[^`]+`)(,.*)?\)", f.expr)]
    responses = [*(left.variables if left.is_plain else ()), *(options.responses or ())]
    names = {
        Role.KEY: [*(options.by or ()), options.cluster],
        Role.PREDICTOR: [*left.variables, *right.variables],
        Role.FACTOR: [factor_variables(factor)[0] for factor in declared],
        Role.NUMBER: [*responses, options.weights],
        Role.TIME: [options.time],
    }
    return {name: role for role in Role for name in names[role] if name is not None}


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


def _needs_typing(kind: pa.DataType, role: Role, *, has_na: bool) -> bool:
    """For Parquet, whose text may be numbers with a stray word, and whose -999 may be missing."""
    if kind in (pa.string(), pa.large_string(), pa.string_view()) or pa.types.is_decimal(kind):
        return has_na or role is not Role.KEY
    return has_na and (pa.types.is_integer(kind) or pa.types.is_floating(kind))
