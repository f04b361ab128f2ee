"""Fit files of any size: merge moments where they suffice, or else hold the rows if they fit."""

from __future__ import annotations

import argparse
import math
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import pyarrow as pa

from fastreg.cli.console import note
from fastreg.cli.fit.models import Call
from fastreg.cli.fit.sources import Source
from fastreg.cli.fit.table import Reader
from fastreg.core.extras import require
from fastreg.engines.progress import Progress

BATCH_BYTES = 2**27  # of the numbers that are reduced to moments at a time
_BATCHES_IN_USE = 6  # as text being read and typed, as columns, and as the fit's own copy
# The measured peak, in bytes for each number of the design:
_TO_FIT, _TO_FIT_BY_ROW = 32, 200


class _Retyped(Exception):
    """Rows that are already summed were read in a type that later ones do not fit."""


def fit_files(sources: Sequence[Source], call: Call, options: argparse.Namespace) -> Any:
    reader = Reader(sources, call.usage, options)
    batch = min(BATCH_BYTES, (options.memory or math.inf) / _BATCHES_IN_USE)
    while True:
        try:
            tables = _tables(reader, batch / 8, options.progress)
            with closing(tables), ThreadPoolExecutor(1) as thread:
                fit = _fit(reader, tables, call, _Sums(call, thread), batch, options.memory)
            break
        except _Retyped as column:  # the reader now knows better, and types only ever widen
            for pipe in (source for source in sources if source.size is None):
                raise ValueError(
                    f"column {column} changes its type far down, so {pipe} would have to be "
                    "read twice; save it as a file"
                ) from None
    if hasattr(fit, "nobs") and not (call.is_by_row or options.weight_type == "frequency"):
        _note_unused(fit, reader.remarks.complete_rows, has_keys=bool(options.by))
    return fit


def _tables(
    reader: Reader, size: float, progress: bool | None
) -> Generator[tuple[pa.Table, float], None, None]:
    """Typed rows, and the share of the input that has been read; of a pipe, 1."""
    sizes = [source.size for source in reader.sources]
    total, done = 0 if None in sizes else sum(filter(None, sizes)), 0
    with Progress(total / 1e6 or None, progress, "MB") as bar:
        for table, count in reader.parts(size):
            done += count
            bar.advance(count / 1e6)
            yield table, done / total if total and done else 1.0
        bar.advance(max(total - done, 0) / 1e6)


def _fit(
    reader: Reader,
    tables: Iterator[tuple[pa.Table, float]],
    call: Call,
    sums: _Sums,
    batch: float,
    memory: float | None,
) -> Any:
    """Rows that make less than one batch are fitted as they are."""
    held: list[pa.Table] = []
    for table, share in tables:
        held.append(table)
        numbers = sum(map(len, held)) * reader.width
        if 8 * numbers < batch:
            continue
        if obstacle := call.obstacle():
            memory = memory or require("psutil", "cli", "`fastreg fit`").virtual_memory().available
            need = numbers / share * (_TO_FIT_BY_ROW if call.is_by_row else _TO_FIT)
            if need > memory:
                raise ValueError(_too_large(obstacle, need, memory))
        else:
            sums.add(reader.unite(held), rows=int(batch / (4 * reader.width)) + 1)
    if sums.moments() is None:
        return call.on_rows(reader.unite(held))
    if held:
        sums.add(reader.unite(held), rows=int(batch / (4 * reader.width)) + 1)
    return call.on_moments(sums.moments())


class _Sums:
    """The moments of the rows so far. A thread sums each table while the next is read."""

    def __init__(self, call: Call, thread: ThreadPoolExecutor) -> None:
        self._call, self._thread = call, thread
        self._schema: pa.Schema | None = None
        self._total: Future | None = None

    def moments(self) -> Any:
        return self._total and self._total.result()

    def add(self, table: pa.Table, rows: int) -> None:
        """So many `rows` at a time, as a factor's many levels may have come all at once."""
        self._schema = self._schema or table.schema
        for before, now in zip(self._schema, table.schema, strict=True):
            if before.type != now.type:
                raise _Retyped(repr(now.name))
        self._total = self._thread.submit(self._sum, self.moments() or 0, table, rows)

    def _sum(self, total: Any, table: pa.Table, rows: int) -> Any:
        starts = range(0, len(table), rows)
        return sum((self._call.moments(table.slice(start, rows)) for start in starts), total)


def _too_large(obstacle: str, need: float, memory: float) -> str:
    return (
        f"{obstacle} needs all the rows at once, in about {_size(need)} where {_size(memory)} "
        "may be used; do without it, as least squares with classical errors streams any size, "
        "or fit fewer files at a time, or raise --memory"
    )


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:.3g} MB"


def _note_unused(fit: Any, complete_rows: int, *, has_keys: bool) -> None:
    """Rows that the formula or the weights drop, which no cell shows."""
    used = fit.nobs.sum(axis=0) if has_keys else fit.nobs  # by response, if there are several
    if (count := complete_rows - int(used.min())) > 0:
        note(f"rows in which a weight is 0 or a term has no value are left out: {count:,}")
