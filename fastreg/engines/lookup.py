"""Apply a step to each row and to its fit, which the row looks up instead of holding a copy."""

import math
from dataclasses import dataclass

import numpy as np

from fastreg import engines
from fastreg.core.arrays import Namespace, join
from fastreg.core.precision import Precision
from fastreg.core.seams import Data, Plan, Ranges, Rows, Stage, State, Step


@dataclass(frozen=True)
class _LookedUp(Step):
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
    axes, ones = len(shape), (1,) * (len(shape) - 1)
    entries = tuple((name, a.shape[axes:], a.dtype == bool) for name, a in per_fit.items())
    flat = [a.reshape(*a.shape[:axes], math.prod(a.shape[axes:])) for a in per_fit.values()]
    table = join(np, flat)[..., None, :, :]
    ranges = Ranges(owner.reshape(*ones, len(owner)), np.ones((*ones, 1), np.int64))
    plan = Plan((Stage((_LookedUp(step, entries),)),), ("value",), Precision(result=bits))
    return engines.run(np, plan, Rows({"table": (table,)}, ranges, shape), per_row)["value"]
