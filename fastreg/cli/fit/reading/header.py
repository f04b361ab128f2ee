"""Find the columns that a command names among those of a file."""

import difflib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

from fastreg.cli.console import listed
from fastreg.cli.fit.reading.sources import Source


@dataclass(frozen=True)
class Wanted:
    """These columns, and with `rest` every other one that has a name."""

    names: Sequence[str]
    rest: bool

    def count_in(self, header: Sequence[str]) -> int:
        present = set(map(_plain, header))
        return sum(_plain(name) in present for name in self.names)

    def in_folders(self, source: Source) -> dict[str, str]:
        """Those that the file's path gives a value."""
        values = {_plain(name): text for name, text in source.partitions.items()}
        return {name: values[_plain(name)] for name in self.names if _plain(name) in values}

    def locate(self, source: Source, header: Sequence[str], advice: str = "") -> dict[str, int]:
        """Where each is. Case and spacing matter only where they tell two columns apart."""
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for place, field in enumerate(header):
            exact.setdefault(field.strip(), []).append(place)
            loose.setdefault(_plain(field), []).append(place)

        def place_of(name: str) -> int:
            found = exact.get(name) or loose.get(_plain(name))
            if not found:
                raise ValueError(_absent(source, name, [*header, *source.partitions], advice))
            if len(found) > 1:
                raise ValueError(
                    f"columns {found[0] + 1} and {found[1] + 1} of {source} are both named {name!r}"
                )
            return found[0]

        optional = self.in_folders(source)
        places = {n: place_of(n) for n in self.names if n not in optional or _plain(n) in loose}
        if self.rest:
            taken = set(places.values())
            places |= {n: place_of(n) for n, found in exact.items() if n and found[0] not in taken}
        return places


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _absent(source: Source, name: str, header: Sequence[str], advice: str) -> str:
    fields = listed([repr(field[:60]) for field in header], most=12)
    message = f"{source} has no column {name!r} among {fields}"
    if "," in name and set(name.split(",")) <= set(header):
        return f"{message}; for several columns, repeat the flag"
    if close := difflib.get_close_matches(name, header, 1):
        message += f"; did you mean {close[0]!r}?"
    return f"{message} ({advice})" if advice else message
