"""Give a column of text its type: numbers, dates, truth values, or labels."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from fastreg.cli.console import note
from fastreg.cli.fit import dates, numbers

_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "NULL", "null", r"\N")
_AMOUNT = r"^[-+−(<>~$€£¥ ]*[.,]?\p{Nd}"  # a number, perhaps with a unit, a currency or brackets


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
        return self._labels(("",))

    def as_factor(self) -> pa.ChunkedArray:
        """Levels, which are numbers, and so sort as numbers, only if that merges or alters none."""
        labels = self._labels(_MISSING)
        if pa.types.is_string(labels.type) and not _share(labels, "^0[0-9]"):
            values = numbers.parse_plain(labels, self.notation.decimal)
            if values is not None and pc.count_distinct(values) == pc.count_distinct(labels):
                return values
        return labels

    def as_time(self) -> pa.ChunkedArray:
        """Dates or numbers. Whole numbers stay whole, as a count of nanoseconds needs 64 bits."""
        whole = numbers.cast(self._trimmed(self.cells, _MISSING), pa.int64())
        if whole is None or self.notation.date_format:
            return self.as_variable(may_be_factor=False)
        return whole

    def as_variable(self, *, may_be_factor: bool) -> pa.ChunkedArray:
        """Numbers, dates or truth values; a factor only if it looks like none of them."""
        mark, form = self.notation.decimal, self.notation.date_format
        is_plain = not (self.notation.missing or form)
        if is_plain and (values := numbers.parse_plain(self.cells, mark)) is not None:
            return values
        cells = self._trimmed(self.cells, _MISSING)
        if form and _top_has_form(cells, form):
            return self._dates(cells, form)
        if (values := numbers.parse_plain(cells, mark)) is not None:
            return values
        if (values := dates.parse_iso(cells)) is not None:
            return values

        distinct = pc.unique(cells).drop_null()
        if _share(distinct, numbers.pattern(mark)) == 1:
            return numbers.parse(cells, mark)
        if _share(distinct, "^(?i:true|false)$") == 1:
            return cells.cast(pa.bool_())
        quoted = self.name if self.name.isidentifier() else f"`{self.name}`"
        if_factor = f"; for a factor, write C({quoted})" if may_be_factor else ""
        if _share(distinct, dates.ANY) >= 0.5 > _share(distinct, numbers.pattern(",")):
            return self._dates(cells, self._date_form(cells, distinct, if_factor))
        if may_be_factor and not _is_numeric(cells, distinct, mark):
            return self._labels(_MISSING)
        stray = pc.index(pc.match_substring_regex(cells, numbers.pattern(mark)), False).as_py()
        has_mark = re.fullmatch(r"[-+\d]*[.,][\d.,]+", cells[stray].as_py())
        fix = "check --decimal" if has_mark else "pass it to --na if it means missing"
        raise self._fault(stray, f"is not a number; correct it, or {fix}{if_factor}")

    def _date_form(self, cells: pa.ChunkedArray, distinct: pa.Array, advice: str) -> str:
        """The one usual format that fits every cell."""
        forms = dates.forms_of(distinct.to_pylist())
        if len(forms) == 1:
            return forms[0]
        if _share(distinct, dates.ISO) >= 0.5:
            problem = "is not a date like those above it; correct it, or pass it to --na"
            raise self._fault(dates.first_not_iso(cells), problem)
        flags = " or ".join(f"--date-format '{form}'" for form in forms)
        problem = (
            f"could be day or month first; pass {flags}"
            if forms
            else "begins dates of no one usual form; pass --date-format, with strptime's codes"
        )
        raise self._fault(pc.index(pc.is_valid(cells), True).as_py(), problem + advice)

    def _dates(self, cells: pa.ChunkedArray, form: str) -> pa.ChunkedArray:
        values = dates.parse(cells, form)
        if values.null_count > cells.null_count:
            stray = pc.index(pc.and_(pc.is_null(values), pc.is_valid(cells)), True).as_py()
            raise self._fault(stray, f"does not fit --date-format {form}")
        return values

    def _labels(self, missing: Sequence[str]) -> pa.ChunkedArray:
        """Trimmed text in one Unicode form, or integers if they would be written the same."""
        coded = pc.dictionary_encode(self.cells).combine_chunks()
        labels = self._trimmed(coded.dictionary, missing)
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
        bare = pc.utf8_lower(pc.utf8_normalize(labels, "NFKC"))
        bare = pc.replace_substring_regex(bare, r"""['"‘’“”]|[.\x00]+$""", "")
        counts = pc.value_counts(bare)
        if len(counts) < len(labels):
            shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))[0]
            first, second = labels.filter(pc.equal(bare, shared)).to_pylist()[:2]
            note(f"column {self.name!r} has both {first!r} and {second!r}, which are kept apart")

    def _trimmed(self, cells: pa.ChunkedArray, missing: Sequence[str]) -> pa.ChunkedArray:
        """Null for these words, and for the user's."""
        cells = pc.utf8_trim_whitespace(cells)
        absent = pc.is_in(cells, pa.array([*missing, *self.notation.missing]))
        return pc.if_else(absent, None, cells) if pc.any(absent).as_py() else cells

    def _fault(self, place: int, problem: str) -> ValueError:
        cell = self.cells[place].as_py()[:60]
        return ValueError(f"{cell!r} in row {self.rows[place]:,} of column {self.name!r} {problem}")


def _top_has_form(cells: pa.ChunkedArray, form: str) -> bool:
    top = cells.drop_null()[:100].to_pylist()
    return sum(dates.read(text, form) is not None for text in top) > len(top) / 3


def _is_numeric(cells: pa.ChunkedArray, distinct: pa.Array, mark: str | None) -> bool:
    """Whether these are numbers that could not all be read, which must not pass for a factor."""
    number, amounts = numbers.pattern(mark), _share(distinct, _AMOUNT)
    if amounts and max(_share(distinct, number), _share(cells, number)) >= 0.5:
        return True
    # A few doses, such as 10mg and 20mg, are levels; many different ones are measurements.
    return amounts >= 0.5 and len(distinct) > min(12, pc.count(cells).as_py() / 2)


def _share(cells: pa.Array | pa.ChunkedArray, pattern: str) -> float:
    return pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0.0
