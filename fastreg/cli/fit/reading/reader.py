"""From the files to the typed tables that a model takes."""

import argparse
import codecs
import math
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from importlib import import_module
from typing import NamedTuple

import pyarrow as pa

from fastreg.cli.fit.reading.blocks import read_blocks
from fastreg.cli.fit.reading.columns import Column
from fastreg.cli.fit.reading.header import Wanted
from fastreg.cli.fit.reading.numbers import decimal_mark
from fastreg.cli.fit.reading.remarks import Remarks
from fastreg.cli.fit.reading.sheets import Sheet, gather
from fastreg.cli.fit.reading.sources import Source
from fastreg.cli.fit.usage import LABELS, Role, Usage
from fastreg.core.checks import as_count
from fastreg.engines.threads import for_each, get_num_threads
from fastreg.inputs.terms import MAX_FACTOR_COLUMNS


class Part(NamedTuple):
    """A sheet with its types, and the bytes of the files that it accounts for."""

    table: pa.Table
    size: int


class Reader:
    """The columns that the formula and the flags name, each typed for the part it plays."""

    def __init__(
        self, sources: Sequence[Source], usage: Usage, options: argparse.Namespace
    ) -> None:
        _check_flags(sources, options)
        self.sources, self.usage, self.remarks = sources, usage, Remarks()
        self._options = options
        self._columns: dict[str, Column] = {}
        self._marks: dict[str | None, str | None] = {}  # decimal, by delimiter

    def parts(self, size: float) -> Iterator[Part]:
        """All the rows, about `size` bytes of cells at a time. The next are read meanwhile."""
        self.remarks = Remarks()
        wanted = Wanted(list(self.usage.roles), rest=self.usage.has_dot)
        with (
            closing(read_blocks(self.sources, wanted, self._options)) as blocks,
            ThreadPoolExecutor(1) as reading,
            ThreadPoolExecutor(get_num_threads()) as typing,
        ):
            sheets = gather(blocks, size)
            coming = reading.submit(next, sheets, None)
            import_module("fastreg.engines.cpu.sweep")  # needed later, and this thread is idle now
            while sheet := coming.result():
                coming = reading.submit(next, sheets, None)
                part = Part(self._typed(sheet, typing), sum(block.size for block in sheet.blocks))
                del sheet
                yield part

    def unite(self, tables: list[pa.Table]) -> pa.Table:
        """Empty these into one table, in types that hold every row read so far."""
        united = dict.fromkeys(self._columns)

        def join(name: str) -> None:
            parts = [table[name] for table in tables]
            united[name] = self._columns[name].unite(parts).combine_chunks()

        for_each(join, list(united))
        tables.clear()
        return pa.table(united)

    def conclude(self) -> None:
        """The errors and notes that need every row to have been united."""
        if not self.remarks.rows:
            others = ", nor have the other files" * (len(self.sources) > 1)
            raise ValueError(f"{self.sources[0]} is empty: it has no rows of data{others}")
        self.remarks.report()
        form, columns = self._options.date_format, self._columns.values()
        for column in columns:
            column.conclude(self.remarks.rows)
        if form and not any(pa.types.is_temporal(c.kind) or c.labels.has_dates for c in columns):
            raise ValueError(f"--date-format {form} fits no column that is used")

    @property
    def width(self) -> int:
        """About how many numbers a row becomes, once its factors are expanded."""
        levels = {n: len(c.labels) or 1 for n, c in self._columns.items() if c.role is not Role.KEY}
        terms = [*self.usage.terms, *([name] for name in levels if name not in self.usage.roles)]
        counts = [math.prod(levels.get(name, 1) for name in term) for term in terms]
        return len(self._columns) + sum(n for n in counts if 1 < n <= MAX_FACTOR_COLUMNS + 1)

    def _typed(self, sheet: Sheet, threads: ThreadPoolExecutor) -> pa.Table:
        options = self._options
        self._columns = self._columns or {
            name: Column(name, role, options.na, options.date_format)
            for name in sheet.table.column_names
            for role in [self.usage.roles.get(name, Role.PREDICTOR)]
        }
        mark = self._decimal_mark(sheet)
        read = threads.map(lambda column: column.read(sheet, mark), self._columns.values())
        typed = dict(zip(self._columns, read, strict=True))
        by = options.by or ()  # a missing key is a group
        self.remarks.add(sheet, {name: values for name, values in typed.items() if name not in by})
        return pa.table(typed)

    def _decimal_mark(self, sheet: Sheet) -> str | None:
        """The first to be seen holds for all the files of that delimiter."""
        if sheet.delimiter is None:
            return self._options.decimal
        numeric = [
            name
            for name, column in self._columns.items()
            if column.role not in LABELS and sheet.table[name].type == pa.string()
        ]
        known = self._options.decimal or self._marks.get(sheet.delimiter)
        self._marks[sheet.delimiter] = known or decimal_mark(sheet, numeric)
        return self._marks[sheet.delimiter]


def _check_flags(sources: Sequence[Source], options: argparse.Namespace) -> None:
    for flag in ("delimiter", "skip", "encoding"):
        if vars(options)[flag] is not None and all(source.is_parquet for source in sources):
            raise ValueError(f"--{flag} is for text files, and {sources[0]} is Parquet")
    as_count("--skip", options.skip or 0)
    try:
        codecs.lookup(options.encoding or "utf-8")
    except LookupError:
        raise ValueError(
            f"--encoding {options.encoding} is unknown; try cp1252, gbk or utf-16"
        ) from None
