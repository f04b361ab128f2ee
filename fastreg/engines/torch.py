"""Run a plan on PyTorch tensors."""

from fastreg.core.arrays import Array, Namespace
from fastreg.core.seams import Plan, Rows, State
from fastreg.engines import chunks, gathered


def run(
    xp: Namespace, plan: Plan, rows: Rows, given: State, *, progress: bool | None
) -> dict[str, Array]:
    return chunks.run(xp, gathered.sweep, plan, rows, given, progress=progress)
