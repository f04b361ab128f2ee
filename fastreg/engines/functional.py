"""Run a plan on the whole batch at once, with no mutation: for any array library, traced too."""

from collections.abc import Callable
from functools import partial

import numpy as np

from fastreg.core.arrays import Array, Namespace, join
from fastreg.core.seams import SHARED, Data, Plan, Rows, Stage, State
from fastreg.engines import arrays

Branch = Callable[[Array, Callable[[], State], Callable[[], State]], State]
"""Given a scalar condition, calls one of two functions."""


def _eager_branch(condition: Array, yes: Callable[[], State], no: Callable[[], State]) -> State:
    return yes() if bool(condition) else no()


def run(
    xp: Namespace, plan: Plan, rows: Rows, given: State, branch: Branch = _eager_branch
) -> dict[str, Array]:
    """The plan's results, each (*batch, *its own shape)."""
    work, result = (
        xp.float64 if bits == 64 else xp.float32
        for bits in (plan.precision.work, plan.precision.result)
    )
    shape, state = rows.batch_shape, dict(given)
    if plan.shared is not None:
        shared = run(xp, plan.shared.unrounded(), rows.without_response(), {}, branch)
        state |= shared | {SHARED + name: value for name, value in shared.items()}

    def cast(value: Array, dtype: Array) -> Array:
        is_floating = xp.isdtype(value.dtype, "real floating")
        return xp.astype(value, dtype, copy=False) if is_floating else value

    def spread(value: Array) -> Array:
        return xp.broadcast_to(value, (*shape, *value.shape[len(shape) :]))

    data = {
        name: join(xp, [xp.astype(block, work, copy=False) for block in blocks])
        for name, blocks in rows.columns.items()
    }
    state = {name: cast(value, work) for name, value in state.items()}
    with np.errstate(all="ignore"):
        for stage in plan.stages:
            if stage.where is None:
                state = _run_steps(xp, stage, data, state)
            else:
                before = {name: spread(value) for name, value in state.items()}
                update = partial(_run_where, xp, stage, data, state, before)
                state = dict(branch(xp.any(state[stage.where]), update, partial(dict, before)))
        return {name: spread(cast(state[name], result)) for name in plan.results}


def _run_steps(xp: Namespace, stage: Stage, data: Data, state: State) -> dict[str, Array]:
    state = dict(state)
    for step in stage.steps:
        state |= arrays.sweep(xp, step, lambda: [data], state)
    return state


def _run_where(xp: Namespace, stage: Stage, data: Data, state: State, before: State) -> State:
    """Run a stage on every fit, and keep what it gives for the chosen ones."""
    assert stage.where is not None
    chosen, after = before[stage.where], _run_steps(xp, stage, data, state)
    return {
        name: xp.where(chosen[(..., *[None] * (old.ndim - chosen.ndim))], after[name], old)
        for name, old in before.items()
    }
