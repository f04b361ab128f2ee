"""Which rows belong to which fit, and in what order: the options `by` and `time`."""

from typing import Any, NamedTuple

import numpy as np

from fastreg.core.seams import Ranges
from fastreg.inputs.frames import series
from fastreg.inputs.keys import Key, as_keys, find_groups, spread_over_rows


class Layout(NamedTuple):
    runs: Ranges | None = None  # end to end, each in time order; None for one run in input order
    by_label: np.ndarray | None = None  # the permutation of the runs that sorts `keys`
    keys: tuple[Key, ...] = ()
    time: Key | None = None
    untimed: np.ndarray | None = None  # rows whose time is missing, if any
    by_cluster: bool = False  # whether `ranges` keeps the rows of each cluster together
    cluster_order: np.ndarray | None = None  # (*batch, rows): stands in for the runs' own order

    def owners(self) -> np.ndarray | None:
        """Each row's position among the keys, if there are any."""
        if self.runs is None or self.by_label is None:
            return None
        return spread_over_rows(self.runs, np.argsort(self.by_label))

    def ranges(self, batch_axes: int) -> Ranges:
        """The runs in the order of their keys, on an axis before the batch's."""
        runs, by_label, order = self.runs, self.by_label, self.cluster_order
        assert runs is not None
        start, length = (
            (a if by_label is None else a[by_label]).reshape(-1, *[1] * batch_axes)
            for a in (runs.start, runs.length)
        )
        if order is None:
            return Ranges(start, length, runs.order)
        start = start + np.arange(0, order.size, order.shape[-1]).reshape(order.shape[:-1])
        return Ranges(start, length + np.zeros_like(start), order.ravel())


def find_layout(by: Any, time: Any, rows: int, *, ordered: bool) -> Layout:
    """Rows are put in time order only if it matters, that is if `ordered`."""
    layout = Layout()
    if by is not None:
        keys = as_keys(by)
        _check_length("by", keys[0], rows)
        runs, by_label, labels = find_groups(keys)
        layout = Layout(runs, by_label, tuple(labels))
    if time is None:
        return layout
    times = Key.of("time", time)
    _check_length("time", times, rows)
    if series.is_series(time) and times.values.dtype.kind == "O":  # integers with nulls, say
        times = Key(times.name, series.to_numpy(times.column))
    if times.values.dtype.kind not in "mMiuf":
        raise TypeError(
            f"time must hold dates or numbers, not {times.column.dtype}; parse it first"
        )
    untimed = times.is_null()
    layout = layout._replace(time=times, untimed=untimed if untimed.any() else None)
    return layout._replace(runs=_in_time_order(layout.runs, times.values)) if ordered else layout


def with_clusters_together(layout: Layout, labels: np.ndarray) -> Layout:
    """For labels (..., rows) that are numbers."""
    from fastreg.engines.cpu.grouping import gather_within

    if not labels.size or _is_ascending(layout.runs, labels):
        return layout._replace(by_cluster=True)
    runs = layout.runs or _single_run(labels.shape[-1])
    listed = labels if runs.order is None else labels.take(runs.order, axis=-1)
    order = gather_within(Key("cluster", listed.ravel()).codes().reshape(labels.shape), runs.start)
    order = order if runs.order is None else runs.order[order]
    return layout._replace(runs=runs, by_cluster=True, cluster_order=order)


def set_aside(runs: Ranges | None, rows: np.ndarray) -> Ranges:
    """Move the marked rows out of their runs, into a last one of their own."""
    runs = runs or _single_run(len(rows))
    order = np.arange(len(rows)) if runs.order is None else runs.order
    leaves = rows[order]
    length = np.append(
        runs.length - np.add.reduceat(leaves, runs.start, dtype=np.int64), leaves.sum()
    )
    length = length[length > 0]
    return Ranges(np.cumsum(length) - length, length, np.concat([order[~leaves], order[leaves]]))


def _in_time_order(runs: Ranges | None, times: np.ndarray) -> Ranges | None:
    return (
        runs if _is_ascending(runs, times) else _reordered(runs, np.argsort(times, kind="stable"))
    )


def _is_ascending(runs: Ranges | None, values: np.ndarray) -> bool:
    listed = values if runs is None or runs.order is None else values.take(runs.order, axis=-1)
    steps_back = ~(listed[..., 1:] >= listed[..., :-1])
    if runs is not None:
        steps_back[..., runs.start[1:] - 1] = False
    return not steps_back.any()


def _reordered(runs: Ranges | None, order: np.ndarray) -> Ranges:
    """The same runs, each with its rows as they come in `order`."""
    from fastreg.engines.cpu.grouping import group_rows

    if runs is None:
        return _single_run(len(order))._replace(order=order)
    within = group_rows(spread_over_rows(runs, np.arange(len(runs.start)))[order]).order
    return runs._replace(order=order if within is None else order[within])


def _single_run(rows: int) -> Ranges:
    return Ranges(np.zeros(1, np.int64), np.full(1, rows, np.int64))


def _check_length(argument: str, key: Key, rows: int) -> None:
    if len(key) != rows:
        raise ValueError(f"{argument} has {len(key):,} values, but the data have {rows:,} rows")
