"""The arguments of `scan`."""

import math
from collections.abc import Hashable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from fastreg.core.arrays import Array, float_type, is_traced
from fastreg.core.checks import is_real
from fastreg.core.precision import Precision
from fastreg.inputs.frames.call import check_alignment
from fastreg.inputs.libraries import Library, library_of, stored_bits, without_mask
from fastreg.inputs.options import Options, parse_options

_CHECKED_AT_ONCE = 1 << 22


class ScanOptions(TypedDict, total=False):
    """The keywords of a linear model that a scan can honour."""

    intercept: bool
    weights: Array | None
    weight_type: Literal["precision", "frequency"]
    nan_policy: Literal["omit", "propagate", "raise"]
    min_rows: int | None
    cov_type: Literal["classical"]
    dim: Hashable
    term_dim: Hashable
    engine: Literal["auto", "portable"]
    progress: bool | None


class ScanInput(NamedTuple):
    library: Library
    candidates: Array  # (m, n), as given: of any type, and perhaps masked
    responses: Array  # (g, n), likewise
    shared: dict[str, Array]  # "x" (n, c) and any "weights" (n, 1), in the working precision
    precision: Precision
    shape: tuple[int, ...]  # of the result, which has no axis for a 1-D argument


def parse_scan_options(keywords: Mapping[str, Any]) -> Options:
    known = ScanOptions.__annotations__
    for name, value in keywords.items():
        if name not in known:
            raise TypeError(
                f"scan() has no option {name!r}; it takes max_pvalue, {', '.join(known)}"
            )
        if name == "cov_type" and value != "classical":
            raise ValueError(
                f"scan() gives classical errors only, not cov_type={value!r}; "
                "fit the pairs of interest with ols()"
            )
    return parse_options("scan", keywords)


def as_max_pvalue(value: Any) -> float:
    if not is_real(value) or not 0 < float(value) <= 1:
        raise ValueError(f"max_pvalue must be above 0 and at most 1, such as 1e-5, not {value!r}")
    return float(value)


def from_vectors(candidates: Any, Y: Any, covariates: Any, options: Options) -> ScanInput:
    given = {"candidates": candidates, "Y": Y, "covariates": covariates, "weights": options.weights}
    for name in ("candidates", "Y"):
        if given[name] is None or isinstance(given[name], str):
            raise TypeError(f"{name} must be an array, not {given[name]!r}")
    library = library_of(given)
    arrays = {name: library.numbers(name, a) for name, a in given.items() if a is not None}
    _check_shapes({name: tuple(array.shape) for name, array in arrays.items()})
    check_alignment({n: given[n] for n, a in arrays.items() if a.ndim == 1 or n == "covariates"})
    _check_values(library, arrays, options)

    xp, candidates, Y = library.xp, arrays["candidates"], arrays["Y"]
    work = float_type(xp, library.widest_float)
    shared = {"x": xp.zeros((Y.shape[-1], 0), dtype=work, device=library.device)}
    for name, column in (("covariates", "x"), ("weights", "weights")):
        if name in arrays:
            values = xp.astype(without_mask(arrays[name]), work)
            shared[column] = values[:, None] if values.ndim == 1 else values

    bits = {
        name: min(stored_bits(given[name]), library.float_bits(a)) for name, a in arrays.items()
    }
    data = (*[bits.get("covariates", 0)] * shared["x"].shape[1], bits["candidates"])
    return ScanInput(
        library,
        candidates[None, :] if candidates.ndim == 1 else candidates,
        Y[None, :] if Y.ndim == 1 else Y,
        shared,
        Precision(
            data if len(set(data)) > 1 else data[0], max(*data, bits["Y"], 32), library.widest_float
        ),
        (*candidates.shape[:-1], *Y.shape[:-1]),
    )


def _check_shapes(shapes: dict[str, tuple[int, ...]]) -> None:
    wanted = {"candidates": "(m, n) or ", "Y": "(g, n) or ", "covariates": "(n, c) or "}
    for name, shape in shapes.items():
        if not 1 <= len(shape) <= 1 + (name in wanted):
            raise ValueError(f"{name} must have shape {wanted.get(name, '')}(n,), not {shape}")
        if name != "covariates" and 0 in shape:
            raise ValueError(f"{name} has shape {shape}, which leaves nothing to scan")

    def rows(name: str) -> int:
        return shapes[name][0 if name == "covariates" else -1]

    if len({rows(name) for name in shapes}) == 1:
        return
    hint = ""
    for n in shapes["Y"]:
        if all(n in shape for shape in shapes.values()):
            hint = ": pass " + " and ".join(f"{name}.T" for name in shapes if rows(name) != n)
    raise ValueError(
        ", ".join(f"{name} has shape {shape}" for name, shape in shapes.items())
        + "; for n rows, candidates must be (m, n), Y (g, n), covariates (n, c) and weights (n,)"
        + hint
    )


def _check_values(library: Library, arrays: dict[str, Array], options: Options) -> None:
    xp = library.xp
    for name, array in arrays.items():
        if is_traced(array):
            continue
        if name == "weights" and array.dtype != xp.bool and xp.any(without_mask(array) < 0):
            raise ValueError("weights must not be negative; give a row weight 0 to drop it")
        if options.nan_policy == "raise":
            count = array.shape[0]
            step = 1 + _CHECKED_AT_ONCE // max(1, math.prod(array.shape[1:]))
            for first in range(0, count, step):
                part = without_mask(array[first : min(first + step, count), ...])
                if xp.any(part != part):
                    raise ValueError(
                        f"{name} has missing values and nan_policy is 'raise'; "
                        "pass nan_policy='omit' to drop those rows"
                    )
