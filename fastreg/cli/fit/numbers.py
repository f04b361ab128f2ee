"""Numbers as people write them: either decimal mark, and digits in groups."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

_OTHER_MARK = {".": ",", ",": "."}
_SPACERS = " '’\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_SAMPLE = 1000


def pattern(mark: str | None) -> str:
    """A number with this decimal mark. With none known, a point, and no commas between digits."""
    spacers = _SPACERS + (_OTHER_MARK[mark] if mark else "")
    whole, point = rf"([0-9]+|[1-9][0-9]{{0,2}}([{spacers}][0-9]{{3}})+)", f"[{mark or '.'}]"
    digits = rf"({whole}({point}[0-9]*)?|{point}[0-9]+)([eE][-+]?[0-9]+)?"
    return rf"^[-+−]?({digits}|(?i:inf|infinity))$"


def parse(cells: pa.ChunkedArray, mark: str | None) -> pa.ChunkedArray:
    """Cells that all match `pattern(mark)`, as float64."""
    cells = pc.replace_substring_regex(cells, f"[{_SPACERS}{_OTHER_MARK[mark or '.']}]", "")
    return pc.replace_substring(pc.replace_substring(cells, "−", "-"), ",", ".").cast(pa.float64())


def parse_plain(cells: pa.ChunkedArray, mark: str | None) -> pa.ChunkedArray | None:
    """The quick way, for cells with nothing but a sign, digits, the mark and an exponent."""
    if mark == ",":
        if pc.any(pc.match_substring(cells, ".")).as_py():
            return None
        cells = pc.replace_substring(cells, ",", ".")
    return cast(cells, pa.float64())


def cast(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    """None unless every cell is of this kind."""
    try:
        # Arrow is slow to fail on many cells, and most columns fail at their top.
        cells.slice(0, _SAMPLE).cast(kind)
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None


def decimal_mark(columns: Sequence[pa.ChunkedArray], delimiter: str | None) -> str | None:
    """The mark that a sample of the cells proves, if any. Raises where 1,234 could be either."""
    patterns = {mark: re.compile(pattern(mark)) for mark in _OTHER_MARK}
    proofs: Counter[str] = Counter()
    doubtful: dict[str, list[str]] = {mark: [] for mark in _OTHER_MARK}
    for column in columns:
        size = min(len(column), _SAMPLE, max(10, 20 * _SAMPLE // len(columns)))
        places = np.linspace(0, len(column) - 1, size, dtype=int)
        sample = [column[int(place)].as_py() for place in places]
        for cell in (text.strip() for text in sample if text):
            marks = [mark for mark, number in patterns.items() if number.match(cell)]
            if len(marks) == 1:
                proofs[marks[0]] += 1
            elif marks and (held := [mark for mark in marks if mark in cell]):
                doubtful[held[0]].append(cell)

    for mark, count in proofs.most_common(1):
        if 2 * count >= len(doubtful[_OTHER_MARK[mark]]):  # a stray cell proves nothing
            return mark
    # Semicolons are the delimiter of the countries in which a point groups thousands.
    if cells := doubtful[","] or (doubtful["."] if delimiter == ";" else []):
        whole, fraction = re.sub("[.,]", "", cells[0]), cells[0].replace(",", ".")
        raise ValueError(
            f"{cells[0]!r} could be {fraction} or {whole}; name the decimal mark, "
            "with --decimal , or --decimal ."
        )
    return None
