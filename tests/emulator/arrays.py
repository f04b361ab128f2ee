"""`cupy.ndarray`: a NumPy array that, as on a card, does not mix with NumPy arrays."""

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from emulator.cuda import Device, get_current_stream, log

_ATTRIBUTES = {"dtype", "flags", "itemsize", "nbytes", "ndim", "shape", "size", "strides"}
_VIEWS = {"T", "mT", "reshape", "squeeze", "swapaxes", "transpose", "view"}
_METHODS = {"all", "any", "astype", "copy", "fill", "max", "mean", "min", "ravel", "sum", "take"}


class ndarray(NDArrayOperatorsMixin):
    def __init__(self, memory, device=None):
        assert memory.dtype.isnative
        assert memory.dtype.kind in "biufc"
        self.memory, self.device = memory, Device(device)

    def __getattr__(self, name):
        if name not in _ATTRIBUTES | _VIEWS | _METHODS:
            raise AttributeError(name)
        value = getattr(self.memory, name)
        if name in _METHODS:
            return lambda *args, **options: on_device(getattr(np.ndarray, name))(
                self, *args, **options
            )
        if callable(value):
            return lambda *args, **options: ndarray(value(*args, **options), self.device)
        return ndarray(value, self.device) if name in _VIEWS else value

    def __array_ufunc__(self, ufunc, method, *args, **options):
        return on_device(getattr(ufunc, method))(*args, **options)

    def __array__(self, *_, **__):
        raise TypeError("Implicit conversion to a NumPy array is not allowed")

    def __len__(self):
        return len(self.memory)

    def __getitem__(self, index):
        return ndarray(np.asarray(self.memory[_unwrap(index, host_too=True)]), self.device)

    def __setitem__(self, index, value):
        with np.errstate(all="ignore"):
            self.memory[_unwrap(index, host_too=True)] = _unwrap(value)

    def __bool__(self):
        return bool(self.get())

    def __int__(self):
        return int(self.get())

    def __float__(self):
        return float(self.get())

    def __repr__(self):
        return repr(self.get())

    def item(self):
        return self.get().item()

    def tolist(self):
        return self.get().tolist()

    def get(self, stream=None, order="C", out=None, blocking=True):
        stream, values = stream or get_current_stream(), self.memory.copy()
        log.append(("read" if blocking else "download", stream))
        if out is None:
            out = np.empty_like(values)
        assert (out.shape, out.dtype, out.flags.c_contiguous) == (self.shape, self.dtype, True)
        if blocking:
            out[...] = values
        else:
            stream.pending.append(lambda: np.copyto(out, values))
        return out

    def set(self, arr, stream=None):
        assert (arr.shape, arr.dtype, self.flags.c_contiguous) == (self.shape, self.dtype, True)
        log.append(("upload" if stream else "wait", stream))
        self.memory[...] = arr


def on_device(function):
    """A NumPy function, taking and giving device arrays."""

    def call(*args, **options):
        assert "device" not in options, "CuPy takes no device"
        with np.errstate(all="ignore"):
            return _wrap(function(*_unwrap(args), **{k: _unwrap(v) for k, v in options.items()}))

    return call


def empty(shape, dtype=float):
    return ndarray(garbage(shape, dtype))


def garbage(shape, dtype=float):
    memory = np.empty(shape, dtype)
    memory.reshape(-1).view(np.uint8)[:] = 1 if memory.dtype == bool else 0x7F
    return memory


def asarray(a, dtype=None, order=None, *, copy=None):
    if isinstance(a, ndarray):
        memory = np.array(a.memory, dtype, order=order or "K", copy=copy)
        return a if memory is a.memory and a.device == Device() else ndarray(memory)
    if hasattr(a, "__cuda_array_interface__"):
        view = type("View", (), {"__array_interface__": a.__cuda_array_interface__, "base": a})
        return ndarray(np.asarray(view()))
    memory = np.array(a, dtype, order=order or "K")
    return ndarray(memory.astype(memory.dtype.newbyteorder("="), copy=False))


def _unwrap(value, host_too=False):
    if isinstance(value, tuple | list):
        return type(value)(_unwrap(item, host_too) for item in value)
    if isinstance(value, np.ndarray) and not host_too:
        raise TypeError(f"Unsupported type {type(value)}")
    if isinstance(value, ndarray):
        assert value.device == Device(), "an array on another device"
        return value.memory
    return value


def _wrap(value):
    if isinstance(value, tuple | list):
        return tuple(map(_wrap, value))
    return ndarray(np.asarray(value)) if isinstance(value, np.ndarray | np.generic) else value
