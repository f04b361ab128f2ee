"""Run a plan on the whole batch at once, with no mutation: for any array library, traced too."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastreg.core.arrays import Array, DType, Namespace, device_of, join
from fastreg.core.seams import SHARED, Plan, Ranges, Rows, Stage, State, Step
from fastreg.engines import arrays, ragged


@dataclass(frozen=True)
class Engine:
    """Runs eagerly. A tracing library overrides the control flow."""

    xp: Namespace
    buckets: tuple[ragged.Bucket, ...] = ()  # of the rows' ranges, which are arrays of `xp`

    def branch(self, condition: Array, yes: Callable[[], State], no: Callable[[], State]) -> State:
        return yes() if bool(condition) else no()

    def in_parts(
        self, add: Callable[[Array], ragged.Halves], fits: Array, rows: int
    ) -> ragged.Halves:
        return add(fits)

    def run(self, plan: Plan, rows: Rows, given: State) -> dict[str, Array]:
        """The plan's results, each (*batch, *its own shape)."""
        state = dict(given)
        if plan.shared is not None:
            shared = self.run(plan.shared.unrounded(), rows.without_response(), {})
            state |= shared | {SHARED + name: value for name, value in shared.items()}
        with np.errstate(all="ignore"):
            return self.run_stages(plan, rows, state)

    def run_stages(self, plan: Plan, rows: Rows, state: State) -> dict[str, Array]:
        xp, shape = self.xp, rows.batch_shape

        def spread(value: Array) -> Array:
            return xp.broadcast_to(value, (*shape, *value.shape[len(shape) :]))

        state = {name: self.cast(value, plan.precision.work) for name, value in state.items()}
        for stage in plan.stages:
            if stage.where is None:
                state = self._run_steps(plan, stage, rows, state)
            else:
                before = {name: spread(value) for name, value in state.items()}
                update = partial(self._run_where, plan, stage, rows, state, before)
                state = self.branch(xp.any(state[stage.where]), update, partial(dict, before))
        bits = plan.precision.result
        return {name: spread(self.cast(state[name], bits)) for name in plan.results}

    def sweep(self, step: Step, rows: Rows, state: State, bits: int) -> State:
        """What one step writes, working in so many bits."""
        xp, dtype = self.xp, self._floating(bits)
        if rows.ranges is None:
            data = {
                name: join(xp, [xp.astype(block, dtype, copy=False) for block in blocks])
                for name, blocks in rows.columns.items()
            }
            sums = arrays.add_rows(xp, step, lambda: [data], state)
        else:
            sums = ragged.add_rows(xp, step, rows, state, dtype, self.buckets, self.in_parts)
        return arrays.finish(xp, step, sums, state)

    def cast(self, value: Array, bits: int) -> Array:
        """A floating array in so many bits, and any other as it is."""
        if not self.xp.isdtype(value.dtype, "real floating"):
            return value
        return self.xp.astype(value, self._floating(bits), copy=False)

    def _floating(self, bits: int) -> DType:
        return self.xp.float64 if bits == 64 else self.xp.float32

    def _run_steps(self, plan: Plan, stage: Stage, rows: Rows, state: State) -> State:
        for step in stage.steps:
            state = {**state, **self.sweep(step, rows, state, plan.precision.work)}
        return state

    def _run_where(
        self, plan: Plan, stage: Stage, rows: Rows, state: State, before: State
    ) -> State:
        """Run a stage on every fit, and keep what it gives for the chosen ones."""
        assert stage.where is not None
        xp, chosen = self.xp, before[stage.where]
        after = self._run_steps(plan, stage, rows, state)
        return {
            name: xp.where(chosen[(..., *[None] * (old.ndim - chosen.ndim))], after[name], old)
            for name, old in before.items()
        }


def run(xp: Namespace, plan: Plan, rows: Rows, given: State) -> dict[str, Array]:
    """The plan's results, each (*batch, *its own shape)."""
    engine, rows = prepare(xp, rows)
    return engine.run(plan, rows, given)


def prepare(xp: Namespace, rows: Rows) -> tuple[Engine, Rows]:
    """An eager engine, and the rows with any ranges moved to their device."""
    if rows.ranges is None:
        return Engine(xp), rows
    start, length, order = rows.ranges[:3]
    start, length = np.broadcast_arrays(start, length)
    move = partial(xp.asarray, device=device_of(rows.blocks[0]), copy=True)
    ranges = Ranges(move(start), move(length), None if order is None else move(order))
    return Engine(xp, ragged.buckets_of(length)), replace(rows, ranges=ranges)
