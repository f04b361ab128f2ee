"""A response of two labels, of which the later in their order counts as one."""

from typing import Any

import numpy as np

from fastreg.inputs.frames import series
from fastreg.inputs.libraries import is_on_host


def holds_labels(y: Any) -> bool:
    if series.is_series(y):
        return not series.is_number(series.as_series(y))
    if y is None or isinstance(y, str) or series.is_frame(y) or not is_on_host(y):
        return False
    values = np.asarray(y)
    is_objects = values.dtype.kind == "O"
    return values.dtype.kind in "UT" or (is_objects and any(type(v) is str for v in values.flat))


def two_levels(name: str, y: Any) -> tuple[Any, ...]:
    """The two labels that occur."""
    distinct = _numbered(name, y)[1]
    if len(distinct) != 2:
        listed = ", ".join(map(repr, distinct[:6])) + ", ..." * (len(distinct) > 6)
        raise ValueError(
            f"the response {name} must have two labels, not {len(distinct)} ({listed}); "
            "compare it with the one that counts as a success"
        )
    return distinct


def as_successes(name: str, y: Any, levels: tuple[Any, ...]) -> np.ndarray:
    """Zero for the first level, one for the second, and NaN for anything else."""
    codes, distinct = _numbered(name, y)
    values = [levels.index(label) if label in levels else np.nan for label in distinct]
    return np.array([*values, np.nan])[codes].reshape(np.shape(y))


def _numbered(name: str, y: Any) -> tuple[np.ndarray, tuple[Any, ...]]:
    """Each entry's position among the distinct labels. A null comes after them all."""
    from fastreg.inputs.keys import Key, number_rows

    if isinstance(y, list | tuple):  # NumPy would spell a NaN among text as "nan"
        y = np.array(y, object)
    flat = y if series.is_series(y) else np.ravel(y)
    codes, (distinct,) = number_rows([Key.of(name, flat)])
    return codes, tuple(distinct.values[~distinct.is_null()].tolist())
