"""Fit files of any size: merge moments where they suffice, or else hold the rows if they fit."""

import argparse
import math
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import pyarrow as pa

from fastreg.cli.console import note
from fastreg.cli.fit.call import Call, Obstacle
from fastreg.cli.fit.memory import free_memory
from fastreg.cli.fit.reading.reader import Reader
from fastreg.cli.fit.reading.sources import Source
from fastreg.engines.progress import Progress

BATCH_BYTES = 2**26  # of the numbers that are reduced to moments at a time
_BATCHES_IN_USE = 6  # as text being read and typed, as columns, and as the fit's own copy
_PEAK, _PEAK_BY_ROW = 32, 160  # bytes for each number, as measured on fits that hold all rows


class _Retyped(Exception):
    """A column's rows were summed in a type that later ones do not fit."""


def fit_files(sources: Sequence[Source], call: Call, options: argparse.Namespace) -> Any:
    reader, obstacle = Reader(sources, call.usage, options), call.obstacle()
    while True:
        try:
            with closing(_tables(reader, options)) as tables:
                if obstacle:
                    fit = call.on_rows(_all_rows(reader, tables, call, obstacle, options))
                else:
                    fit = _streamed(reader, tables, call, options)
            break
        except _Retyped as column:  # the reader now knows better, and types only ever widen
            if pipes := [source for source in sources if source.size is None]:
                raise ValueError(
                    f"column {column} changes its type far down, so {pipes[0]} would have to be "
                    "read twice; save it as a file"
                ) from None
    if hasattr(fit, "nobs") and not (call.is_windowed or options.weight_type == "frequency"):
        used = fit.nobs.sum(axis=0) if options.by else fit.nobs  # of each response
        if (count := reader.remarks.complete_rows - int(used.min())) > 0:
            note(f"rows in which a weight is 0 or a term has no value are left out: {count:,}")
    return fit


def _batch_bytes(options: argparse.Namespace) -> float:
    return min(BATCH_BYTES, (options.memory or math.inf) / _BATCHES_IN_USE)


def _tables(
    reader: Reader, options: argparse.Namespace
) -> Generator[tuple[pa.Table, float], None, None]:
    """Typed rows, and the share of the input that has been read; of a pipe, 1."""
    sizes = [source.size for source in reader.sources]
    total, done = 0 if None in sizes else sum(filter(None, sizes)), 0
    with Progress(total / 1e6 or None, options.progress, "MB") as bar:
        for table, count in reader.parts(_batch_bytes(options) / 4):
            done += count
            bar.advance(count / 1e6)
            yield table, done / total if total and done else 1.0
        bar.advance(max(total - done, 0) / 1e6)


def _all_rows(
    reader: Reader,
    tables: Iterator[tuple[pa.Table, float]],
    call: Call,
    obstacle: Obstacle,
    options: argparse.Namespace,
) -> pa.Table:
    """Refuses as soon as the rows so far show that all of them will not fit."""
    held, memory, peak = [], options.memory, _PEAK
    if call.is_by_row:
        peak = _PEAK_BY_ROW * min(len(options.responses or [1]), len(call.usage.terms) + 1)
    for table, share in tables:
        held.append(table)
        need = reader.remarks.rows / share * reader.width * peak
        if memory is None and need > BATCH_BYTES:
            memory = free_memory()
        if memory is not None and need > memory:
            raise ValueError(
                f"{obstacle.cause} needs all the rows at once, in about {_size(need)} where "
                f"{_size(memory)} may be used; {obstacle.remedy}, fit fewer files at a time, "
                "or raise --memory"
            )
    return _one_table(reader, held)


def _one_table(reader: Reader, held: list[pa.Table]) -> pa.Table:
    table = reader.unite(held)
    reader.conclude()
    return table


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def _streamed(
    reader: Reader,
    tables: Iterator[tuple[pa.Table, float]],
    call: Call,
    options: argparse.Namespace,
) -> Any:
    """Rows that make less than one batch are fitted as they are."""
    held: list[pa.Table] = []
    with ThreadPoolExecutor(1) as thread:
        sums = _Sums(call, thread)
        for table, _ in tables:
            held.append(table)
            rows = math.ceil(_batch_bytes(options) / (8 * reader.width))
            if options.memory is None:  # adding moments costs as much as several rows a fit
                rows = max(rows, 10 * sums.groups)
            if sum(map(len, held)) >= rows:
                sums.add(reader.unite(held), 2 * rows)
        if sums.moments() is None:
            return call.on_rows(_one_table(reader, held))
        if held:
            sums.add(reader.unite(held), 2 * rows)
        reader.conclude()
        return call.on_moments(sums.moments())


class _Sums:
    """The moments of the rows so far. A thread sums each table while the next is read."""

    def __init__(self, call: Call, thread: ThreadPoolExecutor) -> None:
        self._call, self._thread = call, thread
        self._schema: pa.Schema | None = None
        self._total: Future | None = None
        self.groups = 0  # before the last table

    def moments(self) -> Any:
        return self._total and self._total.result()

    def add(self, table: pa.Table, rows: int) -> None:
        """So many `rows` at a time, as a factor's many levels may have come all at once."""
        self._schema = self._schema or table.schema
        for before, now in zip(self._schema, table.schema, strict=True):
            if before.type != now.type:
                raise _Retyped(repr(now.name))
        total = self.moments()
        self.groups = math.prod(total.shape[:1]) if total else 0
        self._total = self._thread.submit(self._sum, total or 0, table, rows)

    def _sum(self, total: Any, table: pa.Table, rows: int) -> Any:
        starts = range(0, len(table), rows)
        return sum((self._call.moments(table.slice(start, rows)) for start in starts), total)
