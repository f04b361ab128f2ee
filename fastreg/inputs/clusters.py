"""The option `cluster`."""

import math
from typing import Any

import numpy as np

from fastreg.core.arrays import Array, float_type, is_cpu, is_traced, to_host
from fastreg.core.seams import Rows
from fastreg.inputs.frames import series
from fastreg.inputs.keys import Key, number_rows
from fastreg.inputs.libraries import NUMPY, Library, is_on_host


def cluster_codes(labels: Any, library: Library) -> Array:
    """Numbers that the arithmetic can tell apart where the labels differ, and NaN for a null."""
    if not is_on_host(labels):
        return _ranks(labels, library)
    shape: tuple[int, ...] = (-1,)
    if series.is_series(labels):
        labels = Key.of("cluster", labels).column  # an array, if they are plain integers
    if not series.is_series(labels) and not isinstance(labels, str):
        is_text = isinstance(labels, list | tuple) and np.asarray(labels).dtype.kind == "U"
        labels = np.array(labels, dtype=object) if is_text else np.asanyarray(labels)
        if library.widest_float == 64 and _fits_float64(labels):
            return labels
        shape, labels = labels.shape, labels.ravel()
    codes, (distinct,) = number_rows([Key.of("cluster", labels)])
    return np.where(distinct.is_null()[codes], np.nan, codes).reshape(shape)


def labels_on_host(labels: Any, rows: Rows) -> np.ndarray | None:
    """The codes (..., rows) of any labels, unless they are traced or would have to leave a GPU."""
    if labels is None or is_traced(labels):
        return None
    if isinstance(codes := rows.columns["cluster"][0], np.ndarray):
        return codes[..., 0]
    if is_on_host(labels):
        return np.asarray(cluster_codes(labels, NUMPY))
    return to_host(labels) if is_cpu(labels.device) else None


def sorted_by_cluster(library: Library, rows: Rows, labels: Array) -> Rows:
    """A copy with each cluster's rows together, for labels that the host cannot read."""
    xp, codes = library.xp, rows.columns["cluster"][0]
    labels = xp.reshape(labels, codes.shape)
    order = xp.argsort(labels, axis=-2)

    def in_order(block: Array) -> Array:
        if math.prod(order.shape) == order.shape[-2]:
            return xp.take(block, xp.reshape(order, (-1,)), axis=-2)
        return xp.take_along_axis(*xp.broadcast_arrays(block, order), axis=-2)

    columns = {name: tuple(map(in_order, blocks)) for name, blocks in rows.columns.items()}
    if xp.isdtype(labels.dtype, "integral"):  # numbering their runs spares the sort of `_ranks`
        labels = in_order(labels)
        changes = labels != xp.concat([labels[..., :1, :], labels[..., :-1, :]], axis=-2)
        columns["cluster"] = (xp.cumulative_sum(xp.astype(changes, codes.dtype), axis=-2),)
    return Rows(columns)


def _fits_float64(labels: np.ndarray) -> bool:
    if labels.dtype.kind in "iu" and labels.size:
        return bool(
            int(np.asarray(labels).min()) > -(2**53) and int(np.asarray(labels).max()) < 2**53
        )
    return labels.dtype.kind in "bf"


def _ranks(labels: Array, library: Library) -> Array:
    xp = library.xp
    if not xp.isdtype(labels.dtype, "integral"):
        return labels
    flat = xp.reshape(labels, (-1,))
    ranks = xp.reshape(xp.searchsorted(xp.sort(flat), flat), labels.shape)
    return xp.astype(ranks, float_type(xp, library.widest_float))
