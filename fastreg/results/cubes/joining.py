"""Join the results of calls on different groups into the result of one call on all of them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastreg.inputs.keys import Key, joined, number_rows
from fastreg.inputs.labels import Kind, Labels
from fastreg.results.base.by_row import ROW, RowFit, RowIndex
from fastreg.results.base.fit import Fit


class Piece(NamedTuple):
    """Fits whose first key is true for groups to leave out. Those groups' rows come last."""

    fit: Fit
    numbers: np.ndarray  # of the other rows: they sort into the order of the whole table


def join_pieces(pieces: Sequence[Piece]) -> Fit:
    fits = [piece.fit for piece in pieces]
    about, groups, windows = fits[0]._about, _labels(fits, "group"), _labels(fits, "row")
    places, (is_extra, *keys) = number_rows(_joined_keys(groups))
    kept = np.flatnonzero(~is_extra.values)  # these sort first
    if np.count_nonzero(places < len(kept)) > len(kept):
        raise TypeError("a group fell apart, as its key has several types; give by= just one")
    order, index, shape = np.argsort(places)[kept], kept, (-1, *groups[0].index.shape[1:])
    starts = np.cumsum([0, *(len(labels.keys[0]) for labels in groups)])

    def by_row(owners: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
        """From each row's group in its piece: where the table's rows lie, and their groups."""
        rows = _in_input_order(pieces, [len(own) for own in owners])
        moved = [start + own for start, own in zip(starts, owners, strict=False)]
        return rows, places[np.concat(moved)[rows]]

    new: dict[Kind, Labels] = {}
    if windows:
        order, index = by_row([labels.index for labels in groups])
        numbers, times = np.arange(len(order)), [t.take(order) for t in _joined_keys(windows)[1:]]
        new["row"] = replace(
            windows[0], keys=(Key("row", numbers), *times), index=numbers.reshape(shape)
        )
    keys = [key.take(kept) for key in keys]
    new["group"] = replace(groups[0], keys=tuple(keys), index=index.reshape(shape))

    indices = [fit._rows for fit in fits if isinstance(fit, RowFit)]
    owners = [rows.group for rows in indices if rows.group is not None]
    rows, owner = by_row(owners) if owners else (None, None)
    fields = {
        name: np.concat(arrays, -2).take(rows, -2)
        if rows is not None and name.startswith(ROW)
        else np.concat(arrays)[order]
        for name, arrays in _fields(fits).items()
    }
    source = about.source and about.source._replace(keys=about.source.keys[1:])
    labels = tuple(new.get(labels.kind, labels) for labels in about.labels)
    about = about._replace(labels=labels, source=source)
    return type(fits[0])(fields, about, *[RowIndex(owner)] * bool(indices))


def _labels(fits: Sequence[Fit], kind: Kind) -> list[Labels]:
    return [labels for fit in fits for labels in fit._about.labels if labels.kind == kind]


def _joined_keys(tables: Sequence[Labels]) -> list[Key]:
    return [joined(parts) for parts in zip(*(labels.keys for labels in tables), strict=True)]


def _in_input_order(pieces: Sequence[Piece], lengths: Sequence[int]) -> np.ndarray:
    """Where the table's rows lie in the pieces' arrays, once those are end to end."""
    starts = np.cumsum([0, *lengths])
    kept = [start + np.arange(len(p.numbers)) for start, p in zip(starts, pieces, strict=False)]
    return np.concat(kept)[np.argsort(np.concat([piece.numbers for piece in pieces]))]


def _fields(fits: Sequence[Fit]) -> dict[str, list[np.ndarray]]:
    """A result has some fields only if one of its fits needs them. They are false for the rest."""
    samples = {name: array for fit in fits for name, array in fit._fields.items()}
    return {
        name: [
            fit._fields[name]
            if name in fit._fields
            else np.zeros((len(fit), *sample.shape[1:]), sample.dtype)
            for fit in fits
        ]
        for name, sample in samples.items()
    }
