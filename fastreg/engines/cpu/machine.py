"""The processor at hand, and compiling for it."""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import llvmlite.binding as llvm

from fastreg.engines.cpu.cache import cached

Kernel = Callable[[int, int, int, int], None]
"""Takes the addresses of its arguments and of its scratch space, and a range of tasks."""

_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # a child must not inherit a compiler that is half-way through
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


class Machine(NamedTuple):
    lanes: int  # float64 values in a vector
    registers: int


@cache
def host() -> Machine:
    features = _features().split(",")
    if "+avx512f" in features:
        return Machine(8, 32)
    if "+avx" in features:
        return Machine(4, 16)
    return Machine(2, 16 if "+sse2" in features else 32)


def compile_kernel(source: str, bulk: str = "") -> Kernel:
    """The function `kernel` of an LLVM module. A call releases the GIL.

    `bulk` holds functions that it calls, and that are too long to be worth optimising.
    """
    with _lock:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), _target(0))
        for text, optimisation in [(source, 2), (bulk, 0)][: 1 + bool(bulk)]:
            engine.add_object_file(llvm.ObjectFileRef.from_data(_machine_code(text, optimisation)))
        engine.finalize_object()
        address = engine.get_function_address("kernel")
    kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * 4)(address)
    kernel.engine = engine  # type: ignore[attr-defined]  # it owns the machine code
    return kernel


def _machine_code(source: str, optimisation: int) -> bytes:
    def emit() -> bytes:
        with llvm.create_context() as context, llvm.parse_assembly(source, context) as module:
            return _target(optimisation).emit_object(module)

    compiler = llvm.llvm_version_info, llvm.get_process_triple(), _features(), optimisation
    return cached(f"{compiler}{source}", emit)


def _target(optimisation: int) -> llvm.TargetMachine:
    return llvm.Target.from_triple(llvm.get_process_triple()).create_target_machine(
        llvm.get_host_cpu_name(), _features(), optimisation, jit=True
    )


@cache
def _features() -> str:
    return llvm.get_host_cpu_features().flatten()
