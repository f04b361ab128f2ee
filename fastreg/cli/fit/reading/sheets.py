"""Rows on their way from the files to a type, and the line that each came from."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from fastreg.cli.fit.reading.sources import Source


class Block(NamedTuple):
    """Neighbouring rows of one file.

    Attributes:
        table: The columns that were asked for, under the names they were asked by.
        lines: Where each row begins, from 1. In Parquet, the row's number.
        size: The bytes of the file that it accounts for.
        delimiter: None for Parquet.
        last_row: How the last row begins, in the file's own first columns.
    """

    table: pa.Table
    source: Source
    lines: Sequence[int] | np.ndarray
    size: int
    delimiter: str | None = None
    last_row: Sequence[str] = ()


class Sheet:
    """Blocks that are stored alike, and so are typed together."""

    def __init__(self, blocks: Sequence[Block]) -> None:
        self.blocks, self.delimiter = blocks, blocks[0].delimiter
        self.table = pa.concat_tables([block.table for block in blocks])
        self.starts = np.cumsum([0, *(len(block.lines) for block in blocks[:-1])])

    def where(self, row: int) -> str:
        index = int(np.searchsorted(self.starts, row, "right")) - 1
        block = self.blocks[index]
        return place(block.source, block.lines[row - self.starts[index]])


def place(source: Source, line: int) -> str:
    return f"{'row' if source.is_parquet else 'line'} {line} of {source}"


def gather(blocks: Iterable[Block], size: float) -> Iterator[Sheet]:
    """Sheets of about `size` bytes, whether the files are large or small."""
    held: list[Block] = []
    filled = 0
    for block in blocks:
        if held and (filled >= size or not _are_alike(held[0], block)):
            yield Sheet(held)
            held, filled = [], 0
        held.append(block)
        filled += block.table.nbytes
    if held:
        yield Sheet(held)


def text_bytes(cells: pa.Array) -> np.ndarray:
    """The bytes behind these cells, and perhaps their neighbours: for a quick look."""
    return np.frombuffer(cells.buffers()[2] or b"", np.uint8)


def _are_alike(first: Block, second: Block) -> bool:
    return first.delimiter == second.delimiter and first.table.schema == second.table.schema
