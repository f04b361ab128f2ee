"""Fit any model on a Dask data frame. Dask does all the scheduling, and the result is in memory."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import dask
import numpy as np
import pandas as pd

from fastreg.api.dask.merging import OF_MOMENTS, fit_total, needs_only_moments, reduce_part
from fastreg.api.moments import NEED_ROWS, Moments
from fastreg.engines.threads import one_thread
from fastreg.inputs.cubes.roles import role_of
from fastreg.inputs.frames import partitions, scatter
from fastreg.inputs.frames.partitions import EXTRA, Call
from fastreg.inputs.frames.rowwise import require_rowwise
from fastreg.inputs.frames.scatter import BUCKET, NUMBER
from fastreg.inputs.frames.series import is_frame
from fastreg.inputs.options import parse_options
from fastreg.results.cubes.joining import Piece, join_pieces

Model = Callable[..., Any]

_FAN_IN = 4  # parts in one task of a reduction, all of which it holds at once


def fit_partitions(model: Model, arguments: Mapping[str, Any]) -> Any:
    if arguments.get("progress"):
        raise ValueError(
            "progress=True cannot follow Dask's tasks; use its dashboard or its ProgressBar"
        )
    call, table = partitions.split_call({**arguments, "progress": False})
    merges = model.__name__ == "moments" or needs_only_moments(model, call.arguments)
    if not merges and not call.keys:  # one fit, which needs all of its rows
        return model(**call.on(table.compute()))
    if call.formula is not None:
        require_rowwise(call.formula)
    return (_merge if merges else _by_group)(model, call, table)


def _merge(model: Model, call: Call, table: Any) -> Any:
    """Reduce each partition to its moments, and fit their sum."""
    name, arguments = model.__name__, call.arguments
    options = {n: a for n, a in arguments.items() if n not in inspect.signature(model).parameters}
    parse_options(name, options, without=NEED_ROWS if name == "moments" else ())

    def reduce(part: pd.DataFrame) -> Moments:
        return reduce_part(**{n: a for n, a in call.on(part).items() if n in OF_MOMENTS})

    total = _reduced(table.to_delayed(), reduce, lambda *parts: sum(parts))
    settings = {n: a for n, a in arguments.items() if n not in OF_MOMENTS}
    return total if name == "moments" else fit_total(name, total, **settings)


def _by_group(model: Model, call: Call, table: Any) -> Any:
    """Bring each group's rows together, and run the model itself on each partition."""
    _require_shared_settings(call)
    extra = None
    if partitions.may_hold_labels(call, table):
        find = partial(partitions.witnesses, call)
        extra = _reduced(table.to_delayed(), find, find)
    fit = partial(_fit_groups, model, call.with_extra_key(), extra)
    marked = scatter.marked(table, call.keys)
    # Both passes must see the same partitions, and Dask joins files anew for each query.
    parts = marked.to_delayed()
    total = _reduced(parts, scatter.tally, scatter.add_tallies)
    if (scattered := scatter.few_scattered(total, len(parts))) is None:
        pieces = _on_each(marked.shuffle(BUCKET, ignore_index=True).to_delayed(), fit)
    else:  # as in a table sorted by its key: only those groups' rows move
        own, rest = zip(*_on_each(parts, partial(_fit_in_place, fit, scattered)), strict=True)
        pieces = (*own, fit(pd.concat(rest)))
    found = [piece for piece in pieces if piece is not None]
    return join_pieces(found) if found else model(**call.on(table._meta))


def _fit_in_place(
    fit: Callable[[pd.DataFrame], Piece | None], scattered: np.ndarray, part: pd.DataFrame
) -> tuple[Piece | None, pd.DataFrame]:
    """The fits of the groups that lie wholly in this partition, and the other rows."""
    is_scattered = part[BUCKET].isin(scattered)
    return fit(part[~is_scattered]), part[is_scattered]


def _require_shared_settings(call: Call) -> None:
    """A partition does not know which of all the groups it holds."""
    given = call.arguments
    settings = [(n, a, len(role.axes)) for n, a in given.items() if (role := role_of(n))]
    if isinstance(given.get("bounds"), tuple | list | np.ndarray):
        settings += [("bounds", bound, 1) for bound in given["bounds"]]
    for name, value, axes in settings:
        if not is_frame(value) and np.ndim(value) > axes:
            raise ValueError(
                f"{name} has shape {np.shape(value)}, but this call fits the groups of a Dask data "
                f"frame apart, so they must all share one {name}"
            )


def _fit_groups(model: Model, call: Call, extra: Any, part: pd.DataFrame) -> Piece | None:
    """The `extra` rows show the model every level. They form groups that the result leaves out."""
    if not len(part):
        return None
    part = part.drop(columns=BUCKET)
    if not part[NUMBER].is_monotonic_increasing:
        part = part.sort_values(NUMBER)
    numbers, lags = part.pop(NUMBER).to_numpy(), call.arguments.get("lags")
    copies = [] if extra is None else [extra]
    if isinstance(lags, int) and lags >= len(part):  # the limit on lags is the whole table's
        copies.append(part.take(np.zeros(min(lags, 1 << 16), int)))
    rows = pd.concat([part, *copies], ignore_index=True)
    rows[EXTRA] = rows.index >= len(part)
    return Piece(model(**call.on(rows)), numbers)


def _on_each(parts: list[Any], work: Callable[..., Any]) -> tuple[Any, ...]:
    return dask.compute(*map(_task(work), parts))


def _reduced(parts: list[Any], reduce: Callable[..., Any], merge: Callable[..., Any]) -> Any:
    parts, merging = list(map(_task(reduce), parts)), _task(merge)
    while len(parts) > 1:
        parts = [
            merging(*parts[first : first + _FAN_IN]) for first in range(0, len(parts), _FAN_IN)
        ]
    return parts[0].compute()


def _task(work: Callable[..., Any]) -> Any:
    def fastreg(*parts: Any) -> Any:  # Dask names the tasks after it
        with one_thread():
            return work(*parts)

    return dask.delayed(fastreg)
