"""Give a column one type in all its files: numbers, dates, truth values, or labels."""

import math
import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fastreg.cli.console import note
from fastreg.cli.fit.reading import dates, numbers
from fastreg.cli.fit.reading.labels import (
    MEANINGS,
    TRUTH,
    Labels,
    as_coded,
    as_fractions,
    as_truth,
    as_whole,
    trimmed,
)
from fastreg.cli.fit.reading.sheets import Sheet
from fastreg.cli.fit.usage import LABELS, Role

_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "NULL", "null", r"\N")
_AMOUNT = r"^[-+−(<>~$€£¥ ]*[.,]?\p{Nd}"  # a number, perhaps with a unit, a currency or brackets
_MOST_DOSES = 12
_IF_MISSING = "pass it to --na if it means missing"
_BESIDE_ISO = {
    dates.OTHER: "pass the second form to --date-format",
    dates.SERIAL: "the second is a spreadsheet's count of days, so save it formatted as a date",
}


class _Stray(Exception):
    """The row of a cell that is unlike the others, and what is wrong with it."""


class Column:
    """Types each sheet's cells, and remembers what the sheets so far have shown.

    Attributes:
        kind: The narrowest type that holds them all.
    """

    def __init__(self, name: str, role: Role, na: Sequence[str], date_format: str | None) -> None:
        self.name, self.role, self.kind = name, role, pa.null()
        self.labels = Labels()
        self._na, self._given_form = na, date_format
        self._missing = [*(("",) if role is Role.KEY else _MISSING), *na]
        self._is_plain = not (na or date_format)  # so far, only bare numbers
        self._is_stored_text = False  # by Parquet, whose key of '7' is no number
        self._is_stored_value = False  # by Parquet, as a number, a date or a truth value
        self._form: str | None = None
        self._mark: str | None = None
        self._first_amount = ""  # among the levels of a predictor, with its place

    def read(self, sheet: Sheet, mark: str | None) -> pa.ChunkedArray:
        cells, self._mark = sheet.table[self.name], mark
        try:
            if cells.type != pa.string():
                values = self._stored(cells)
            elif self.role in LABELS:
                values = self._label(cells, is_stored=sheet.delimiter is None)
            else:
                values = self._variable(cells)
            if values.null_count == len(values):
                return pa.chunked_array([pa.nulls(len(values))])
            self._widen(values)
        except _Stray as stray:
            raise ValueError(f"{self._quote(sheet, stray.args[0])} {stray.args[1]}") from None
        if self.role is Role.PREDICTOR and self.kind == pa.string():
            if not self._first_amount and self.labels.matching(_AMOUNT):
                row = pc.index(pc.match_substring_regex(cells, _AMOUNT), True).as_py()
                self._first_amount = self._quote(sheet, row)
            self._refuse_amounts(_MOST_DOSES)
        return values

    def unite(self, parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
        """What `read` gave for some sheets, in the type of all."""
        chunks = [chunk for part in parts for chunk in part.chunks]
        if self.kind != pa.string():
            kind = pa.float64() if self.kind == pa.null() else self.kind
            return pa.chunked_array([chunk.cast(kind) for chunk in chunks])
        coded = list(map(as_coded, chunks))
        for chunk, text in zip(chunks, coded, strict=True):
            if text is not chunk:  # read as numbers, before the column was known to hold labels
                self.labels.add(text.dictionary)
        if (values := self._label_values()) is None:
            return pa.chunked_array(coded)
        return pa.chunked_array([self.labels.replace(chunk, values) for chunk in coded])

    def conclude(self, rows: int) -> None:
        """What only all the labels together can show."""
        self._refuse_amounts(rows / 2)
        if self.kind != pa.string() or self._label_values() is not None:
            return
        if iso := self.labels.matching(dates.ISO):
            for form, fix in _BESIDE_ISO.items():
                if other := self.labels.matching(form):
                    raise ValueError(
                        f"column {self.name!r} writes dates both as {iso[0]} and as {other[0]}; "
                        + fix
                    )
        if pair := self.labels.lookalikes():
            note(f"column {self.name!r} has both {pair[0]!r} and {pair[1]!r}, which are kept apart")

    def _label_values(self) -> pa.Array | None:
        """Numbers and truth values sort as such. None for labels that stay text."""
        if self.role not in LABELS:
            return None
        if self._is_stored_text:
            return self.labels.values(preferred=())
        if self._is_stored_value:
            return self.labels.values(preferred=MEANINGS)
        if self.role is Role.FACTOR:
            return self.labels.values(preferred=(as_whole, as_truth, as_fractions))
        return self.labels.values(preferred=(as_whole, as_truth))

    def _refuse_amounts(self, most: float) -> None:
        """A few doses, such as 10mg and 20mg, are levels; many different ones are measurements."""
        if self._first_amount and len(self.labels.matching(_AMOUNT)) > most:
            raise ValueError(
                f"{self._first_amount} is not a number; correct it, or for dates pass "
                f"--date-format{self._if_factor}"
            )

    def _stored(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Parquet has types of its own, but its -999 may be missing too."""
        if pa.types.is_decimal(cells.type) and self.role is not Role.KEY:
            cells = cells.cast(pa.string()).cast(pa.float64())  # the direct cast rounds twice
        if self._na and pa.types.is_primitive(cells.type):
            cells = pc.if_else(pc.is_in(cells.cast(pa.string()), pa.array(self._na)), None, cells)
        if pa.types.is_floating(cells.type) and (
            self.role in LABELS or math.isnan(cells[0].as_py() or 0)  # perhaps an empty column
        ):
            cells = pc.if_else(pc.is_nan(cells), None, cells)
        self._is_stored_value |= cells.null_count < len(cells)
        if self.role is Role.FACTOR and not pa.types.is_nested(cells.type):
            self.labels.add(pc.unique(cells).cast(pa.string()))
        return cells

    def _label(self, cells: pa.ChunkedArray, *, is_stored: bool) -> pa.ChunkedArray:
        """As typed: 007 is not 7, and a key of NA may be Namibia."""
        if self.role is Role.KEY:
            self._is_stored_text |= is_stored and cells.null_count < len(cells)
            is_plain = self._is_plain and not is_stored
            if is_plain and (whole := numbers.whole_numbers(cells)) is not None:
                return whole
            self._is_plain = False
        return self.labels.read(cells, self._missing, self._given_form)

    def _variable(self, raw: pa.ChunkedArray) -> pa.ChunkedArray:
        """Numbers, dates or truth values; a factor only if no cell is a number."""
        if self._is_plain and (values := self._plain_numbers(raw)) is not None:
            return values
        self._is_plain = False
        cells = trimmed(raw, self._missing)
        if cells.null_count == len(cells):
            return cells
        first = cells[_first_valid(cells)].as_py()
        if self.kind == pa.null() and self._given_form and dates.read(first, self._given_form):
            self._form = self._given_form
        if self._form or re.match(dates.ISO, first):
            return self._dates(cells, self._form or self._given_form)
        if (values := self._plain_numbers(cells)) is not None:
            return values

        distinct, number = pc.unique(cells).drop_null(), numbers.pattern(self._mark)
        is_number = pc.match_substring_regex(distinct, number)
        if pc.all(is_number).as_py():
            return numbers.parse(cells, self._mark)
        if pc.all(pc.match_substring_regex(distinct, TRUTH)).as_py():
            return cells.cast(pa.bool_())
        if pa.types.is_temporal(self.kind):
            return self._dates(cells, self._given_form)
        if self.kind == pa.null() and not is_number[0].as_py() and (forms := dates.forms_of(first)):
            self._form = self._only_form(cells, distinct, forms)
            return self._dates(cells, self._form)
        has_digits = pc.any(pc.match_substring_regex(distinct.filter(is_number), r"\d")).as_py()
        if self.role in (Role.PREDICTOR, Role.OUTCOME) and not has_digits:
            return self.labels.read(cells, ())
        stray = pc.index(pc.match_substring_regex(cells, number), False).as_py()
        has_mark = re.fullmatch(r"[-+\d]*[.,][\d.,]+", cells[stray].as_py())
        fix = "check --decimal" if has_mark else _IF_MISSING
        fix += "; for dates, pass --date-format" * (self.role is Role.TIME)
        raise _Stray(stray, f"is not a number; correct it, or {fix}{self._if_factor}")

    def _plain_numbers(self, cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
        """Whole times stay whole, as a count of nanoseconds needs 64 bits."""
        whole = numbers.cast(cells, pa.int64()) if self.role is Role.TIME else None
        return numbers.parse_plain(cells, self._mark) if whole is None else whole

    def _only_form(self, cells: pa.ChunkedArray, distinct: pa.Array, forms: list[str]) -> str:
        """The format that fits the most cells."""
        texts = distinct.to_pylist()
        counts = [sum(dates.read(text, form) is not None for text in texts) for form in forms]
        if counts.count(max(counts)) > 1:
            flags = " or ".join(f"--date-format '{form}'" for form in forms)
            problem = f"could be day or month first; pass {flags}{self._if_factor}"
            raise _Stray(_first_valid(cells), problem)
        return forms[counts.index(max(counts))]

    def _dates(self, cells: pa.ChunkedArray, form: str | None) -> pa.ChunkedArray:
        """Of this format, or ISO."""
        cells = dates.in_iso(cells, form) if form else cells
        if (values := dates.parse_iso(cells)) is None:
            fix = f"correct it, give its form to --date-format, or {_IF_MISSING}{self._if_factor}"
            raise _Stray(dates.first_not_iso(cells), f"is not a date like those before it; {fix}")
        return values

    def _widen(self, values: pa.ChunkedArray) -> None:
        own = pa.string() if pa.types.is_dictionary(values.type) else values.type
        kinds = {self.kind, own} - {pa.null()}
        if len(kinds) > 1 and all(map(pa.types.is_temporal, kinds)):
            kinds = set(map(_as_instant, kinds))
        elif len(kinds) > 1 and self.role in LABELS:
            kinds = {pa.string()}  # in which a float32 of 0.1 is a float64's
        try:
            schemas = [pa.schema([("", kind)]) for kind in kinds]
            self.kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowTypeError:
            problem = f"is {_in_words(own)}, but each cell before it is {_in_words(self.kind)}"
            fix = f"correct it, or {_IF_MISSING}{self._if_factor}"
            if {_in_words(own), _in_words(self.kind)} == {"a date", "a number"}:
                fix = "if the numbers are a spreadsheet's counts of days, save them as dates"
            raise _Stray(_first_valid(values), f"{problem}; {fix}") from None

    def _quote(self, sheet: Sheet, row: int) -> str:
        cell = str(sheet.table[self.name][row].as_py())[:60]
        return f"{cell!r} in column {self.name!r}, {sheet.where(row)},"

    @property
    def _if_factor(self) -> str:
        quoted = self.name if self.name.isidentifier() else f"`{self.name}`"
        return f"; for a factor, write C({quoted})" * (self.role is Role.PREDICTOR)


def _first_valid(cells: pa.ChunkedArray) -> int:
    return pc.index(pc.is_valid(cells), True).as_py()


def _as_instant(kind: pa.DataType) -> pa.DataType:
    """Arrow unites neither dates with times, nor two zones."""
    if pa.types.is_date(kind):
        return pa.timestamp("s")
    return pa.timestamp(kind.unit, "UTC") if getattr(kind, "tz", None) else kind


def _in_words(kind: pa.DataType) -> str:
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return "a number"
    if pa.types.is_timestamp(_as_instant(kind)):
        return "a time with a zone" if _as_instant(kind).tz else "a date"
    return {pa.string(): "text", pa.bool_(): "true or false"}.get(kind, f"of the type {kind}")
