"""Weighted least squares in a loop: the driver of every model that iterates over its rows.

A model's first step writes `begin(...)` and every other entry that its loop will write. Then
`Iteration.stage()` runs on the fits that are still active, so a slow fit delays no other.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, indicator, join
from fastreg.core.seams import Data, Products, Stage, State, Step
from fastreg.core.status import Status


class Working(NamedTuple):
    """A fit's rows as the least-squares problem for its next move. Each is (..., rows, width)."""

    columns: Array  # the design, or the Jacobian; zero on unused rows
    residual: Array | None  # likewise zero there; None if the terms hold the score instead
    weight: Array | None = None
    terms: Mapping[str, Array | Products] = {}  # further sums that the model needs


class Advance(NamedTuple):
    """What one pass has decided."""

    fields: State
    endings: Mapping[Status, Array]
    """Where the fit ends, and how: `OK` where it has converged. The first that holds counts."""


@dataclass(frozen=True)
class Iteration(Step):
    """One pass over the rows of each active fit.

    It keeps "iterations", the flag, and "ending": a `Status` as a floating number, which stays
    `NOT_CONVERGED` for a fit that reaches the limit.
    """

    limit: int = field(kw_only=True)
    flag: str = field(kw_only=True, default="active")

    def working(self, xp: Namespace, data: Data, state: State) -> Working:
        raise NotImplementedError

    def advance(self, xp: Namespace, sums: State, state: State) -> Advance:
        """`sums["gram"]` holds the weighted products of [columns, residual]."""
        raise NotImplementedError

    def stage(self, *before: Step) -> Stage:
        """The loop, with any steps that must run before each pass."""
        return Stage((*before, self), self.flag, self.limit)

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        columns, residual, weight, terms = self.working(xp, data, state)
        both = columns if residual is None else join(xp, [columns, residual])
        weighted = both if weight is None else both * weight
        return {"gram": Products(weighted, both, symmetric=True), **terms}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fields, endings = self.advance(xp, sums, state)
        iterations, ending = state["iterations"] + 1.0, state["ending"]
        active = iterations < float(self.limit)
        for status, holds in reversed(list(endings.items())):
            ending, active = xp.where(holds, float(status), ending), active & ~holds
        return {**fields, "iterations": iterations, "ending": ending, self.flag: active}


def begin(xp: Namespace, active: Array, like: Array, flag: str = "active") -> dict[str, Array]:
    """The driver's state, floating as `like` is. A fit that is not `active` has ended `OK`."""
    ending = indicator(xp, active, like) * float(Status.NOT_CONVERGED)
    return {"iterations": xp.zeros_like(ending), "ending": ending, flag: active}


def endings(state: State) -> dict[Status, Array]:
    """Where the loop has failed, and how, as `first_status` and `withdrawn` take it."""
    failures = Status.NONFINITE, Status.NOT_CONVERGED, Status.SEPARATED
    return {status: state["ending"] == float(status) for status in failures}
