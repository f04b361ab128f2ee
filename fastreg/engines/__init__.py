"""How steps run. An engine takes a `Plan` and `Rows`, and names no model."""

import math

import numpy as np
from array_api_compat import (
    is_cupy_namespace,
    is_jax_namespace,
    is_numpy_namespace,
    is_torch_namespace,
)

from fastreg.core.arrays import Array, Namespace
from fastreg.core.precision import Precision
from fastreg.core.seams import Plan, Rows, Stage, State, Step
from fastreg.engines import chunks, functional
from fastreg.engines.windows import portable as gathering


def run(
    xp: Namespace,
    plan: Plan,
    rows: Rows,
    given: State | None = None,
    *,
    portable: bool = False,
    device: str | None = None,
    progress: bool | None = False,
) -> dict[str, Array]:
    """The plan's results, each (*batch, *its own shape), from the best engine for `xp`.

    With `device="gpu"`, NumPy arrays pass through the GPU, and the results are NumPy arrays.
    """
    given = given or {}
    if is_cupy_namespace(xp):
        from fastreg.engines import cuda

        return cuda.run(plan, rows, given, portable=portable, progress=progress)
    if device == "gpu":
        _require_gpu(xp)
        from fastreg.engines.cuda.streaming import stream

        return stream(plan, rows, given, portable=portable, progress=progress)
    if is_numpy_namespace(xp) and not portable:
        from fastreg.engines.cpu.sweep import sweep

        return chunks.run(xp, sweep, plan, rows, given, progress=progress)
    if is_numpy_namespace(xp):
        return chunks.run(xp, gathering.sweep, plan, rows, given, progress=progress)
    if is_jax_namespace(xp):
        from fastreg.engines.jax import run as run_on_jax

        return run_on_jax(plan, rows, given, portable=portable)
    if is_torch_namespace(xp):
        from fastreg.engines.torch import run as run_on_torch

        return run_on_torch(xp, plan, rows, given, portable=portable, progress=progress)
    return functional.run(xp, plan, rows, given)


def apply(
    xp: Namespace,
    step: Step,
    given: State,
    shape: tuple[int, ...],
    bits: int = 64,
    *,
    few: int = -1,
) -> Array:
    """The "value" of a step that has only a finish. A batch of at most `few` is not fused."""
    plan = Plan((Stage((step,)),), ("value",), Precision(result=bits))
    return finish(xp, plan, given, shape, portable=math.prod(shape) <= few)["value"]


def finish(
    xp: Namespace, plan: Plan, given: State, shape: tuple[int, ...], *, portable: bool
) -> State:
    """Run a plan of one step that reads no rows, over a batch of this shape.

    On NumPy and CuPy it is fused, so it needs no temporaries. Elsewhere it is plain operations,
    which JAX and PyTorch can differentiate.
    """
    (step,) = plan.stages[0].steps
    if (xp is np or is_cupy_namespace(xp)) and not step.whole_fit and not portable:
        return run(xp, plan, Rows(spread_over=shape), given)
    with np.errstate(all="ignore"):
        return step.finish(xp, {}, given)


def _require_gpu(xp: Namespace) -> None:
    if not is_numpy_namespace(xp):
        library = xp.__name__.removeprefix("array_api_compat.").partition(".")[0]
        raise ValueError(
            f"device='gpu' is for NumPy arrays and data frames, but these are {library} arrays, "
            "which are fitted where they lie; put them on the GPU and leave device out"
        )
    try:
        import cupy
    except ImportError as error:
        raise ImportError(
            "device='gpu' needs CuPy: install the 'cuda12' or the 'cuda13' extra of "
            "fastreg-engine, whichever matches the CUDA version that nvidia-smi shows"
        ) from error
    if not cupy.cuda.is_available():
        raise RuntimeError(
            "device='gpu' needs an NVIDIA GPU, but CuPy finds none: check nvidia-smi and "
            "CUDA_VISIBLE_DEVICES, or leave device out to fit on the CPU"
        )
