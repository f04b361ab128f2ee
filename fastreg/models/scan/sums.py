"""Candidates against one response, from sums that a kernel takes in one pass over them.

With so little to multiply them by, projecting the candidates would be most of the work. The
response is free of the covariates already, so only the candidates' norms need those taken out.
"""

from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, squared_norm
from fastreg.core.seams import Data, Plan, Products, Rows, Stage, State, Step
from fastreg.models.linear import LinearModel
from fastreg.models.observations import observe
from fastreg.models.scan.pairs import Basis, Pairs, Projected, amplification_of


@dataclass(frozen=True)
class _Sums(Step):
    """Column "y" is the candidate, and "x" the weighted basis followed by the response."""

    intercept: bool

    def anchor(self, xp: Namespace, data: Data) -> tuple[Array, Array]:
        seen = observe(xp, data, omit_missing=False)
        return seen.y, seen.used

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        seen = observe(xp, data, omit_missing=False)
        moved = seen.masked(
            xp, seen.y - state["anchor"][..., None, :] if self.intercept else seen.y
        )
        return {
            "products": Products(moved, seen.x),
            "squares": seen.weighted(moved) * moved,
            "travel": xp.abs(moved),
        }

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        products, squares = sums["products"][..., 0, :], sums["squares"][..., 0]
        constant = sums["travel"][..., 0] == 0.0
        squares = xp.where(constant, 1.0, squares)
        return {
            "constant": constant,
            "offset": xp.where(constant, 0.0, state["anchor"][..., 0]),
            "size": xp.sqrt(squares),
            "norm": xp.sqrt(squares - squared_norm(xp, products[..., :-1])),
            "product": products[..., -1],
        }


def sums_task(
    xp: Namespace, model: LinearModel, basis: Basis, candidates: Array, y: Projected
) -> tuple[Plan, Rows]:
    """What an engine must run for `pair_by_sums`. The candidates may be of any type."""
    columns = xp.concat([basis.vectors, y.unit], axis=0) * basis.root
    blocks = {
        "x": columns.mT[None, ...],
        "y": candidates[..., None],
        "weights": (basis.root * basis.root)[..., None],
    }
    stages = (Stage((_Sums(model.design.intercept),)),)
    plan = Plan(stages, ("constant", "offset", "size", "norm", "product"), width=columns.shape[0])
    return plan, Rows({name: (block,) for name, block in blocks.items()})


def pair_by_sums(
    xp: Namespace, model: LinearModel, basis: Basis, sums: State, y: Projected
) -> Pairs:
    """Candidates down, and the response across."""
    x = {name: value[:, None] for name, value in sums.items()}
    own = amplification_of(xp, model, basis, x["size"], x["norm"], x["offset"])
    growth = x["size"] / x["norm"]  # the part that the covariates explain is in the sums too
    return Pairs(
        x["product"] / x["norm"],
        xp.where(x["constant"], 0.0, x["norm"]),
        y.norm,
        (own * growth, y.amplification * growth),
    )
