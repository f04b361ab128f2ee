"""The result of a Box-Cox fit."""

import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from fastreg.core.arrays import Array, Namespace, on_device_of
from fastreg.core.powers import inverse_power
from fastreg.core.seams import State, Step
from fastreg.inputs.libraries import as_on_host
from fastreg.results.base.fit import derived
from fastreg.results.base.new_rows import NewRows
from fastreg.results.base.prediction import over_rows
from fastreg.results.linear import LinearFit


@dataclass(frozen=True)
class _Untransform(Step):
    """From the "excess" over the transform of the fit's unit, to y. With "y", the residual."""

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        power, log_unit = state["power"], state["log_unit"]
        relative = state["excess"] * xp.exp(-power * log_unit)
        value = xp.exp(log_unit + inverse_power(xp, relative, power))
        value = state["y"] - value if "y" in state else value
        return {"value": xp.where(state["failed"], math.nan, value)}


class BoxCoxFit(LinearFit):
    """Least squares on `(y**power - 1) / power`. Inference is conditional on the power.

    Predictions, their intervals, residuals and the likelihood are on the scale of `y`. All else is
    on the transformed scale, and `transformed` has everything there.
    """

    _method = "Box-Cox least squares"
    _parameters = ("power",)

    @property
    def power(self) -> Array:
        """The power of the response: 1 changes nothing, and 0 is the logarithm."""
        return self._fields["power"]

    @property
    def transformed(self) -> LinearFit:
        """The fits as `ols` would give them for the transformed responses."""
        return LinearFit(self._fields, self._about)

    @derived
    def loglik(self) -> Array:
        """The log-likelihood of `y` itself, so that it compares with that of `ols`."""
        return self.transformed.loglik + self._fields["log_jacobian"]

    def predict(self, X: Any, *, by: Any = None) -> Array:
        """The fitted medians of `y`, (..., q). The arguments are those of `LinearFit.predict`."""
        return self._untransformed(self._excess.predict(X, by=by), NewRows(X, by=by).read(self))

    def residuals(self, X: Any, y: Any = None, *, by: Any = None) -> Array:
        """`y - predict(X)`, on the scale of `y`."""
        new = NewRows(X, y, by).read(self, with_response=True)
        return self._untransformed(self._excess.predict(X, by=by), new)

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: Literal["mean", "observation"] = "mean",
        *,
        by: Any = None,
        weights: Any = None,
    ) -> np.ndarray:
        """Limits (..., q, 2) on the scale of `y`. Those of the "mean" are for its median."""
        limits = self._excess.predict_interval(X, level, kind, by=by, weights=weights)
        new = NewRows(as_on_host(X), by=by).read(self)
        ends = [self._host._untransformed(end, new) for end in np.unstack(limits, axis=-1)]
        return np.stack(ends, axis=-1)

    def _remarks(self) -> list[str]:
        return [
            "The response is (y^power - 1) / power. Standard errors and tests take the power as",
            "known. Predictions and the log-likelihood are on the scale of y.",
        ]

    @property
    def _excess(self) -> LinearFit:
        """Predicts without the constant that, for a negative power, would swamp every digit."""
        return LinearFit({**self._fields, "local": self._fields["excess"]}, self._about)

    def _untransformed(self, excess: Array, new: NewRows) -> Array:
        per_fit = {name: self._fields[name] for name in ("power", "log_unit")}
        with on_device_of(self.status):
            return over_rows(_Untransform(), self, per_fit, new, {"excess": excess})
