"""What the commands say: aligned tables, and messages of one line."""

import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence

NOTES: list[str] = []  # not warnings, which one thread may silence for all


def note(message: str) -> None:
    """Something that the user should know of a run that succeeds."""
    NOTES.append(message)


def listed(items: Sequence[str], most: int = 8) -> str:
    return ", ".join(items[:most]) + f", and {len(items) - most:,} more" * (len(items) > most)


def reason(error: BaseException) -> str:
    """The first paragraph of an error's message, on one line."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}"
    paragraph = str(error).strip().partition("\n\n")[0]
    return " ".join(map(str.strip, paragraph.splitlines())) or type(error).__name__


def printable(text: str) -> str:
    """With escapes for line breaks, and for codes that would steer the terminal."""
    if text.isprintable():
        return text
    return "".join(repr(c)[1:-1] if unicodedata.category(c) == "Cc" else c for c in text)


def aligned(columns: Mapping[str, Sequence[str]], left: Collection[str]) -> Iterator[str]:
    """The lines of a table. Columns not named in `left` are flush right."""
    padded = []
    for name, cells in columns.items():
        texts = [name, *cells]
        pad = str.ljust if name in left else str.rjust
        whole = "".join(texts)
        if whole.isascii() and whole.isprintable():
            width = max(map(len, texts))
            padded.append([pad(text, width) for text in texts])
        else:
            texts = list(map(printable, texts))
            width = max(map(_width, texts))
            padded.append([pad(text, width + len(text) - _width(text)) for text in texts])
    return ("  ".join(row).rstrip() for row in zip(*padded, strict=True))


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(c) in "WF") for c in text)
