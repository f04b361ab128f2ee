"""The files that the command line names: singly, by a pattern, or by their folder."""

import glob
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from fastreg.cli.console import listed, note

STANDARD_INPUT = Path("-")
_PARQUET = (".parquet", ".pq")
_TEXT = (".csv", ".tsv")
_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


class Source(NamedTuple):
    path: Path

    def __str__(self) -> str:
        return "standard input" if self.path == STANDARD_INPUT else str(self.path)

    @property
    def size(self) -> int | None:
        """None for a pipe."""
        is_file = self.path != STANDARD_INPUT and self.path.is_file()
        return self.path.stat().st_size if is_file else None

    @property
    def is_parquet(self) -> bool:
        return self.path.suffix.lower() in _PARQUET

    @property
    def is_table(self) -> bool:
        inner = self.path.with_suffix("") if self.compression else self.path
        return self.is_parquet or inner.suffix.lower() in _TEXT

    @property
    def compression(self) -> str | None:
        return _CODECS.get(self.path.suffix.lower())

    @property
    def partitions(self) -> dict[str, str]:
        """The columns that Hive keeps in the names of folders, as in year=2024/."""
        pairs = (folder.split("=", 1) for folder in self.path.parent.parts if "=" in folder)
        return {unquote(name): unquote(text).replace(_HIVE_NULL, "") for name, text in pairs}


def find(names: Sequence[str]) -> list[Source]:
    """In the order given. What a pattern or a folder holds is sorted, with 2 before 10."""
    found: dict[Path, Source] = {}
    for path in (path for name in names for path in _matches(name)):
        for source in _tables_in(path) if path.is_dir() else [Source(path)]:
            if found.setdefault(source.path.resolve(), source) is not source:
                note("a file that is named more than once is read once")
    sources = list(found.values())
    if sources != [Source(Path(names[0]))]:
        _refuse_delta_tables([path for path, source in found.items() if source.is_parquet])
    return sources


def _refuse_delta_tables(files: Sequence[Path]) -> None:
    for folder in {folder for file in files for folder in file.parents}:
        if (folder / "_delta_log").is_dir():
            raise ValueError(f"{folder} is a Delta table, which keeps deleted rows; export it")


def _matches(name: str) -> list[Path]:
    path = Path(name)
    if path == STANDARD_INPUT or path.exists():
        return [path]
    matches = sorted(map(Path, glob.glob(name, recursive=True)), key=_natural)
    if not any(_is_hidden(part) and glob.escape(part) != part for part in path.parts):  # as _a*
        matches = _visible(matches, path)
    if not matches:
        raise FileNotFoundError(f"{name}: No such file or folder, and no file matches it")
    return matches


def _tables_in(folder: Path) -> list[Source]:
    files = list(map(Source, _files_under(folder)))
    tables = [source for source in files if source.is_table]
    if not tables:
        raise ValueError(
            f"{folder} holds no {', '.join(_TEXT + _PARQUET)} file; "
            f"name text files with a pattern, such as '{folder / '*.txt'}'"
        )
    if others := [str(source) for source in files if not source.is_table]:
        note(f"not read, as neither CSV, TSV nor Parquet: {listed(others)}")
    return tables


def _files_under(folder: Path) -> Iterator[Path]:
    for path in _visible(sorted(folder.iterdir(), key=_natural), folder):
        yield from _files_under(path) if path.is_dir() else [path]


def _visible(paths: Sequence[Path], named: Path) -> list[Path]:
    """Less those with a hidden part that is not in `named`."""
    visible = []
    for path in paths:
        if not any(map(_is_hidden, set(path.parts) - set(named.parts))):
            visible.append(path)
        elif Source(path).is_table:
            note(f"not read, as its name marks it as hidden: {path}")
    return visible


def _is_hidden(name: str) -> bool:
    """As are _SUCCESS, _temporary, checksums and Excel's locks."""
    return name.startswith((".", "_", "~$")) and "=" not in name


def _natural(path: Path) -> list[str | int]:
    parts = re.split("([0-9]+)", str(path))
    return [int(part) if place % 2 else part for place, part in enumerate(parts)]
