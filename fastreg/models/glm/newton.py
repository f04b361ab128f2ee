"""Newton's method with step halving, and the proof that a fit has no finite solution."""

import math
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, matvec, squared_norm
from fastreg.core.cholesky import inverse_cholesky
from fastreg.core.families import Logit
from fastreg.core.least_squares import kept_columns
from fastreg.core.seams import Data, Products, State
from fastreg.core.status import Status
from fastreg.core.wide import leading_bits
from fastreg.models.glm.model import Evaluated, GeneralisedModel
from fastreg.models.iteration import Advance, Iteration, Working

_SAFE = 0.3  # a Newton step that moves no η further than this cannot overshoot
_GROWTH = 3.0


@dataclass(frozen=True)
class Newton(Iteration):
    """Judge the "trial" coefficients, which the last "step" led to, and step on or half way back.

    Steps are measured by a bound on how far they move any row's η, so convergence depends neither
    on the units nor on weights that vanish. With `null`, the design is the constant alone.
    """

    model: GeneralisedModel
    null: bool = False
    probes: bool = False  # for separation, which costs a sixth more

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
        score = Products(rows.weighted(xp, rows.slopes.score), columns)
        terms = {"score": score, "objective": rows.objective(xp)}
        if self.probes:
            terms["resisted"] = self._resistance(xp, rows, columns @ state["step"][..., None]) ** 2
        return Working(columns, None, rows.seen.weighted(rows.slopes.observed), terms)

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
        reach = state["reach"][..., :1] if self.null else state["reach"][..., int(not intercept) :]

        def extent(change: Array) -> Array:
            return xp.sqrt(squared_norm(xp, change * reach))

        squares = xp.linalg.diagonal(gram)
        factor = inverse_cholesky(xp, gram, xp.sqrt(squares * epsilon))
        effects = matvec(factor, sums["score"][..., 0, :])
        newton, objective = matvec(factor.mT, effects), xp.sum(sums["objective"], axis=-1)
        is_better = (objective <= best + 64 * epsilon * xp.abs(best)) | (extent(last) < _SAFE)
        accepted = is_better & xp.isfinite(objective + xp.sum(squares, axis=-1) + extent(newton))
        # Steps grow only gradually, so that one which had to be halved is not tried again in full.
        allowed = _GROWTH * (extent(last) + 1.0)
        share = xp.where(extent(newton) > allowed, allowed / extent(newton), 1.0)
        step = xp.where(accepted[..., None], newton * share[..., None], 0.5 * last)
        fields = {
            "trial": trial + xp.where(accepted[..., None], step, -step),
            "step": step,
            "objective": xp.where(accepted, objective, best),
        }
        converged = accepted & (extent(newton) <= self._tolerance + 64 * epsilon * extent(trial))
        if self.null:
            minimum = xp.where(converged, objective - 0.5 * squared_norm(xp, effects), math.nan)
            fields = {own + name: value for name, value in fields.items()}
            return Advance(fields | {"null.minimum": minimum}, {Status.OK: converged})

        # A column is lost when the only rows that tell it from the others have no weight left.
        lost = accepted & xp.any((reach > 0.0) & ~kept_columns(xp, factor), axis=-1)
        if self.probes:
            moved = xp.minimum(extent(last), xp.ones_like(best))
            lost = lost | ((sums["resisted"][..., 0] <= epsilon * moved**2) & (moved > 0.01))
        endings = {Status.SEPARATED if model.family.bounds else Status.NOT_CONVERGED: lost}
        if intercept:
            fields |= self._recentred(xp, gram, accepted, state["origin.x"], fields)
        return Advance(fields, endings | {Status.OK: converged})

    @property
    def _tolerance(self) -> float:
        """What is left after the last step is about its square, and one more step follows."""
        linear = self.model.linear
        if linear.precision.work == 32:
            return 3e-3
        is_plain = isinstance(self.model.family, Logit) and linear.weight_type is None
        return 3e-4 if is_plain and not self.null else 1e-6

    def _recentred(
        self, xp: Namespace, gram: Array, accepted: Array, origin: Array, fields: State
    ) -> dict[str, Array]:
        """Follow the weighted mean of x: under a strong effect, the weight crowds far from it."""
        centre = origin + gram[..., 0, 1:] / gram[..., 0, :1]
        precision = self.model.linear.precision
        if precision.result < precision.work:
            centre = leading_bits(xp, centre, 24)  # the result must hold the origin exactly
        centre = xp.where(accepted[..., None], centre, origin)
        design = self.model.linear.design
        moved = {n: design.to_raw(xp, fields[n], origin - centre) for n in ("trial", "step")}
        return moved | {"origin.x": centre}
