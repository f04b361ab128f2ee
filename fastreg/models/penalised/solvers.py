"""Minimise ‖y - Xb‖² + l2·‖b‖² + 2·l1·‖b‖₁, once the signs of b are known.

Both weights follow from state["penalty"], the user's alpha. Ridge has no signs to know.
"""

import math
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, diagonal_matrix, indicator, matvec, squared_norm
from fastreg.core.cholesky import inverse_cholesky, kept_columns
from fastreg.core.moments import Moments
from fastreg.core.pivoting import first_true
from fastreg.core.seams import State
from fastreg.core.status import Status, has_estimates
from fastreg.core.triangle import pack
from fastreg.core.wide import rounded
from fastreg.models.moments import Solver
from fastreg.models.penalised.shrinkage import RESULTS, Centred, Shrunk, Totals, needs_wide, report

PENALISED_RESULTS = (*RESULTS, "alpha")
DIFFERENTIABLE_RESULTS = (*PENALISED_RESULTS, "factor")


@dataclass(frozen=True)
class Ridge(Solver):
    def weights(self, xp: Namespace, moments: Moments, state: State) -> tuple[Array, Array]:
        """l1 and l2."""
        return xp.zeros_like(state["penalty"]), state["penalty"]

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        centred, alpha = Centred.of(xp, self.model, moments), state["penalty"]
        l2 = alpha[..., None] * moments.scale[..., :-1] * moments.scale[..., :-1]
        # However the data were rounded, a penalty leaves one solution.
        noise = xp.where(l2 > 0.0, self.model.precision.gram_noise * centred.norms, centred.noise)
        factor = inverse_cholesky(xp, centred.gram + diagonal_matrix(xp, l2), noise)
        fit = _solution(xp, moments, centred, factor, xp.zeros_like(l2), l2)

        kept = kept_columns(xp, factor)
        sound = xp.all(kept | (centred.norms == 0.0), axis=-1)
        widen = needs_wide(xp, self.model, moments, fit, factor, sound)
        faults = {Status.RANK_DEFICIENT: ~xp.all(kept, axis=-1)}
        fields = _report(xp, self, moments, fit, factor, alpha, faults)
        known = self.model.design.columns(xp, kept, xp.ones_like(alpha[..., None]) > 0.0)
        fields["coef"] = xp.where(known, fields["coef"], math.nan)
        return fields | {"widen": widen & has_estimates(fields["status"])}


@dataclass(frozen=True)
class ElasticNet(Ridge):
    """Checks state["signs"] against the conditions for a minimum.

    Where they fail it sets "widen", and changes the first sign at fault (Murty's rule).
    """

    def weights(self, xp: Namespace, moments: Moments, state: State) -> tuple[Array, Array]:
        total = state["penalty"] * rounded(moments.total_weight)
        return total * state["l1_ratio"], total * (1.0 - state["l1_ratio"])

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        model, signs, scale = self.model, state["signs"], moments.scale
        centred, active = Centred.of(xp, model, moments), signs != 0.0
        l1, l2 = (
            weight[..., None] * scale[..., :-1] for weight in self.weights(xp, moments, state)
        )
        l1, l2 = l1 * scale[..., -1:], l2 * scale[..., :-1]
        both = active[..., :, None] & active[..., None, :]
        matrix = xp.where(both, centred.gram + diagonal_matrix(xp, l2), 0.0)
        factor = inverse_cholesky(xp, matrix, centred.noise)
        fit = _solution(xp, moments, centred, factor, l1 * signs, l2)

        kept = kept_columns(xp, factor)
        pull = rounded(centred.products - matvec(centred.gram, fit.slopes))
        slack = 4.0 * centred.noise * xp.sqrt(fit.size)[..., None]
        limit = l1 * (1.0 + model.precision.gram_noise * model.precision.max_amplification / 20)
        wrong_side = (rounded(fit.slopes) * signs < 0.0) & (l1 > 0.0)
        wrong = xp.where(kept, wrong_side, xp.abs(pull) > limit + slack)
        wanted = xp.where(kept, 0.0, xp.where(pull < 0.0, -1.0, xp.ones_like(pull)))
        signs = xp.where(first_true(xp, wrong, pull), wanted, xp.where(kept, signs, 0.0))

        unsettled = xp.any(wrong, axis=-1)
        widen = needs_wide(xp, model, moments, fit, factor, xp.all(kept | ~active, axis=-1))
        faults = {Status.NOT_CONVERGED: unsettled | state["undecided"]}
        fields = _report(xp, self, moments, fit, factor, state["penalty"], faults)
        status = fields["status"]
        retry = unsettled & (status == int(Status.NOT_CONVERGED))
        return fields | {"signs": signs, "widen": retry | (widen & has_estimates(status))}


def with_valid_penalty(xp: Namespace, totals: Totals, alpha: Array) -> Totals:
    """Under a trace, a bad alpha cannot be refused."""
    return totals._replace(finite=totals.finite & (alpha >= 0.0) & xp.isfinite(alpha))


def _solution(
    xp: Namespace, moments: Moments, centred: Centred, factor: Array, push: Array, l2: Array
) -> Shrunk:
    """`push` is l1 times the signs."""
    effects = matvec(factor, centred.products - push)
    slopes = matvec(factor.mT, effects)
    penalty = xp.sum(slopes * (slopes * l2 + 2.0 * push), axis=-1)
    rss = centred.squares - squared_norm(xp, effects) - penalty
    return Shrunk.of(xp, moments, centred.norms, slopes, rss, effective_df(xp, factor, l2))


def effective_df(xp: Namespace, factor: Array, l2: Array) -> Array:
    """The trace of the hat matrix."""
    shrinkage = rounded(squared_norm(xp, factor.mT)) * l2
    return xp.sum(indicator(xp, kept_columns(xp, factor), l2) - shrinkage, axis=-1)


def _report(
    xp: Namespace,
    solver: Solver,
    moments: Moments,
    fit: Shrunk,
    factor: Array,
    alpha: Array,
    faults: dict[Status, Array],
) -> dict[str, Array]:
    totals = with_valid_penalty(xp, Totals.of(xp, moments), alpha)
    factor = pack(xp, rounded(factor) * moments.scale[..., None, :-1])
    return report(xp, solver.model, totals, fit, faults) | {"alpha": alpha, "factor": factor}
