"""Newton's method with step halving, and the proof that a fit has no finite solution."""

import math
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, matvec, squared_norm
from fastreg.core.cholesky import inverse_cholesky, kept_columns
from fastreg.core.seams import Data, Products, State
from fastreg.core.status import Status
from fastreg.core.wide import reportable
from fastreg.models.glm.model import Evaluated, GeneralisedModel, extent
from fastreg.models.iteration import Advance, Iteration, Working

_SAFE = 0.3  # a Newton step that moves no η further than this cannot overshoot
_GROWTH = 3.0


@dataclass(frozen=True)
class Newton(Iteration):
    """Judge the "trial" coefficients, which the last "step" led to, and step on or half way back.

    Steps are measured by their `extent`, so convergence depends neither on the units nor on
    weights that vanish. With `null`, the design is the constant alone.
    """

    model: GeneralisedModel
    null: bool = False
    quick: bool = False  # leaves what is amiss to a later loop, whose checks cost a sixth more

    @property
    def _probes(self) -> bool:
        """Whether to look for separation."""
        return bool(self.model.family.bounds) and not self.quick and not self.null

    @property
    def _own(self) -> str:
        return "null." * self.null

    def working(self, xp: Namespace, data: Data, state: State) -> Working:
        model = self.model
        if self.null:
            columns = model.linear.observe(xp, data).one(xp)
        else:
            columns = model.columns(xp, data, state["origin.x"])
        rows = model.evaluate(xp, data, columns, state[self._own + "trial"])
        score = Products(rows.seen.weighted(rows.slopes.score), columns)
        terms = {"score": score, "objective": rows.objective(xp)}
        if self._probes:
            terms["resisted"] = self._resistance(xp, rows, columns @ state["step"][..., None]) ** 2
        curvature = rows.slopes.observed
        if not self.quick:
            curvature = model.damped(xp, curvature, rows.slopes.score)
        return Working(columns, None, rows.seen.weighted(curvature), terms)

    def _resistance(self, xp: Namespace, rows: Evaluated, move: Array) -> Array:
        """The move in η, but for rows that it only takes closer to a response on the boundary.

        If none resists, the likelihood rises for ever along the step: the data are separated.
        """
        least, *greatest = self.model.family.bounds
        is_free = (move < 0.0) & (rows.y == least)
        for bound in greatest:
            is_free = is_free | ((move > 0.0) & (rows.y == bound))
        return xp.where(is_free, 0.0, move)

    def advance(self, xp: Namespace, sums: State, state: State) -> Advance:
        model, gram, own = self.model, sums["gram"], self._own
        trial, last, best = (state[own + name] for name in ("trial", "step", "objective"))
        epsilon, intercept = model.linear.precision.epsilon, model.linear.design.intercept
        reach = state["reach"][..., :1] if self.null else model.reach(state)

        squares = xp.linalg.diagonal(gram)
        factor = inverse_cholesky(xp, gram, xp.sqrt(squares * epsilon))
        effects = matvec(factor, sums["score"][..., 0, :])
        newton, objective = matvec(factor.mT, effects), xp.sum(sums["objective"], axis=-1)
        moved, wanted = extent(xp, last, reach), extent(xp, newton, reach)
        is_better = (objective <= best + 64 * epsilon * xp.abs(best)) | (moved < _SAFE)
        accepted = is_better & xp.isfinite(objective + xp.sum(squares, axis=-1) + wanted)
        # Steps grow only gradually, so that one which had to be halved is not tried again in full.
        allowed = _GROWTH * (moved + 1.0)
        share = xp.where(wanted > allowed, allowed / wanted, 1.0)
        step = xp.where(accepted[..., None], newton * share[..., None], 0.5 * last)
        fields = {
            "trial": trial + xp.where(accepted[..., None], step, -step),
            "step": step,
            "objective": xp.where(accepted, objective, best),
        }
        converged = accepted & (wanted <= model.tolerance + 64 * epsilon * extent(xp, trial, reach))
        if self.null:
            minimum = xp.where(converged, objective - 0.5 * squared_norm(xp, effects), math.nan)
            fields = {own + name: value for name, value in fields.items()}
            return Advance(fields | {"null.minimum": minimum}, {Status.OK: converged})

        # A column is lost when the only rows that tell it from the others have no weight left.
        # That may pass, unless the others have settled.
        lost = xp.any((reach > 0.0) & ~kept_columns(xp, factor), axis=-1)
        endings = {Status.OK: converged & ~lost}
        if self._probes:
            unit = xp.minimum(moved, xp.ones_like(moved))
            is_free = (sums["resisted"][..., 0] <= epsilon * unit**2) & (moved > 0.01)
            endings = {Status.SEPARATED: is_free | (converged & lost), **endings}
        if intercept:
            fields |= self._recentred(xp, gram, accepted, state["origin.x"], fields)
        return Advance(fields, endings)

    def _recentred(
        self, xp: Namespace, gram: Array, accepted: Array, origin: Array, fields: State
    ) -> dict[str, Array]:
        """Follow the weighted mean of x: under a strong effect, the weight crowds far from it."""
        centre = origin + gram[..., 0, 1:] / gram[..., 0, :1]
        centre = reportable(xp, centre, self.model.linear.precision)
        centre = xp.where(accepted[..., None], centre, origin)
        design = self.model.linear.design
        moved = {n: design.to_raw(xp, fields[n], origin - centre) for n in ("trial", "step")}
        return moved | {"origin.x": centre}
