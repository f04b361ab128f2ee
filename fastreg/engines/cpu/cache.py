"""Machine code on disk, so that a kernel is compiled once, and not in every process."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_DIGEST_BYTES = 32
MOST_BYTES = 2**28


def cached(key: str, make: Callable[[], bytes]) -> bytes:
    """What `make` gave for this key before, or a new result. A useless folder costs only time."""
    name = hashlib.sha256(key.encode()).hexdigest()
    with suppress(OSError, RuntimeError):
        stored = (_folder() / name).read_bytes()
        if stored[:_DIGEST_BYTES] == hashlib.sha256(stored[_DIGEST_BYTES:]).digest():
            with suppress(OSError):
                (_folder() / name).touch()
            return stored[_DIGEST_BYTES:]
    code = make()
    with suppress(OSError, RuntimeError):
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _prune(folder, name[0])
        with tempfile.NamedTemporaryFile(dir=folder, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        os.replace(file.name, folder / name)
    return code


def _prune(folder: Path, initial: str) -> None:
    """Drop the entries that were used longest ago, among the sixteenth with this initial."""
    entries = [(path, path.stat()) for path in folder.glob(initial + "[0-9a-f]" * 63)]
    room = MOST_BYTES // 16
    for path, status in sorted(entries, key=lambda entry: -entry[1].st_mtime):
        room -= status.st_size
        if room < 0:
            path.unlink()


def _folder() -> Path:
    if chosen := os.environ.get("FASTREG_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fastreg"
