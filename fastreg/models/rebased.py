"""Ill-conditioned designs, for models that iterate.

Wide numbers make the predictors orthonormal, row by row. A model's ordinary steps then run on
those, and only its solution is taken back to the columns that the user gave.
"""

from dataclasses import dataclass, replace

from fastreg.core.arrays import Array, Namespace, join, matvec
from fastreg.core.design import Design
from fastreg.core.least_squares import factorise
from fastreg.core.seams import State, Step
from fastreg.core.triangle import pack, unpack_lower
from fastreg.core.wide import WideNamespace, rounded, widen
from fastreg.models.altered import Altered
from fastreg.models.linear import LinearModel, column_scale
from fastreg.models.ols.wide import Survey, WideSolve


def rebasing_steps(model: LinearModel) -> tuple[Step, ...]:
    """They decide the rank as `ols` does, and write the basis. An aliased column is zero in it."""
    return Survey(model), _Orthonormalise(model)


def in_new_basis(model: LinearModel) -> LinearModel:
    """The model for `Rebased` steps: the precision of the data has had its say on the rank."""
    return replace(model, precision=replace(model.precision, data=model.precision.work))


def no_basis(xp: Namespace, origin: Array, factor: Array) -> dict[str, Array]:
    """Room for a basis, shaped after a fit's origin of x and y, and its factor."""
    zeros, packed = xp.zeros_like(origin), xp.zeros_like(pack(xp, factor))
    return {"basis.origin": zeros, "basis.scale": zeros, "basis.factor": packed}


@dataclass(frozen=True)
class _Orthonormalise(WideSolve):
    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        xp, design, origin = WideNamespace(xp), self.model.design, state["wide.origin"]
        gram = sums["gram"][..., :-1, :-1]
        factored = factorise(xp, design, self.model.precision, gram, origin[..., :-1])
        basis = {"basis.origin": origin, "basis.scale": state["wide.scale"]}
        basis["basis.factor"] = pack(xp, rounded(factored.factor))
        return basis if design.intercept else basis | {"centred": factored.centred}


@dataclass(frozen=True)
class Rebased(Altered):
    """Another step, which sees the orthonormal predictors."""

    design: Design

    def alter(self, xp: Namespace, x: Array, y: Array, state: State) -> tuple[Array, Array]:
        origin, scale = (state[f"basis.{name}"][..., None, :-1] for name in ("origin", "scale"))
        xp = WideNamespace(xp)
        columns = self.design.columns(xp, widen(xp, x * scale) - origin, xp.ones_like(y))
        factor = unpack_lower(xp, state["basis.factor"])[..., int(self.design.intercept) :, :]
        return rounded(columns @ factor.mT), y


def restored(
    xp: Namespace, design: Design, state: State, origin: Array, factor: Array, local: Array
) -> tuple[Array, Array, Array, Array]:
    """A `Rebased` solution for the user's columns: the same three, and the raw coefficients."""
    xp, basis = WideNamespace(xp), unpack_lower(xp, state["basis.factor"])
    change = widen(xp, basis)  # takes the user's local columns to the solution's
    if design.intercept:
        constant = join(xp, [xp.ones_like(basis[..., :1, :1]), xp.zeros_like(basis[..., :1, 1:])])
        shift = join(xp, [widen(xp, basis[..., 0, :1]) - 1.0, origin])
        change = change - shift[..., None] * constant
    scale = state["basis.scale"]
    units, local = column_scale(xp, design, scale), matvec(change.mT, local)
    return (
        (state["basis.origin"] / scale)[..., :-1],
        rounded(change.mT @ factor.mT).mT * units[..., None, :],
        rounded(local) * units,
        rounded(design.to_raw(xp, local, state["basis.origin"][..., :-1])) * units,
    )
