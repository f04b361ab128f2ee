"""Cut stacked, shared or grouped input into dense blocks of series, and join their results."""

import math
import sys
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import numpy as np
from array_api_compat import is_jax_namespace

from fastreg.api.smoothing.dense import AT, Job, smooth_block
from fastreg.api.smoothing.series import Runner
from fastreg.api.smoothing.shared import SharedSmoother, is_worth_sharing
from fastreg.core.arrays import (
    Array,
    DType,
    Namespace,
    beside,
    float_type,
    on_device_of,
    with_floats_as,
)
from fastreg.core.seams import Ranges
from fastreg.engines.gathered import similar_lengths
from fastreg.engines.progress import Progress
from fastreg.engines.threads import for_each, get_num_threads
from fastreg.inputs.problem import Problem
from fastreg.results.base.by_row import ROW

Fields = dict[str, Array]

_POINTS = 1 << 17  # in one block; with fewer, threads wait for one another


def smooth_all(problem: Problem, job: Job, per_fit: Fields, shape: tuple[int, ...]) -> Fields:
    """The fields of fits of this shape. Entries of `per_fit` are (..., width), and broadcast.

    With groups and no new points, the fields per row lack the groups' axis, which is the first.
    """
    xp, ranges = problem.library.xp, problem.rows_by_fit.ranges
    columns = {name: blocks[0][..., 0] for name, blocks in problem.rows.columns.items()}
    bar = Progress(math.prod(shape), problem.options.progress)
    with bar, on_device_of(columns["x"]), np.errstate(all="ignore"):
        if not problem.rows.length:
            return _without_rows(
                job, columns["x"], per_fit, shape, bar, is_grouped=ranges is not None
            )
        if ranges is None:
            return _stacked(job, columns | per_fit, shape, bar)
        per_fit = {name: xp.broadcast_to(a, (*shape, a.shape[-1])) for name, a in per_fit.items()}
        return _grouped(job, columns, ranges, per_fit, shape[1:], bar)


def _without_rows(
    job: Job,
    like: Array,
    per_fit: Fields,
    shape: tuple[int, ...],
    bar: Progress,
    *,
    is_grouped: bool,
) -> Fields:
    """One row of weight zero stands in for none."""
    xp, zero = job.run.xp, beside(job.run.xp, np.zeros(1, np.float32), like)
    fields = _stacked(job, dict.fromkeys(("x", "y", "weights"), zero) | per_fit, shape, bar)
    for name in () if AT in per_fit else [name for name in fields if name.startswith(ROW)]:
        fields[name] = xp.reshape(fields[name][..., :0], (*shape[is_grouped:], 0))
    return fields


def _grouped(
    job: Job,
    columns: Fields,
    ranges: Ranges,
    per_fit: Fields,
    shape: tuple[int, ...],
    bar: Progress,
) -> Fields:
    """Groups of similar lengths are padded to one, with rows of weight zero."""
    xp, like = job.run.xp, columns["x"]
    start, length = ranges.start.ravel(), ranges.length.ravel()
    buckets = list(similar_lengths(length, np.iinfo(np.int64).max, 1))
    place, filled, parts = np.empty(like.shape[-1], np.int64), 0, []
    for groups in buckets:
        steps = np.arange(length[groups].max())
        present = steps < length[groups, None]
        rows = np.where(present, start[groups, None] + steps, 0)
        rows = rows if ranges.order is None else ranges.order[rows]
        place[rows[present]] = filled + np.flatnonzero(present)
        filled += rows.size

        block = {name: _by_group(xp, column, rows) for name, column in columns.items()}
        if not present.all():
            kept = beside(xp, present.reshape(len(groups), *[1] * len(shape), -1), like)
            weights = xp.astype(block.get("weights", kept), float_type(xp, job.run.precision.work))
            block["weights"] = xp.where(kept, weights, 0.0)
            if "weights.mask" in block:
                block["weights.mask"] = block["weights.mask"] & kept
        block |= {name: _take(xp, value, groups, 0) for name, value in per_fit.items()}
        parts.append(_stacked(job, block, (len(groups), *shape), bar))

    fields, position = {}, np.argsort(np.concat(buckets))
    for name in parts[0]:
        pieces = [part[name] for part in parts]
        if name.startswith(ROW) and AT not in per_fit:
            flat = [
                xp.reshape(xp.moveaxis(a, 0, -2), (*shape, a.shape[0] * a.shape[-1]))
                for a in pieces
            ]
            fields[name] = _take(xp, xp.concat(flat, axis=-1), place, -1)
        else:
            fields[name] = _take(xp, xp.concat(pieces, axis=0), position, 0)
    return fields


def _by_group(xp: Namespace, column: Array, rows: np.ndarray) -> Array:
    taken = _take(xp, column, rows.ravel(), -1)
    return xp.moveaxis(xp.reshape(taken, (*column.shape[:-1], *rows.shape)), -2, 0)


def _take(xp: Namespace, array: Array, index: np.ndarray, axis: int) -> Array:
    return xp.take(array, beside(xp, index, array), axis=axis)


def _stacked(
    job: Job, arrays: Mapping[str, Array], shape: tuple[int, ...], bar: Progress
) -> Fields:
    xp, count = job.run.xp, math.prod(shape)
    is_staged = is_jax_namespace(xp) and not job.run.portable
    if is_staged:
        from fastreg.engines.jax import on_host

        if on_host.serves():
            bar.advance(count)
            return on_host.call(_WithNumPy(job), dict(arrays), shape)
    flat = {
        name: xp.reshape(xp.broadcast_to(a, (*shape, a.shape[-1])), (count, a.shape[-1]))
        for name, a in arrays.items()
    }
    smooth: Callable[[Job, Fields], Fields] = smooth_block
    if is_staged:
        # JAX would compile each small operation apart. But its portable engine, unless it is
        # staged, compiles only the stages that the data need.
        smooth = sys.modules["jax"].jit(smooth_block, static_argnums=0)
    elif job.may_share and is_worth_sharing(arrays):
        smooth = SharedSmoother(job, flat)
    fields = _in_blocks(job, partial(smooth, job), flat, bar)
    return {name: xp.reshape(a, (*shape, *a.shape[1:])) for name, a in fields.items()}


@dataclass(frozen=True)
class _WithNumPy:
    """`_stacked` on the buffers of JAX arrays, in float64 even where JAX has no such type."""

    job: Job

    @np.errstate(all="ignore")
    def __call__(self, arrays: Fields, shape: tuple[int, ...]) -> Fields:
        run = replace(self.job.run, xp=np, precision=replace(self.job.run.precision, work=64))
        return _stacked(self.job._replace(run=run), arrays, shape, Progress(None, wanted=False))


def _in_blocks(
    job: Job, smooth: Callable[[Fields], Fields], arrays: Fields, bar: Progress
) -> Fields:
    xp, x = job.run.xp, arrays["x"]
    count, result = x.shape[0], float_type(xp, job.run.precision.result)

    def type_of(array: Array) -> DType:
        return result if xp.isdtype(array.dtype, "real floating") else array.dtype

    blocks = _blocks(job.run, count, max(a.shape[1] for a in arrays.values()))
    if len(blocks) == 1:
        fields = smooth(arrays)
        bar.advance(count)
        return with_floats_as(xp, fields, job.run.precision.result)

    fields, lock = {}, threading.Lock()

    @np.errstate(all="ignore")
    def fill(some: slice) -> None:
        for name, a in smooth({name: a[some, :] for name, a in arrays.items()}).items():
            if name not in fields:
                fields[name] = xp.empty((count, *a.shape[1:]), dtype=type_of(a), device=x.device)
            fields[name][some, ...] = xp.astype(a, type_of(a), copy=False)
        with lock:
            bar.advance(some.stop - some.start)

    # The first runs alone, as it compiles the kernels and makes room for the rest.
    alone = 1 if job.run.on_host else len(blocks)
    for some in blocks[:alone]:
        fill(some)
    for_each(fill, blocks[alone:])
    return fields


def _blocks(run: Runner, count: int, points: int) -> list[slice]:
    """Of so many series, of so many points each. On the host, every thread gets as many."""
    size = max(1, run.portion(_POINTS) // points)
    if count <= max(1, size // 4) or is_jax_namespace(run.xp):
        return [slice(0, count)]
    first, threads = (max(1, size // 32), get_num_threads()) if run.on_host else (0, 1)
    others = threads * -(-(count - first) // (size * threads))
    edges = np.unique([0, *np.linspace(first, count, others + 1, dtype=np.int64)])
    return [slice(*pair) for pair in pairwise(edges.tolist())]
