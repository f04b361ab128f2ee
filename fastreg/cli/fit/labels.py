"""Keys and the levels of factors, spelled one way in every sheet."""

import unicodedata
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from fastreg.cli.fit import numbers


def trimmed(cells: pa.ChunkedArray, missing: Sequence[str]) -> pa.ChunkedArray:
    """Null for these words."""
    cells = pc.utf8_trim_whitespace(cells)
    absent = pc.is_in(cells, pa.array(missing, pa.string()))
    return pc.if_else(absent, None, cells) if pc.any(absent).as_py() else cells


class Labels:
    """The distinct labels of a column so far."""

    def __init__(self) -> None:
        self._seen = pa.array([], pa.string())

    def __len__(self) -> int:
        return len(self._seen)

    def add(self, labels: pa.Array) -> None:
        self._seen = pc.unique(pa.chunked_array([self._seen, labels])).drop_null()

    def count(self, pattern: str) -> int:
        return pc.sum(pc.match_substring_regex(self._seen, pattern)).as_py() or 0

    def read(
        self, cells: pa.ChunkedArray, missing: Sequence[str], *, may_be_whole: bool
    ) -> pa.ChunkedArray:
        """Trimmed text in one Unicode form, or integers if they would be written the same."""
        coded = pc.dictionary_encode(cells).combine_chunks()
        labels = trimmed(coded.dictionary, missing)
        if not pc.all(pc.string_is_ascii(labels)).as_py():
            composed = [text and unicodedata.normalize("NFC", text) for text in labels.to_pylist()]
            labels = pa.array(composed, pa.string())
        self.add(labels)
        if may_be_whole and (whole := numbers.whole_numbers(labels)) is not None:
            return pa.chunked_array([whole.take(coded.indices)])
        if labels != coded.dictionary:
            coded = pc.dictionary_encode(labels).take(coded.indices)
        return pa.chunked_array([coded])

    def unite(
        self, parts: Sequence[pa.ChunkedArray], mark: str | None, *, may_be_numbers: bool
    ) -> pa.ChunkedArray:
        """Text; or numbers, which sort as numbers, if that merges or alters none of the labels."""
        chunks = [
            chunk if pa.types.is_dictionary(chunk.type) else chunk.cast("str").dictionary_encode()
            for part in parts
            for chunk in part.chunks
        ]
        if may_be_numbers and not self.count("^0[0-9]"):
            values = numbers.parse_plain(self._seen, mark)
            if values is not None and len(pc.unique(values)) == len(self):
                chunks = [numbers.parse_plain(chunk.cast("str"), mark) for chunk in chunks]
        return pa.chunked_array(chunks)

    def lookalikes(self) -> list[str]:
        """Two that differ only in case, quotes or a final period, if there are any."""
        bare = pc.utf8_lower(pc.utf8_normalize(self._seen, "NFKC"))
        bare = pc.replace_substring_regex(bare, r"""['"‘’“”]|[.\x00]+$""", "")
        counts = pc.value_counts(bare)
        shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
        return self._seen.filter(pc.equal(bare, shared[0])).to_pylist()[:2] if shared else []
