"""Dates as people write them."""

import calendar
import re
from bisect import bisect_left
from collections.abc import Sequence
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from fastreg.cli.fit.numbers import cast

ISO = r"^\d{4}-\d\d-\d\d"
_MONTH = f"(?i:{'|'.join([*calendar.month_name[1:], *calendar.month_abbr[1:]])})"
ANY = rf"^(\d{{1,4}}[-/.年 ](\d\d?|{_MONTH})[-/.月 ]\d{{1,4}}|{_MONTH}[-. ]+(\d\d?,? )?\d{{4}})"

_ISO_TYPES = (
    pa.date32(),
    *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("s", "us", "ns")),
)
_USUAL_DAYS = (
    *("%d/%m/%Y", "%m/%d/%Y", "%d-%m-%Y", "%m-%d-%Y", "%d.%m.%Y", "%m.%d.%Y"),
    *("%Y/%m/%d", "%Y-%m-%d", "%Y.%m.%d", "%Y年%m月%d日", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y"),
)
_USUAL_FORMS = [day + time for day in _USUAL_DAYS for time in ("", " %H:%M", " %H:%M:%S")]


def parse_iso(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """None unless every cell is an ISO date or time, and all or none of them have a zone."""
    attempts = (cast(cells, kind) for kind in _ISO_TYPES)
    return next((dates for dates in attempts if dates is not None), None)


def first_not_iso(cells: pa.ChunkedArray) -> int:
    return bisect_left(range(len(cells)), True, key=lambda i: parse_iso(cells[: i + 1]) is None)


def forms_of(texts: Sequence[str]) -> list[str]:
    """The usual formats that fit every text: more than one for 01/02/2024 alone."""
    return [form for form in _USUAL_FORMS if all(read(text, form) for text in texts)]


def parse(cells: pa.ChunkedArray, form: str) -> pa.ChunkedArray:
    """Null where a cell does not fit."""
    distinct = pc.unique(cells).drop_null()
    dates = pa.array([read(text, form) for text in distinct.to_pylist()])
    if not re.search("%[HIcX]", form):
        dates = dates.cast(pa.date32())
    return dates.take(pc.index_in(cells, distinct))


def read(text: str, form: str) -> datetime | None:
    try:  # Arrow's own strptime would take 31 February for a day in March
        return datetime.strptime(text, form)
    except ValueError:
        return None
