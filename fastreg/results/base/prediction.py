"""Predictions at new rows, in the local basis: a distant origin then costs no digits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg import engines
from fastreg.core.arrays import (
    Array,
    Namespace,
    beside,
    column_runs,
    float_type,
    join,
    matvec,
    nonnegative,
    on_device_of,
    squared_norm,
)
from fastreg.core.design import Design
from fastreg.core.seams import State, Step, Wrapper
from fastreg.core.triangle import unpack_lower, unpack_symmetric
from fastreg.engines.by_row import apply_by_owner
from fastreg.inputs.libraries import library_of
from fastreg.results.base.new_rows import NewRows
from fastreg.results.inference import tails

if TYPE_CHECKING:
    from fastreg.results.base.predictor import LinearPredictor
    from fastreg.results.base.wald import WaldFit

_FEW_COLUMNS = 16


@dataclass(frozen=True)
class _Predict(Step):
    """Each new row is a task of its own. With "y", gives the residual."""

    design: Design

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        # Gaps are filled before the arithmetic, so that they do not reach a gradient.
        design, local, unknown = self.design, state["local"], state["failed"]
        value, slopes = (
            local[..., 0] if design.intercept else 0.0,
            local[..., int(design.intercept) :],
        )
        for run in column_runs(state["x"].shape[-1], _FEW_COLUMNS):
            gaps = xp.isnan(state["x"][run]) | state["failed"][..., None]
            x = xp.where(gaps, 0.0, state["x"][run] - state["origin"][run])
            own = slopes[run] if design.degree == 1 else slopes
            value = value + xp.sum(design.features(xp, x) * own, axis=-1)
            unknown = unknown | xp.any(gaps, axis=-1)
        if "y" in state:
            unknown = unknown | xp.isnan(state["y"])
            value = xp.where(unknown, 0.0, state["y"]) - value
        return {"value": xp.where(unknown, math.nan, value)}


@dataclass(frozen=True)
class _Limits(_Predict):
    """The interval for the mean, or with "weights" for a new observation."""

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        one = xp.ones_like(state["factor"][..., :1])
        columns = self.design.columns(xp, state["x"] - state["origin"], one)
        basis = matvec(unpack_lower(xp, state["factor"]), columns)
        if "meat" in state:
            spread = matvec(unpack_symmetric(xp, state["meat"]), basis)
            variance = nonnegative(xp, xp.sum(basis * spread, axis=-1)) * state["df_resid"]
        else:
            variance = squared_norm(xp, basis)
        if "weights" in state:
            variance = variance + 1.0 / state["weights"]
        centre = super().finish(xp, sums, state)["value"]
        return {"value": tails.around(xp, centre, state["unit"] * xp.sqrt(variance))}


@dataclass(frozen=True)
class _Joined(Wrapper):
    """A step whose "x" goes on in "x.1" and so on, as the columns of a frame are not copied."""

    blocks: int

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        x = join(xp, [state["x"], *(state[f"x.{i}"] for i in range(1, self.blocks))])
        return self.step.finish(xp, sums, {**state, "x": x})


def predict(fit: LinearPredictor, new: NewRows, *, residuals: bool = False) -> Array:
    with on_device_of(fit.status):
        per_fit = {"origin": fit._fields["origin"], "local": fit._local}
        new = new.read(fit, with_response=residuals)
        return over_rows(_Predict(fit._about.design), fit, per_fit, new)


def predict_interval(fit: WaldFit, new: NewRows, level: float, weights: Any) -> np.ndarray:
    """For a fit on the host. `weights` is None for the mean."""
    new = new.read(fit)
    per_fit = {
        name: fit._fields[name] for name in ("origin", "factor", "meat") if name in fit._fields
    }
    per_fit |= {"unit": fit.sigma * tails.quantile(fit._df_test, level), "df_resid": fit.df_resid}
    extra = {} if weights is None else {"weights": np.atleast_1d(weights)}
    return over_rows(_Limits(fit._about.design), fit, per_fit | {"local": fit._local}, new, extra)


def over_rows(
    step: Step, fit: LinearPredictor, per_fit: State, new: NewRows, per_row: State | None = None
) -> Array:
    """Apply a step to every pair of a fit and one of its new rows."""
    library = library_of({"the fit": fit.coef, "X": new.X, "y": new.y})
    xp, rows = library.xp, new.arrays(fit, library) | dict(per_row or {})
    absent = {"absent": fit._fields["absent"]} if "absent" in fit._fields else {}
    pairs = new.pair(fit, {**per_fit, **absent, "failed": ~fit._has_estimates}, rows["x"])
    looks_up = xp is np and not (absent or step.whole_fit)
    paired, axes, owner = pairs if looks_up else pairs.copied_to_rows(fit._xp)
    if absent:
        paired["failed"] = paired["failed"] | _lacks_level(
            fit._xp, paired.pop("absent"), new.levels
        )
    bits = max(library.float_bits(array) for array in (fit.coef, *rows.values()))
    if xp is not np:
        rows = {name: xp.astype(array, float_type(xp, bits)) for name, array in rows.items()}
        if fit._xp is np:
            paired = {n: xp.asarray(np.array(a), device=library.device) for n, a in paired.items()}

    blocks = [name for name in rows if name.partition(".")[0] == "x"]
    step = _Joined(step, len(blocks)) if len(blocks) > 1 else step
    leading = dict.fromkeys(paired, axes) | {n: a.ndim - (n in blocks) for n, a in rows.items()}
    shapes = {name: tuple(a.shape[: leading[name]]) for name, a in (paired | rows).items()}
    if owner is not None:
        shapes |= {name: (*shapes[name][:-1], len(owner)) for name in paired}
    try:
        shape = np.broadcast_shapes(*shapes.values())
    except ValueError:
        listed = " and ".join(dict.fromkeys(str(tuple(array.shape)) for array in rows.values()))
        raise ValueError(
            f"new data of shape {listed} do not broadcast against fits of shape {fit.shape}"
        ) from None
    paired, rows = (
        {name: a[(*[None] * (len(shape) - leading[name]), ...)] for name, a in arrays.items()}
        for arrays in (paired, rows)
    )
    if owner is not None:
        return apply_by_owner(step, rows, paired, owner, shape, bits)
    return engines.apply(xp, step, paired | rows, shape, bits)


def _lacks_level(xp: Namespace, absent: Array, levels: Any) -> Array:
    """Per new row, whether its fit never saw one of its levels (q, factors)."""
    absent = xp.broadcast_to(absent, (*absent.shape[:-2], len(levels), absent.shape[-1]))
    index = xp.broadcast_to(beside(xp, levels, absent), (*absent.shape[:-2], *levels.shape))
    return xp.any(xp.take_along_axis(absent, index, axis=-1), axis=-1)
