"""Sweep windows with array operations: each adds its own few rows to its team's base."""

from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, to_host
from fastreg.core.seams import Data, Products, State, Step
from fastreg.engines import arrays, gathered
from fastreg.engines.chunks import Chunk
from fastreg.engines.pieces import add_sums
from fastreg.engines.tracing import ANCHOR, trace_rows
from fastreg.engines.windows.teams import Runs, base_sums, form_teams, own_rows
from fastreg.engines.windows.usable import Windows, over_usable_rows, slides

_TEAM = 8


def sweep(step: Step, chunk: Chunk, fits: Array | None) -> None:
    """The portable `Sweep`, for windows too."""
    if slides(step, chunk):
        slide(step, chunk, over_usable_rows(gathered.sweep, step, chunk, to_host(fits)))
    else:
        gathered.sweep(step, chunk, fits)


def slide(step: Step, chunk: Chunk, windows: Windows) -> None:
    batch, signature = chunk.batch, chunk.signature(step, padded=True)
    xp, trace = batch.xp, trace_rows(signature)
    assert trace is not None
    chunk.make_room(signature)
    listed = chunk.reordered(windows.order)

    def sum_runs(rows: Chunk, runs: Runs, take: Callable[[np.ndarray, Array, State], None]) -> None:
        """Hand `take` the runs, a group at a time, with their sums and their state."""

        def sum_group(group: np.ndarray) -> None:
            fits, anchor, start, length = (table[group] for table in runs)
            data = gathered.slab(rows, fits, start, length, range(length.max()))
            with np.errstate(all="ignore"):
                state = _anchored_state(step, listed, fits, anchor)
                sums = arrays.add_rows(xp, _Anchored(step), lambda: [data], state)
                take(group, trace.pack(xp, sums), state)

        budget = gathered.budget_of(chunk) // (batch.plan.width + 1)
        groups = gathered.similar_lengths(runs.length, budget, batch.plan.width)
        gathered.each(chunk, sum_group, list(groups))

    def add_up(runs: Runs) -> Array:
        totals = xp.empty((len(runs.fit), trace.size), dtype=batch.work_dtype, device=batch.device)

        def keep(group: np.ndarray, sums: Array, state: State) -> None:
            totals[beside(xp, group, totals)] = sums

        sum_runs(listed, runs, keep)
        return totals

    teams = form_teams(windows, _TEAM)
    bases = base_sums(xp, windows, teams, add_up, trace.halves)
    team, start, length, rows = own_rows(np, windows, teams, like=windows.fits)

    def finish(group: np.ndarray, sums: Array, state: State) -> None:
        sums = add_sums(xp, bases[beside(xp, team[group], bases)], sums, trace.halves)
        gathered.store(chunk, windows.fits[group], step.finish(xp, trace.unpack(xp, sums), state))

    own = chunk.reordered(rows if windows.order is None else windows.order[rows])
    sum_runs(own, Runs(teams.fit[team], teams.anchor[team], start, length), finish)


@dataclass(frozen=True)
class _Anchored(Step):
    """A step's rows, measured from the anchor in the state."""

    step: Step

    def row(self, xp: Namespace, data: Data, state: State) -> Mapping[str, Array | Products]:
        return self.step.row(xp, data, state)


def _anchored_state(step: Step, chunk: Chunk, fits: np.ndarray, anchor: np.ndarray) -> State:
    xp, found = chunk.batch.xp, np.minimum(anchor + 1, 1)
    candidates = step.anchor(xp, gathered.slab(chunk, fits, anchor, found, range(found.max())))
    assert candidates is not None
    values = xp.sum(xp.where(candidates[1], candidates[0], 0.0), axis=-2)
    return ChainMap({ANCHOR: values}, gathered.state_of(chunk, fits))  # type: ignore[arg-type]
