"""The derivatives of a robust fit, whose unknowns are its local coefficients and its scale.

At a scale of zero they are those of least squares on the rows that lie on the fit.
"""

from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, indicator, join, matvec
from fastreg.core.derivative import UNKNOWNS, Derivative
from fastreg.core.losses import Loss
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.status import has_estimates
from fastreg.core.triangle import unpack_lower
from fastreg.core.wide import widen
from fastreg.models.linear import LinearModel
from fastreg.models.ols.derivative import StandardErrors
from fastreg.models.robust.residuals import Position, Residuals, residual_norm, scale_of
from fastreg.models.stand_ins import factor_stand_in, finite_or_zero, live_rows


def robust_derivative(model: LinearModel, loss: Loss) -> Derivative:
    steps = _Estimates(model, loss), _Spread(model, loss), StandardErrors(model)
    return Derivative(steps, root=_Equations(model, loss))


@dataclass(frozen=True)
class _AtSolution(Step):
    """Fits without estimates have no rows, and zeros for their state."""

    model: LinearModel
    loss: Loss

    def position(self, xp: Namespace, state: State) -> Position:
        live = has_estimates(state["status"])[..., None]
        origin, factor, unknowns = (
            finite_or_zero(xp, state[name], live) for name in ("origin", "factor", UNKNOWNS)
        )
        return Position(origin, unpack_lower(xp, factor), widen(xp, unknowns[..., :-1]))

    def scale(self, xp: Namespace, state: State) -> Array:
        """One, and held fixed, unless it is positive."""
        return xp.where(state["scale"] > 0.0, state[UNKNOWNS][..., -1], 1.0)

    def rows(self, xp: Namespace, data: Data, state: State) -> tuple[Residuals, Array]:
        """The rows, and their residuals in units of the scale."""
        data = live_rows(data, has_estimates(state["status"]))
        rows = self.position(xp, state).rows(xp, self.model, data, wide=False)
        return rows, rows.residual / self.scale(xp, state)[..., None, None]


@dataclass(frozen=True)
class _Equations(_AtSolution):
    def row(self, xp: Namespace, data: Data, state: State) -> State:
        rows, u = self.rows(xp, data, state)
        on_fit = indicator(xp, xp.abs(u) <= state["resolution"][..., None, None], u)
        weight = xp.where(state["scale"][..., None, None] > 0.0, self.loss.weight(xp, u), on_fit)
        score = Products(rows.counted(weight * rows.residual), rows.basis)
        return {"score": score, "middle": rows.median(xp)}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        move = matvec(self.position(xp, state).factor.mT, sums["score"][..., 0, :])
        excess = scale_of(xp, sums["middle"]) - self.scale(xp, state)
        return {UNKNOWNS: join(xp, [move, xp.where(state["scale"] > 0.0, excess, 0.0)[..., None]])}


@dataclass(frozen=True)
class _Estimates(_AtSolution):
    def row(self, xp: Namespace, data: Data, state: State) -> State:
        rows, u = self.rows(xp, data, state)
        gram = Products(rows.counted(rows.basis), rows.basis)
        return {"gram": gram, "nobs": rows.counted(indicator(xp, rows.used, u))}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        design, (origin, factor, local) = self.model.design, self.position(xp, state)
        return {
            "coef": design.to_raw(xp, local.high, origin),
            "local": local.high[..., : design.moved],
            "scale": self.scale(xp, state),
            "factor": factor_stand_in(xp, sums["gram"], factor),
            "nobs": sums["nobs"][..., 0],
        }


@dataclass(frozen=True)
class _Spread(_AtSolution):
    def row(self, xp: Namespace, data: Data, state: State) -> State:
        rows, u = self.rows(xp, data, state)
        return {"spread": rows.spread_terms(xp, self.loss, u)}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        factor, live = self.position(xp, state).factor, state["scale"] > 0.0
        nobs = finite_or_zero(xp, state["nobs"], live)
        norm = residual_norm(xp, sums["spread"], self.scale(xp, state), factor, nobs)
        return {"residual_norm": xp.where(live, norm, 0.0)}
