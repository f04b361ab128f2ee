"""The memory that this process may still take."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from fastreg.core.extras import require

MEMBERSHIPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_LIMIT_FILES = {"": "memory.max", "memory": "memory.limit_in_bytes"}  # by controller: v2, and v1


def free_memory() -> int:
    """What the system has free, or less in a container or a batch job, which psutil overlooks."""
    psutil = require("psutil", "cli", "`fastreg fit`")
    taken = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(max(n - taken, 0) for n in _limits())])


def _limits() -> Iterator[int]:
    """Of Linux's control groups that hold this process."""
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else ():
        _, controller, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents) if controller in _LIMIT_FILES else ():
            with suppress(OSError, ValueError):  # not mounted here, or "max"
                yield int((GROUPS / controller / group / _LIMIT_FILES[controller]).read_text())
