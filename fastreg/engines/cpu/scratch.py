"""A kernel's scratch space: the vectors that hold one tile's state, sums and buffered rows."""

from fastreg.engines.cpu.printer import Printer
from fastreg.engines.symbols import Symbol


class Scratch:
    def __init__(self) -> None:
        self.size = 0
        self.starts: dict[str, int] = {}
        self.registers: dict[Symbol, int] = {}  # the slots of what is carried from row to row

    def reserve(self, count: int, name: str | None = None) -> int:
        start, self.size = self.size, self.size + count
        if name is not None:
            self.starts[name] = start
        return start

    def slot_of(self, leaf: Symbol) -> int:
        name, index = leaf.value
        return self.starts[name] + int(index)


def as_number(p: Printer, symbol: Symbol, value: str) -> str:
    """Memory holds Booleans as one and zero."""
    return p.apply("where", value, p.number(1.0), p.number(0.0)) if symbol.is_boolean else value


def from_number(p: Printer, symbol: Symbol, number: str) -> str:
    return p.to_mask(number) if symbol.is_boolean else number
