"""Which array library a call belongs to, and turning its arguments into that library's numbers."""

import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from array_api_compat import array_namespace, is_array_api_obj, is_jax_array

from fastreg.core.arrays import Array, Namespace, device_of, is_cpu, to_host
from fastreg.inputs.calendars import as_days, calendar_of
from fastreg.inputs.frames import series


class Library(NamedTuple):
    xp: Namespace
    device: Any = "cpu"

    @property
    def widest_float(self) -> int:
        """64 bits, or 32 on JAX without x64 and on devices that have no more."""
        if self.xp is np:
            return 64
        if self.xp.__name__.startswith("jax"):
            return 64 if sys.modules["jax"].config.jax_enable_x64 else 32
        floats = self.xp.__array_namespace_info__().dtypes(device=self.device, kind="real floating")
        return 64 if "float64" in floats else 32

    @property
    def differentiates(self) -> bool:
        return self.xp.__name__.endswith(("jax.numpy", "torch"))

    def float_bits(self, array: Array) -> int:
        """The precision that results on this array deserve."""
        return 32 if array.dtype == self.xp.float32 or _is_float32(array) else self.widest_float

    def numbers(self, name: str, value: Any) -> Array:
        """`value` as this library's real numbers, not copied where kernels can read it as it is."""
        xp = self.xp
        if is_on_host(value):
            host = _host_numbers(name, value)
            if xp is np:
                return host
            if np.ma.isMaskedArray(host) or not host.dtype.isnative or host.dtype.kind != "f":
                host = without_mask(host).astype(np.float32 if _is_float32(host) else np.float64)
            if self.widest_float == 32 and name in ("X", "x", "y"):
                _check_survives_float32(name, host)
            return xp.asarray(host.copy(), device=self.device)
        if stored_bits(value) == 16:
            return xp.astype(value, xp.float32)
        if xp.isdtype(value.dtype, "complex floating"):
            raise TypeError(f"{name} must hold real numbers, not {value.dtype}")
        return value


NUMPY = Library(np)


def library_of(arguments: Mapping[str, Any]) -> Library:
    """The one library and device of these arguments. Lists, and NumPy arrays beside JAX or a
    library's CPU arrays, follow the others."""
    found = {n: a for n, a in arguments.items() if a is not None and not is_on_host(a)}
    if not found:
        return NUMPY
    (first, leader), *others = found.items()
    library = Library(array_namespace(leader), device_of(leader))
    if not is_jax_array(leader) and not is_cpu(library.device):
        others += [
            (name, a)
            for name, a in arguments.items()
            if isinstance(a, np.ndarray) and a.dtype.kind in "biuf"
        ]
    for name, array in others:
        if (array_namespace(array), device_of(array)) != library:
            raise TypeError(
                f"{first} is {_describe(leader)} but {name} is {_describe(array)}; "
                "move them to one library and device"
            )
    return library


def host_numbers(name: str, value: Any) -> np.ndarray:
    """Any library's numbers in NumPy, with NaN for what is masked."""
    return without_mask(NUMPY.numbers(name, as_on_host(value)))


def stored_bits(value: Any) -> int:
    """Sixteen for the half-precision types, which `Library.numbers` widens."""
    dtype = getattr(value, "dtype", None)
    return 16 if getattr(dtype, "itemsize", 0) == 2 and "float" in str(dtype) else 64


def without_mask(array: Array) -> Array:
    """NaN in place of a masked array's masked entries."""
    if not _is_masked(array):
        return array
    return np.where(array.mask, np.nan, array.data)


def split_mask(array: Array) -> tuple[Array, Array | None]:
    """A masked array's values and mask, neither copied."""
    if not _is_masked(array):
        return array, None
    return array.data, None if array.mask is np.ma.nomask else array.mask


def _is_masked(array: Array) -> bool:
    return "numpy.ma" in sys.modules and np.ma.isMaskedArray(array)


def is_on_host(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) or not is_array_api_obj(value)


def as_on_host(value: Any) -> Any:
    """Another library's array in NumPy, and anything else as it is."""
    return value if is_on_host(value) else to_host(value)


def _is_float32(array: Array) -> bool:
    return isinstance(array.dtype, np.dtype) and array.dtype.char == "f"


def _host_numbers(name: str, value: Any) -> np.ndarray:
    if not isinstance(value, np.ndarray):
        if isinstance(value, str):
            raise TypeError(f"{name}={value!r} names a column, but there is no data frame")
        if hasattr(value, "toarray"):
            raise TypeError(f"{name} is a sparse matrix; pass {name}.toarray()")
        if series.is_series(value):
            value = series.to_numpy(series.as_series(value))
        elif isinstance(value, list | tuple) and any(map(_is_masked, value)):
            value = np.ma.stack(value)
    try:
        array = value if _is_masked(value) else np.asarray(value)
        if array.dtype.kind == "O" and calendar_of(array):
            return as_days(array)
        if array.dtype.kind == "O" and not any(isinstance(item, str) for item in array.flat):
            array = array.astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be a rectangular array of numbers: {error}") from None
    kind, size = array.dtype.kind, array.dtype.itemsize
    if kind in "mM":
        return as_days(array)
    if kind not in "biuf":
        raise TypeError(
            f"{name} must hold real numbers, not {'text' if kind in 'OUST' else array.dtype}"
        )
    if kind == "f" and size not in (4, 8):
        return array.astype(np.float32 if size < 4 else np.float64)
    return array


def _check_survives_float32(name: str, values: np.ndarray) -> None:
    """Rounding may cost a column a few of its digits, but not most of its spread."""
    if not values.size or not values.ndim or _is_float32(values):
        return
    rows = -2 if name == "X" and values.ndim > 1 else -1
    with np.errstate(all="ignore"):
        error = np.fmax.reduce(np.abs(values - values.astype(np.float32)), axis=rows)
        spread = np.fmax.reduce(values, axis=rows) - np.fmin.reduce(values, axis=rows)
    if np.any((error > 1e-3 * spread) & (spread > 0)):
        raise ValueError(
            f"{name} would lose its detail in float32, which is all that the other arrays' library "
            "has here; subtract an offset from it, or with JAX set jax_enable_x64"
        )


def _describe(array: Array) -> str:
    library = type(array).__module__.partition(".")[0].removesuffix("lib")
    return f"a {library} array" + ("" if is_jax_array(array) else f" on {array.device}")
