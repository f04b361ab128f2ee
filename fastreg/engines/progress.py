"""A progress bar for calls that turn out to be long."""

from __future__ import annotations

import sys
import time

_DELAY = 2.0
_WIDTH = 30


class Progress:
    """`wanted` is True for always, False for never, and None for after two seconds on a screen."""

    def __init__(self, total: int, wanted: bool | None) -> None:
        self._total, self._wanted = total, wanted
        self._done = 0
        self._shown = False
        self._began = time.monotonic()
        self._due = self._began + (0.0 if wanted else _DELAY)

    def advance(self, count: int) -> None:
        self._done += count
        if self._wanted is not False and time.monotonic() >= self._due:
            self._due = time.monotonic() + 0.1
            if self._wanted or sys.stderr.isatty() or "ipykernel" in sys.modules:
                self._draw()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._shown:
            self._draw(end="\n")

    def _draw(self, end: str = "") -> None:
        self._shown = True
        share = self._done / max(self._total, 1)
        bar = ("#" * int(share * _WIDTH)).ljust(_WIDTH, ".")
        seconds = time.monotonic() - self._began
        line = f"\r[{bar}] {self._done:,} of {self._total:,} fits, {seconds:.0f} s"
        print(line, end=end, file=sys.stderr, flush=True)
