"""Where models, layouts and engines meet.

A model hands an engine a `Plan` of pure `Step`s, and a layout hands it `Rows`. Neither knows how
the engine runs them, and no engine knows a model.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import ClassVar, Literal, NamedTuple

import numpy as np

from fastreg.core.arrays import Array, Namespace
from fastreg.core.derivative import Derivative
from fastreg.core.precision import Precision

type Data = Mapping[str, Array]
"""Rows by column name, each (..., rows, width). Any Boolean "present" is False on padding."""

type State = Mapping[str, Array]
"""Values per fit, by name, each (..., *its own shape)."""


class Products(NamedTuple):
    """Asks for `left.mT @ right`: the sum over rows of their outer products."""

    left: Array
    right: Array
    symmetric: bool = False


class Step:
    """One pass over each fit's rows. Subclasses are frozen dataclasses: kernels are cached by them.

    The methods are pure array-API code that never branches on values, because they run on symbols
    as well as on arrays.
    """

    whole_fit: ClassVar[bool | Literal["in order"]] = False
    """Whether `row` combines rows, and so needs all of a fit's rows at once: as arrays, or just
    `IN_ORDER` (see core/recurrence.py)."""

    slides: ClassVar[bool] = False
    """Whether windows that overlap may share its sums, so that their length costs nothing.

    They then share an anchor, which is a row of each, and all see the state of one of them, though
    only where what was given is equal. So the step must not write what it reads, and a row that
    cannot anchor must add nothing. All such steps of a plan select the same rows.
    """

    @property
    def reads_rows(self) -> bool:
        return type(self).row is not Step.row or type(self).anchor is not Step.anchor

    def anchor(self, xp: Namespace, data: Data) -> tuple[Array, Array] | None:
        """Values per row, and a mask. The first row selected, or zeros, becomes state["anchor"]."""
        return None

    def row(self, xp: Namespace, data: Data, state: State) -> Mapping[str, Array | Products]:
        """Terms (..., rows, width) to be summed over rows: all ordinary, or all wide.

        One may instead be a `Median` of core/median.py.
        """
        return {}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        """The entries of the state that this step adds or replaces."""
        raise NotImplementedError


@dataclass(frozen=True)
class Wrapper(Step):
    """Another step, but for what a subclass overrides. It asks the same of an engine."""

    step: Step

    def __post_init__(self) -> None:
        vars(self).update(whole_fit=self.step.whole_fit, slides=self.step.slides)

    @property
    def reads_rows(self) -> bool:
        return self.step.reads_rows

    def anchor(self, xp: Namespace, data: Data) -> tuple[Array, Array] | None:
        return self.step.anchor(xp, data)

    def row(self, xp: Namespace, data: Data, state: State) -> Mapping[str, Array | Products]:
        return self.step.row(xp, data, state)

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return self.step.finish(xp, sums, state)


class Stage(NamedTuple):
    """Steps to run in order: on every fit, or on those whose state[where] is true."""

    steps: tuple[Step, ...]
    where: str | None = None
    repeat: int = 1
    """The most times that it runs: its steps may rewrite state[where], to drop fits as they go."""


SHARED = "shared."


class Plan(NamedTuple):
    """All that a model hands an engine."""

    stages: tuple[Stage, ...]
    results: tuple[str, ...]
    """The entries of the final state to return. Floating ones take the result's precision."""
    precision: Precision = Precision()
    width: int = 1
    """About how many columns the steps take moments of. Engines size their chunks by it."""
    shared: Plan | None = None
    """Run first, once per design, without column "y". Its results enter the state under the
    prefix `SHARED`, and stand in for this plan's results wherever no step writes those."""
    derivative: Derivative | None = None
    sliding: tuple[Stage, ...] = ()
    """Stages with the same results, whose steps slide. Engines may run them instead on windows."""
    runs: int = 1
    """About how many batches of this size one call gives it: they repay compiling together."""

    def unrounded(self) -> Plan:
        """The same plan, with its results left in the working precision."""
        return self._replace(precision=replace(self.precision, result=self.precision.work))


class Ranges(NamedTuple):
    """The run of rows that each fit uses, as host integers or those of JAX. Runs may overlap."""

    start: np.ndarray  # broadcasts against the batch
    length: np.ndarray
    order: np.ndarray | None = None  # if given, the runs index this, and it indexes the rows
    windows: bool = False
    """Whether the last batch axis has a fit for each row, and neither end of their runs moves back
    when the rows are taken in order."""


@dataclass(frozen=True)
class Rows:
    """All that a layout hands an engine.

    Each column is a tuple of blocks (..., rows, width) that lie side by side. They keep their own
    types and strides, and have the same number of batch axes, which broadcast.
    """

    columns: Mapping[str, tuple[Array, ...]] = field(default_factory=dict)
    ranges: Ranges | None = None
    spread_over: tuple[int, ...] = ()  # a batch shape to broadcast with, when state varies too

    @cached_property
    def blocks(self) -> list[Array]:
        return [block for blocks in self.columns.values() for block in blocks]

    @cached_property
    def batch_shape(self) -> tuple[int, ...]:
        shapes = {tuple(block.shape[:-2]) for block in self.blocks}
        if self.spread_over:
            shapes.add(self.spread_over)
        if self.ranges is not None:
            shapes.add(self.ranges.start.shape)
        return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes(*shapes)

    @cached_property
    def widths(self) -> dict[str, int]:
        return {name: sum(b.shape[-1] for b in blocks) for name, blocks in self.columns.items()}

    @property
    def length(self) -> int:
        return self.blocks[0].shape[-2] if self.blocks else 0

    def without_response(self) -> Rows:
        kept = {name: b for name, b in self.columns.items() if name not in ("y", "y.mask")}
        return Rows(kept, self.ranges)
