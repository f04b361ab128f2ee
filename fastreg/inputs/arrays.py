"""Check the shapes of a call's arrays, and line them up as `Rows`."""

from typing import Any

from fastreg.core.arrays import Array, with_axes
from fastreg.core.precision import Precision
from fastreg.core.seams import Rows
from fastreg.inputs.clusters import cluster_codes
from fastreg.inputs.libraries import Library, library_of, split_mask, stored_bits
from fastreg.inputs.options import Options
from fastreg.inputs.terms import Predictors


def line_up(
    X: Any, y: Any, options: Options, *, one_predictor: bool = False
) -> tuple[Library, Rows, Precision]:
    """`X` is (..., n, k), (n,) or `Predictors`; with `one_predictor` it is `x`, and (..., n)."""
    from_frame = isinstance(X, Predictors)
    x_name = "x" if one_predictor and not from_frame else "X"
    if y is None or (X is None and one_predictor):
        raise TypeError(f"{'y' if y is None else 'x'} must be an array, not None")
    given = {x_name: X.blocks[0] if from_frame else X, "y": y, "weights": options.weights}
    given["offset"] = options.offset
    library = library_of(given | {"cluster": options.cluster})
    if options.cluster is not None:
        given["cluster"] = cluster_codes(options.cluster, library)
    arrays = {name: library.numbers(name, a) for name, a in given.items() if a is not None}
    for name, array in arrays.items():
        if array.ndim == 0:
            raise ValueError(f"{name} must have a value for each row, but is a scalar")

    y = arrays["y"]
    blocks = {name: (array[..., None],) for name, array in arrays.items() if name != "X"}
    if from_frame:
        blocks["x"] = tuple(library.numbers("X", block) for block in X.blocks)
        if X.missing is not None:
            blocks["x.mask"] = (library.numbers("X", X.missing[:, None]),)
    elif X is None:
        blocks["x"] = (library.xp.zeros((y.shape[-1], 0), dtype=y.dtype, device=library.device),)
    elif not one_predictor:
        blocks["x"] = (arrays["X"][:, None] if arrays["X"].ndim == 1 else arrays["X"],)
    if any(parts[0].shape[-2] != y.shape[-1] for parts in blocks.values()):
        raise ValueError(_row_mismatch({name: tuple(a.shape) for name, a in arrays.items()}))

    rows = Rows(_with_common_axes(blocks))
    try:
        rows.batch_shape  # noqa: B018
    except ValueError:
        shapes = ", ".join(f"{name} {tuple(a.shape)}" for name, a in arrays.items())
        raise ValueError(
            f"the leading axes of {shapes} do not broadcast; they must match, or be 1 or absent "
            "where fits share an array"
        ) from None

    bits = X.bits if from_frame else (min(stored_bits(X), library.float_bits(blocks["x"][0])),)
    y_bits = 32 if y.dtype == library.xp.bool and bits else library.float_bits(y)
    result_bits = min(max(y_bits, *bits, 32), library.widest_float)
    data_bits = bits if len(set(bits)) > 1 else max(bits, default=64)
    return library, rows, Precision(data_bits, result_bits, library.widest_float)


def _with_common_axes(blocks: dict[str, tuple[Array, ...]]) -> dict[str, tuple[Array, ...]]:
    axes = max(parts[0].ndim for parts in blocks.values())
    columns = {}
    for name, parts in sorted(blocks.items()):
        if parts[0].ndim < axes:
            parts = tuple(with_axes(part, axes) for part in parts)
        values, mask = split_mask(parts[0])
        columns[name] = (values, *parts[1:])
        if mask is not None:
            columns[name + ".mask"] = (mask,)
    return columns


def _row_mismatch(shapes: dict[str, tuple[int, ...]]) -> str:
    y = shapes["y"]
    for name, shape in shapes.items():
        if name != "X" and shape[-1] != y[-1]:
            problem = f"{name} has shape {shape} and y has {y}; both need rows on their last axis"
            return problem + (": pass y.T" if len(y) == 2 and y[0] == shape[-1] else "")
    X = shapes["X"]
    rows, hints = X[-2:][0], []
    if y[-2:] == (rows, 1):
        hints = ["y[..., 0]"]
    else:
        if len(y) > 1 and y[-2] == rows:
            hints.append("y.T for one fit per column of y" if len(y) == 2 else "y.mT")
        if len(X) > 1 and X[-1] == y[-1]:
            hints.append("X[..., None] for one predictor per fit" if len(X) == len(y) else "X.mT")
    return (
        f"X has shape {X}, so {rows} rows, but y has shape {y}, so {y[-1]}; "
        "X must be (..., n, k) and y (..., n)" + (f": pass {', or '.join(hints)}" if hints else "")
    )
