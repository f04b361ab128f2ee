"""Stepwise selection, as in R's `step`, by sweeping columns in and out of the moments."""

import math
from dataclasses import dataclass, field

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, count_true, indicator, join
from fastreg.core.pivoting import first_true, sweep
from fastreg.core.seams import State
from fastreg.core.wide import WideNamespace, rounded
from fastreg.models.selection.candidates import blocks, taken
from fastreg.models.selection.search import Remainder, Search, stored

DIRECTIONS = ("both", "forward", "backward")


@dataclass(frozen=True)
class Stepwise(Search):
    """Once the swept columns are those of the chosen terms, a round first adds or drops a term.

    A chosen column that the others explain stays unswept, for as long as they do.
    """

    direction: str = field(kw_only=True)

    @property
    def rounds(self) -> int:
        return 1 + 20 * len(self.candidates.columns)

    def first_state(self, xp: Namespace, zeros: Array) -> State:
        none = zeros[..., : len(self.candidates.terms)] > 0.0
        chosen = ~none if self.direction == "backward" else none
        return {"search.chosen": chosen, "search.swept": zeros[..., :-1] > 0.0}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        xp, chosen, swept = WideNamespace(xp), state["search.chosen"], state["search.swept"]
        matrix, own_noise = self.recall(xp, state)
        never = xp.zeros_like(own_noise[..., :1]) > 0.0

        def survey() -> tuple[Remainder, Array]:
            """Where the search stands, and the columns yet to be swept: any that leave, first."""
            plain, noise = rounded(matrix), own_noise
            if self.wide:  # a residual inherits the uncertainty of the columns taken out of it
                inherited = xp.where(join(xp, [swept, never]), noise, 0.0)[..., None, :]
                noise = noise + xp.sum(xp.abs(plain) * inherited, axis=-1)
            is_new = ~swept & (xp.linalg.diagonal(plain) > noise * noise)[..., :-1]
            wanted = taken(xp, chosen, self.candidates.owners)
            leaves = swept & ~wanted
            enters = wanted & is_new & ~xp.any(leaves, axis=-1)[..., None]
            return Remainder(matrix, noise), leaves | enters

        now, pending = survey()
        busy = xp.any(pending, axis=-1)
        move = self._best_move(xp, state, now) & ~busy[..., None]
        chosen = _toggled(chosen, move)
        # On wide numbers, weighing the moves costs far more than sweeping a whole term.
        for _ in range(max(map(len, self.candidates.terms)) if self.wide else 1):
            column = first_true(xp, survey()[1], own_noise)
            matrix, swept = sweep(xp, matrix, join(xp, [column, never])), _toggled(swept, column)
        return {
            **stored(xp, matrix),
            "search.chosen": chosen,
            "search.swept": swept,
            self.flag: busy | xp.any(move, axis=-1),
        }

    def _best_move(self, xp: Namespace, state: State, now: Remainder) -> Array:
        """True at the term to add or drop, if any. Of those that tie, it is the first."""
        candidates, chosen, rss = self.candidates, state["search.chosen"], now.rss[..., None]
        widths = np.array([len(term) for term in candidates.terms])
        alike = [np.flatnonzero(widths == width) for width in np.unique(widths)]
        parts = zip(*(self._outcomes(xp, state, now, terms) for terms in alike), strict=True)
        new_rss, gain = (taken(xp, join(xp, part), np.argsort(np.concat(alike))) for part in parts)

        adds = ~chosen & candidates.may_enter(xp, chosen)
        drops = chosen & candidates.may_leave(xp, chosen)
        allowed = {"forward": adds, "backward": drops, "both": adds | drops}[self.direction]
        rank = count_true(xp, state["search.swept"], rss)[..., None]
        scores = xp.where(allowed, self.score(xp, state, new_rss, rank + gain), math.inf)
        least = xp.min(scores, axis=-1)[..., None]
        improves = self.beats(state, least, self.score(xp, state, rss, rank))
        best = first_true(xp, ~self.beats(state, least, scores), rss) & improves

        # Before any of those, terms that add nothing to the rank go, the last one first.
        idle, backwards = allowed & chosen & (gain == 0.0), np.arange(len(widths))[::-1]
        last_idle = taken(xp, first_true(xp, taken(xp, idle, backwards), rss), backwards)
        return last_idle | (best & ~xp.any(idle, axis=-1)[..., None])

    def _outcomes(
        self, xp: Namespace, state: State, now: Remainder, terms: np.ndarray
    ) -> tuple[Array, Array]:
        """The RSS, and the change in rank, on adding or dropping each of these equal terms."""
        owners = self.candidates.owners
        chosen, swept = state["search.chosen"], state["search.swept"]
        own = np.array([np.flatnonzero(owners == term) for term in terms])
        # Only a term of several columns can be partly aliased, and so gain when another leaves.
        heirs = np.flatnonzero((np.bincount(owners)[owners] > 1) & self.wide)
        rest, width = np.append(heirs, len(owners)), own.shape[1]
        index = np.column_stack([own, np.tile(rest, (len(terms), 1))])

        # A swept block is minus an inverse, so dropping is absorbing with the signs changed.
        leaves, noise = taken(xp, chosen, terms)[..., None], taken(xp, now.noise, index)
        sign = 1.0 - 2.0 * indicator(xp, leaves, noise)
        flipped = blocks(xp, now.matrix, index) * sign[..., None]
        moving = Remainder(flipped, xp.where(leaves, 0.0, noise))
        after, moved = moving.absorb(xp, taken(xp, swept, own) | ~leaves)
        after = Remainder(after.matrix * sign[..., None], noise[..., width:])
        gain = sign[..., 0] * count_true(xp, moved, noise)
        if len(heirs):
            waiting = taken(xp, chosen, owners[heirs]) & ~taken(xp, swept, heirs)
            is_other = beside(xp, owners[heirs] != terms[:, None], noise)
            after, entered = after.absorb(xp, waiting[..., None, :] & is_other & leaves)
            gain = gain + count_true(xp, entered, noise)
        return after.rss, gain


def _toggled(flags: Array, where: Array) -> Array:
    return (flags & ~where) | (~flags & where)
