"""Windows on the GPU: each lane adds one window's own few rows to its team's base, and finishes."""

from __future__ import annotations

from typing import TYPE_CHECKING

import array_api_compat.cupy as xp
import cupy
import numpy as np

from fastreg.core.arrays import Array
from fastreg.engines.chunks import Chunk
from fastreg.engines.cuda.operands import run_program
from fastreg.engines.cuda.tasks import PIECE, Tasks, work_on_runs
from fastreg.engines.tracing import SUMS, Program, Signature
from fastreg.engines.windows.teams import Runs, base_sums, form_teams, own_rows
from fastreg.engines.windows.usable import Windows

if TYPE_CHECKING:
    from fastreg.engines.cuda.sweep import Sweeper

_TEAM = 32  # larger teams take rows from every lane, and smaller ones time from the host


def slide(
    sweeper: Sweeper, signature: Signature, fused: Program, chunk: Chunk, windows: Windows
) -> None:
    outputs = chunk.make_room(signature)
    chunk = chunk.reordered(windows.order)

    def anchors(fits: np.ndarray, rows: np.ndarray) -> dict[str, Array]:
        work = work_on_runs(rows, np.minimum(rows + 1, 1), cupy.asarray(fits))
        return sweeper.anchors(signature, chunk, work.whole)

    def add_up(runs: Runs) -> Array:
        work = work_on_runs(runs.start, runs.length, cupy.asarray(runs.fit))
        return sweeper.sums(signature, chunk, work, anchors(runs.fit, runs.anchor))

    teams = form_teams(windows, _TEAM)
    bases = base_sums(xp, windows, teams, add_up, fused.rows.halves)
    leaders = cupy.asarray(teams.fit)
    shared = {n: chunk.fields[n].take(leaders, axis=0) for n in fused.reads if n in chunk.fields}
    shared |= anchors(teams.fit, teams.anchor) | {SUMS: bases}

    team, start, length, rows = own_rows(xp, windows, teams, like=bases)
    order, count = sweeper.order(chunk), len(windows.fits)
    tasks = Tasks(count, count, PIECE, PIECE, cupy.asarray(windows.fits), start, length)
    partial = {name: by_team.take(team, axis=0) for name, by_team in shared.items()}
    rows = rows if order is None else order.take(rows)
    run_program(fused, chunk, tasks, outputs, partial, order=rows)
