"""What a smoother learns of a series before it sorts it."""

from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, join
from fastreg.core.seams import Data, Products, State, Step
from fastreg.models.observations import observe


@dataclass(frozen=True)
class Survey(Step):
    """Gives "nobs", and whether the rows that it counts are all "finite"."""

    omit_missing: bool

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        seen = observe(xp, data, omit_missing=self.omit_missing)
        values = join(xp, [seen.x, seen.y, *([] if seen.weight is None else [seen.weight])])
        return {"nobs": seen.one(xp), "spoilt": seen.masked(xp, values - values)}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return {"nobs": sums["nobs"][..., 0], "finite": xp.sum(sums["spoilt"], axis=-1) == 0.0}
