"""Tables in which stand-ins for runs of rows follow the rows themselves."""

from fastreg.api.smoothing.series import Runs, Series
from fastreg.core.arrays import Array
from fastreg.models.smoothing.condensed import NODES, Condense, with_weights


def with_nodes(series: Series, table: Array, runs: Runs) -> Array:
    """The table, and after it `NODES` rows for each of these runs (series, count)."""
    xp, (start, length) = series.xp, runs
    ends = {"low": start, "high": start + length - 1}
    given = {
        name: xp.where(length > 0, series.pick(series.x, at), 0.0) for name, at in ends.items()
    }
    step = Condense(series.run.precision)
    nodes = series.run.on_runs(step, ("nodes",), table, runs, given)["nodes"]
    nodes = xp.reshape(nodes, (nodes.shape[0], nodes.shape[1] * NODES, nodes.shape[-1]))
    return xp.concat([with_weights(xp, table), nodes], axis=1)
