"""Numbers as people write them: either decimal mark, and digits in groups."""

import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fastreg.cli.fit.reading.sheets import Sheet, text_bytes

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


def whole_numbers(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """None unless every cell is an integer that would be written back the same, as 007 is not."""
    whole = cast(cells, pa.int64())
    return whole if whole is not None and whole.cast(pa.string()) == cells else None


def decimal_mark(sheet: Sheet, names: Sequence[str]) -> str | None:
    """The mark that these columns show, if any. Raises where 1,234 could be either."""
    patterns = {mark: re.compile(pattern(mark)) for mark in _OTHER_MARK}
    proofs: Counter[str] = Counter()
    doubtful: dict[str, list[tuple[str, str]]] = {mark: [] for mark in _OTHER_MARK}
    for name in names:
        for cell in _marked(sheet.table[name], max(10, 5 * _SAMPLE // len(names))):
            marks = [mark for mark, number in patterns.items() if number.match(cell.strip())]
            if len(marks) == 1:
                proofs[marks[0]] += 1
            elif marks:
                doubtful["," if "," in cell else "."].append((name, cell))

    for mark, count in proofs.most_common(1):
        if 2 * count >= len(doubtful[_OTHER_MARK[mark]]):  # a stray cell proves nothing
            return mark
    # Semicolons are the delimiter of the countries in which a point groups thousands.
    for name, cell in doubtful[","] or (doubtful["."] if sheet.delimiter == ";" else []):
        raise ValueError(
            f"{cell!r} in {sheet.where(pc.index(sheet.table[name], cell).as_py())} could be "
            f"{cell.replace(',', '.')} or {re.sub('[.,]', '', cell)}; name the decimal mark, "
            "with --decimal , or --decimal ."
        )
    return "." if doubtful["."] else None


def _marked(cells: pa.ChunkedArray, count: int) -> list[str]:
    """The first cells that hold a point or a comma."""
    found: list[str] = []
    for chunk in cells.chunks:
        if len(found) < count and any((text_bytes(chunk) == mark).any() for mark in b".,"):
            has_mark = pc.or_(*(pc.match_substring(chunk, mark) for mark in _OTHER_MARK))
            found += chunk.filter(has_mark)[: count - len(found)].to_pylist()
    return found
