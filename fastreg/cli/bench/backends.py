"""The ways to fit a batch that `fastreg bench` can compare."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from fastreg.api.linear import ols
from fastreg.core.arrays import Array
from fastreg.engines.threads import for_each

BASELINE = "numpy"
REFERENCE = "cpu"

_PROBE_BYTES = 2**29  # several times any cache


def best_time(call: Callable[[], object], patience: float) -> float:
    """The quickest of two or more calls, repeated for `patience` seconds."""
    times: list[float] = []
    while len(times) < 2 or (sum(times) < patience and len(times) < 100):
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return min(times)


def fit_ols(X: Array, y: Array, **options: Any) -> tuple[Array, ...]:
    fit = ols(X, y, progress=False, **options)
    return fit.coef, fit.stderr


def host_ceiling() -> float:
    """Bytes per second at which the threads that fit can read main memory."""
    pieces = list(np.ones((64, _PROBE_BYTES // 64 // 8)))
    return _PROBE_BYTES / best_time(lambda: for_each(np.max, pieces), 0.3)


@dataclass(frozen=True)
class Backend:
    """The defaults describe one that works on NumPy arrays, on the CPU.

    Attributes:
        fit: Gives the coefficients, and their standard errors if it has them.
        put: Makes an argument of `fit` from a NumPy array.
        wait: Returns once these arrays have been computed.
        ceiling: Measures the most bytes per second that could reach an accelerator's `fit`.
            None on the CPU.
        resident: Whether its data lie on an accelerator, so that transfers can be timed apart.
        sampled: Whether to time it on part of the batch, as it is slow or copies its input.
    """

    about: str
    fit: Callable[[Array, Array], tuple[Array, ...]] = fit_ols
    put: Callable[[np.ndarray], Array] = np.asarray
    wait: Callable[[Any], object] = lambda arrays: None
    ceiling: Callable[[], float] | None = None
    resident: bool = False
    sampled: bool = False

    def on_accelerator(self, total: Callable[[Array], Array]) -> "Backend":
        """The same with its data in an accelerator's memory, which `total` reads once."""

        def ceiling() -> float:
            probe = self.put(np.ones(_PROBE_BYTES // 4, np.float32))
            return _PROBE_BYTES / best_time(lambda: self.wait(total(probe)), math.inf)

        return replace(self, ceiling=ceiling, resident=True)


def _numpy() -> Backend:
    def with_constant(array: np.ndarray) -> np.ndarray:
        return np.insert(array, 0, 1, axis=-1) if array.ndim == 3 else array

    def solve(design: Array, y: Array) -> tuple[Array, ...]:
        return (np.linalg.solve(design.mT @ design, design.mT @ y[..., None])[..., 0],)

    return Backend("NumPy baseline", solve, with_constant, sampled=True)


def _jax(platform: str) -> Backend:
    # JAX would otherwise take most of the card, and leave none for the other back ends.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    import jax

    try:
        device = jax.devices(platform)[0]
    except RuntimeError:
        raise RuntimeError(f"JAX finds no {platform.upper()}") from None
    jax.config.update("jax_enable_x64", platform != "tpu")  # type: ignore[no-untyped-call]
    put = partial(jax.device_put, device=device)
    backend = Backend(f"JAX, {device.device_kind}", jax.jit(fit_ols), put, jax.block_until_ready)
    return backend if platform == "cpu" else backend.on_accelerator(jax.numpy.sum)


def _cupy() -> Backend:
    import cupy

    device = cupy.cuda.Device()
    name = cupy.cuda.runtime.getDeviceProperties(device.id)["name"].decode()
    backend = Backend(f"CuPy, {name}", fit_ols, cupy.asarray, lambda _: device.synchronize())
    return backend.on_accelerator(lambda probe: probe.dot(probe))


def _streamed() -> Backend:
    card = _cupy()

    def link_ceiling() -> float:
        import cupyx

        pinned = cupyx.zeros_pinned(_PROBE_BYTES, np.uint8)
        there = card.put(pinned)
        return _PROBE_BYTES / best_time(lambda: card.wait(there.set(pinned)), 0.3)

    fit = partial(fit_ols, device="gpu")
    return Backend('NumPy, device="gpu"', fit, wait=card.wait, ceiling=link_ceiling)


def _torch(device: str) -> Backend:
    import torch

    put = partial(torch.as_tensor, device=device)
    if device == "cpu":
        return Backend("PyTorch, cpu", put=put)
    if not torch.cuda.is_available():
        raise RuntimeError("PyTorch finds no CUDA device")
    about = f"PyTorch, {torch.cuda.get_device_name()}"
    backend = Backend(about, put=put, wait=lambda _: torch.cuda.synchronize())
    return backend.on_accelerator(torch.sum)


# Each finds its back end, or raises the reason why it is absent.
FINDERS: dict[str, Callable[[], Backend]] = {
    REFERENCE: lambda: Backend("NumPy, fused"),
    BASELINE: _numpy,
    "portable": lambda: Backend(
        "NumPy, portable", partial(fit_ols, engine="portable"), sampled=True
    ),
    "cupy": _cupy,
    "streamed": _streamed,
    "jax-cpu": partial(_jax, "cpu"),
    "jax-gpu": partial(_jax, "gpu"),
    "jax-tpu": partial(_jax, "tpu"),
    "torch-cpu": partial(_torch, "cpu"),
    "torch-gpu": partial(_torch, "cuda"),
}
