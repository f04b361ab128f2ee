"""Scan mutable arrays a tile of pairs at a time, so that no whole copy is made."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from array_api_compat import is_jax_namespace

from fastreg import engines
from fastreg.api.scanning.scanner import Scanner
from fastreg.core.arrays import Array, Namespace, is_cpu
from fastreg.core.seams import Data, State
from fastreg.inputs.libraries import without_mask
from fastreg.inputs.scan import ScanInput
from fastreg.models.scan.pairs import (
    Basis,
    Projected,
    estimate,
    pair_complete,
    pair_listed,
    pair_with_gaps,
    project,
    project_finite,
)
from fastreg.models.scan.sums import pair_by_sums, sums_task

_HOST_VALUES = 1 << 20  # in a temporary array
_DEVICE_VALUES = 1 << 24  # there, each operation must be worth its launch
_FEWEST_CANDIDATES = 256  # in a tile: a thinner product is slow
_FEW_RESPONSES = 5  # up to which a fused pass for each is the fastest
_ENOUGH_PARTNERS = 16  # to repay a basis for one vector's own rows


class Vectors(NamedTuple):
    """Some candidates or responses."""

    values: Array
    projected: Projected

    def take(self, xp: Namespace, index: Array) -> "Vectors":
        return Vectors(xp.take(self.values, index, axis=0), self.projected.take(xp, index))


def budget(array: Array) -> int:
    """How many values a temporary array beside this one should hold."""
    return _HOST_VALUES if is_cpu(array.device) else _DEVICE_VALUES


def blocks(count: int, size: int) -> Iterator[slice]:
    size = max(size, 1)
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def takes_responses_singly(scanner: Scanner, given: ScanInput) -> bool:
    """Whether a fused pass per response costs less than projecting the candidates once."""
    return scanner.xp is np and not scanner.portable and len(given.responses) <= _FEW_RESPONSES


def response_blocks(scanner: Scanner, given: ScanInput) -> Iterator[tuple[slice, list[slice]]]:
    """Runs of responses, each with the runs of candidates that make tiles of it."""
    (candidates, rows), responses = given.candidates.shape, given.responses.shape[0]
    values = budget(given.responses)
    if takes_responses_singly(scanner, given):
        runs = list(blocks(candidates, 4 * values // rows))
        yield from ((columns, runs) for columns in blocks(responses, 1))
        return
    for columns in blocks(responses, min(4 * values // rows, values // _FEWEST_CANDIDATES)):
        yield columns, list(blocks(candidates, values // max(rows, columns.stop - columns.start)))


@dataclass(frozen=True)
class Tiles:
    """Fits pairs on one basis."""

    scanner: Scanner
    shared: Data
    basis: Basis

    @classmethod
    def around(cls, scanner: Scanner, shared: Data, responses: Array) -> tuple[Self, Vectors]:
        responses = scanner.floats(responses)
        tiles = cls(scanner, shared, scanner.basis(shared, responses))
        return tiles, tiles.prepare(responses)

    def prepare(self, values: Array) -> Vectors:
        scanner = self.scanner
        values = scanner.floats(values)
        take_out = project_finite if scanner.keeps_gradients else project
        return Vectors(values, take_out(scanner.xp, scanner.model, self.basis, values))

    def fit(self, x: Vectors, y: Vectors) -> dict[str, Array]:
        """The fields of all these pairs, each of which broadcasts to (candidates, responses)."""
        xp, model = self.scanner.xp, self.scanner.model
        fields = estimate(xp, model, self.basis, pair_complete(x.projected, y.projected))
        if not xp.all(fields["sound"]):
            fields = _writable(xp, fields)
            if model.omit_missing:
                self._refit_gaps(fields, x, y, are_candidates=True)
                self._refit_gaps({n: a.mT for n, a in fields.items()}, y, x, are_candidates=False)
            self._refit_alone(fields, x.values, y.values, *xp.nonzero(~fields["sound"]))
        return self.scanner.rounded(fields)

    def fit_response(self, candidates: Array, y: Vectors) -> dict[str, Array]:
        """As `fit`, for a single response and candidates as they were given."""
        xp, model, basis = self.scanner.xp, self.scanner.model, self.basis
        candidates = without_mask(candidates)
        sums = engines.run(xp, *sums_task(xp, model, basis, candidates, y.projected))
        fields = estimate(xp, model, basis, pair_by_sums(xp, model, basis, sums, y.projected))
        if not xp.all(fields["sound"]):
            fields = _writable(xp, fields)
            self._refit_alone(fields, candidates, y.values, *xp.nonzero(~fields["sound"]))
        return self.scanner.rounded(fields)

    def fit_listed(
        self, x: Vectors, y: Vectors, i: Array, j: Array, product: Array
    ) -> dict[str, Array]:
        """The fields of candidate i[k] with response j[k], for each k. Neither has gaps."""
        xp, model = self.scanner.xp, self.scanner.model
        pairs = pair_listed(xp, x.projected, y.projected, i, j, product)
        fields = _writable(xp, estimate(xp, model, self.basis, pairs))
        self._refit_alone(fields, x.values, y.values, i[~fields["sound"]], j[~fields["sound"]])
        return self.scanner.rounded(fields)

    def _refit_gaps(
        self, fields: State, own: Vectors, partners: Vectors, *, are_candidates: bool
    ) -> None:
        """Overwrite the pairs (own, partners) in which only the first has gaps."""
        xp, model = self.scanner.xp, self.scanner.model
        has_gaps = xp.isnan(own.projected.amplification)
        complete = xp.isfinite(partners.projected.amplification)
        others = xp.nonzero(complete)[0]
        if others.shape[0] < _ENOUGH_PARTNERS or not xp.any(has_gaps):
            return
        projected = partners.projected.take(xp, others)
        size, rows = self.basis.vectors.shape
        step = budget(others) // ((size + 1) * max(rows, others.shape[0]))
        positions = xp.nonzero(has_gaps)[0]
        for block in blocks(positions.shape[0], step):
            chosen = positions[block]
            values = xp.take(own.values, chosen, axis=0)
            basis, pairs = pair_with_gaps(
                xp, model, self.basis, values, projected, are_candidates=are_candidates
            )
            new = estimate(xp, model, basis, pairs)
            run = slice(int(chosen[0]), int(chosen[-1]) + 1)
            where, shape = has_gaps[run][:, None] & complete, new["sound"].shape
            for name, value in new.items():
                fields[name][run, :][where] = xp.reshape(xp.broadcast_to(value, shape), (-1,))

    def _refit_alone(self, fields: State, x: Array, y: Array, i: Array, j: Array) -> None:
        """Overwrite the unsound pairs, which are those of candidates `i` and responses `j`."""
        xp, unsound = self.scanner.xp, ~fields["sound"]
        size, length = self.basis.vectors.shape
        parts = [
            self.scanner.fit_alone(
                self.shared, xp.take(x, i[block], axis=0), xp.take(y, j[block], axis=0)
            )
            for block in blocks(i.shape[0], budget(i) // max(length, (size + 1) ** 2))
        ]
        for name in parts[0] if parts else ():
            fields[name][unsound] = xp.concat([part[name] for part in parts])


def tile_fitter(scanner: Scanner, given: ScanInput, columns: slice) -> Callable[[Array], State]:
    """A function from some candidates to the fields of their pairs with these responses."""
    responses = given.responses[columns, :]
    if is_jax_namespace(scanner.xp):
        from fastreg.api.scanning.traced import fit_all

        return lambda x: fit_all(scanner, given.shared, x, responses)
    tiles, y = Tiles.around(scanner, given.shared, responses)
    if takes_responses_singly(scanner, given):
        return lambda x: tiles.fit_response(x, y)
    return lambda x: tiles.fit(tiles.prepare(x), y)


def _writable(xp: Namespace, fields: State) -> dict[str, Array]:
    """Each field with a value of its own for every pair."""
    sound = fields["sound"]
    copies = {name: xp.empty_like(sound, dtype=value.dtype) for name, value in fields.items()}
    for name, copy in copies.items():
        copy[...] = fields[name]
    return copies
