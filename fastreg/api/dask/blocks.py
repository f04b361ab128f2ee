"""Run any model on Dask arrays: on each block of fits, or on moments merged along the rows."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import partial
from inspect import signature
from typing import Any

from dask import delayed

from fastreg.api.dask.merging import OF_MOMENTS, fit_total, needs_only_moments, reduce_part
from fastreg.api.moments import moments
from fastreg.engines import dask
from fastreg.engines.dask import Operand, Operands
from fastreg.inputs.cubes.blocks import Blocks, read_blocks
from fastreg.inputs.cubes.call import Cube
from fastreg.inputs.cubes.roles import (
    PARAMETERS,
    PREDICTORS,
    ROWS,
    VECTOR,
    is_windowed,
    put_together,
)
from fastreg.results.base.fit import Fit
from fastreg.results.cubes.lazy import Lazy, LazyFit

_MOST_JOINED = 1 << 27  # values of one fit, which take 1 GiB
_SAMPLE_ROWS = 64
_NO_BOUNDS = {"bounds.0": -math.inf, "bounds.1": math.inf}


def fit_blocks(model: Callable[..., Any], arguments: Mapping[str, Any], cube: Cube | None) -> Any:
    """A `LazyFit`; but a `dask.delayed` object for moments, or if the data decide its size."""
    if arguments.get("progress"):
        raise ValueError(
            "progress=True cannot follow fits that run later; compute them under "
            "dask.diagnostics.ProgressBar, or pass them to distributed.progress"
        )
    if any(isinstance(arguments.get(name), str) for name in PREDICTORS):
        raise TypeError(
            "a formula reads a frame or a Dataset, so Dask arrays cannot stand beside it; "
            "put them in that, or compute them"
        )
    call = read_blocks({**arguments, "progress": False})
    is_cut = any(operand.is_cut_along(ROWS) for operand in call.operands.values())
    of_moments = model is moments or needs_only_moments(model, call.fixed)
    of_moments = of_moments and "x.0" not in call.operands  # the model will refuse such a tuple
    merges = of_moments and (is_cut or model is moments)
    if is_cut and not merges:
        _check_rows_can_be_joined(model, call)
    whole = {axis for operand in call.operands.values() for axis in operand.axes}
    chunks = dask.common_chunks(call.operands, whole - {*call.batch, *[ROWS] * merges})
    sample = _sample(model, call, is_short=of_moments)
    axes = _axes(call, sample)
    chunks = {axis: (size,) for axis, size in zip(axes, sample.shape, strict=False)} | chunks
    if merges:
        blocks = _merged(model.__name__, call, chunks, axes)
    else:
        task = partial(_run, model, **call.fixed)
        blocks = dask.over_blocks(task, call.operands, chunks, axes, model.__name__)
    if owners := [axis[0] for axis in call.batch if isinstance(axis, tuple)]:
        blocks = dask.placed(partial(_move, owners), blocks)

    if hasattr(sample, "_joined"):
        return dask.gathered(partial(_join, cube), blocks)
    about = (sample if cube is None else sample._in_cube(cube))._about
    if model is moments:  # delayed moments still add and fit
        return delayed(Lazy(blocks, sample, about))
    return LazyFit(blocks, sample, about)


def _check_rows_can_be_joined(model: Callable[..., Fit], call: Blocks) -> None:
    values = sum(
        math.prod(size for axis, size in operand.sizes.items() if axis not in call.batch)
        for operand in call.operands.values()
    )
    if values > _MOST_JOINED:
        raise ValueError(
            f"this call of {model.__name__} needs all of a fit's rows in one chunk, and those hold "
            f"{values:,} values, more than the {_MOST_JOINED:,} that it joins unasked; rechunk the "
            "rows to -1 if a worker has room, or fit a model that needs only moments, such as ols"
        )


def _sample(model: Callable[..., Any], call: Blocks, *, is_short: bool) -> Any:
    """One fit of made-up data, which raises any mistake in the call now and shows what the result
    holds. If `is_short`, it has only some of the rows, but every key among them."""
    operands, sizes = dict(call.operands), dict.fromkeys(call.batch, 1)
    if is_short:
        sizes[ROWS] = _SAMPLE_ROWS
        if "by" in operands:
            operands["by"] = Operand(operands["by"].value.distinct(), (ROWS,))
            sizes[ROWS] = operands["by"].sizes[ROWS]
    arguments = call.fixed | {name: dask.stand_in(a, sizes) for name, a in operands.items()}
    if any(PARAMETERS in a.axes and a.is_chunked for a in operands.values()):
        arguments |= {name: limit for name, limit in _NO_BOUNDS.items() if name in arguments}
    # It is not worth a compilation, and this machine need not have the workers' GPUs.
    if arguments.get("engine", "auto") == "auto":
        arguments["engine"] = "portable"
    if "max_iterations" in signature(model).parameters:  # noise would take them all
        limit = arguments.get("max_iterations", 1)
        arguments["max_iterations"] = min(limit, 1) if isinstance(limit, int) else limit
    if arguments.get("device") == "gpu":
        del arguments["device"]
    return _run(model, **arguments)


def _run(model: Callable[..., Any], /, **parts: Any) -> Any:
    return model(**put_together(parts))


def _axes(call: Blocks, sample: Fit) -> tuple[Hashable, ...]:
    """Those of the result: any of penalties and groups, the batch, and any of windows."""
    if hasattr(sample, "_joined"):
        return call.batch
    windows = [ROWS] * is_windowed(call.fixed)
    leading = len(sample.shape) - len(call.batch) - len(windows)
    if any(size > 1 for size in sample.shape[leading:][: len(call.batch)]):
        raise TypeError(
            "something that varies from fit to fit cannot be cut into blocks; "
            "pass it as an array, not inside a function or another object"
        )
    return (*(f"leading {axis}" for axis in range(leading)), *call.batch, *windows)


def _merged(model: str, call: Blocks, chunks: dask.Chunks, axes: Sequence[Hashable]) -> Any:
    rows: Operands = {n: a for n, a in call.operands.items() if n in OF_MOMENTS or n == VECTOR}
    options = {n: a for n, a in call.fixed.items() if n in OF_MOMENTS}
    batch = [axis for axis in call.batch if any(a.sizes.get(axis, 1) != 1 for a in rows.values())]
    parts = dask.over_blocks(
        partial(_run, reduce_part, **options), rows, chunks, (*batch, ROWS), "moments"
    )
    others = {name: a for name, a in call.operands.items() if name not in rows}
    others["total"] = Operand(dask.summed(parts), tuple(batch))
    settings = {name: value for name, value in call.fixed.items() if name not in OF_MOMENTS}
    task = _itself if model == "moments" else partial(fit_total, model, **settings)
    return dask.over_blocks(task, others, chunks, axes, model)


def _itself(total: Any) -> Any:
    return total


def _move(owners: Sequence[str], fit: Fit, starts: Sequence[int]) -> Fit:
    return fit._moved(dict(zip(owners, starts, strict=True)))


def _join(cube: Cube | None, parts: Sequence[Any]) -> Fit:
    fit = parts[0]._joined(parts)
    return fit if cube is None else fit._in_cube(cube)
