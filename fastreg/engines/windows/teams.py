"""Divide windows into blocks and teams, and add up each team's base."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside
from fastreg.engines import pieces
from fastreg.engines.pieces import add_sums
from fastreg.engines.windows.usable import Windows

_PIECE = 2040  # rows in one plain sum


class Teams(NamedTuple):
    first: np.ndarray  # window
    last: np.ndarray
    rank: np.ndarray  # within the block
    fit: np.ndarray  # whose state the block sees
    anchor: np.ndarray  # a row, counted as the windows' runs are; -1 if they are empty


class Runs(NamedTuple):
    """Rows to sum, each run with the state of a fit and with the anchor in a given row."""

    fit: np.ndarray
    anchor: np.ndarray
    start: np.ndarray
    length: np.ndarray


class OwnRows(NamedTuple):
    """Each window's rows outside its team's base, as one run of the list `rows`."""

    team: Array
    start: Array
    length: Array
    rows: Array  # counted as the windows' runs are


def form_teams(windows: Windows, size: int) -> Teams:
    """Teams of at most `size` windows, with at most a few times as many rows outside their base."""
    start, stop = windows.start, windows.stop
    block, end = _blocks(windows)
    count = -(-(end - block) // size)
    owner = np.repeat(np.arange(len(block)), count)
    rank = np.arange(len(owner)) - (np.cumsum(count) - count)[owner]
    first = block[owner] + rank * (end - block)[owner] // count[owner]
    while True:
        last = np.append(first[1:], len(start)) - 1
        spread = np.flatnonzero(start[last] - start[first] + stop[last] - stop[first] > 4 * size)
        if not len(spread):
            break
        first = np.insert(first, spread + 1, (first[spread] + last[spread] + 1) // 2)
        owner = np.insert(owner, spread + 1, owner[spread])

    rank = np.arange(len(first)) - np.flatnonzero(np.diff(owner, prepend=-1))[owner]
    common = start[end - 1]
    anchor = np.where(common < stop[block], common, -1)
    return Teams(first, last, rank, windows.fits[block][owner], anchor[owner])


@np.errstate(all="ignore")
def base_sums(
    xp: Namespace, windows: Windows, teams: Teams, add_up: Callable[[Runs], Array], halves: int
) -> Array:
    """For each team, the sums over the rows from its last window's start to its first's stop."""
    start, stop = windows.start[teams.last], windows.stop[teams.first]
    block = np.arange(len(start)) - teams.rank
    closes = np.append(teams.rank[1:] == 0, True)
    later = np.flatnonzero(teams.rank)

    def total(team: np.ndarray, start: np.ndarray, stop: np.ndarray) -> Array:
        cuts = pieces.cut(start, stop - start, _PIECE)
        owner = team[cuts.owner]
        sums = add_up(Runs(teams.fit[owner], teams.anchor[owner], cuts.start, cuts.length))
        return pieces.merge(xp, cuts, sums, halves) if len(owner) > len(team) else sums

    # A base holds the head of its own and every later team, and the tail of every earlier one.
    heads = total(np.arange(len(start)), start, np.where(closes, stop[block], np.roll(start, -1)))
    if len(later):
        to_come = np.flatnonzero(closes)[np.cumsum(teams.rank == 0) - 1] - np.arange(len(start))
        tails = total(later, stop[later - 1], stop[later])
        _accumulate(xp, heads, to_come, 1, halves)
        _accumulate(xp, tails, teams.rank[later] - 1, -1, halves)
        at = beside(xp, later, heads)
        heads[at] = add_sums(xp, heads[at], tails, halves)
    return heads


def own_rows(xp: Namespace, windows: Windows, teams: Teams, like: Array) -> OwnRows:
    """On the device of `like`. The list holds each team's rows before its base, and after it."""
    ends = np.stack([teams.first, teams.last])
    sources, stops = np.stack([windows.start[ends], windows.stop[ends]], axis=-1).reshape(2, -1)
    limits = np.cumsum(stops - sources)
    count, listed = len(windows.fits), int(limits[-1])
    start, stop, last, limits, shift = (
        beside(xp, table, like)
        for table in (windows.start, windows.stop, teams.last, limits, limits - stops)
    )
    team = xp.searchsorted(last, xp.arange(count, device=like.device))
    start, stop = start + xp.take(shift, 2 * team), stop + xp.take(shift, 2 * team + 1)
    places = xp.arange(listed, device=like.device)
    rows = places - xp.take(shift, xp.searchsorted(limits, places, side="right"))
    return OwnRows(team, start, stop - start, rows)


def _accumulate(xp: Namespace, sums: Array, reach: np.ndarray, way: int, halves: int) -> None:
    """Add to each row the `reach` rows that follow it (`way` is 1) or precede it (-1)."""
    distance = 1
    while len(rows := np.flatnonzero(reach >= distance)):
        at = beside(xp, rows, sums)
        sums[at] = add_sums(xp, sums[at], sums[at + way * distance], halves)
        distance *= 2


def _blocks(windows: Windows) -> tuple[np.ndarray, np.ndarray]:
    """Where each run of windows with a row in common, or with no rows at all, begins and ends.

    Taking the longest such run, time after time, would be a loop over the blocks. Instead, halve
    what is not yet a block, at a multiple of its first block's size: exact for equal windows.
    """
    start, stop = windows.start, windows.stop
    low, high = np.append(0, windows.breaks), np.append(windows.breaks, len(start))
    found = []
    while len(low):
        reach = np.searchsorted(start, stop[low])
        empty = np.flatnonzero(reach <= low)
        reach[empty] = np.searchsorted(stop, stop[low[empty]], side="right")
        done = reach >= high
        found.append(low[done])
        low, high, size = low[~done], high[~done], (reach - low)[~done]
        middle = low + size * np.maximum(1, (high - low) // (2 * size))
        low, high = (np.stack(pair, axis=1).ravel() for pair in ((low, middle), (middle, high)))
    first = np.sort(np.concat(found))
    return first, np.append(first[1:], len(start))
