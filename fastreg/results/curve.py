"""The result of a curve fit."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import numpy as np

from fastreg.core.arrays import Array, Namespace, matvec, on_device_of, positive, squared_norm
from fastreg.core.curves import GIVEN, Curve
from fastreg.core.derivative import UNKNOWNS
from fastreg.core.seams import State, Step
from fastreg.core.status import Status
from fastreg.core.triangle import unpack_lower
from fastreg.inputs.curves.model import Form
from fastreg.inputs.curves.predictors import as_matrix
from fastreg.inputs.frames import series
from fastreg.results.base.fit import derived
from fastreg.results.base.likelihood import GaussianFit
from fastreg.results.base.new_rows import NewRows
from fastreg.results.base.prediction import over_rows
from fastreg.results.base.traced import differentiable
from fastreg.results.base.wald import IteratedFit
from fastreg.results.inference import tails
from fastreg.results.reports.summary import Lines, Summary, summarise


@dataclass(frozen=True)
class _Evaluate(Step):
    """The curve at each new row; with "y", the residual; with "unit", half its interval."""

    curve: Curve

    @property
    def whole_fit(self) -> bool:  # type: ignore[override]
        return not self.curve.is_exact

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        unknown = xp.any(xp.isnan(state["x"]), axis=-1) | state["failed"]
        x = xp.where(state["failed"][..., None], math.nan, state["x"])
        given = {name: state[name] for name in GIVEN if name in state}
        values, jacobian = self.curve.linearise(xp, x, state[UNKNOWNS], given, "unit" in state)
        value = values[..., 0]
        if jacobian is not None:
            variance = squared_norm(xp, matvec(unpack_lower(xp, state["factor"]), jacobian))
            own = 1.0 / state["weights"] if "weights" in state else 0.0
            value = state["unit"] * xp.sqrt(variance + own)
        elif "y" in state:
            value = state["y"] - value
        return {"value": xp.where(unknown, math.nan, value)}


class CurveFit(IteratedFit, GaussianFit):
    """Nonlinear least-squares fits. Inference is that of the curve's tangent at the solution."""

    _method = "Nonlinear least squares"
    _statistics = ("nobs", "df_resid", "rss", "sigma", "r2", "loglik", "aic", "bic", "iterations")

    @property
    def last_point(self) -> Array:
        """Where the search ended (..., p): `coef`, but also for fits that did not converge."""
        return self._fields[UNKNOWNS]

    @derived
    def at_bound(self) -> Array:
        """Whether each parameter (..., p) has ended on one of its bounds."""
        return self._fields.get("at_bound", self._xp.zeros_like(self.coef, dtype=self._xp.bool))

    @derived
    @differentiable
    def r2(self) -> Array:
        """One less the RSS over the squares about the mean. For a curve, it can be negative."""
        total = positive(self._xp, self._fields["total_norm"])
        return 1.0 - (self._fields["residual_norm"] / total) ** 2

    def predict(self, X: Any, *, by: Any = None) -> Array:
        """The curve (..., q) at new points, given as `x` was to `curve_fit`.

        A fit made from a frame takes a frame. Grouped fits need each row's key, from that frame
        or as `by`.
        """
        return self._evaluate(self._read(NewRows(X, by=by)))

    def residuals(self, X: Any, y: Any = None, *, by: Any = None) -> Array:
        """`y - predict(X)`: unweighted, and NaN on rows with a missing value."""
        return self._evaluate(self._read(NewRows(X, y, by), with_response=True))

    def anova(self, type: Any = 2) -> NoReturn:
        raise TypeError("a curve has no terms to leave out; test its parameters with f_test")

    def summary(self) -> Summary:
        """A text report: the usual table for one fit, and an overview for many."""
        return summarise(self._host, self._method, _lines, ("r2", "sigma", "iterations"))

    def _limits(self, new: NewRows, level: float, weights: Any) -> np.ndarray:
        new = self._read(new)
        spread = {"factor": self._fields["factor"]}
        spread["unit"] = self.sigma * tails.quantile(self._df_test, level)
        per_row = {} if weights is None else {"weights": np.atleast_1d(weights)}
        return tails.around(np, self._evaluate(new), self._evaluate(new, spread, per_row))

    def _remarks(self) -> list[str]:
        notes, where = [], " in some fits" if self.shape else ""
        if not self._form.curve.is_differentiable:
            notes.append(f"Derivatives are finite differences: {self._form.obstacle}.")
        bound = np.reshape(self.at_bound, (-1, len(self.names))).any(axis=0)
        if names := ", ".join(np.compress(bound, self.names)):
            notes.append(f"On a bound{where}, where standard errors and tests fail: {names}.")
        if np.any(self._fields.get("across", 0.0)):
            notes.append(f"On a kink{where}, where standard errors use the mean of both slopes.")
        if np.any(self.status == Status.NOT_CONVERGED):
            notes.append(f"No minimum was found{where}; see last_point, and try another start.")
        if np.any(self.status == Status.NONFINITE):
            notes.append(f"The data, or the model at its start, are not finite{where}.")
        return notes

    @property
    def _form(self) -> Form:
        return cast(Form, self._about.model)

    @property
    def _local(self) -> Array:
        return self._xp.where(self._untested, 0.0, self.coef)

    @property
    def _centred(self) -> Array:
        return self._xp.zeros_like(self.nobs)

    def _read(self, new: NewRows, *, with_response: bool = False) -> NewRows:
        if not (self._about.one_predictor or series.is_frame(new.X)):
            new = new._replace(X=as_matrix(new.X, self._form.axis))
        return new.read(self, with_response=with_response)

    def _evaluate(
        self, new: NewRows, per_fit: State | None = None, per_row: State | None = None
    ) -> Array:
        own = {name: self._fields[name] for name in (UNKNOWNS, *GIVEN) if name in self._fields}
        with on_device_of(self.status):
            return over_rows(
                _Evaluate(self._form.curve), self, {**own, **(per_fit or {})}, new, per_row
            )


def _lines(fit: CurveFit) -> Lines:
    return [
        {"Observations": fit.nobs, "residual df": fit.df_resid, "sigma": fit.sigma},
        {"RSS": fit.rss, "R²": fit.r2, "iterations": fit.iterations},
        {"Log-likelihood": fit.loglik, "AIC": fit.aic, "BIC": fit.bic},
    ]
