"""Run a plan without its rows: each step that sums moments takes them from a stored `Part`.

The models so keep one plan, with the same decisions and the same results, for rows and for parts.
"""

from dataclasses import dataclass, replace
from functools import lru_cache

from fastreg.core.arrays import Array, Namespace, join, matvec, nonzero
from fastreg.core.merging import ORIGIN, PART_FIELDS, Part
from fastreg.core.precision import Precision
from fastreg.core.seams import Plan, Rows, State, Step
from fastreg.core.wide import WideNamespace, power_of_two_near, rounded
from fastreg.models.altered import Masked
from fastreg.models.moments import FromWideRows
from fastreg.models.ols.plain import Solve
from fastreg.models.ols.wide import Refine, Survey, WideSolve
from fastreg.models.solved import Solved


def without_rows(plan: Plan, rows: Rows, given: State, part: State) -> tuple[Plan, Rows, State]:
    """What to hand an engine instead, for a plan that needs only the moments of its rows."""
    shape = rows.batch_shape
    lead = (*[None] * (len(shape) + 1 - part[ORIGIN].ndim), ...)
    stored = {name: part[name][lead] for name in PART_FIELDS}
    return _replayed(plan), Rows(spread_over=shape), {**given, **stored}


@lru_cache(maxsize=256)
def _replayed(plan: Plan) -> Plan:
    stages = tuple(stage._replace(steps=tuple(map(_replay, stage.steps))) for stage in plan.stages)
    return Plan(stages, plan.results, plan.precision, plan.width)


def _replay(step: Step, *, masked: bool = False) -> Step:
    if isinstance(step, Masked):
        return _replay(step.step, masked=True)
    return _REPLAYS[type(step).row](step, masked) if step.reads_rows else step  # type: ignore[arg-type]


@dataclass(frozen=True)
class _Replay(Step):
    step: Solve | Survey | WideSolve | Refine
    masked: bool  # as by `Masked`

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        wide = WideNamespace(xp)
        stored = Part.recall(wide, state)
        if self.masked:
            selected = state["selected"]
            left_out = join(xp, [~selected, xp.zeros_like(selected[..., :1], dtype=xp.bool)])
            stored = stored.flattened(wide, left_out)
            stored = stored._replace(origin=xp.where(left_out, 0.0, stored.origin))

        design, part = self.step.model.design, stored
        if not design.intercept:
            unit = power_of_two_near(xp, stored.unit + xp.abs(stored.origin))
            part = stored.moved(wide, design.degree, xp.zeros_like(unit), unit)
        counts = rounded(stored.counts)
        sums = {
            "gram": part.gram,
            "nobs": counts[..., :1],
            "log_weight": counts[..., 1:],
            "variation": stored.unit[..., :-1],
        }
        return self.replay(xp, part, sums, {**state, "anchor": stored.origin})

    def replay(self, xp: Namespace, part: Part, sums: State, state: State) -> State:
        """`part` is from the origin that the step expects, and `sums` are a wide step's."""
        return self.step.finish(xp, sums, state)


@dataclass(frozen=True)
class _Plain(_Replay):
    def replay(self, xp: Namespace, part: Part, sums: State, state: State) -> State:
        model, x, y = self.step.model, part.unit[..., :-1], part.unit[..., -1:]
        units = join(xp, [xp.ones_like(y), model.design.features(xp, x), y])
        gram = rounded(part.gram) * units[..., :, None] * units[..., None, :]
        # Squares that underflow must look out of range, and not like those of a constant.
        lost = (xp.linalg.diagonal(gram) == 0.0) & (xp.linalg.diagonal(rounded(part.gram)) > 0.0)
        tiny = 0.5 / model.precision.max_norm**2
        gram = xp.where(lost[..., :, None] & lost[..., None, :], tiny, gram)
        return self.step.finish(xp, {**sums, "gram": gram}, state)


@dataclass(frozen=True)
class _Surveyed(_Replay):
    def replay(self, xp: Namespace, part: Part, sums: State, state: State) -> State:
        scale, nobs = 1.0 / nonzero(xp, part.unit), sums["nobs"][..., 0]
        return {"wide.origin": part.origin * scale, "wide.scale": scale, "wide.nobs": nobs}


@dataclass(frozen=True)
class _Refined(_Replay):
    """The residuals' moments are differences of the columns', so they see less of an exact fit."""

    def replay(self, xp: Namespace, part: Part, sums: State, state: State) -> State:
        xp, model = WideNamespace(xp), self.step.model
        local, first = Solved.recall(xp, state, wide=True).local, int(not model.design.intercept)
        residual = join(xp, [-local, xp.ones_like(part.weight)])
        products = matvec(part.gram[..., first:, first:], residual)
        squares: Array = xp.sum(products * residual, axis=-1)
        # The long sums were about the means. Only a few roundings have seen any offset.
        totals = part.gram[..., 0, :]
        spreads = rounded(
            part.gram.each(xp.linalg.diagonal) - totals * totals / part.gram[..., 0, :1]
        )
        summed = xp.sum(rounded(residual) ** 2 * spreads[..., first:], axis=-1)
        precision = model.precision
        noise = precision.gram_noise**2 * summed + precision.wide_noise * state["wide.size"]
        is_noise = rounded(squares) <= noise
        moments = join(xp, [products[..., :-1], xp.where(is_noise, 0.0, squares)[..., None]])
        sums = {"moments": moments[..., None, :]}
        fields = self.step.finish(xp, sums, state)
        coarse = Refine(replace(model, precision=_Unrefined(**vars(precision))))
        of_exact_fit = coarse.finish(xp, sums, state)["coef"]
        return {**fields, "coef": xp.where(is_noise[..., None], of_exact_fit, fields["coef"])}


class _Unrefined(Precision):
    """Without the rows, an exact fit's zeros keep the errors that the design has magnified."""

    @property
    def wide_noise(self) -> float:
        return float(super().wide_noise ** 0.8)


_REPLAYS: dict[object, type[_Replay]] = {
    Solve.row: _Plain,
    Survey.row: _Surveyed,
    WideSolve.row: _Replay,
    FromWideRows.row: _Replay,
    Refine.row: _Refined,
}
