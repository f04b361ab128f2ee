"""Move values between the caller's arrays and vectors, converting their types on the way."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from fastreg.engines.cpu.printer import Printer, Value

FLOAT64 = np.dtype(np.float64)


class Operand(NamedTuple):
    """What a kernel is compiled to know about one array, seen as (*batch, rows, width)."""

    name: str
    dtype: np.dtype
    width: int
    adjacent: bool = True  # the values of a row touch
    compact: bool = True  # and so do the rows
    shared: bool = False  # all fits see the same values
    steady: bool = False  # or at least those along the last batch axis do


def read_row(
    p: Printer, operand: Operand, pointers: Sequence[str], column_stride: Value
) -> list[str]:
    """A vector for each column of the row at each lane's pointer, or at a single one for all."""
    dtype, vectors = operand.dtype, []
    paired = operand.adjacent and len(pointers) > 1 and dtype.kind == "f" and dtype.isnative
    for column in range(0, operand.width - 1, 2) if paired else ():
        vectors += _read_pair(p, dtype, [p.offset(at, column * dtype.itemsize) for at in pointers])
    for column in range(len(vectors), operand.width):
        distance = p.multiply(column, dtype.itemsize if operand.adjacent else column_stride)
        vectors.append(read(p, dtype, [p.offset(at, distance) for at in pointers]))
    return vectors


def read(p: Printer, dtype: np.dtype, pointers: Sequence[str]) -> str:
    stored = _scalar_type(dtype)
    if dtype.isnative:
        scalars = [p(f"load {stored}, ptr {at}, align 1") for at in pointers]
    else:
        bits = f"i{8 * dtype.itemsize}"
        scalars = [p(f"load {bits}, ptr {at}, align 1") for at in pointers]
        scalars = [p(f"call {bits} @llvm.bswap.{bits}({bits} {value})") for value in scalars]
        scalars = [p(f"bitcast {bits} {value} to {stored}") for value in scalars]
    return _to_float64(p, dtype, p.from_lanes(scalars, stored))


def write(p: Printer, dtype: np.dtype, vector: str, pointers: Sequence[str]) -> None:
    stored = f"<{p.lanes} x {_scalar_type(dtype)}>"
    if dtype != FLOAT64:
        vector = p(
            f"{'fptrunc' if dtype.kind == 'f' else 'fptosi'} {p.vector} {vector} to {stored}"
        )
    for lane, at in enumerate(pointers):
        value = p(f"extractelement {stored} {vector}, i32 {lane}")
        p.do(f"store {_scalar_type(dtype)} {value}, ptr {at}")


def _read_pair(p: Printer, dtype: np.dtype, pointers: Sequence[str]) -> list[str]:
    """Two neighbouring columns, in half the loads."""
    scalar = _scalar_type(dtype)

    def joined(pairs: Sequence[str]) -> str:
        if len(pairs) == 1:
            return p(f"load <2 x {scalar}>, ptr {pairs[0]}, align 1")
        half = len(pairs) // 2
        halves = joined(pairs[:half]), joined(pairs[half:])
        return p.shuffle(f"<{len(pairs)} x {scalar}>", *halves, range(2 * len(pairs)))

    even, odd = (_to_float64(p, dtype, joined(pointers[first::2])) for first in (0, 1))
    return [
        p.shuffle(
            p.vector,
            even,
            odd,
            (lane // 2 * 2 + column + lane % 2 * p.lanes for lane in range(p.lanes)),
        )
        for column in (0, 1)
    ]


def _to_float64(p: Printer, dtype: np.dtype, vector: str) -> str:
    if dtype.kind == "f" and dtype.itemsize == 8:
        return vector
    convert = {"f": "fpext", "i": "sitofp"}.get(dtype.kind, "uitofp")
    return p(f"{convert} <{p.lanes} x {_scalar_type(dtype)}> {vector} to {p.vector}")


def _scalar_type(dtype: np.dtype) -> str:
    return (
        {4: "float", 8: "double"}[dtype.itemsize] if dtype.kind == "f" else f"i{8 * dtype.itemsize}"
    )
