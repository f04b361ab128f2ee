"""Corrections for multiple tests."""

from typing import Any, Literal

import numpy as np

from fastreg.core.checks import as_count, check_choice
from fastreg.inputs.libraries import host_numbers


def adjust_pvalues(
    p: Any,
    method: Literal["bh", "holm", "bonferroni"] = "bh",
    *,
    axis: int | None = None,
    n_tests: int | None = None,
) -> np.ndarray:
    """P-values adjusted within each family of tests. NaN stays NaN, and is not counted.

    Args:
        p: The p-values.
        method: "bh" (Benjamini and Hochberg) controls the false discovery rate; "holm" and
            "bonferroni" control the family-wise error rate.
        axis: The axis along which a family lies. Required above one dimension.
        n_tests: The size of each family, if `p` holds only its smallest values.

    >>> adjust_pvalues([0.01, 0.04, float("nan")], "holm")
    array([0.02, 0.04,  nan])
    """
    check_choice("method", method, ("bh", "holm", "bonferroni"))
    values = host_numbers("p", p).astype(np.float64)
    if axis is None and values.ndim > 1:
        raise ValueError(
            f"p has shape {values.shape}, so pass axis= to say where a family of tests lies: "
            "axis=0 for each coefficient across fits, or p.ravel() for a single family"
        )
    if np.any((values < 0) | (values > 1)):
        raise ValueError("p must hold probabilities, between 0 and 1")
    families = np.swapaxes(np.atleast_1d(values), axis or 0, -1)
    count: Any = np.count_nonzero(~np.isnan(families), axis=-1, keepdims=True)
    if n_tests is not None:
        count = as_count("n_tests", n_tests, least=int(np.max(count, initial=0)))

    adjusted = families * count if method == "bonferroni" else _stepwise(families, count, method)
    return np.swapaxes(np.minimum(adjusted, 1.0), axis or 0, -1).reshape(values.shape)


def _stepwise(families: np.ndarray, count: Any, method: str) -> np.ndarray:
    order = np.argsort(families, axis=-1)  # NaN last
    ranked, rank = np.take_along_axis(families, order, axis=-1), np.arange(families.shape[-1])
    if method == "holm":
        ranked = np.maximum.accumulate(ranked * (count - rank), axis=-1)
    else:
        ranked = np.fmin.accumulate((ranked * count / (rank + 1))[..., ::-1], axis=-1)[..., ::-1]
    adjusted = np.empty_like(ranked)
    np.put_along_axis(adjusted, order, ranked, axis=-1)
    return adjusted
