"""Turn a step into straight-line scalar programs, which any printer can compile."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, join
from fastreg.core.median import Median
from fastreg.core.seams import Products, Step
from fastreg.core.wide import Wide, WideNamespace, widen
from fastreg.engines.symbolic import SymbolicNamespace, Symbols
from fastreg.engines.symbols import Graph, Symbol, TooLargeError, schedule

Number = tuple[Symbol, ...]
"""One symbol, or the two halves of a wide number."""

ROW, SUMS, ANCHOR, PRESENT = "row.", "sums", "anchor", "row.present"
"""Inputs are named for a state entry, for `ROW` and a column, or by one of these."""

_MAX_ROW_SYMBOLS = 30_000
_MAX_SUMS = 40_000


class Slot(NamedTuple):
    """The form of one entry of the state."""

    shape: tuple[int, ...]
    kind: str  # "f", "b" or "i", as in NumPy


class Signature(NamedTuple):
    """All that a trace depends on."""

    step: Step
    widths: tuple[tuple[str, int], ...]
    slots: tuple[tuple[str, Slot], ...]
    padded: bool  # whether some rows may be absent


class LazyState(Mapping[str, Any]):
    """A state whose entries are fetched when a step first reads them."""

    def __init__(self, names: Mapping[str, Any], fetch: Callable[[str], Any]) -> None:
        self._names, self._fetch = names, lru_cache(maxsize=None)(fetch)

    def __getitem__(self, name: str) -> Any:
        return self._fetch(name)

    def __iter__(self) -> Iterator[str]:
        return iter(self._names)

    def __len__(self) -> int:
        return len(self._names)


class TracedMedian(NamedTuple):
    columns: tuple[Symbol, ...]  # the value to rank, and its count unless all used rows have one
    place: int  # of two sums of the counts, which an engine replaces with the middle values
    spilled: int = 0  # if so many rows' columns are to follow the sums instead, unranked


@dataclass(eq=False)
class RowTrace:
    """A step's pass over the rows. Sum i adds `left * right` for the i-th of `products`.

    In memory the sums are one vector: all high halves, then any low halves.
    """

    candidate: list[Symbol] = field(default_factory=list)  # can this row anchor, and its values
    products: list[tuple[Number, Number]] = field(default_factory=list)
    places: dict[str, np.ndarray] = field(default_factory=dict)  # each term's sums, by position
    halves: int = 1
    median: TracedMedian | None = None

    @property
    def factors(self) -> set[Symbol]:
        summed = {symbol for product in self.products for number in product for symbol in number}
        return summed.union(self.median.columns) if self.median else summed

    @property
    def carried(self) -> list[Symbol]:
        """The registers that pass from row to row."""
        return [symbol for symbol in schedule(self.factors) if symbol.op == "carried"]

    @property
    def anchor_size(self) -> int:
        return len(self.candidate[1:])

    @property
    def size(self) -> int:
        return self.halves * len(self.products)

    def pack(self, xp: Namespace, sums: Mapping[str, Array]) -> Array:
        """The reverse of `unpack`."""
        terms = [_halves(sums[name])[i] for i in range(self.halves) for name in self.places]
        flat = [xp.reshape(t, (t.shape[0], math.prod(t.shape[1:]))) for t in terms]
        places = np.concat([at.ravel() for at in self.places.values()])
        first = np.unique(places, return_index=True)[1]
        picks = np.concat([first + i * len(places) for i in range(self.halves)])
        return xp.take(join(xp, flat), beside(xp, picks, flat[0]), axis=-1)

    def unpack(self, xp: Namespace, vector: Array) -> dict[str, Array]:
        """The sums as `Step.finish` takes them, from (fits, size)."""

        def taken(places: np.ndarray) -> Array:
            flat = xp.take(vector, beside(xp, places.ravel(), vector), axis=-1)
            return xp.reshape(flat, (vector.shape[0], *places.shape))

        if self.halves == 1:
            return {name: taken(places) for name, places in self.places.items()}
        low = len(self.products)
        return {name: Wide(xp, taken(at), taken(at + low)) for name, at in self.places.items()}


@dataclass(eq=False)
class Program:
    """The parts of a step that one kernel runs. It loads whatever they need and do not make."""

    rows: RowTrace
    finds_anchor: bool
    adds_rows: bool
    outputs: dict[str, list[Symbol]] | None  # of the finish, flattened

    @property
    def reads_rows(self) -> bool:
        return self.finds_anchor or self.adds_rows

    @cached_property
    def reads(self) -> list[str]:
        """The entries of the state to load."""
        symbols = self._row_symbols + self._finish_symbols
        if self.finds_anchor:
            symbols += schedule(self.rows.candidate)
        names = {symbol.value[0] for symbol in symbols if symbol.is_input}
        made = {ANCHOR} if self.finds_anchor else set()
        made |= {SUMS} if self.adds_rows else set()
        return sorted(name for name in names - made if not name.startswith(ROW))

    def cost(self, length: int) -> int:
        """Roughly, the operations for a fit of so many rows."""
        per_row = (
            len(self._row_symbols) + self.adds_rows * len(self.rows.products) * self.rows.halves**4
        )
        if self.adds_rows and self.rows.median:
            per_row += length.bit_length() ** 2
        return 1 + len(self._finish_symbols) + length * per_row

    @cached_property
    def _row_symbols(self) -> list[Symbol]:
        return schedule(self.rows.factors) if self.adds_rows else []

    @cached_property
    def _finish_symbols(self) -> list[Symbol]:
        return schedule(s for symbols in (self.outputs or {}).values() for s in symbols)


def is_cell(symbol: Symbol) -> bool:
    """Whether it is read from a row."""
    return symbol.is_input and symbol.value[0].startswith(ROW)


def trace_rule(rule: Callable[..., Number], *numbers: Sequence[str | float]) -> Number:
    """A rule on numbers whose halves are constants, or a printer's names, which become inputs."""
    graph = Graph()
    symbols = [
        tuple(graph.leaf("input", h) if isinstance(h, str) else graph.lift(h) for h in number)
        for number in numbers
    ]
    return rule(*symbols)


def multiply_add(total: Number, left: Number, right: Number) -> Number:
    """`total + left * right`, by the core's own rules for wide numbers."""
    xp = SymbolicNamespace(total[0].graph)

    def number(halves: Number) -> Array:
        arrays = [np.array([half], dtype=object).view(Symbols) for half in halves]
        return Wide(xp, *arrays) if len(arrays) == 2 else arrays[0]

    return _numbers(number(total) + number(left) * number(right))[0]


@lru_cache(maxsize=512)
def trace_rows(signature: Signature) -> RowTrace | None:
    """None if the step must see its rows as arrays."""
    step = signature.step
    if step.whole_fit is True:
        return None
    xp = SymbolicNamespace(Graph(_MAX_ROW_SYMBOLS))
    trace = RowTrace()
    try:
        data = {name: xp.inputs(ROW + name, (1, 1, width)) for name, width in signature.widths}
        if signature.padded:
            data["present"] = xp.inputs(PRESENT, (1, 1, 1), "flag")
        if (anchor := step.anchor(xp, data)) is not None:
            trace.candidate = [anchor[1].item(), *anchor[0].flat]
        terms = step.row(xp, data, _symbolic_state(xp, signature, trace))
        _list_products(xp, terms, trace)
    except TooLargeError:
        return None
    xp.graph.budget = float("inf")  # printers add to it
    return trace


@lru_cache(maxsize=1024)
def program(signature: Signature, *parts: str, budget: int = 0) -> Program | None:
    """Some of the parts "anchor", "rows" and "finish" of a step whose rows trace.

    None if the finish takes more than `budget` symbols.
    """
    rows = trace_rows(signature)
    assert rows is not None
    outputs = _trace_finish(signature, budget) if "finish" in parts else None
    if "finish" in parts and outputs is None:
        return None
    return Program(rows, "anchor" in parts and bool(rows.candidate), "rows" in parts, outputs)


@lru_cache(maxsize=512)
def _trace_finish(signature: Signature, budget: int) -> dict[str, list[Symbol]] | None:
    rows = trace_rows(signature)
    assert rows is not None
    xp = SymbolicNamespace(Graph(budget))
    try:
        sums = rows.unpack(xp, xp.inputs(SUMS, (1, rows.size)))
        outputs = signature.step.finish(xp, sums, _symbolic_state(xp, signature, rows))
    except TooLargeError:
        return None
    xp.graph.budget = float("inf")
    return {name: list(value.flat) for name, value in outputs.items()}


def _symbolic_state(xp: SymbolicNamespace, signature: Signature, rows: RowTrace) -> LazyState:
    slots = dict(signature.slots) | {ANCHOR: Slot((rows.anchor_size,), "f")}

    def fetch(name: str) -> Symbols:
        shape, kind = slots[name]
        return xp.inputs(name, (1, *shape), "flag" if kind == "b" else "input")

    return LazyState(slots, fetch)


def _list_products(xp: SymbolicNamespace, terms: Mapping[str, Any], trace: RowTrace) -> None:
    for name, term in terms.items():
        if isinstance(term, Median):
            assert trace.median is None, "a step may have only one median"
            value, count = term.ranked(xp)
            columns = (value.item(), count.item())[: 1 + (term.counts is not None)]
            trace.median, term = TracedMedian(columns, len(trace.products)), join(xp, [count] * 2)
        is_plain = not isinstance(term, Products)
        if is_plain:
            term = Products(WideNamespace(xp).ones_like(term[..., :1]), term)
        left, right = term.left, term.right
        if isinstance(left, Wide) or isinstance(right, Wide):
            left, right, trace.halves = widen(xp, left), widen(xp, right), 2
        lefts, rights = _numbers(left), _numbers(right)
        if len(lefts) * len(rights) * trace.halves**2 > 2 * _MAX_SUMS:
            raise TooLargeError
        places = np.empty((len(lefts), len(rights)), dtype=np.intp)
        # Bands of three rows, column by column: neighbours in the list share their factors.
        for band in range(0, len(lefts), 3):
            for j in range(len(rights)):
                for i in range(max(band, j * term.symmetric), min(band + 3, len(lefts))):
                    places[i, j] = len(trace.products)
                    if term.symmetric:
                        places[j, i] = places[i, j]
                    trace.products.append((lefts[i], rights[j]))
        trace.places[name] = places.reshape(-1) if is_plain else places


def _numbers(array: Array) -> list[Number]:
    return list(zip(*(half.flat for half in _halves(array)), strict=True))


def _halves(array: Array) -> tuple[Array, ...]:
    return (array.high, array.low) if isinstance(array, Wide) else (array,)
