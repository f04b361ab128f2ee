"""Cut the work on a row into phases, each of which makes its own pass over a block of rows.

An exponential is a long chain of dependent operations. Inside a long loop, the processor cannot see
far enough ahead to overlap one row's chain with the next one's. Alone in a short loop, it can.
"""

from collections.abc import Container, Iterable

from fastreg.engines.cpu.elementary import EXPANSIONS
from fastreg.engines.symbols import Symbol, schedule
from fastreg.engines.tracing import is_cell


class Phases:
    """Phase 0 reads the rows, and the odd phases hold the elementary functions."""

    def __init__(self, outputs: Iterable[Symbol], at_hand: Container[Symbol]) -> None:
        """The last phase needs `outputs`. Symbols `at_hand` come with the row."""
        self._of: dict[Symbol, int] = {}  # only of what differs from row to row
        outputs = list(outputs)
        pending = [s for s in schedule(outputs) if s in at_hand] + schedule(outputs, at_hand)
        for symbol in pending:
            earlier = [self._of[arg] for arg in symbol.args if arg in self._of]
            if symbol in at_hand or is_cell(symbol) or (symbol.op == "carried" and not earlier):
                self._of[symbol] = 0
            elif earlier:
                latest = max(earlier)
                is_due = latest % 2 == (symbol.op in EXPANSIONS)
                self._of[symbol] = latest + (not is_due)
        latest = max(self._of.values(), default=0)
        self.last = latest + latest % 2
        self._uses = [(arg, at) for s, at in self._of.items() if at for arg in s.args]
        used = {arg for s in self._of if s not in at_hand for arg in s.args}.union(outputs)
        self.steady = [s for s in schedule(outputs) if s.args and s in used and s not in self._of]
        """What the rows need that is the same for all of them, and takes work."""

    def of(self, symbol: Symbol) -> int:
        return self._of.get(symbol, 0)

    def handed_to(self, phase: int, needed: Iterable[Symbol] = ()) -> list[Symbol]:
        """What earlier phases must keep for this one, which also needs these symbols."""
        used = {arg for arg, at in self._uses if at == phase}.union(needed)
        return sorted((s for s in used if self._of.get(s, phase) < phase), key=lambda s: s.index)
