"""Predictions at new rows, in the local basis: a distant origin then costs no digits."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg import engines
from fastreg.core.arrays import Array, Namespace, device_of, matvec, squared_norm
from fastreg.core.design import Design
from fastreg.core.seams import State, Step
from fastreg.core.triangle import unpack_lower, unpack_symmetric
from fastreg.inputs.libraries import NUMPY, Library, library_of, without_mask

if TYPE_CHECKING:
    from fastreg.results.linear import LinearFit


@dataclass(frozen=True)
class _Predict(Step):
    """Each new row is a task of its own. With "y", gives the residual."""

    design: Design

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        # Gaps are filled before the arithmetic, so that they do not reach a gradient.
        gaps = xp.isnan(state["x"])
        x = xp.where(gaps, 0.0, state["x"] - state["origin"])
        columns = self.design.columns(xp, x, xp.ones_like(state["local"][..., :1]))
        value = xp.sum(columns * state["local"], axis=-1)
        unknown = xp.any(gaps, axis=-1) | state["failed"]
        if "y" in state:
            unknown = unknown | xp.isnan(state["y"])
            value = xp.where(unknown, 0.0, state["y"]) - value
        return {"value": xp.where(unknown, math.nan, value)}


@dataclass(frozen=True)
class _Leverage(Step):
    """The variance of a prediction, over the residual variance, or with "meat" over the RSS."""

    design: Design

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        one = xp.ones_like(state["factor"][..., :1])
        columns = self.design.columns(xp, state["x"] - state["origin"], one)
        basis = matvec(unpack_lower(xp, state["factor"]), columns)
        if "meat" not in state:
            return {"value": squared_norm(xp, basis)}
        return {
            "value": xp.sum(basis * matvec(unpack_symmetric(xp, state["meat"]), basis), axis=-1)
        }


def predict(fit: LinearFit, X: Any, y: Any = None) -> Array:
    """Predictions, or with `y` residuals."""
    library = library_of({"the fit": fit.coef, "X": X, "y": y})
    xp = library.xp
    per_fit = {"origin": fit._fields["origin"], "local": fit._local, "failed": ~fit._has_estimates}
    if fit._xp is np and xp is not np:
        per_fit = {
            name: xp.asarray(np.array(a), device=library.device) for name, a in per_fit.items()
        }
    new = _new_rows(fit, library, X, y)
    bits = max(library.float_bits(a) for a in (per_fit["origin"], *new.values()))
    if xp is not np:
        dtype = xp.float64 if bits == 64 else xp.float32
        new = {name: xp.astype(array, dtype) for name, array in new.items()}
    return _over_rows(xp, _Predict(fit._about.design), fit, per_fit, new, bits)


def mean_stderr(fit: LinearFit, X: Any) -> np.ndarray:
    """The standard errors of `predict`, for a fit on the host."""
    per_fit = {
        name: fit._fields[name] for name in ("origin", "factor", "meat") if name in fit._fields
    }
    leverage = _over_rows(
        np, _Leverage(fit._about.design), fit, per_fit, _new_rows(fit, NUMPY, X), 64
    )
    scale = fit._fields["residual_norm"] if "meat" in per_fit else fit.sigma
    return np.where(fit.df_resid > 0, scale, np.nan)[..., None] * np.sqrt(np.maximum(leverage, 0))


def _new_rows(fit: LinearFit, library: Library, X: Any, y: Any = None) -> dict[str, Array]:
    """`x` as (..., q, k) and any `y` as (..., q)."""
    xp, predictors = library.xp, fit._fields["origin"].shape[-1]
    new = {"x": X, "y": y}
    new = {
        n: without_mask(library.numbers(n.replace("x", "X"), a))
        for n, a in new.items()
        if a is not None
    }
    new = {n: xp.astype(a, xp.int8) if a.dtype == xp.bool else a for n, a in new.items()}
    if X is None and predictors == 0:
        rows = new["y"].shape[-1] if "y" in new else 1
        new["x"] = xp.zeros((rows, 0), dtype=xp.float32, device=device_of(fit.coef))
    elif X is None:
        raise TypeError("X must be an array of predictors, not None")
    elif fit._about.one_predictor or (new["x"].ndim == 1 and predictors == 1):
        new["x"] = new["x"][..., None] if new["x"].ndim else new["x"][None, None]
    shape = tuple(new["x"].shape)
    if len(shape) < 2 or shape[-1] != predictors:
        hint = "; for one new row pass X[None]" if shape == (predictors,) else ""
        raise ValueError(f"X must have shape (..., q, {predictors}), not {shape}{hint}")
    if "y" in new and tuple(new["y"].shape[-1:]) != shape[-2:-1]:
        raise ValueError(
            f"y must have shape (..., {shape[-2]}) to match X, not {tuple(new['y'].shape)}"
        )
    return new


def _over_rows(
    xp: Namespace, step: Step, fit: LinearFit, per_fit: State, new: State, bits: int
) -> Array:
    """Apply a step to every pair of a fit and one of its new rows."""
    axes = len(fit.shape)
    given = {name: (a[(*[slice(None)] * axes, None, ...)], axes + 1) for name, a in per_fit.items()}
    given |= {name: (a, a.ndim - (name == "x")) for name, a in new.items()}
    try:
        shape = np.broadcast_shapes(*(tuple(a.shape[:leading]) for a, leading in given.values()))
    except ValueError:
        shapes = " and ".join(str(tuple(a.shape)) for a in new.values())
        raise ValueError(
            f"new data of shape {shapes} do not broadcast against fits of shape {fit.shape}"
        ) from None
    aligned = {
        name: a[(*[None] * (len(shape) - leading), ...)] for name, (a, leading) in given.items()
    }
    return engines.apply(xp, step, aligned, shape, bits)
