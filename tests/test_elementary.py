"""The elementary functions of the kernels, against NumPy and SciPy."""

from dataclasses import dataclass

import emulator
import numpy as np
import pytest
from scipy import special as reference

from fastreg import engines
from fastreg.core import special
from fastreg.core.seams import Step


@dataclass(frozen=True)
class Apply(Step):
    name: str

    def finish(self, xp, sums, state):
        if hasattr(special, self.name):
            return {"value": getattr(special, self.name)(xp, state["x"])}
        return {"value": getattr(xp, self.name)(state["x"])}


@pytest.mark.parametrize("name", ["exp", "expm1", "sin", "cos", "atan", "floor", "erf", "erfc"])
def test_within_a_few_roundings(name):
    rng = np.random.default_rng(0)
    sizes = np.concat([10 ** rng.uniform(-20, 12, 4000), rng.uniform(0, 30, 4000)])
    sizes = np.concat([sizes, np.arange(40) * np.pi / 4, [709.7, 745, np.inf, np.nan]])
    x = np.concat([sizes, -sizes])
    with np.errstate(all="ignore"):
        expected = getattr(reference if "erf" in name else np, name)(x)
    rtol = 8e-15 if "erf" in name else 6e-16
    value = engines.apply(np, Apply(name), {"x": x}, x.shape)
    np.testing.assert_allclose(value, expected, rtol=rtol, atol=1e-300)


def test_the_gpu_has_them_too():
    x = np.linspace(-3, 3, 7)
    with emulator.installed() as cupy:
        for name in ("expm1", "sin", "cos", "atan", "floor"):
            value = engines.apply(cupy, Apply(name), {"x": cupy.asarray(x)}, x.shape)
            np.testing.assert_allclose(value.get(), getattr(np, name)(x), rtol=1e-15)
