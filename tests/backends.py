"""Call fastreg on any array library, with NumPy arrays going in and coming out."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any

import emulator
import numpy as np
import pytest

import fastreg as fr
from fastreg.core.arrays import to_host

BACKENDS = {
    "numpy": ("numpy", "auto"),
    "numpy-portable": ("numpy", "portable"),
    "strict": ("array_api_strict", "auto"),
    "jax": ("jax.numpy", "auto"),
    "jax-portable": ("jax.numpy", "portable"),
    "torch": ("torch", "auto"),
    "torch-cuda": ("torch", "auto"),
    "cupy": ("cupy", "auto"),
    "cupy-emulated": ("cupy", "auto"),
}


@dataclass
class Backend:
    xp: Any
    engine: str
    importable: Callable = nullcontext
    """A context in which the library can be imported."""

    placement: dict = field(default_factory=dict)

    def asarray(self, value):
        if not isinstance(value, np.ndarray | list):
            return value
        return self.xp.asarray(np.asarray(value), **self.placement)

    def __getattr__(self, model):
        def fit(*arguments, **options):
            options = {name: self.asarray(value) for name, value in options.items()}
            with self.importable():
                result = getattr(fr, model)(
                    *map(self.asarray, arguments), engine=self.engine, **options
                )
            return OnHost(result, self)

        return fit


@dataclass
class OnHost:
    """A fit that takes and gives NumPy arrays."""

    fit: fr.Fit
    backend: Backend

    def __getattr__(self, name):
        value = getattr(self.fit, name)
        if name in ("predict", "residuals"):
            return lambda *arrays: to_host(value(*map(self.backend.asarray, arrays)))
        return to_host(value) if hasattr(value, "dtype") else value


def load(name):
    module, engine = BACKENDS[name]
    if name == "cupy" and not emulator.has_card():
        pytest.skip("needs CuPy and a GPU")
    if name == "torch-cuda":
        if not (torch := pytest.importorskip("torch")).cuda.is_available():
            pytest.skip("needs PyTorch and a GPU")
        return Backend(torch, engine, placement={"device": "cuda"})
    if name == "cupy-emulated":
        if emulator.has_card():
            pytest.skip("the card runs these")
        with emulator.installed() as cupy:
            return Backend(cupy, engine, emulator.installed)
    return Backend(pytest.importorskip(module), engine)
