"""Run a plan on CuPy arrays, with fused CUDA kernels."""

from functools import cache
from typing import Any

import array_api_compat.cupy as xp
import cupy

from fastreg.core.arrays import Array
from fastreg.core.seams import Plan, Rows, State
from fastreg.engines import chunks
from fastreg.engines.cuda.sweep import Sweeper
from fastreg.engines.windows import portable as gathering


def run(
    plan: Plan,
    rows: Rows,
    given: State,
    *,
    out: State | None = None,
    portable: bool = False,
    progress: bool | None = False,
) -> dict[str, Array]:
    """As `chunks.run`, on the arrays' device and its current stream. It does not wait for them."""
    with (rows.blocks or list(given.values()))[0].device as device:
        options: dict[str, Any] = {
            "out": out,
            "progress": progress,
            "chunk_bytes": card_bytes(device.id) // 32,
        }
        if portable:
            return chunks.run(xp, gathering.sweep, plan, rows, given, **options)
        sweeper = Sweeper()
        return chunks.run(xp, sweeper.sweep, plan, rows, given, select=sweeper.select, **options)


@cache
def card_bytes(device: int) -> int:
    return cupy.cuda.Device(device).mem_info[1]
