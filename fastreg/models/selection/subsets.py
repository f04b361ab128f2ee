"""The best of all subsets of the terms.

The terms are a *head* and a *tail*. A round takes one choice for the head, and scores every choice
for the tail, in a binary tree whose nodes share their eliminations. The head's choices are walked
depth first, with a term before without it, and branches that cannot win are passed over.
"""

import math
from dataclasses import dataclass

import numpy as np

from fastreg.core.arrays import Array, Namespace, count_true, indicator, join
from fastreg.core.seams import State
from fastreg.core.wide import WideNamespace
from fastreg.models.selection.candidates import taken
from fastreg.models.selection.search import Remainder, Search

MAX_TERMS = 20
_TAIL = 7  # terms; a larger tree would be slow to compile
_WIDE_TAIL, _MANY = 11, 15  # from so many, a wide round is not compiled, and so they must be few


@dataclass(frozen=True)
class Subsets(Search):
    """Of models that tie, it takes the one of fewest terms, and then that of the earliest."""

    @property
    def head(self) -> int:
        """How many terms. Those after them are single columns, which no term contains."""
        terms, contains = self.candidates.terms, self.candidates.contains
        awkward = [i for i, term in enumerate(terms) if len(term) > 1] + [i for _, i in contains]
        tail = _WIDE_TAIL if self.wide and len(terms) >= _MANY else _TAIL
        return max(len(terms) - tail, max(awkward, default=-1) + 1)

    @property
    def rounds(self) -> int:
        return 1 << self.head

    def first_state(self, xp: Namespace, zeros: Array) -> State:
        none = zeros[..., : len(self.candidates.terms)] > 0.0
        return {"search.chosen": none, "search.at": ~none, "search.best": zeros[..., :1] + math.inf}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        xp, head, owners = WideNamespace(xp), self.head, self.candidates.owners
        at, best = state["search.at"], state["search.best"]
        rest, counted = self.recall(xp, state).absorb(xp, taken(xp, at, owners[owners < head]))
        rss, added = _every_subset(xp, rest, at[..., head:])

        # Each term costs a little even where it adds no rank, which settles those ties.
        rank, terms = (
            count_true(xp, flags, best)[..., None] for flags in (counted, at[..., :head])
        )
        charged = rank + added + 10 * self.tie * (terms + added)
        score, tail = self._winner(xp, state, self.score(xp, state, rss, charged))
        wins = self.beats(state, score, best)
        best, winner = xp.where(wins, score, best), join(xp, [at[..., :head], tail])
        fields = {
            "search.best": best,
            "search.chosen": (wins & winner) | (~wins & state["search.chosen"]),
        }
        if head == 0:
            return fields | {self.flag: xp.zeros_like(best[..., 0]) > 0.0}

        # No model that shares the first terms of this head has a lower rank than those have. Nor
        # has it a lower RSS than the whole tail gave, if the head holds all that it can after them.
        ends = np.cumsum(np.bincount(owners)[:head]) - 1
        ranks = taken(xp, _running_count(xp, counted, best), ends)
        cannot_win = ~self.beats(state, self.score(xp, state, rss[..., :1], ranks), best)
        passed_over = (~at & self.candidates.may_enter(xp, at))[..., :head]
        return fields | self._advance(xp, state, cannot_win & _none_after(xp, passed_over, best))

    def _winner(self, xp: Namespace, state: State, scores: Array) -> tuple[Array, Array]:
        """The best score of `_every_subset`, (..., 1), and the flags of its columns."""
        flags = xp.zeros_like(scores)[..., None][..., :0]
        while half := scores.shape[-1] // 2:
            without = self.beats(state, scores[..., half:], scores[..., :half])
            scores = xp.where(without, scores[..., half:], scores[..., :half])
            later = xp.where(without[..., None], flags[..., half:, :], flags[..., :half, :])
            flags = join(xp, [indicator(xp, ~without, scores)[..., None], later])
        return scores, flags[..., 0, :] > 0.0

    def _advance(self, xp: Namespace, state: State, hopeless: Array) -> dict[str, Array]:
        """The next head, given after which of its terms there is nothing left to find."""
        at, like, head = state["search.at"], state["search.best"], self.head
        reached = _running_count(xp, hopeless, like) == indicator(xp, hopeless, like)
        droppable = at[..., :head] & reached
        from_last = _none_after(xp, droppable, like)
        wished = (at[..., :head] & ~from_last) | (from_last & ~droppable)
        wished = join(xp, [wished, ~xp.zeros_like(at[..., head:], dtype=xp.bool)])
        return {
            "search.at": wished & self.candidates.may_enter(xp, wished),
            self.flag: xp.any(droppable, axis=-1),
        }


def _every_subset(xp: Namespace, rest: Remainder, allowed: Array) -> tuple[Array, Array]:
    """The RSS and the size of each subset of the columns, on a last axis.

    The first half holds the last column, and so on within each half. A column that is aliased or
    not `allowed` counts and explains nothing, so that no subset with it can win.
    """
    nodes = Remainder(rest.matrix[..., None, :, :], rest.noise[..., None, :])
    sizes = xp.zeros_like(rest.rss)[..., None]
    for column in range(allowed.shape[-1]):
        entered, _ = nodes.absorb(xp, allowed[..., None, column : column + 1])
        nodes = Remainder(
            xp.concat([entered.matrix, nodes.matrix[..., 1:, 1:]], axis=-3),
            xp.concat([entered.noise, nodes.noise[..., 1:]], axis=-2),
        )
        sizes = xp.concat([sizes + 1.0, sizes], axis=-1)
    return nodes.rss, sizes


def _running_count(xp: Namespace, flags: Array, like: Array) -> Array:
    return xp.cumulative_sum(indicator(xp, flags, like), axis=-1)


def _none_after(xp: Namespace, flags: Array, like: Array) -> Array:
    running = _running_count(xp, flags, like)
    return running == running[..., -1:]
