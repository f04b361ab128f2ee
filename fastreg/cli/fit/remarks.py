"""What a typed table holds that its user may not expect."""

import math
import re
from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from fastreg.cli.console import note
from fastreg.cli.fit.reading import Sheet

_TOTAL = re.compile(r"(grand )?totals?|sum|summe|gesamt|合计|总计|合計", re.IGNORECASE)
_LISTED = 8


def refuse_empty(columns: Mapping[str, pa.ChunkedArray]) -> None:
    for name, values in columns.items():
        if pc.all(pc.is_null(values, nan_is_null=True)).as_py():
            raise ValueError(f"column {name!r} has no values")


def refuse_totals(sheet: Sheet, columns: Mapping[str, pa.ChunkedArray]) -> None:
    """A last row that says "Total", and adds up, would pass for an outlier."""
    if not any(_TOTAL.fullmatch(cell.strip(" :")) for cell in sheet.last_row):
        return
    for values in columns.values():
        last = values[-1].as_py()
        if isinstance(last, float) and math.isclose(2 * last, pc.sum(values).as_py(), rel_tol=1e-3):
            raise ValueError(f"row {sheet.rows[-1]:,} holds totals, not an observation; remove it")


def note_unusable(sheet: Sheet, columns: Mapping[str, pa.ChunkedArray]) -> None:
    """Count the missing and the infinite values, and say where the first of each is."""
    missing = {name: pc.is_null(values, nan_is_null=True) for name, values in columns.items()}
    infinite = {n: pc.is_inf(v) for n, v in columns.items() if pa.types.is_floating(v.type)}
    _note_counts("rows with missing values are left out", sheet, missing)
    _note_counts("an infinite value spoils its fit", sheet, infinite)


def _note_counts(subject: str, sheet: Sheet, marked: Mapping[str, pa.ChunkedArray]) -> None:
    counts = [
        f"{count:,} in {name!r} (first in row {sheet.rows[pc.index(marks, True).as_py()]:,})"
        for name, marks in marked.items()
        if (count := pc.sum(marks).as_py())
    ]
    if counts:
        more = f", and in {len(counts) - _LISTED:,} more columns" * (len(counts) > _LISTED)
        note(f"{subject}: {', '.join(counts[:_LISTED])}{more}")
