"""Replace a run of rows by a few stand-ins, so that a long series costs no more per point.

A smooth f equals its interpolant through Chebyshev's nodes, so the sum of load · f(x) over the rows
is a sum over the nodes, each carrying the rows' loads times its Lagrange polynomial. For lowess, f
is a polynomial of degree 11 on either side of the target, and nothing is lost. For a Gaussian over
two bandwidths, the error is about 1e-11 of the run's weight.
"""

from dataclasses import dataclass

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, join, nonzero
from fastreg.core.precision import Precision
from fastreg.core.seams import Data, Products, State, Step

NODES = 16

_ANGLES = np.pi * (np.arange(NODES) + 0.5) / NODES
_TO_NODES = np.cos(np.outer(_ANGLES, np.arange(NODES))) * np.r_[1, [2] * (NODES - 1)] / NODES


@dataclass(frozen=True)
class Condense(Step):
    """Gives "nodes", rows of the same form as the table, whose x lie from "low" to "high"."""

    precision: Precision

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        table, present = data["table"], data.get("present")
        centre, radius = (part[..., None] for part in _extent(state))
        x = (table[..., :1] - centre) * (1.0 / nonzero(xp, radius))
        loads = _loads(xp, table)
        if present is not None:
            x, loads = xp.where(present, x, 0.0), xp.where(present, loads, 0.0)
        chebyshev = [xp.ones_like(x), x]
        while len(chebyshev) < NODES:
            chebyshev.append(2.0 * x * chebyshev[-1] - chebyshev[-2])
        return {"moments": Products(join(xp, chebyshev), loads)}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        moments, (centre, radius) = sums["moments"], _extent(state)
        x = join(xp, [centre + radius * float(node) for node in np.cos(_ANGLES)])
        to_nodes = beside(xp, _TO_NODES.astype(f"f{self.precision.work // 8}"), moments)
        return {"nodes": join(xp, [x[..., None], to_nodes @ moments])}


def with_weights(xp: Namespace, table: Array) -> Array:
    """The table in the form of its nodes, whose weights are never 1."""
    return join(xp, [table[..., :1], _loads(xp, table)])


def _loads(xp: Namespace, table: Array) -> Array:
    loads = table[..., 1:]
    return loads if loads.shape[-1] > 1 else join(xp, [loads, xp.ones_like(loads)])


def _extent(state: State) -> tuple[Array, Array]:
    low, high = state["low"][..., None], state["high"][..., None]
    return 0.5 * (low + high), 0.5 * (high - low)
