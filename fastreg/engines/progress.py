"""A progress bar for calls that turn out to be long."""

from __future__ import annotations

import sys
import time

_DELAY = 2.0
_WIDTH = 30


class Progress:
    """`wanted` is True for always, False for never, and None for after two seconds on a screen.

    With no `total` there is a count, but no bar.
    """

    def __init__(self, total: float | None, wanted: bool | None, unit: str = "fits") -> None:
        self._total, self._wanted, self._unit = total, wanted, unit
        self._done = 0.0
        self._shown = False
        self._began = time.monotonic()
        self._due = self._began + (0.0 if wanted else _DELAY)

    def advance(self, count: float) -> None:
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
        count = f"{self._done:,.0f}"
        if self._total is not None:
            bar = ("#" * round(self._done / (self._total or 1) * _WIDTH)).ljust(_WIDTH, ".")
            count = f"[{bar}] {count} of {self._total:,.0f}"
        seconds = time.monotonic() - self._began
        print(f"\r{count} {self._unit}, {seconds:.0f} s", end=end, file=sys.stderr, flush=True)
