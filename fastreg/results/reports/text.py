"""Plain-text tables."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any


def table(labels: Sequence[str], columns: Mapping[str, Iterable[float]]) -> str:
    """A row of numbers for each label, under the columns' names."""
    cells = [[name, *map(number, values)] for name, values in columns.items()]
    widths = [max(map(len, column)) + 2 for column in cells]
    margin = max(map(len, labels))
    return "\n".join(
        label.ljust(margin)
        + "".join(cell.rjust(width) for cell, width in zip(row, widths, strict=True))
        for label, *row in zip(["", *labels], *cells, strict=True)
    )


def number(value: Any) -> str:
    if value != value:
        return "NaN"
    return f"{value:.0f}" if 1e6 <= value < 1e12 and value % 1 == 0 else f"{value:.6g}"


def count_in_words(shape: tuple[int, ...], noun: str = "fit") -> str:
    return f"{math.prod(shape):,} {noun}s of shape {shape}" if shape else f"one {noun}"


def abridged(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:6], "...", names[-1]])
