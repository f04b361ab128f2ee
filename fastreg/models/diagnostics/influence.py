"""What leaving out each row would do, in closed form.

With leverage h and weighted residual e, a row leaves behind RSS₋ = RSS - e² / (1 - h). Both
differences can cancel, so rows keep two ratios instead, from which every measure follows with no
further subtraction: the odds h / (1 - h), and the surprise e / √((1 - h) RSS₋).
"""

import math
from dataclasses import dataclass
from functools import lru_cache, partial

from fastreg.core.arrays import Array, Namespace, join, squared_norm
from fastreg.core.least_squares import raw_spread, residual_df
from fastreg.core.seams import Data, Plan, Products, Stage, State, Step
from fastreg.core.status import has_estimates
from fastreg.core.triangle import pack, unpack_lower
from fastreg.core.wide import WideNamespace, from_pieces, rounded, to_pieces, widen
from fastreg.models.diagnostics.solution import (
    Examine,
    Seen,
    solve_then,
    tight_rows,
    user_scale,
    widen_where,
)
from fastreg.models.linear import LinearModel
from fastreg.models.solved import Solved, as_one_row, leverage_of, positive_share, residual_unit

_PER_FIT = ("status", "coef", "nobs", "df_resid", "directions", "level", "constant", "loadings")
_CARRIED = tuple(f"fit.{name}" for name in ("origin", "scale", "hard", "factor", "local", "unit"))


@lru_cache(maxsize=64)
def influence_plans(model: LinearModel, predictors: int) -> tuple[Plan, Plan]:
    """One to run by fit, and one to run by row on the first one's entries "fit.*"."""
    sizes = model.precision, model.design.size(predictors) + 1
    stages = solve_then(model, Prepare)
    by_fit = Plan(stages, (*_PER_FIT, *_CARRIED), *sizes)
    stages = Stage((Measure(model, wide=False),)), Stage((Measure(model, wide=True),), "hard")
    per_row: tuple[str, ...] = ("basis", "resid", "odds", "surprise")
    per_row += ("weight",) * (model.weight_type == "precision")
    return by_fit.unrounded(), Plan(stages, per_row, *sizes)


@dataclass(frozen=True)
class Prepare(Examine):
    """Sum the RSS afresh, and widen a fit that nearly rests on one row."""

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        model, xp = self.model, WideNamespace(xp)
        rows, solved, seen = self.look(xp, data, state)
        terms: dict[str, Array | Products] = {"rss": rows.weighted(seen.residual) * seen.residual}
        if not self.wide:
            error = seen.residual * residual_unit(xp, solved)
            taken = leverage_of(xp, model, rows, seen.basis) + as_one_row(
                model, rows, error * error
            )
            terms["tight"] = tight_rows(xp, 1.0 - taken)
        return terms

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        model, xp = self.model, WideNamespace(xp)
        solved = Solved.recall(xp, state, wide=self.wide)
        spread = raw_spread(xp, model.design, solved.factor, solved.origin[..., :-1]).mT
        y_scale = user_scale(xp, solved)[..., -1:]
        fields = {
            "df_resid": residual_df(xp, solved.factor, solved.nobs),
            "directions": spread / xp.sqrt(squared_norm(xp, spread))[..., None],
            "level": solved.origin[..., -1:] / y_scale,
            "constant": rounded(solved.factor)[..., 0, : int(model.design.intercept)],
            "loadings": state["effects"] / y_scale,
        }
        if not self.wide:
            fields |= widen_where(sums["tight"][..., 0] > 0.0, state)
        return fields | self._carry(xp, solved, state, sums["rss"])

    def _carry(self, xp: Namespace, solved: Solved, state: State, rss: Array) -> dict[str, Array]:
        """The solution as flat floating entries, of one form whether it is plain or wide.

        "unit" is 1 / √RSS: zero if the fit is exact, and NaN if it failed.
        """
        is_exact, one = solved.residual_norm[..., None] == 0.0, xp.ones_like(rss)
        unit = xp.where(is_exact, 0.0, one / xp.sqrt(xp.where(is_exact, one, rss)))
        unit = xp.where(has_estimates(state["status"])[..., None], unit, math.nan)
        fields = {"origin": solved.origin, "scale": user_scale(xp, solved)}
        fields["hard"] = xp.full_like(rounded(one), float(self.wide))
        factor = widen(xp, solved.factor).each(lambda half: pack(xp, half))
        for name, value in {"factor": factor, "local": solved.local, "unit": unit}.items():
            # JAX may have no type wider than the result's to pass them in.
            pieces = to_pieces(widen(xp, value), self.model.precision.result)
            fields[name] = join(xp, [pieces[..., i] for i in range(pieces.shape[-1])])
        return {f"fit.{name}": value for name, value in fields.items()}


@dataclass(frozen=True)
class Measure(Step):
    """One row's values. The basis comes without its constant, which the fit keeps."""

    model: LinearModel
    wide: bool

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array]:
        model, xp = self.model, WideNamespace(xp)
        solved, unit = self._recall(xp, state)
        rows = model.observe(xp, data)
        seen = Seen.by(xp, model, solved, rows)
        leverage, error = leverage_of(xp, model, rows, seen.basis), seen.residual * unit
        room = -leverage + 1.0
        left = rounded(room - as_one_row(model, rows, error * error))  # (1 - h) RSS₋ / RSS
        room, unit, error = positive_share(xp, model.precision, room), rounded(unit), rounded(error)
        is_pinned = xp.isnan(room)
        left = xp.where(left > model.precision.gram_noise**2, left, 0.0)
        surprise = error / xp.sqrt(left)
        if model.weight_type == "precision":
            surprise = surprise * xp.sqrt(rows.weight)
        resid = rounded(seen.residual)
        values = {
            "resid": xp.where(unit == 0.0, 0.0, resid / user_scale(xp, solved)[..., None, -1:]),
            "odds": xp.where(is_pinned, math.inf, rounded(leverage) / room),
            "surprise": xp.where(is_pinned | (unit == 0.0), math.nan, surprise),
        }
        known = rows.used & ~xp.isnan(unit)
        values = {name: xp.where(known, value, math.nan) for name, value in values.items()}
        values["basis"] = rounded(seen.basis)[..., int(model.design.intercept) :]
        values["hard"] = state["fit.hard"][..., None]
        if model.weight_type == "precision":
            values["weight"] = rows.weight
        return values

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return {**sums, "hard": sums["hard"][..., 0] > 0.0}

    def _recall(self, xp: Namespace, state: State) -> tuple[Solved, Array]:
        count = state["fit.unit"].shape[-1]

        def number(name: str) -> Array:
            flat = state[f"fit.{name}"]
            pieces = xp.reshape(flat, (*flat.shape[:-1], count, flat.shape[-1] // count)).mT
            if self.wide:
                return from_pieces(xp, pieces)
            return xp.sum(pieces[..., : count // 2], axis=-1)

        factor = number("factor")
        factor = factor.each(partial(unpack_lower, xp)) if self.wide else unpack_lower(xp, factor)
        scale = state["fit.scale"] if self.wide else None
        solved = Solved(state["fit.origin"], factor, number("local"), None, None, scale)
        return solved, number("unit")[..., None]
