"""Keys and the levels of factors, spelled one way in every sheet."""

import unicodedata
from collections.abc import Callable, Collection, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fastreg.cli.fit.reading import dates, numbers

TRUTH = "^(?i:true|false)$"
_NO_FRACTION = r"^0\d|^-?[1-9]\d*,\d{3}$"

Meaning = Callable[[pa.Array], pa.Array | None]
"""What distinct labels stand for, or None unless all of them are of its kind."""


def trimmed(cells: pa.ChunkedArray, missing: Sequence[str]) -> pa.ChunkedArray:
    """Null for these words."""
    cells = pc.utf8_trim_whitespace(cells)
    absent = pc.is_in(cells, pa.array(missing, pa.string()))
    return pc.if_else(absent, None, cells) if pc.any(absent).as_py() else cells


class Labels:
    """The distinct labels of a column so far."""

    def __init__(self) -> None:
        self._seen = pa.array([], pa.string())
        self.has_dates = False

    def __len__(self) -> int:
        return len(self._seen)

    def add(self, labels: pa.Array) -> None:
        self._seen = pc.unique(pa.chunked_array([self._seen, labels])).drop_null()

    def matching(self, pattern: str) -> pa.Array:
        return self._seen.filter(pc.match_substring_regex(self._seen, pattern))

    def read(
        self, cells: pa.ChunkedArray, missing: Sequence[str], date_format: str | None = None
    ) -> pa.ChunkedArray:
        """Trimmed text in one Unicode form. Dates of that format become ISO dates."""
        coded = pc.dictionary_encode(cells).combine_chunks()
        labels = trimmed(coded.dictionary, missing)
        if not pc.all(pc.string_is_ascii(labels)).as_py():
            composed = [text and unicodedata.normalize("NFC", text) for text in labels.to_pylist()]
            labels = pa.array(composed, pa.string())
        if date_format and all(dates.read(text, date_format) for text in dates.not_iso(labels)):
            labels, self.has_dates = dates.in_iso(labels, date_format), True
        self.add(labels)
        if labels != coded.dictionary:
            coded = pc.dictionary_encode(labels).take(coded.indices)
        return pa.chunked_array([coded])

    def values(self, preferred: Collection[Meaning]) -> pa.Array | None:
        """Of each label, if their meaning is `preferred` or shows one value spelled two ways."""
        for meaning in MEANINGS:
            values = meaning(self._seen)
            if values is not None and (meaning in preferred or _count(values) < len(self)):
                return values
        return None

    def replace(self, coded: pa.DictionaryArray, values: pa.Array) -> pa.Array:
        return values.take(pc.index_in(coded.dictionary, self._seen)).take(coded.indices)

    def lookalikes(self) -> list[str]:
        """Any two that differ only in case, quotes, padding zeros or marks around digits."""
        bare = pc.utf8_lower(pc.utf8_normalize(self._seen, "NFKC"))
        bare = pc.replace_substring_regex(bare, r"""['"‘’“”]|([.\x00]+|\.0)$""", "")
        bare = pc.replace_substring_regex(bare, r"(\d)(,|[-/]0?)", r"\1.")  # 1,5 and 1/02/2024
        bare = pc.replace_substring_regex(bare, r"^0+(\d)", r"\1")
        counts = pc.value_counts(bare)
        shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        return self._seen.filter(pc.equal(bare, shared[0])).to_pylist()[:2] if shared else []


def as_coded(cells: pa.Array) -> pa.DictionaryArray:
    is_coded = pa.types.is_dictionary(cells.type)
    return cells if is_coded else cells.cast(pa.string()).dictionary_encode()


def as_whole(labels: pa.Array) -> pa.Array | None:
    """7.0 is 7, as pandas writes it in a file with gaps; but 007 is not."""
    if numbers.whole_numbers(_without_point_zero(labels[:1])) is None:
        return None
    return numbers.whole_numbers(_without_point_zero(labels))


def as_truth(labels: pa.Array) -> pa.Array | None:
    values = numbers.cast(labels, pa.bool_())  # which takes 0 and 1 too
    has_words = values is not None and pc.any(pc.match_substring_regex(labels, TRUTH)).as_py()
    return values if has_words else None


def as_fractions(labels: pa.Array) -> pa.Array | None:
    """1,5 is 1.5; but 1.10 is not 1.1, 007 is a code, and 1,000 may be a thousand."""
    texts = pc.replace_substring(labels, ",", ".")
    values = numbers.cast(texts, pa.float64())
    if values is None or pc.any(pc.match_substring_regex(labels, _NO_FRACTION)).as_py():
        return None
    return values if _count(values) == _count(_without_point_zero(texts)) else None


def _as_dates(labels: pa.Array) -> pa.Array | None:
    """Some programs write a date with its midnight."""
    values = dates.parse_iso(labels)
    if values is None or getattr(values.type, "tz", None):
        return values
    days = values.cast(pa.date32())
    return days if days.cast(values.type) == values else values


MEANINGS = (as_whole, as_truth, as_fractions, _as_dates)


def _without_point_zero(labels: pa.Array) -> pa.Array:
    return pc.replace_substring_regex(labels, "[.,]0$", "")


def _count(values: pa.Array) -> int:
    return len(pc.unique(values))
