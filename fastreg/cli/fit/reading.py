"""A file's cells. Arrow splits the fields and decodes the text; nothing is typed here."""

import codecs
import csv
import gzip
import io
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastreg.cli.console import note
from fastreg.cli.fit.header import Wanted

_HEADER_WITHIN = 50  # lines
_PANDAS_INDEX = "__index_level_"


@dataclass(frozen=True)
class Sheet:
    """The columns that were asked for, under the names they were asked by.

    Attributes:
        rows: The number of each row as a spreadsheet shows it, for messages.
        delimiter: None for Parquet.
        last_row: The text of the last row, in every column of the file.
    """

    columns: dict[str, pa.ChunkedArray]
    rows: np.ndarray
    delimiter: str | None = None
    last_row: Sequence[str] = ()


def read_parquet(path: Path, wanted: Wanted) -> Sheet:
    import pyarrow.parquet as pq

    with path.open("rb") as stream:
        try:
            file = pq.ParquetFile(stream)
            header = [n for n in file.schema_arrow.names if not n.startswith(_PANDAS_INDEX)]
            stored = {name: header[place] for name, place in wanted.locate(header).items()}
            table = file.read(sorted(set(stored.values())))
        except (pa.ArrowException, OSError) as error:
            raise ValueError(f"cannot read {path} as Parquet: {error}") from None
    return Sheet({name: table[stored[name]] for name in stored}, np.arange(len(table)) + 1)


def read_text(
    path: Path, wanted: Wanted, *, delimiter: str | None, skip: int | None, encoding: str
) -> Sheet:
    try:
        codec = codecs.lookup(encoding).name
    except LookupError:
        raise ValueError(f"--encoding {encoding} is unknown; try cp1252, gbk or utf-16") from None
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    with opener(sys.stdin.fileno() if str(path) == "-" else path, "rb") as stream:
        data = stream.read()
    try:
        above, delimiter, header = _header(data, codec, wanted, delimiter, skip)
        places = wanted.locate(header, "if that is not the header, pass --skip or --delimiter")
        table, rows = _split(data, codec, above, delimiter, len(header))
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text; name its encoding, such as --encoding cp1252, gbk or "
            "utf-16, or save it as CSV in UTF-8"
        ) from None
    if b'"' in data:
        _refuse_swallowed_rows(table, rows, delimiter)
    if above and skip is None:
        note(f"the header is on line {above + 1}; what is above it was not read")
    table, rows = _without_blank_rows(table.slice(1), rows[1:])
    last_row = [column[-1].as_py() for column in table.columns] if len(table) else []
    return Sheet({name: table.column(places[name]) for name in places}, rows, delimiter, last_row)


def _header(
    data: bytes, codec: str, wanted: Wanted, delimiter: str | None, skip: int | None
) -> tuple[int, str, list[str]]:
    """The first line to name the most columns: the lines above it, its delimiter, its fields."""
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig" if codec == "utf-8" else codec)
    lines = list(islice(text, (skip or 0) + _HEADER_WITHIN))
    candidates = []
    for above, line in islice(enumerate(lines), skip, None):
        if line.strip():
            between = delimiter or _sniff(line)
            fields = next(csv.reader(lines[above:], delimiter=between, skipinitialspace=True))
            candidates.append((above, between, fields))
            if skip is not None or wanted.count_in(fields) == len(wanted.names):
                break
    if not candidates:
        raise ValueError("the file is empty" if skip is None else f"--skip {skip} leaves no header")
    return max(candidates, key=lambda found: wanted.count_in(found[2]))


def _sniff(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ",", "|"]  # a name holds a comma more often than a tab
    try:
        return sniffer.sniff(line[:10_000], "".join(sniffer.preferred)).delimiter
    except csv.Error:  # a single column
        return "\t"


def _split(
    data: bytes, codec: str, above: int, delimiter: str, width: int
) -> tuple[pa.Table, np.ndarray]:
    """Every row from the header on as text, and its number."""
    labels = list(map(str, range(width)))
    uneven: list[Any] = []

    def pass_if_blank(row: Any) -> str:
        uneven.append(row)
        return "error" if row.text.replace(delimiter, "").strip() else "skip"

    def read(*, numbered: bool) -> pa.Table:
        return pa.csv.read_csv(
            pa.BufferReader(data),
            pa.csv.ReadOptions(
                use_threads=not numbered,
                block_size=2**22,
                skip_rows=above,
                column_names=labels,
                encoding=codec,
            ),
            pa.csv.ParseOptions(
                delimiter=delimiter,
                newlines_in_values=b'"' in data,
                ignore_empty_lines=False,
                invalid_row_handler=pass_if_blank if numbered else None,
            ),
            pa.csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string())),
        )

    try:
        table = read(numbered=False)
    except pa.ArrowInvalid:  # only on one thread does Arrow know which row it is on
        data.decode(codec)
        try:
            table = read(numbered=True)
        except pa.ArrowInvalid as error:
            if not uneven or not uneven[-1].text.replace(delimiter, "").strip():
                raise ValueError(f"cannot split the file; is a quote left open? {error}") from None
            row = uneven[-1]
            raise ValueError(
                f"row {row.number:,} does not have the header's {width} fields: "
                f"{row.text[:80]!r}; correct or remove it, or pass --delimiter or --skip"
            ) from None
    rows = np.arange(above + 1, above + 1 + len(table) + len(uneven))
    return table, np.delete(rows, [row.number - above - 1 for row in uneven]) if uneven else rows


def _refuse_swallowed_rows(table: pa.Table, rows: np.ndarray, delimiter: str) -> None:
    """A stray quote makes one cell of the rest of its row, and all up to the next quote."""
    for before, column in enumerate(table.columns):
        if not any(b"\n" in chunk.buffers()[2].to_pybytes() for chunk in column.chunks):
            continue
        after = table.num_columns - 1 - before
        several_lines = pc.match_substring(column, "\n").to_numpy()
        for row, cell in zip(
            rows[several_lines], column.filter(several_lines).to_pylist(), strict=True
        ):
            lines = (cell if after else cell.rstrip()).split("\n")
            ends = lines[0].count(delimiter), lines[-1].count(delimiter)
            if delimiter in cell and ends == (after, before):
                raise ValueError(
                    f"a quote in row {row:,} is left open, and takes in the rows below it: "
                    f"{cell[:60]!r}; close or remove the quote"
                )


def _without_blank_rows(table: pa.Table, rows: np.ndarray) -> tuple[pa.Table, np.ndarray]:
    blank = pa.scalar(True)
    for column in table.columns:
        blank = pc.and_(blank, pc.equal(pc.ascii_trim_whitespace(column), ""))
        if not pc.any(blank).as_py():
            return table, rows
    filled = pc.invert(blank)
    return table.filter(filled), rows[filled.to_numpy()]
