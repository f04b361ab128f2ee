"""For models that are least squares on altered data, and so run the steps of `ols`."""

import math
from collections import ChainMap
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, join
from fastreg.core.seams import Data, Products, Stage, State, Step, Wrapper
from fastreg.core.status import Status, has_estimates


@dataclass(frozen=True)
class Altered(Wrapper):
    """Another step, which sees other values of x and y. What is missing stays missing."""

    def alter(self, xp: Namespace, x: Array, y: Array, state: State) -> tuple[Array, Array]:
        """New values for rows (..., rows, width)."""
        raise NotImplementedError

    def row(self, xp: Namespace, data: Data, state: State) -> Mapping[str, Array | Products]:
        x, y = self.alter(xp, data["x"], data["y"], state)
        return self.step.row(xp, {**data, "x": x, "y": y}, self._anchored(xp, state))

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return self.step.finish(xp, sums, self._anchored(xp, state))

    def _anchored(self, xp: Namespace, state: State) -> State:
        if "anchor" not in state or state["anchor"].shape[-1] == 0:
            return state
        row = state["anchor"][..., None, :]
        anchor = join(xp, self.alter(xp, row[..., :-1], row[..., -1:], state))[..., 0, :]
        return ChainMap({"anchor": anchor}, state)  # type: ignore[arg-type]


@dataclass(frozen=True)
class Masked(Altered):
    """The columns not in state["selected"] are zero, which the solve takes as aliased."""

    def alter(self, xp: Namespace, x: Array, y: Array, state: State) -> tuple[Array, Array]:
        return xp.where(state["selected"][..., None, :] | xp.isnan(x), x, 0.0), y


def wrapped(stage: Stage, wrap: Callable[[Step], Step]) -> Stage:
    return stage._replace(steps=tuple(wrap(s) if s.reads_rows else s for s in stage.steps))


def withdrawn(
    xp: Namespace, status: Array, fields: State, failures: Mapping[Status, Array]
) -> dict[str, Array]:
    """The status and estimates of linear fits, after failures that the solve could not see."""
    for failure, holds in failures.items():
        status = xp.where(holds & has_estimates(status), int(failure), status)
    fitted = has_estimates(status)
    return {
        "status": status,
        **{n: xp.where(fitted[..., None], fields[n], math.nan) for n in ("coef", "stderr")},
        **{n: xp.where(fitted, fields[n], math.nan) for n in ("residual_norm", "explained_norm")},
    }
