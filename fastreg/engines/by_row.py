"""Results per row instead of per fit, on any engine.

Rows and fits trade places. Each row becomes a task whose state is its data and its fit's values.
A grouped row instead has one "row", its fit's entry in a table, so that those need no copies.
"""

import math
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from fastreg import engines
from fastreg.core.arrays import Array, Namespace, join
from fastreg.core.precision import Precision
from fastreg.core.seams import Data, Plan, Ranges, Rows, Stage, State, Step


@dataclass(frozen=True)
class _Traded(Step):
    step: Step
    blocks: tuple[tuple[str, int], ...]  # how many each column has
    entries: tuple[tuple[str, int, int], ...]  # of the fits: where each begins and ends in a table

    def terms(self, xp: Namespace, fit: State, state: State) -> Any:
        dtype = next(iter(fit.values())).dtype
        own = {
            name: join(xp, [xp.astype(state[f"{i}.{name}"], dtype) for i in range(count)])
            for name, count in self.blocks
        }
        return self.step.row(xp, {name: value[..., None, :] for name, value in own.items()}, fit)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        terms = self.terms(xp, {name: state[name] for name, _, _ in self.entries}, state)
        return self.step.finish(xp, {name: term[..., 0, :] for name, term in terms.items()}, {})


@dataclass(frozen=True)
class _LookedUp(_Traded):
    def row(self, xp: Namespace, data: Data, state: State) -> Any:
        fit = {name: data["table"][..., 0, begin:end] for name, begin, end in self.entries}
        return self.terms(xp, fit, state)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return self.step.finish(xp, sums, {})


def run_by_row(
    xp: Namespace, plan: Plan, rows: Rows, fits: State, owner: np.ndarray | None, **options: Any
) -> dict[str, Array]:
    """The plan's results (*batch, rows, *its own shape), as if each row were all of its fit.

    `Step.row` sees `fits` as its state, and `Step.finish` sees none. Their entries are floating and
    (*batch, fits, width), where row i belongs to fit `owner[i]`, or else to the only one.
    """
    blocks = tuple((name, len(parts)) for name, parts in rows.columns.items())
    ends = list(accumulate(value.shape[-1] for value in fits.values()))
    entries = tuple(zip(fits, [0, *ends], ends, strict=False))
    traded = _Traded if owner is None else _LookedUp
    stages = tuple(
        stage._replace(steps=tuple(traded(step, blocks, entries) for step in stage.steps))
        for stage in plan.stages
    )
    given = {f"{i}.{name}": b for name, parts in rows.columns.items() for i, b in enumerate(parts)}
    shape = (*rows.batch_shape, rows.length)
    if owner is None:
        tasks, given = Rows(spread_over=shape), {**given, **fits}
    else:
        tasks = _table_rows(xp, list(fits.values()), owner, shape)
    return engines.run(xp, plan._replace(stages=stages), tasks, given, **options)


@dataclass(frozen=True)
class _FromTable(Step):
    """Each task's only "row" is its fit's entry in a table, which so is also the sum."""

    step: Step
    entries: tuple[tuple[str, tuple[int, ...], bool], ...]  # own shape, and whether Boolean

    def row(self, xp: Namespace, data: Data, state: State) -> State:
        return {"table": data["table"]}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        table, fit, end = sums["table"], {}, 0
        for name, shape, is_flag in self.entries:
            begin, end = end, end + math.prod(shape)
            value = xp.reshape(table[..., begin:end], (*table.shape[:-1], *shape))
            fit[name] = value > 0.0 if is_flag else value
        return self.step.finish(xp, {}, {**state, **fit})


def apply_by_owner(
    step: Step, per_row: State, per_fit: State, owner: np.ndarray, shape: tuple[int, ...], bits: int
) -> np.ndarray:
    """As `engines.apply` on NumPy, where place i of the last axis takes `per_fit` at `owner[i]`."""
    axes = len(shape)
    entries = tuple((name, a.shape[axes:], a.dtype == bool) for name, a in per_fit.items())
    flat = [a.reshape(*a.shape[:axes], math.prod(a.shape[axes:])) for a in per_fit.values()]
    plan = Plan((Stage((_FromTable(step, entries),)),), ("value",), Precision(result=bits))
    return engines.run(np, plan, _table_rows(np, flat, owner, shape), per_row)["value"]


def _table_rows(
    xp: Namespace, entries: list[Array], owner: np.ndarray, shape: tuple[int, ...]
) -> Rows:
    """For each task, one row: its owner's `entries`, side by side."""
    ones = (1,) * (len(shape) - 1)
    ranges = Ranges(owner.reshape(*ones, len(owner)), np.ones((*ones, 1), np.int64))
    return Rows({"table": (join(xp, entries)[..., None, :, :],)}, ranges, shape)
