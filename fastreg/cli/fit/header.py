"""Find the columns that a command names among those of a file."""

import difflib
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

_LISTED = 12


@dataclass(frozen=True)
class Wanted:
    """These columns, and with `rest` every other one that has a name."""

    names: Sequence[str]
    rest: bool

    def count_in(self, header: Sequence[str]) -> int:
        present = set(map(_plain, header))
        return sum(_plain(name) in present for name in self.names)

    def locate(self, header: Sequence[str], advice: str = "") -> dict[str, int]:
        """Where each is. Case and spacing matter only where they tell two columns apart."""
        exact: dict[str, list[int]] = {}
        loose: dict[str, list[int]] = {}
        for place, field in enumerate(header):
            exact.setdefault(field.strip(), []).append(place)
            loose.setdefault(_plain(field), []).append(place)

        def place_of(name: str) -> int:
            found = exact.get(name) or loose.get(_plain(name))
            if not found:
                raise ValueError(_absent(name, header, advice))
            if len(found) > 1:
                raise ValueError(
                    f"columns {found[0] + 1} and {found[1] + 1} are both named {name!r}"
                )
            return found[0]

        places = {name: place_of(name) for name in self.names}
        if self.rest:
            taken = set(places.values())
            places |= {n: place_of(n) for n, found in exact.items() if n and found[0] not in taken}
        return places


def _plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _absent(name: str, header: Sequence[str], advice: str) -> str:
    listed = ", ".join(repr(field[:60]) for field in header[:_LISTED])
    message = f"there is no column {name!r} among {listed}{', ...' * (len(header) > _LISTED)}"
    if "," in name and set(name.split(",")) <= set(header):
        return f"{message}; for several columns, repeat the flag"
    if close := difflib.get_close_matches(name, header, 1):
        message += f"; did you mean {close[0]!r}?"
    return f"{message} ({advice})" if advice else message
