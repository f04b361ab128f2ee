"""Give a column of text its type: numbers, dates, truth values, or labels."""

import re
import unicodedata
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NoReturn

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastreg.cli.console import note
from fastreg.cli.fit import numbers

_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "NULL", "null", r"\N")
_ISO_TYPES = (pa.date32(), *(pa.timestamp(u, zone) for zone in (None, "UTC") for u in ("us", "ns")))
_ISO_DATE = r"^\d{4}-\d\d-\d\d"
_MONTH = "(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = rf"^(\d{{1,4}}[-/.年 ](\d\d?|{_MONTH})[-/.月 ]\d{{1,4}}|{_MONTH}[-. ]+(\d\d?,? )?\d{{4}})"
_AMOUNT = r"^[-+−(<>~$€£¥ ]*[.,]?\p{Nd}"  # a number with a unit, a currency or brackets


@dataclass(frozen=True)
class Notation:
    """How a file writes its values."""

    decimal: str | None
    missing: Sequence[str]
    date_format: str | None


@dataclass(frozen=True)
class Column:
    name: str
    cells: pa.ChunkedArray
    rows: np.ndarray
    notation: Notation

    def as_key(self) -> pa.ChunkedArray:
        """Labels as typed: 007 is not 7, and NA may be Namibia."""
        return self._labels(("", *self.notation.missing))

    def as_factor(self) -> pa.ChunkedArray:
        """Levels, which are numbers, and so sort as numbers, only if that merges or alters none."""
        labels = self._labels(self._missing)
        if pa.types.is_string(labels.type) and not _share(labels, "^0[0-9]"):
            values = numbers.parse_plain(labels, self.notation.decimal)
            if values is not None and pc.count_distinct(values) == pc.count_distinct(labels):
                return values
        return labels

    def as_time(self) -> pa.ChunkedArray:
        """Dates or numbers. Whole numbers stay whole, as a count of nanoseconds needs 64 bits."""
        whole = None if self.notation.date_format else numbers.cast(self._present(), pa.int64())
        return self.as_variable(may_be_factor=False) if whole is None else whole

    def as_variable(self, *, may_be_factor: bool) -> pa.ChunkedArray:
        """Numbers, dates or truth values; a factor only if it looks like none of them."""
        mark = self.notation.decimal
        is_plain = not (self.notation.missing or self.notation.date_format)
        if is_plain and (values := numbers.parse_plain(self.cells, mark)) is not None:
            return values
        cells = self._present()
        if (values := self._formatted_dates(cells)) is not None:
            return values
        if (values := numbers.parse_plain(cells, mark)) is not None:
            return values
        for kind in _ISO_TYPES:
            if (values := numbers.cast(cells, kind)) is not None:
                return values

        distinct = pc.unique(cells).drop_null()
        if _share(distinct, numbers.pattern(mark)) == 1:
            return numbers.parse(cells, mark)
        if _share(distinct, "^(?i:true|false)$") == 1:
            return cells.cast(pa.bool_())
        self._refuse_spoilt(cells, distinct, may_be_factor=may_be_factor)
        return self._labels(self._missing)

    def _refuse_spoilt(
        self, cells: pa.ChunkedArray, distinct: pa.Array, *, may_be_factor: bool
    ) -> None:
        """Numbers or dates that could not be read must not pass for a factor."""
        quoted = self.name if self.name.isidentifier() else f"`{self.name}`"
        if_factor = f"; for a factor, write C({quoted})" if may_be_factor else ""
        if _share(distinct, _ISO_DATE) >= 0.5:
            self._refuse(
                _first_unreadable_time(cells),
                "is not a date like those above it; correct it, or pass --na or --date-format",
            )
        if _share(distinct, _DATE) >= 0.5 and _share(distinct, numbers.pattern(",")) < 0.5:
            self._refuse(
                pc.index(pc.match_substring_regex(cells, _DATE), True).as_py(),
                f"is not an ISO date; pass its form, as in --date-format %d/%m/%Y{if_factor}",
            )
        number = numbers.pattern(self.notation.decimal)
        amounts = _share(distinct, _AMOUNT)
        is_numeric = amounts > 0 and max(_share(distinct, number), _share(cells, number)) >= 0.5
        # A few doses, such as 10mg and 20mg, are levels; many different ones are measurements.
        has_units = amounts >= 0.5 and len(distinct) > min(12, pc.count(cells).as_py() / 2)
        if is_numeric or has_units or not may_be_factor:
            stray = pc.index(pc.match_substring_regex(cells, number), False).as_py()
            has_mark = re.fullmatch(r"[-+\d]*[.,][\d.,]+", cells[stray].as_py())
            fix = "check --decimal" if has_mark else "pass it to --na if it means missing"
            self._refuse(stray, f"is not a number; correct it, or {fix}{if_factor}")

    def _formatted_dates(self, cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
        """The cells read by --date-format, unless few at the top have that form."""
        if not (form := self.notation.date_format):
            return None

        def read(text: str) -> datetime | None:
            try:  # Arrow's own strptime would take 31 February for a day in March
                return datetime.strptime(text, form)
            except ValueError:
                return None

        top = cells.drop_null().slice(0, 100).to_pylist()
        if not top or sum(read(text) is not None for text in top) < len(top) / 3:
            return None
        distinct = pc.unique(cells).drop_null()
        times = list(map(read, distinct.to_pylist()))
        if None in times:
            stray = pc.index(cells, distinct[times.index(None)]).as_py()
            self._refuse(stray, f"does not fit --date-format {form}")
        dates = pa.array(times).take(pc.index_in(cells, distinct))
        return dates if re.search("%[HIcX]", form) else dates.cast(pa.date32())

    def _labels(self, missing: Sequence[str]) -> pa.ChunkedArray:
        """Trimmed text in one Unicode form, or integers if they would be written the same."""
        coded = pc.dictionary_encode(self.cells).combine_chunks()
        labels = _trimmed(coded.dictionary, missing)
        whole = numbers.cast(labels, pa.int64())
        if whole is not None and whole.cast(pa.string()) == labels:
            return pa.chunked_array([whole.take(coded.indices)])
        if not pc.all(pc.string_is_ascii(labels)).as_py():
            composed = [text and unicodedata.normalize("NFC", text) for text in labels.to_pylist()]
            labels = pa.array(composed, pa.string())
        self._note_lookalikes(pc.unique(labels).drop_null())
        if labels == coded.dictionary:
            return self.cells
        return pa.chunked_array([labels.take(coded.indices)])

    def _note_lookalikes(self, labels: pa.Array) -> None:
        bare = pc.utf8_rtrim(pc.utf8_lower(pc.utf8_normalize(labels, "NFKC")), ".")
        counts = pc.value_counts(bare)
        if len(counts) < len(labels):
            shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))[0]
            first, second = labels.filter(pc.equal(bare, shared)).to_pylist()[:2]
            note(f"column {self.name!r} has both {first!r} and {second!r}, which are kept apart")

    @property
    def _missing(self) -> Sequence[str]:
        return (*_MISSING, *self.notation.missing)

    def _present(self) -> pa.ChunkedArray:
        return _trimmed(self.cells, self._missing)

    def _refuse(self, place: int, problem: str) -> NoReturn:
        cell = self.cells[place].as_py()[:60]
        raise ValueError(f"{cell!r} in row {self.rows[place]:,} of column {self.name!r} {problem}")


def _trimmed(cells: pa.Array | pa.ChunkedArray, missing: Sequence[str]) -> pa.ChunkedArray:
    cells = pc.utf8_trim_whitespace(cells)
    absent = pc.is_in(cells, pa.array(missing))
    return pc.if_else(absent, None, cells) if pc.any(absent).as_py() else cells


def _share(cells: pa.Array | pa.ChunkedArray, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0.0


def _first_unreadable_time(cells: pa.ChunkedArray) -> int:
    def unreadable(last: int) -> bool:
        return all(numbers.cast(cells.slice(0, last + 1), kind) is None for kind in _ISO_TYPES)

    return bisect_left(range(len(cells)), True, key=unreadable)
