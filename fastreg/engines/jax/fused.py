"""Run the fused kernels on XLA's own buffers."""

import threading
from dataclasses import fields, is_dataclass, replace
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from typing import Any

import jax
import numpy as np
from jax.experimental.buffer_callback import buffer_callback

from fastreg.core.arrays import Array, to_host
from fastreg.core.precision import Precision
from fastreg.core.seams import Plan, Rows
from fastreg.engines import chunks
from fastreg.engines.cpu.sweep import sweep
from fastreg.engines.jax.task import Operands, Task
from fastreg.engines.threads import for_each


def serves(platform: str) -> bool:
    if platform != "cuda":
        return platform == "cpu"
    try:
        import cupy
    except ImportError:
        return False
    return hasattr(cupy.cuda.Stream, "from_external")  # since CuPy 14


@cache
def start_workers(count: int) -> None:
    """A thread that began inside a callback would flush tiny numbers to zero, as XLA's do."""
    barrier = threading.Barrier(count)
    for_each(lambda _: barrier.wait(), range(count))


def run(task: Task, operands: Operands, *, platform: str) -> dict[str, Array]:
    return buffer_callback(partial(fill, task, platform), task.result_types(operands))(operands)


def fill(task: Task, platform: str, context: Any, out: dict[str, Any], operands: Operands) -> None:
    """Write the results for one device's buffers."""
    plan = _plan_in_float64(task.plan)
    shape = next(iter(out.values())).shape[: len(task.shape)]
    if platform == "cpu":
        out, operands = jax.tree.map(np.asarray, (out, operands))
        chunks.run(np, sweep, plan, _rows(task, operands, shape), operands.given, out=out)
        return

    import cupy

    from fastreg.engines import cuda

    stream = SimpleNamespace(__cuda_stream__=lambda: (0, context.stream))
    device = cupy.cuda.Device(next(iter(out.values())).__dlpack_device__()[1])
    with device, cupy.cuda.Stream.from_external(stream):
        out, operands = jax.tree.map(cupy.asarray, (out, operands))
        cuda.run(plan, _rows(task, operands, shape), operands.given, out=out)


def _rows(task: Task, operands: Operands, shape: tuple[int, ...]) -> Rows:
    ranges = (a if a is None else to_host(a).astype(np.int64, copy=False) for a in operands[2:])
    return Operands(operands.columns, {}, *ranges).rows(shape, *task.traits)


@lru_cache(maxsize=256)
def _plan_in_float64(plan: Plan) -> Plan:
    """The kernels work in float64 even where JAX has no such type."""
    return plan if plan.precision.work == 64 else _in_float64(plan)


def _in_float64(part: Any) -> Any:
    if isinstance(part, Precision):
        return replace(part, work=64)
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **{f.name: _in_float64(getattr(part, f.name)) for f in fields(part)})
    if isinstance(part, tuple):
        return getattr(part, "_make", tuple)(map(_in_float64, part))
    return part
