"""The cells of a text file, block by block. Arrow decodes and splits it; nothing is typed here."""

import argparse
import codecs
import csv
import io
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from fastreg.cli.console import note
from fastreg.cli.fit.reading.header import Wanted
from fastreg.cli.fit.reading.sheets import Block, place, text_bytes
from fastreg.cli.fit.reading.sources import STANDARD_INPUT, Source

BLOCK_BYTES = 2**21  # also the longest row
_HEADER_WITHIN = 50  # lines
_LINE_END = r"\r\n?|\n"


class _Header(NamedTuple):
    above: int  # lines
    delimiter: str
    fields: list[str]


def read_text(source: Source, wanted: Wanted, options: argparse.Namespace) -> Iterator[Block]:
    encoding = options.encoding or "utf-8"
    is_piped = source.path == STANDARD_INPUT
    with open(sys.stdin.fileno() if is_piped else source.path, "rb", closefd=not is_piped) as file:
        stream = io.BufferedReader(pa.input_stream(file, source.compression), BLOCK_BYTES)
        try:
            top = codecs.getincrementaldecoder(encoding)().decode(stream.peek()).lstrip("\ufeff")
            if not top.strip():
                note(f"{source} is empty")
                return
            header = _find_header(top, wanted, options.delimiter, options.skip)
            advice = "if that is not the header, pass --skip or --delimiter"
            places = wanted.locate(source, header.fields, advice)
            if header.above and options.skip is None:
                note(f"the header is on {place(source, header.above + 1)}; nothing above is read")
            done = 0
            for rows, lines in _Splitter(source, header).split(stream, encoding):
                # Arrow reads ahead, so the file's position only bounds that of these rows.
                size = min(BLOCK_BYTES, file.tell() - done) if file.seekable() else BLOCK_BYTES
                done += size
                table = pa.table([rows[index] for index in places.values()], list(places))
                last_row = [column[-1].as_py() for column in islice(rows.itercolumns(), 10)]
                yield Block(table, source, lines, size, header.delimiter, last_row)
        except UnicodeError:
            raise ValueError(
                f"{source} is not {encoding} text; name its encoding, such as --encoding cp1252, "
                "gbk or utf-16, or save it as CSV in UTF-8"
            ) from None


def _find_header(top: str, wanted: Wanted, delimiter: str | None, skip: int | None) -> _Header:
    """The first line to name the most columns."""
    lines = list(islice(io.StringIO(top, newline=None), (skip or 0) + _HEADER_WITHIN))
    candidates = []
    for above, line in islice(enumerate(lines), skip, None):
        if line.strip():
            between = delimiter or _sniff(line)
            fields = next(csv.reader(lines[above:], delimiter=between, skipinitialspace=True))
            candidates.append(_Header(above, between, fields))
            if skip is not None or wanted.count_in(fields) == len(wanted.names):
                break
    if not candidates:
        raise ValueError(f"--skip {skip or 0} leaves no header")
    return max(candidates, key=lambda header: wanted.count_in(header.fields))


def _sniff(line: str) -> str:
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", ";", ",", "|"]  # a name holds a comma more often than a tab
    try:
        return sniffer.sniff(line[:10_000], "".join(sniffer.preferred)).delimiter
    except csv.Error:  # a single column
        return "\t"


class _Splitter:
    """Arrow counts rows, and editors lines. They differ once a cell holds a line break."""

    def __init__(self, source: Source, header: _Header) -> None:
        self._source, self._header = source, header
        self._row = self._line = header.above + 1  # of the next row
        self._blank: deque[int] = deque()  # rows of too few or too many cells, all empty
        self._uneven: list[Any] = []

    def split(self, stream: Any, encoding: str) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """The rows below the header that are not blank, and their lines."""
        above, delimiter, fields = self._header
        labels = list(map(str, range(len(fields))))
        try:
            for rows in pa.csv.open_csv(
                stream,
                pa.csv.ReadOptions(
                    use_threads=False,  # or Arrow does not know which row it is on
                    block_size=BLOCK_BYTES,
                    skip_rows=above,
                    column_names=labels,
                    encoding=encoding,
                ),
                pa.csv.ParseOptions(
                    delimiter=delimiter,
                    newlines_in_values=True,
                    ignore_empty_lines=False,
                    invalid_row_handler=self._set_aside,
                ),
                pa.csv.ConvertOptions(column_types=dict.fromkeys(labels, pa.string())),
            ):
                lines = self._lines(rows)
                first = int(len(rows) and lines[0] == above + 1)
                rows, lines = _without_blank_rows(rows[first:], lines[first:])
                if len(rows):
                    yield rows, lines
        except pa.ArrowInvalid as error:
            if "invalid UTF8" in str(error):
                raise UnicodeError from None
            if not self._uneven:
                raise ValueError(
                    f"cannot split the rows from {place(self._source, self._line)} on; "
                    f"is a quote left open, or a row longer than {BLOCK_BYTES // 2**20} MiB?"
                ) from None
        if self._uneven:
            raise self._uneven_error(self._line + self._uneven[0].number - self._row)

    def _set_aside(self, row: Any) -> str:
        """The line of an uneven row is known only once the rows above it are, so read on a bit."""
        if row.text.replace(self._header.delimiter, "").strip():
            self._uneven.append(row)
        else:
            self._blank.append(row.number)
        return "skip" if len(self._uneven) < 1000 else "error"

    def _lines(self, rows: pa.RecordBatch) -> np.ndarray:
        numbers = np.arange(self._row, self._row + len(rows))
        skipped: list[int] = []
        while self._blank and self._blank[0] < self._row + len(rows) + len(skipped):
            skipped.append(self._blank.popleft())
        if skipped:
            numbers = np.setdiff1d(np.arange(self._row, numbers[-1] + 1 + len(skipped)), skipped)
        lines, added = numbers + (self._line - self._row), 0

        broken = [i for i, c in enumerate(rows.columns) if text_bytes(c).min(initial=99) <= 13]
        if broken:
            breaks = sum(pc.count_substring_regex(rows[i], _LINE_END).to_numpy() for i in broken)
            lines, added = lines + np.cumsum(breaks) - breaks, int(np.sum(breaks))
        if self._uneven and len(rows) and (number := self._uneven[0].number) <= numbers[-1]:
            below = np.searchsorted(numbers, number)
            raise self._uneven_error(lines[below] - (numbers[below] - number))
        for index in broken:
            self._refuse_swallowed_rows(rows, index, lines)
        self._row += len(rows) + len(skipped)
        self._line += len(rows) + len(skipped) + added
        return lines

    def _uneven_error(self, line: int) -> ValueError:
        return ValueError(
            f"{place(self._source, line)} does not have the header's {len(self._header.fields)} "
            f"fields: {self._uneven[0].text[:80]!r}; correct or remove it, "
            "or pass --delimiter or --skip"
        )

    def _refuse_swallowed_rows(self, rows: pa.RecordBatch, before: int, lines: np.ndarray) -> None:
        """A stray quote makes one cell of the rest of its row, and all up to the next quote."""
        delimiter, after = self._header.delimiter, rows.num_columns - 1 - before
        for row in np.flatnonzero(pc.match_substring(rows[before], "\n")):
            cell = rows[before][row].as_py()
            parts = (cell if after else cell.rstrip()).split("\n")
            ends = parts[0].count(delimiter), parts[-1].count(delimiter)
            if delimiter in cell and ends == (after, before):
                raise ValueError(
                    f"a quote in {place(self._source, lines[row])} is left open, and takes in "
                    f"the rows below it: {cell[:60]!r}; close or remove the quote"
                )


def _without_blank_rows(
    rows: pa.RecordBatch, lines: np.ndarray
) -> tuple[pa.RecordBatch, np.ndarray]:
    blank = np.ones(len(rows), bool)
    for column in rows.itercolumns():
        blank &= pc.binary_length(pc.ascii_trim_whitespace(column)).to_numpy() == 0
        if not blank.any():
            return rows, lines
    return rows.filter(~blank), lines[~blank]
