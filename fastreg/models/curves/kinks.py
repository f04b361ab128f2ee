"""Minima on a kink, such as that of a broken line whose joint lies at one of the x.

No derivative vanishes there, so the search gets stuck. The fit then looks a little to either side,
at `point ± state["across"]`. Near a kink the RSS is the larger of the two sides' quadratics, and
the least of that is where a blend of their gradients vanishes.
"""

from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, clamp, join, matvec, nonzero, squared_norm
from fastreg.core.seams import Data, Products, Stage, State, Step
from fastreg.core.status import Status
from fastreg.core.wide import WideNamespace, rounded, widen
from fastreg.models.curves.linearised import CurveStep, jacobian_norms, newton, without
from fastreg.models.curves.search import Memory, trial_of
from fastreg.models.iteration import Advance, Iteration, Working
from fastreg.models.observations import Observations

_MOST_PASSES = 100

# A width is the effect of "across" on the fitted values, relative to the residuals.
_FIRST_WIDTH, _MOST_WIDTH = 1e-3, 1e-2
_LEAST_WIDTH = {64: 1e-5, 32: 1e-3}  # by the bits of the arithmetic


def linearise(
    xp: Namespace, step: CurveStep, data: Data, state: State, point: Array
) -> tuple[Observations, Array, Array, dict[str, Array]]:
    """As `step.linearise`; or if it is two-sided, the mean of both sides and the term "kink".

    Summed, that is [n, c]: a step d leaves the sides' RSS 4 (c - n @ d) apart.
    """
    if not step.two_sided:
        return *step.linearise(xp, data, state, point), {}
    sides = []
    for across in (state["across"], -state["across"]):
        side = step.clipped(xp, state, point + across)
        seen, jacobian, residual = step.linearise(xp, data, state, side)
        back = xp.sum(jacobian * (side - point)[..., None, :], axis=-1)[..., None]
        sides.append(join(xp, [jacobian, residual + back]))
    mean, gap = 0.5 * (sides[0] + sides[1]), 0.5 * (sides[0] - sides[1])
    return seen, mean[..., :-1], mean[..., -1:], {"kink": gap * seen.weighted(mean[..., -1:])}


def blended(
    xp: Namespace, step: CurveStep, sums: State, state: State, point: Array
) -> tuple[Array, Array]:
    """The products, with the best blend as their last row; and whether a kink holds the fit."""
    gram, kink = sums["gram"], rounded(sums["kink"])
    normal, gap = kink[..., :-1], kink[..., -1]
    free = without(xp, gram, step.pressed(xp, state, point, gram))
    factor, move, _ = newton(xp, free, jacobian_norms(xp, gram) * step.resolution)
    sharpness = squared_norm(xp, matvec(factor, normal))
    share = (gap - xp.sum(normal * move, axis=-1)) / nonzero(xp, sharpness)
    is_valley = xp.sum(normal * state["across"], axis=-1) < 0.0
    of_a_bend = _LEAST_WIDTH[step.model.precision.work]  # smooth curves are no sharper
    is_valley = is_valley & (sharpness > of_a_bend**2 * rounded(gram[..., -1, -1]))
    share = xp.where(is_valley, clamp(xp, share, -1.0, 1.0), 0.0)
    last_row = join(xp, [share[..., None] * normal, (2.0 * share * gap)[..., None]])[..., None, :]
    added = xp.concat([xp.zeros_like(rounded(gram)[..., :-1, :]), last_row], axis=-2)
    return gram + added, is_valley & (xp.abs(share) < 1.0)


def begin_slide(xp: Namespace, state: State, is_stuck: Array, step: Array, width: Array) -> State:
    """The step that could not be taken leads across the kink. It has this width."""
    return {
        "stuck": is_stuck,
        "sliding": is_stuck,
        "across": xp.where(is_stuck[..., None], step * (_FIRST_WIDTH / width)[..., None], 0.0),
        "ending": xp.where(is_stuck, float(Status.NOT_CONVERGED), state["ending"]),
    }


@dataclass(frozen=True)
class Slide(CurveStep, Iteration):
    """Undamped steps along a kink. One that fails is shortened."""

    def stage(self, *before: Step) -> Stage:
        return super().stage(*before)._replace(repeat=_MOST_PASSES)

    def working(self, xp: Namespace, data: Data, state: State) -> Working:
        seen, jacobian, residual, terms = linearise(
            xp, self, data, state, trial_of(xp, self, state)
        )
        if self.wide:
            jacobian, terms = widen(xp, jacobian), {"kink": widen(xp, terms["kink"])}
        return Working(jacobian, residual, seen.weight, terms)

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        return super().row(WideNamespace(xp), data, state)

    def advance(self, xp: Namespace, sums: State, state: State) -> Advance:
        xp, best, point = WideNamespace(xp), Memory.recall(state), trial_of(xp, self, state)
        gram, _ = blended(xp, self, sums, state, point)
        rss, across = rounded(gram[..., -1, -1]), state["across"]
        effect = xp.sum(across * rounded(matvec(gram[..., :-1, :-1], across)), axis=-1)
        noise = jacobian_norms(xp, gram) * self.resolution
        free = without(xp, gram, self.pressed(xp, state, point, gram))
        _, step, decrement = newton(xp, free, noise)

        width, length = xp.sqrt(effect / rss), xp.sqrt(decrement / rss)
        least = _LEAST_WIDTH[self.model.precision.work]

        # The sides know the RSS only to the square of their distance.
        accepted = rss - effect <= (best.rss + best.blur)[..., 0]
        onward = best._replace(point=point, step=step, rss=(rss + effect)[..., None])
        back = best._replace(step=0.3 * best.step)
        memory = xp.where(accepted[..., None], join(xp, onward), join(xp, back))
        # The longer the step, the further from the kink it may land.
        wanted = clamp(xp, xp.where(accepted, 0.1 * length, 0.8 * width), least, _MOST_WIDTH)
        return Advance(
            {"search": memory, "across": across * (wanted / width)[..., None]},
            {Status.OK: accepted & (length < 0.1 * least) & (width < 2 * least)},
        )
