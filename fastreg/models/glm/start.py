"""The first guess, from one least-squares fit, and the null model that it has to beat."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from fastreg.core.arrays import Array, Namespace, indicator, join, nonzero
from fastreg.core.cholesky import inverse_times
from fastreg.core.families import Binomial, InverseGamma
from fastreg.core.least_squares import variance_inflation
from fastreg.core.seams import Data, Products, State, Step, Wrapper
from fastreg.models.glm.model import GeneralisedModel
from fastreg.models.iteration import begin
from fastreg.models.ols.plain import Solve
from fastreg.models.rebased import no_basis


@dataclass(frozen=True)
class Guess(Step):
    """Fit the family's starting response. Unless `rebased`, also size up the data, and set
    "widen" where the design is too ill-conditioned to go on with."""

    model: GeneralisedModel
    rebased: bool = False

    @property
    def _solve(self) -> Solve:
        return Solve(replace(self.model.linear, weight_type=None))

    def anchor(self, xp: Namespace, data: Data) -> tuple[Array, Array]:
        values, used = self._solve.anchor(xp, starting_rows(xp, self.model, data))
        if isinstance(self.model.family, InverseGamma):  # one 1 / y may dwarf all the others
            values = join(xp, [values[..., :-1], xp.zeros_like(values[..., -1:])])
        return values, used

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        model, seen = self.model, self.model.linear.observe(xp, data)
        one, y = seen.one(xp), seen.masked(xp, seen.y)
        x = seen.masked(xp, seen.x - self._solve.origin(xp, state)[..., None, :-1])
        reach = join(xp, [one, x]) * model.family.sensitivity(y)
        offset = seen.masked(xp, data["offset"]) if model.has_offset else xp.zeros_like(y)
        terms = self._solve.row(xp, starting_rows(xp, model, data), state) | {
            "reach": reach * reach,
            "totals": seen.weighted(join(xp, [one, y, offset])),
            "count": seen.weighted(one) if model.linear.weight_type == "frequency" else one,
        }
        if isinstance(model.family, Binomial):
            terms["fractional"] = y * (1.0 - y)
        if model.has_offset and isinstance(model.family, InverseGamma):
            terms["shortfall"] = xp.minimum(offset, xp.zeros_like(offset)) ** 2
        if model.has_offset and (exposure := model.family.exposure(xp, y, offset)) is not None:
            terms["exposure"] = seen.weighted(seen.masked(xp, exposure))
        if not model.linear.design.intercept:
            nothing = xp.zeros_like(state["anchor"][..., :1])
            terms["bare"] = model.at_level(xp, data, nothing).objective(xp)
        return terms

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        linear = self.model.linear
        factored, estimate, counts, sound = self._solve.solve(xp, sums, state)
        factor, local = factored.factor, estimate.solution.local
        if linear.design.intercept:
            local = join(xp, [local[..., :1] + estimate.origin[..., -1:], local[..., 1:]])
            constant = join(xp, [xp.ones_like(local[..., :1]), xp.zeros_like(local[..., 1:])])
        else:
            constant = inverse_times(factor, sums["gram"][..., 0, 1:-1])
        guess = {
            "origin.x": estimate.origin[..., :-1],
            "reach": xp.sqrt(sums["reach"]),
            "guess.local": local,
            "guess.constant": constant,  # the coefficients that come closest to a constant one
            "guess.explained": estimate.solution.ess / factored.total_weight,
        }
        if self.rebased:
            return guess

        nobs = sums["count"][..., 0]
        too_few = linear.is_short(nobs, local.shape[-1])
        viable = estimate.finite & ~too_few
        inflation = variance_inflation(xp, factor, factored.norms)
        sound = sound & (inflation < linear.precision.max_amplification)
        flags = {"finite": estimate.finite, "too_few": too_few, "widen": viable & ~sound}
        if "fractional" in sums:
            flags["fractional"] = viable & (sums["fractional"][..., 0] > 0.0)
        if not linear.design.intercept:
            flags |= {"centred": counts["centred"], "bare": xp.sum(sums["bare"], axis=-1)}
        room = no_basis(xp, estimate.origin, factor)
        return {
            **guess,
            **flags,
            **room,
            **self._null(xp, sums, viable),
            "fit.nobs": nobs,
        }

    def _null(self, xp: Namespace, sums: State, viable: Array) -> dict[str, Array]:
        """The model of a constant alone. With an offset, only where its own loop begins."""
        family, weight = self.model.family, sums["totals"][..., 0]
        mean, offset = (sums["totals"][..., i] / weight for i in (1, 2))
        if "shortfall" in sums:  # a bound on the least offset, as every η must be positive
            offset = -xp.sqrt(sums["shortfall"][..., 0])
        eta = family.link(xp, mean)
        level = eta - offset
        if "exposure" in sums:
            exact = family.level(xp, mean, sums["exposure"][..., 0] / weight)
            level = xp.where(xp.isfinite(exact), exact, level)
        null = {"mean": mean, "total_weight": weight, "null.trial": level[..., None]}
        if not self.model.has_offset:  # the objective is linear in y
            return null | {"null.minimum": weight * family.slopes(xp, eta, mean).total(xp)}
        return {
            **null,
            **begin(xp, viable & xp.isfinite(eta), mean),
            "null.step": xp.zeros_like(eta)[..., None],
            "null.objective": xp.full_like(eta, math.inf),
            "null.minimum": xp.full_like(eta, math.nan),
        }


@dataclass(frozen=True)
class Launch(Step):
    """Begin the loop, as if it had stepped from the null model to the guess."""

    model: GeneralisedModel
    rebased: bool = False

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        level, objective = null_model(xp, self.model, state)
        known = xp.isfinite(objective)
        level = xp.where(known, level, 0.0)[..., None]
        constant, trial = state["guess.constant"], state["guess.local"]
        if isinstance(self.model.family, Binomial):
            trial = constant * level + self._discriminant(xp, state, known)
        active = state["finite"] & ~state["too_few"]
        return begin(xp, active if self.rebased else active & ~state["widen"], objective) | {
            "trial": trial,
            "step": trial - constant * level,
            "objective": xp.where(known, objective, math.inf),
        }

    def _discriminant(self, xp: Namespace, state: State, known: Array) -> Array:
        """The slopes of least squares on y, at the scale of Fisher's linear discriminant."""
        family = self.model.family
        if not self.model.linear.design.intercept:
            known = known & state["centred"]
        mean = xp.where(known, state["mean"], 0.5)
        variance = mean * (1.0 - mean)
        steepness = xp.sqrt(family.slopes(xp, family.link(xp, mean), mean).expected * variance)
        unexplained = 1.0 - indicator(xp, known, mean) * state["guess.explained"] / variance
        gain = 1.0 / nonzero(xp, steepness * xp.where(unexplained > 0.2, unexplained, 0.2))
        return (state["guess.local"] - state["guess.constant"] * mean[..., None]) * gain[..., None]


@dataclass(frozen=True)
class Reweighted(Wrapper):
    """Another step, which sees the weights that the loop ended with, or would have begun with."""

    model: GeneralisedModel

    def row(self, xp: Namespace, data: Data, state: State) -> Mapping[str, Array | Products]:
        model, prior = self.model, data.get("weights", 1.0)
        rows = model.at(xp, data, state["origin.x"], state["trial"])
        information = model.damped(xp, rows.slopes.expected, rows.slopes.score)
        latest = model.floored(xp, information) * prior
        first = starting_rows(xp, model, data).get("weights", 1.0)
        has_run = state["iterations"] > 0.0
        weights = xp.where(has_run[..., None, None] & xp.isfinite(latest), latest, first)
        return self.step.row(xp, {**data, "weights": weights}, state)


def starting_rows(xp: Namespace, model: GeneralisedModel, data: Data) -> Data:
    """The rows of the first guess. A response outside the family's domain becomes infinite."""
    family, y, offset = model.family, data["y"], data.get("offset", 0.0)
    is_sound = family.admits(xp, y) & xp.isfinite(y + offset)
    response, weight = family.start(xp, y, offset)
    spoilt = y * y + offset * offset + math.inf  # or NaN, so that a missing value stays so
    rows = {**data, "y": xp.where(is_sound, response, spoilt)}
    if weight is not None:
        rows["weights"] = xp.where(is_sound, weight, 1.0) * data.get("weights", 1.0)
    return rows


def null_model(xp: Namespace, model: GeneralisedModel, state: State) -> tuple[Array, Array]:
    """Its constant and its objective. A design that spans no constant is compared with zero."""
    level, objective = state["null.trial"][..., 0], state["null.minimum"]
    if model.linear.design.intercept:
        return level, objective
    centred = state["centred"]
    return xp.where(centred, level, 0.0), xp.where(centred, objective, state["bare"])
