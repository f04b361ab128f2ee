"""A table of results, for a screen, a spreadsheet or a program."""

import json
import sys
from collections.abc import Callable
from functools import partial
from typing import BinaryIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastreg.cli.console import aligned
from fastreg.results.reports.text import number

_SCREEN_ROWS = 60
_BATCH_ROWS = 2**16


def decoded(table: pa.Table) -> pa.Table:
    """With keys as plain text, not as the dictionaries that they were read into."""
    kinds = [getattr(kind, "value_type", kind) for kind in table.schema.types]
    return table.cast(pa.schema(zip(table.column_names, kinds, strict=True)))


def show(table: pa.Table) -> None:
    """Every row, except that a terminal gets only the top of a long table."""
    shown = table.slice(0, _SCREEN_ROWS) if sys.stdout.isatty() else table
    cells, left = {}, []
    for name, column in zip(shown.column_names, shown.columns, strict=True):
        if pa.types.is_floating(column.type):
            cells[name] = list(map(number, column.to_numpy().tolist()))
        else:
            cells[name] = _as_text(column).fill_null("").to_pylist()
            left += [] if pa.types.is_integer(column.type) else [name]
    sys.stdout.writelines(line + "\n" for line in aligned(cells, left))
    if len(shown) < len(table):
        print(f"... {len(table):,} rows in all; -o FILE or a pipe gets every one")


def _write_delimited(table: pa.Table, stream: BinaryIO, delimiter: str) -> None:
    columns = []
    for column in table.columns:
        if pa.types.is_floating(column.type):
            column = pc.if_else(pc.is_nan(column), None, column)
        elif not pa.types.is_primitive(column.type):
            column = _inert(_as_text(column))
        columns.append(column)
    names = _inert(pa.array(table.column_names)).to_pylist()
    options = pa.csv.WriteOptions(delimiter=delimiter, batch_size=_BATCH_ROWS)
    pa.csv.write_csv(pa.table(columns, names), stream, options)


def _inert(texts: pa.ChunkedArray) -> pa.ChunkedArray:
    """With an apostrophe before whatever a spreadsheet would run as a formula."""
    distinct = pc.unique(texts)
    runs = pc.and_not(
        pc.match_substring_regex(distinct, r"^(\s*[-+=@＝＋－＠]|[\t\r\n])"),
        pc.match_substring_regex(distinct, r"^-[0-9]+([.,][0-9]+)?$"),
    )
    if not pc.any(runs).as_py():
        return texts
    inert = pc.if_else(runs, pc.utf8_replace_slice(distinct, 0, 0, "'"), distinct)
    return inert.take(pc.index_in(texts, distinct))


def _write_json(table: pa.Table, stream: BinaryIO) -> None:
    """An array with an object per row. JSON has no NaN or infinity, so they are null."""
    stream.write(b"[")
    for first in range(0, len(table), _BATCH_ROWS):
        batch = table.slice(first, _BATCH_ROWS)
        parts: list[str | pa.ChunkedArray] = []
        for name, column in zip(batch.column_names, batch.columns, strict=True):
            parts += [f"{', ' if parts else '{'}{_quoted(name)}: ", _as_json(column)]
        objects = pc.binary_join_element_wise(*parts, "}", "").to_pylist()
        stream.write((("," if first else "") + "\n" + ",\n".join(objects)).encode())
    stream.write(b"\n]\n")


def _as_json(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type):
        column = pc.if_else(pc.is_finite(column), column, None)
    texts = _as_text(column)
    if pa.types.is_temporal(column.type) or not pa.types.is_primitive(column.type):
        distinct = pc.unique(texts)
        quoted = pa.array(map(_quoted, distinct.to_pylist()), pa.string())
        texts = quoted.take(pc.index_in(texts, distinct))
    return texts.fill_null("null")


def _quoted(text: str | None) -> str:
    return json.dumps(text, ensure_ascii=False)


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    return column.cast(pa.string())


def _write_parquet(table: pa.Table, stream: BinaryIO) -> None:
    import pyarrow.parquet as pq

    labels = [field.name for field in table.schema if not pa.types.is_floating(field.type)]
    pq.write_table(table, stream, use_dictionary=labels)


WRITERS: dict[str, Callable[[pa.Table, BinaryIO], None]] = {
    "csv": partial(_write_delimited, delimiter=","),
    "tsv": partial(_write_delimited, delimiter="\t"),
    "json": _write_json,
    "parquet": _write_parquet,
}
