"""Call fastreg on any array library, with NumPy arrays going in and coming out."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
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
    "cupy": ("cupy", "auto"),
    "cupy-emulated": ("cupy", "auto"),
}


@dataclass
class Backend:
    xp: Any
    engine: str
    importable: Callable = nullcontext
    """A context in which the library can be imported."""

    def asarray(self, value):
        return self.xp.asarray(np.asarray(value)) if isinstance(value, np.ndarray | list) else value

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
    if name == "cupy-emulated":
        if emulator.has_card():
            pytest.skip("the card runs these")
        with emulator.installed() as cupy:
            return Backend(cupy, engine, emulator.installed)
    return Backend(pytest.importorskip(module), engine)
