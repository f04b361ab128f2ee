"""Stacked arrays and shared designs."""

import math
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import is_array_api_obj

from fastreg.core.arrays import Array, is_traced
from fastreg.core.precision import Precision
from fastreg.core.seams import Rows
from fastreg.inputs.libraries import Library, library_of, split_mask
from fastreg.inputs.options import Options


class Problem(NamedTuple):
    """Checked input, ready for any model."""

    library: Library
    rows: Rows
    precision: Precision

    @property
    def shares_design(self) -> bool:
        """Whether each design serves enough responses to be worth factorising apart."""
        fits = math.prod(self.rows.batch_shape)
        return fits >= 8 and fits >= 8 * math.prod(self.rows.without_response().batch_shape)


def from_arrays(X: Any, y: Any, options: Options, *, one_predictor: bool = False) -> Problem:
    """`X` is (..., n, k) or (n,); with `one_predictor` it is called `x`, and is (..., n)."""
    x_name = "x" if one_predictor else "X"
    given = {x_name: X, "y": y, "weights": options.weights, "cluster": options.cluster}
    library = library_of(given)
    if options.cluster is not None:
        given["cluster"] = _cluster_codes(options.cluster, library)
    if y is None or (X is None and one_predictor):
        raise TypeError(f"{'y' if y is None else 'x'} must be an array, not None")
    arrays = {name: library.numbers(name, a) for name, a in given.items() if a is not None}
    for name, array in arrays.items():
        if array.ndim == 0:
            raise ValueError(f"{name} must have a value for each row, but is a scalar")

    y = arrays["y"]
    blocks = {name: array[..., None] for name, array in arrays.items() if name != "X"}
    if X is None:
        blocks["x"] = library.xp.zeros((y.shape[-1], 0), dtype=y.dtype, device=library.device)
    elif not one_predictor:
        blocks["x"] = arrays["X"][:, None] if arrays["X"].ndim == 1 else arrays["X"]
    if any(block.shape[-2] != y.shape[-1] for block in blocks.values()):
        raise ValueError(_row_mismatch({name: tuple(a.shape) for name, a in arrays.items()}))

    axes = max(block.ndim for block in blocks.values())
    columns = {}
    for name in sorted(blocks):
        block = blocks[name]
        values, mask = split_mask(
            block if block.ndim == axes else block[(*[None] * (axes - block.ndim), ...)]
        )
        columns[name] = (values,)
        if mask is not None:
            columns[name + ".mask"] = (mask,)
    rows = Rows(columns)
    try:
        rows.batch_shape  # noqa: B018
    except ValueError:
        shapes = ", ".join(f"{name} {tuple(a.shape)}" for name, a in arrays.items())
        raise ValueError(
            f"the leading axes of {shapes} do not broadcast; they must match, or be 1 or absent "
            "where fits share an array"
        ) from None

    data_bits = library.float_bits(blocks["x"])
    precision = Precision(data_bits, max(data_bits, library.float_bits(y)), library.widest_float)
    return Problem(library, rows, precision)


def refuse_bad_values(problem: Problem, options: Options) -> None:
    """Raise for negative weights, and for missing values if asked to.

    Both spoil their fit, so the caller need only look once some fit is `NONFINITE`.
    """
    xp, columns = problem.library.xp, problem.rows.columns
    for name, blocks in columns.items():
        for block in blocks:
            if is_traced(block):
                continue
            if name == "weights" and xp.isdtype(block.dtype, "numeric"):
                negative = block < 0
                if "weights.mask" in columns:
                    negative &= ~columns["weights.mask"][0]
                if xp.any(negative):
                    raise ValueError("weights must not be negative; give a row weight 0 to drop it")
            if options.nan_policy == "raise" and xp.any(
                block if name.endswith(".mask") else block != block
            ):
                raise ValueError(
                    f"{name.removesuffix('.mask')} has missing values and nan_policy is 'raise'; "
                    "pass nan_policy='omit' to drop those rows"
                )


def _cluster_codes(labels: Any, library: Library) -> Array:
    """Small numbers that are equal where the labels are, and NaN where those are missing."""
    if is_array_api_obj(labels) and not isinstance(labels, np.ndarray):
        xp, missing = library.xp, labels != labels
        if labels.dtype == xp.bool:
            return labels
        flat = xp.reshape(labels, (-1,))
        codes = xp.reshape(xp.searchsorted(xp.sort(flat), flat), labels.shape)
        dtype = xp.float64 if library.widest_float == 64 else xp.float32
        return xp.where(missing, math.nan, xp.astype(codes, dtype))

    labels, mask = split_mask(np.asanyarray(labels))
    missing = np.asarray(labels != labels) | (False if mask is None else mask)
    if labels.dtype.kind == "O":
        missing, labels = missing | np.equal(labels, np.array(None)), labels.astype(str)
    return np.where(
        missing, np.nan, np.unique(labels, return_inverse=True)[1].reshape(labels.shape)
    )


def _row_mismatch(shapes: dict[str, tuple[int, ...]]) -> str:
    y = shapes["y"]
    for name, shape in shapes.items():
        if name != "X" and shape[-1] != y[-1]:
            problem = (
                f"{name} has shape {shape} and y has {y}; both need their rows on the last axis"
            )
            return problem + (": pass y.T" if len(y) == 2 and y[0] == shape[-1] else "")
    X = shapes["X"]
    rows = X[-2:][0]
    hints = []
    if len(y) > 1 and y[-2] == rows:
        hints.append(
            "y[..., 0]"
            if y[-1] == 1
            else "y.T for one fit per column of y"
            if len(y) == 2
            else "y.mT"
        )
    if len(X) > 1 and X[-1] == y[-1]:
        hints.append("X[..., None] for one predictor per fit" if len(X) == len(y) else "X.mT")
    return (
        f"X has shape {X}, so {rows} rows, but y has shape {y}, so {y[-1]}; "
        "X must be (..., n, k) and y (..., n)" + (f": pass {', or '.join(hints)}" if hints else "")
    )
