"""The blocks of every file in turn, with the same columns from each."""

import argparse
from collections.abc import Generator, Iterator, Sequence

import pyarrow as pa

from fastreg.cli.console import note, reason
from fastreg.cli.fit.reading.header import Wanted
from fastreg.cli.fit.reading.numbers import whole_numbers
from fastreg.cli.fit.reading.sheets import Block
from fastreg.cli.fit.reading.sources import Source

BLOCK_CELLS = 2**20  # of Parquet
_PANDAS_INDEX = "__index_level_"


def read_blocks(
    sources: Sequence[Source], wanted: Wanted, options: argparse.Namespace
) -> Generator[Block, None, None]:
    if wanted.rest:  # a folder that all the files share tells no rows apart
        shared = set.intersection(*(set(source.partitions.items()) for source in sources))
        varying = [
            n for s in sources for n, text in s.partitions.items() if (n, text) not in shared
        ]
        wanted = Wanted([*dict.fromkeys([*wanted.names, *varying])], rest=True)
    first: Block | None = None
    for source in sources:
        for block in _read(source, wanted, options):
            first = first or block
            names, own = first.table.column_names, block.table.column_names
            if odd := sorted(set(names) ^ set(own)):
                raise ValueError(
                    f"only one of {first.source} and {source} has a column {odd[0]!r}; "
                    "name the predictors in place of the formula's dot"
                )
            yield block._replace(table=block.table.select(names))
        if first:  # so that later files may spell the dot's columns in another case too
            wanted = Wanted(first.table.column_names, wanted.rest)


def _read(source: Source, wanted: Wanted, options: argparse.Namespace) -> Iterator[Block]:
    """With the columns that only the file's folders hold."""
    if source.size == 0:
        note(f"{source} is empty")
        return
    if source.is_parquet:
        blocks = _read_parquet(source, wanted)
    else:
        from fastreg.cli.fit.reading.delimited import read_text

        blocks = read_text(source, wanted, options)
    try:
        for block in blocks:
            table = block.table
            for name, text in wanted.in_folders(source).items():
                if name not in table.column_names:
                    cell = pa.array([text or None], pa.string())
                    value = (whole_numbers(cell) or cell)[0]
                    column = pa.repeat(value, len(block.lines))
                    table = pa.table([*table.columns, column], [*table.column_names, name])
            yield block._replace(table=table)
    except (pa.ArrowException, OSError) as error:
        form = " as Parquet" * source.is_parquet
        why = getattr(error, "strerror", None) or reason(error)
        raise ValueError(f"cannot read {source}{form}: {why}") from None


def _read_parquet(source: Source, wanted: Wanted) -> Iterator[Block]:
    import pyarrow.parquet as pq

    # With a buffer, even a file that is one row group is read a page at a time.
    with pq.ParquetFile(source.path, pre_buffer=False, buffer_size=2**18) as file:
        if not file.metadata.num_rows:
            return
        header = [name for name in file.schema_arrow.names if not name.startswith(_PANDAS_INDEX)]
        stored = {name: header[place] for name, place in wanted.locate(source, header).items()}
        done, row_size = 0, (source.size or 0) / file.metadata.num_rows
        count = BLOCK_CELLS // max(len(stored), 1) + 1
        for rows in file.iter_batches(count, columns=sorted(set(stored.values()))):
            table = pa.table({name: _plainly(rows[stored[name]]) for name in stored})
            lines = range(done + 1, done + 1 + len(rows))
            done += len(rows)
            if lines:
                yield Block(table, source, lines, round(row_size * len(rows)))


def _plainly(cells: pa.Array) -> pa.Array:
    """Arrow has several ways to store text, and the rest of the command knows one."""
    if pa.types.is_dictionary(cells.type):
        cells = cells.dictionary_decode()
    is_text = cells.type in (pa.large_string(), pa.string_view(), pa.binary())
    return cells.cast(pa.string()) if is_text else cells
