"""Give a column one type in all its files: numbers, dates, truth values, or labels."""

import re
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fastreg.cli.fit import dates, numbers
from fastreg.cli.fit.labels import Labels, trimmed
from fastreg.cli.fit.roles import Role
from fastreg.cli.fit.sheets import Sheet

_MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NaT", "NULL", "null", r"\N")
_AMOUNT = r"^[-+−(<>~$€£¥ ]*[.,]?\p{Nd}"  # a number, perhaps with a unit, a currency or brackets
_MOST_DOSES = 12
_IF_MISSING = "pass it to --na if it means missing"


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
        self._form: str | None = None
        self._mark: str | None = None
        self._first_amount = ""  # among the levels of a predictor, with its place

    def read(self, sheet: Sheet, mark: str | None) -> pa.ChunkedArray:
        cells, self._mark = sheet.table[self.name], mark
        try:
            if cells.type != pa.string():
                values = self._stored(cells)
            elif self.role is Role.KEY:
                values = self._key(cells, is_stored=sheet.delimiter is None)
            elif self.role is Role.FACTOR:
                values = self.labels.read(cells, self._missing, may_be_whole=True)
            else:
                values = self._variable(cells)
            if values.null_count == len(values):
                return pa.chunked_array([pa.nulls(len(values))])
            self._widen(values)
        except _Stray as stray:
            raise ValueError(f"{self._quote(sheet, stray.args[0])} {stray.args[1]}") from None
        if self.role is Role.PREDICTOR and self.kind == pa.string():
            if not self._first_amount and self.labels.count(_AMOUNT):
                row = pc.index(pc.match_substring_regex(cells, _AMOUNT), True).as_py()
                self._first_amount = self._quote(sheet, row)
            self.refuse_amounts(_MOST_DOSES)
        return values

    def refuse_amounts(self, most: float) -> None:
        """A few doses, such as 10mg and 20mg, are levels; many different ones are measurements."""
        if self._first_amount and self.labels.count(_AMOUNT) > most:
            raise ValueError(
                f"{self._first_amount} is not a number; correct it, or for dates pass "
                f"--date-format{self._if_factor}"
            )

    def unite(self, parts: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray:
        """What `read` gave for some sheets, in the type of all."""
        if self.kind != pa.string():
            kind = pa.float64() if self.kind == pa.null() else self.kind
            return pa.chunked_array([c for part in parts for c in part.cast(kind).chunks], kind)
        return self.labels.unite(parts, self._mark, may_be_numbers=self.role is Role.FACTOR)

    def _stored(self, cells: pa.ChunkedArray) -> pa.ChunkedArray:
        """Parquet has types of its own, but its -999 may be missing too."""
        if pa.types.is_decimal(cells.type) and self.role is not Role.KEY:
            cells = cells.cast(pa.string()).cast(pa.float64())  # the direct cast rounds twice
        if self._na and pa.types.is_primitive(cells.type):
            cells = pc.if_else(pc.is_in(cells.cast(pa.string()), pa.array(self._na)), None, cells)
        if self.role is Role.FACTOR:
            self.labels.add(pc.unique(cells).cast(pa.string()))
        return cells

    def _key(self, cells: pa.ChunkedArray, *, is_stored: bool) -> pa.ChunkedArray:
        """Labels as typed: 007 is not 7, and NA may be Namibia."""
        if not (is_stored or self._na) and (whole := numbers.whole_numbers(cells)) is not None:
            return whole
        return self.labels.read(cells, self._missing, may_be_whole=not is_stored)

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
        if self._form:
            return self._dates(cells, [self._form])
        if (values := self._plain_numbers(cells)) is not None:
            return values
        if re.match(dates.ISO, first) and (values := dates.parse_iso(cells)) is not None:
            return values

        distinct, number = pc.unique(cells).drop_null(), numbers.pattern(self._mark)
        is_number = pc.match_substring_regex(distinct, number)
        if pc.all(is_number).as_py():
            return numbers.parse(cells, self._mark)
        if pc.all(pc.match_substring_regex(distinct, "^(?i:true|false)$")).as_py():
            return cells.cast(pa.bool_())
        if re.match(dates.ISO, first):
            problem = f"is not a date like those above it; correct it, or {_IF_MISSING}"
            raise _Stray(dates.first_not_iso(cells), problem + self._if_factor)
        if self.kind == pa.null() and not is_number[0].as_py() and (forms := dates.forms_of(first)):
            return self._dates(cells, forms)
        has_digits = pc.any(pc.match_substring_regex(distinct.filter(is_number), r"\d")).as_py()
        if self.role in (Role.PREDICTOR, Role.OUTCOME) and not has_digits:
            return self.labels.read(cells, (), may_be_whole=False)
        stray = pc.index(pc.match_substring_regex(cells, number), False).as_py()
        has_mark = re.fullmatch(r"[-+\d]*[.,][\d.,]+", cells[stray].as_py())
        fix = "check --decimal" if has_mark else _IF_MISSING
        fix += "; for dates, pass --date-format" * (self.role is Role.TIME)
        raise _Stray(stray, f"is not a number; correct it, or {fix}{self._if_factor}")

    def _plain_numbers(self, cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
        """Whole times stay whole, as a count of nanoseconds needs 64 bits."""
        whole = numbers.cast(cells, pa.int64()) if self.role is Role.TIME else None
        return numbers.parse_plain(cells, self._mark) if whole is None else whole

    def _dates(self, cells: pa.ChunkedArray, forms: Sequence[str]) -> pa.ChunkedArray:
        """By the only one of these formats that fits every cell."""
        readings = {form: dates.parse(cells, form) for form in forms}
        self._form = min(forms, key=lambda form: readings[form].null_count)
        values = readings[self._form]
        if values.null_count > cells.null_count:
            stray = pc.index(pc.and_(pc.is_null(values), pc.is_valid(cells)), True).as_py()
            problem = f"is not a date of the form {self._form}; correct it, or pass --date-format"
            raise _Stray(stray, problem + self._if_factor)
        if sum(other.null_count == cells.null_count for other in readings.values()) > 1:
            flags = " or ".join(f"--date-format '{form}'" for form in forms)
            problem = f"could be day or month first; pass {flags}{self._if_factor}"
            raise _Stray(_first_valid(cells), problem)
        return values

    def _widen(self, values: pa.ChunkedArray) -> None:
        own = pa.string() if pa.types.is_dictionary(values.type) else values.type
        kinds = {self.kind, own} - {pa.null()}
        is_label = self.role in (Role.KEY, Role.FACTOR)
        if is_label and pa.string() in kinds and all(map(_has_one_spelling, kinds)):
            kinds = {pa.string()}
        elif len(kinds) > 1:
            kinds = {pa.timestamp("s") if pa.types.is_date(kind) else kind for kind in kinds}
        try:
            schemas = [pa.schema([("", kind)]) for kind in kinds]
            self.kind = pa.unify_schemas(schemas, promote_options="permissive").types[0]
        except pa.ArrowTypeError:
            problem = f"is {_in_words(own)}, but each cell before it is {_in_words(self.kind)}"
            fix = f"correct it, or {_IF_MISSING}{self._if_factor}"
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


def _has_one_spelling(kind: pa.DataType) -> bool:
    return kind == pa.string() or pa.types.is_integer(kind) or pa.types.is_date(kind)


def _in_words(kind: pa.DataType) -> str:
    if pa.types.is_integer(kind) or pa.types.is_floating(kind):
        return "a number"
    return {pa.string(): "text", pa.bool_(): "true or false"}.get(kind, f"of the type {kind}")
