"""Keys and the levels of factors, spelled one way in every sheet."""

import unicodedata
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fastreg.cli.fit import dates, numbers

TRUTH = "^(?i:true|false)$"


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

    def as_values(
        self, chunks: Sequence[pa.Array], mark: str | None, *, may_be_fractions: bool
    ) -> pa.ChunkedArray:
        """Numbers or truth values, which sort as such, if that merges no labels that differ."""
        if _whole(self._seen[:1]) is not None and _whole(self._seen) is not None:
            return pa.chunked_array(list(map(_as_whole, chunks)))
        text = as_text(chunks)
        if len(self) < 10 and len(self.matching(TRUTH)) == len(self):
            return text.cast(pa.string()).cast(pa.bool_())
        if may_be_fractions and not self.matching("^0[0-9]"):
            values = numbers.parse_plain(self._seen, mark)
            if values is not None and len(pc.unique(values)) == len(self):
                return numbers.parse_plain(text.cast(pa.string()), mark)
        return text

    def lookalikes(self) -> list[str]:
        """Two that differ only in case, quotes, or a final . or .0, if there are any."""
        bare = pc.utf8_lower(pc.utf8_normalize(self._seen, "NFKC"))
        bare = pc.replace_substring_regex(bare, r"""['"‘’“”]|([.\x00]+|\.0)$""", "")
        counts = pc.value_counts(bare)
        shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        return self._seen.filter(pc.equal(bare, shared[0])).to_pylist()[:2] if shared else []


def as_text(chunks: Sequence[pa.Array]) -> pa.ChunkedArray:
    coded = [c if _is_coded(c) else c.cast(pa.string()).dictionary_encode() for c in chunks]
    return pa.chunked_array(coded)


def _as_whole(cells: pa.Array) -> pa.Array:
    is_coded = _is_coded(cells)
    return _whole(cells.dictionary).take(cells.indices) if is_coded else cells.cast(pa.int64())


def _whole(labels: pa.Array) -> pa.Array:
    """7.0 is 7, as pandas writes it in a file with gaps; but 007 is not."""
    return numbers.whole_numbers(pc.replace_substring_regex(labels, "[.,]0$", ""))


def _is_coded(cells: pa.Array) -> bool:
    return pa.types.is_dictionary(cells.type)
