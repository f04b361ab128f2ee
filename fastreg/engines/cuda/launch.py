"""Compile a kernel's body for the arguments that it is given, and launch it."""

from collections.abc import Mapping
from functools import cache, lru_cache
from importlib.resources import files
from typing import Any

import cupy

from fastreg.core.arrays import Array, DType

WARP = 32

OPTIONS = ("--std=c++17", "--fmad=false")
"""The trace says which products fuse. Fusing others would break wide numbers."""

type Arguments = Mapping[str, Array | int | None]
"""By name. The kernel sees an array as a pointer, an integer as `i64`, None as a null `i64*`."""

_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}


def launch(body: str, arguments: Arguments, blocks: int) -> None:
    """Run one-warp blocks on the current stream. CuPy checks no argument, so they set the types."""
    parameters = tuple([(name, _parameter_type(value)) for name, value in arguments.items()])
    compiled(body, parameters)((blocks,), (WARP,), tuple(arguments.values()))


@lru_cache(maxsize=256)
def compiled(body: str, parameters: tuple[tuple[str, str], ...]) -> Any:
    """CuPy compiles it when it is first called, and keeps the machine code on disk."""
    signature = ", ".join(f"{kind} {name}" for name, kind in parameters)
    header = f'extern "C" __global__ void __launch_bounds__({WARP}) fastreg({signature})'
    prelude = files("fastreg.engines.cuda").joinpath("device.cuh").read_text(encoding="utf-8")
    return cupy.RawKernel(f"{prelude}\n{header} {{\n{body}\n}}\n", "fastreg", options=OPTIONS)


@cache
def c_type(dtype: DType) -> str:
    if dtype.kind in "iu":
        return ("signed " if dtype.kind == "i" else "unsigned ") + _INTEGERS[dtype.itemsize]
    return {"?": "bool", "f": "float", "d": "double"}[dtype.char]


def _parameter_type(value: Array | int | None) -> str:
    if isinstance(value, int):
        return "i64"
    return "signed long long*" if value is None else c_type(value.dtype) + "*"
