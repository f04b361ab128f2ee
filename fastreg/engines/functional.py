"""Run a plan on the whole batch at once, with no mutation: for any array library, traced too."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from fastreg.core.arrays import Array, Namespace, device_of, float_type, join, with_floats_as
from fastreg.core.seams import SHARED, Plan, Ranges, Rows, Stage, State, Step
from fastreg.engines import arrays, ragged


@dataclass(frozen=True)
class Engine:
    """Runs eagerly. A tracing library overrides the control flow."""

    xp: Namespace
    bits: int  # of the arithmetic
    buckets: tuple[ragged.Bucket, ...] = ()  # of the rows' ranges, which are arrays of `xp`

    def repeat(self, update: Callable[[State], State], state: State, flag: str, most: int) -> State:
        """Update the state while any fit has the flag set, at most so many times."""
        for _ in range(most):
            if not self.xp.any(state[flag]):
                break
            state = update(state)
        return state

    def in_parts(
        self, add: Callable[[Array], ragged.Halves], fits: Array, rows: int
    ) -> ragged.Halves:
        return add(fits)

    def run(self, plan: Plan, rows: Rows, given: State) -> dict[str, Array]:
        """The plan's results, each (*batch, *its own shape)."""
        state = with_floats_as(self.xp, given, self.bits)
        if plan.shared is not None:
            shared = self.run(plan.shared.unrounded(), rows.without_response(), {})
            state |= shared | {SHARED + name: value for name, value in shared.items()}
        with np.errstate(all="ignore"):
            state |= self.run_stages(plan.stages, plan.width, rows, state)
            results = {name: state[name] for name in plan.results}
            return with_floats_as(self.xp, results, plan.precision.result)

    def run_stages(self, stages: tuple[Stage, ...], width: int, rows: Rows, state: State) -> State:
        """The final state of every fit, less what is `SHARED`."""
        for stage in stages:
            if stage.where is None:
                state = self._run_steps(stage, rows, state)
            else:
                update = partial(self._run_where, stage, rows, state)
                before = self._per_fit(rows, state)
                state = {**state, **self.repeat(update, before, stage.where, stage.repeat)}
        return self._per_fit(rows, state)

    def sweep(self, step: Step, rows: Rows, state: State) -> State:
        """What one step writes."""
        xp, dtype = self.xp, float_type(self.xp, self.bits)
        if rows.ranges is None:
            data = {
                name: join(xp, [xp.astype(block, dtype, copy=False) for block in blocks])
                for name, blocks in rows.columns.items()
            }
            sums = arrays.add_rows(xp, step, lambda: [data], state)
        else:
            sums = ragged.add_rows(xp, step, rows, state, dtype, self.buckets, self.in_parts)
        return arrays.finish(xp, step, sums, state)

    def _run_steps(self, stage: Stage, rows: Rows, state: State) -> State:
        for step in stage.steps:
            state = {**state, **self.sweep(step, rows, state)}
        return state

    def _run_where(self, stage: Stage, rows: Rows, state: State, before: State) -> State:
        """Run a stage on every fit, and keep what it gives for the chosen ones."""
        assert stage.where is not None
        chosen, after = before[stage.where], self._run_steps(stage, rows, {**state, **before})
        return {
            name: self.xp.where(chosen[(..., *[None] * (old.ndim - chosen.ndim))], after[name], old)
            for name, old in before.items()
        }

    def _per_fit(self, rows: Rows, state: State) -> State:
        shape = rows.batch_shape
        return {
            name: self.xp.broadcast_to(value, (*shape, *value.shape[len(shape) :]))
            for name, value in state.items()
            if not name.startswith(SHARED)
        }


def run(xp: Namespace, plan: Plan, rows: Rows, given: State) -> dict[str, Array]:
    """The plan's results, each (*batch, *its own shape)."""
    engine, rows = prepare(xp, plan, rows)
    return engine.run(plan, rows, given)


def prepare(xp: Namespace, plan: Plan, rows: Rows) -> tuple[Engine, Rows]:
    """An eager engine, and the rows with any ranges moved to their device."""
    if rows.ranges is None:
        return Engine(xp, plan.precision.work), rows
    start, length, order = ragged.aligned(rows)
    move = partial(xp.asarray, device=device_of(rows.blocks[0]), copy=True)
    ranges = Ranges(move(start), move(length), None if order is None else move(order))
    return Engine(xp, plan.precision.work, ragged.buckets_of(length)), replace(rows, ranges=ranges)
