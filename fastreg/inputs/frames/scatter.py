"""Find the groups whose rows lie in several partitions of a Dask data frame."""

from __future__ import annotations

from functools import partial
from typing import Any

import dask.dataframe as dd
import numpy as np
import pandas as pd

from fastreg.inputs.frames import series

NUMBER, BUCKET = "fastreg.number", "fastreg.bucket"
"""Columns that we add: a row's place in the input, and its key's hash."""

_PARTITION_BITS = 40


def tally(part: pd.DataFrame) -> pd.DataFrame:
    """For each bucket of marked rows, how many "rows" it has, and in how many "parts"."""
    rows = part[BUCKET].value_counts(sort=False)
    return pd.DataFrame({"rows": rows, "parts": 1})


def add_tallies(*tallies: pd.DataFrame) -> pd.DataFrame:
    return pd.concat(tallies).groupby(level=0, sort=False).sum()


def few_scattered(total: pd.DataFrame, partitions: int) -> np.ndarray | None:
    """The buckets that lie in several partitions, unless they would overfill an average one."""
    scattered = total["rows"][total["parts"] > 1]
    is_few = scattered.sum() * partitions <= total["rows"].sum()
    return scattered.index.to_numpy() if is_few else None


def marked(table: dd.DataFrame, keys: list[Any]) -> dd.DataFrame:
    """With each row's `NUMBER` and `BUCKET`."""
    mark = partial(_marked, keys)
    return table.map_partitions(mark, meta=mark(table._meta))


def _marked(keys: list[Any], part: pd.DataFrame, partition_info: Any = None) -> pd.DataFrame:
    first = partition_info["number"] << _PARTITION_BITS if partition_info else 0
    hashes = [_hashed(part[key]) * np.uint64(2 * j + 1) for j, key in enumerate(keys)]
    return part.assign(**{NUMBER: first + np.arange(len(part)), BUCKET: np.sum(hashes, axis=0)})


def _hashed(key: pd.Series) -> np.ndarray:
    """Equal for equal labels, whatever their type in this partition or their sign of zero."""
    codes, distinct = pd.factorize(key)
    labels = series.to_numpy(series.as_series(pd.Series(np.asarray(distinct))))
    if (kind := labels.dtype.kind) in "mM":
        labels = labels.astype(f"{kind}8[us]")
    else:
        labels = labels.astype(float) + 0.0 if kind in "biuf" else labels.astype(object)
    return np.append(pd.util.hash_array(labels), np.uint64(0))[codes]  # a null's code is -1
