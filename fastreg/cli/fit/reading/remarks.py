"""What the typed rows hold that their user may not expect."""

import math
import re
from collections import Counter
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastreg.cli.console import listed, note
from fastreg.cli.fit.reading.sheets import Sheet, place
from fastreg.cli.fit.reading.sources import Source

_TOTAL = re.compile(r"(grand )?totals?|sum|summe|gesamt|合计|总计|合計", re.IGNORECASE)
_MISSING, _INFINITE = "rows with missing values are left out", "an infinite value spoils its fit"
_SUMMED = 8  # columns


class Remarks:
    """Counts over all the sheets of the columns that are not keys."""

    def __init__(self) -> None:
        self.rows = self.complete_rows = 0
        self._counts: Counter[tuple[str, str]] = Counter()
        self._first: dict[tuple[str, str], str] = {}
        self._source: Source | None = None
        self._sums: dict[str, float] = {}  # over that file's rows so far

    def add(self, sheet: Sheet, columns: Mapping[str, pa.ChunkedArray]) -> None:
        has_gap = np.zeros(len(sheet.table), bool)
        floats = {n: values for n, values in columns.items() if pa.types.is_floating(values.type)}
        for name, values in columns.items():
            is_finite = name not in floats or math.isfinite(pc.sum(values).as_py())
            if values.null_count or not is_finite:
                has_gap |= self._count(_MISSING, name, sheet, pc.is_null(values, nan_is_null=True))
            if not is_finite:
                self._count(_INFINITE, name, sheet, pc.is_inf(values).fill_null(False))
        self.rows += len(has_gap)
        self.complete_rows += len(has_gap) - int(np.count_nonzero(has_gap))
        if sheet.delimiter:
            self._refuse_totals(sheet, dict(list(floats.items())[:_SUMMED]))

    def report(self) -> None:
        for (subject, name), count in self._counts.items():
            if subject == _MISSING and count == self.rows:
                raise ValueError(f"column {name!r} has no values")
        for subject in (_MISSING, _INFINITE):
            counts = [
                f"{count:,} in {name!r} (first in {self._first[subject, name]})"
                for (own, name), count in self._counts.items()
                if own == subject
            ]
            if counts:
                note(f"{subject}: {listed(counts)}")

    def _count(self, subject: str, name: str, sheet: Sheet, marks: pa.ChunkedArray) -> np.ndarray:
        marked = marks.to_numpy()
        if marked.any():
            self._counts[subject, name] += int(np.count_nonzero(marked))
            self._first.setdefault((subject, name), sheet.where(int(marked.argmax())))
        return marked

    def _refuse_totals(self, sheet: Sheet, columns: Mapping[str, pa.ChunkedArray]) -> None:
        """A last row that says "Total", and adds up, would pass for an outlier."""
        for start, block in zip(sheet.starts, sheet.blocks, strict=True):
            if block.source != self._source:
                self._source, self._sums = block.source, {}
            says_total = any(_TOTAL.fullmatch(cell.strip(" :")) for cell in block.last_row)
            for name, column in columns.items():
                values = column.slice(start, len(block.lines))
                total = self._sums[name] = self._sums.get(name, 0) + (pc.sum(values).as_py() or 0)
                last = values[-1].as_py() if says_total else None
                if last and math.isclose(2 * last, total, rel_tol=1e-3):
                    where = place(block.source, block.lines[-1])
                    raise ValueError(f"{where} holds totals, not an observation; remove it")
