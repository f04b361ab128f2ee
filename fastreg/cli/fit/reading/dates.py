"""Dates as people write them."""

import re
import threading
import warnings
from bisect import bisect_left
from collections.abc import Iterator
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from fastreg.cli.fit.reading.numbers import cast

ISO = r"^\d{4}-\d\d-\d\d"
OTHER = r"^(\d\d?[-/. ]\w+[-/. ]\d{2,4}|\d{4}[/.]\d\d?[/.]\d\d?)\b|^(19|20)\d{6}$"
SERIAL = r"^[1-6]\d{4}([.,]\d+)?$"  # a spreadsheet's count of days, from 1927 to 2091
_WARNING_FILTERS = threading.Lock()
_ISO_TYPES = (
    pa.date32(),
    *(pa.timestamp(unit, zone) for zone in (None, "UTC") for unit in ("s", "us", "ns")),
)


def parse_iso(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """None unless every cell is an ISO date or time, and all or none of them have a zone."""
    attempts = (cast(cells, kind) for kind in _ISO_TYPES)
    return next((dates for dates in attempts if dates is not None), None)


def first_not_iso(cells: pa.ChunkedArray) -> int:
    return bisect_left(range(len(cells)), True, key=lambda i: parse_iso(cells[: i + 1]) is None)


def forms_of(text: str) -> list[str]:
    """The formats that pandas sees in a whole date: two for 01/02/2024."""
    from pandas.tseries.api import guess_datetime_format

    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore"):
        guesses = [guess_datetime_format(text, dayfirst) for dayfirst in (True, False)]
    forms = [form for form in dict.fromkeys(guesses) if form and "%Y" in form and "%d" in form]
    return [form for form in forms if not re.match(r"%Y\W*%d", form) and read(text, form)]


def not_iso(texts: pa.Array) -> Iterator[str]:
    others = texts.filter(pc.invert(pc.match_substring_regex(texts, ISO)))
    return (text.as_py() for text in others)


def in_iso(cells: pa.ChunkedArray, form: str) -> pa.ChunkedArray:
    """The cells of this format respelled, and the others as they are."""
    has_time = re.search("%[HIcX]", form)

    def respelled(text: str) -> str:
        date = read(text, form)
        return text if date is None else (date if has_time else date.date()).isoformat()

    distinct = pc.unique(cells).drop_null()
    texts = pa.array(map(respelled, distinct.to_pylist()), pa.string())
    return texts.take(pc.index_in(cells, distinct))


def read(text: str, form: str) -> datetime | None:
    try:  # Arrow's own strptime would take 31 February for a day in March
        return datetime.strptime(text, form)
    except ValueError:
        return None
