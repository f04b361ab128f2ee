"""Print a long straight-line program as a chain of short functions over the scratch space.

LLVM's time grows faster than the length of a function, so this keeps compiling linear.
"""

from collections import defaultdict

from fastreg.engines.cpu.printer import Printer
from fastreg.engines.cpu.scratch import Scratch, as_number, from_number
from fastreg.engines.symbols import Symbol, schedule

_PART = 700  # operations


def print_finish(p: Printer, scratch: Scratch, outputs: dict[int, Symbol]) -> list[str]:
    """Call, from `p`, functions that fill the slots of `outputs`, and return their text."""
    destinations = defaultdict(list)
    for slot, symbol in outputs.items():
        destinations[symbol].append(slot)
    program = [s for s in schedule(outputs.values()) if s.args or s in destinations]
    last_part = {arg: i // _PART for i, symbol in enumerate(program) for arg in symbol.args}
    kept: dict[Symbol, int] = {}  # values that a later part needs
    free: list[int] = []
    functions = []

    for number, first in enumerate(range(0, len(program), _PART)):
        signature = f"void @finish{number}(ptr noalias %scratch)"
        part, known = Printer(p.lanes, signature), {}
        for symbol in program[first : first + _PART]:
            for needed in (*symbol.args, symbol):
                if needed in known:
                    continue
                if needed in kept or needed.is_input:
                    slot = kept[needed] if needed in kept else scratch.slot_of(needed)
                    known[needed] = from_number(part, needed, part.load(slot))
                else:
                    known[needed] = part.operation(needed, known)
            slots = destinations[symbol]
            if symbol.args and last_part.get(symbol, 0) > number:
                kept[symbol] = free.pop() if free else scratch.reserve(1)
                slots = [*slots, kept[symbol]]
            for slot in slots:  # LLVM's search for plain stores to merge takes quadratic time
                part.store(as_number(part, symbol, known[symbol]), slot, how="store volatile")
        free += [kept.pop(s) for s in known if s in kept and last_part[s] == number]
        functions.append(part.text())
        p.do(f"call {signature}")
    return functions
