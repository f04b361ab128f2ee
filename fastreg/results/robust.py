"""The result of a robust fit."""

import math
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from fastreg.core.arrays import Array, Namespace, indicator, is_known_to_hold, nonzero, on_device_of
from fastreg.core.losses import Loss
from fastreg.core.seams import State, Step
from fastreg.results.base.new_rows import NewRows, column_beside, numbers_like
from fastreg.results.base.prediction import over_rows
from fastreg.results.base.wald import IteratedFit
from fastreg.results.reports.summary import Lines, Summary, summarise
from fastreg.results.reports.text import number


class RobustFit(IteratedFit):
    """M-estimates. Tests and intervals use the normal distribution.

    `sigma` is the standard deviation of errors under which least squares would be as precise.
    """

    _method = "Robust regression"
    _statistics = ("nobs", "df_resid", "rank", "scale", "sigma", "iterations")
    _is_asymptotic = True

    @property
    def scale(self) -> Array:
        """The median absolute residual over 0.6745: zero if most rows lie exactly on the fit."""
        return self._fields["scale"]

    def robust_weights(
        self, X: Any, y: Any = None, *, by: Any = None, weights: Any = None
    ) -> Array:
        """The weight (..., n) that the loss gives each row: one near the fit, less for an outlier.

        The arguments are those of `residuals`, and any precision weights that the fit was given.
        A row that is not used gets NaN.
        """
        if (weights is None) == (self._about.weight_type == "precision"):
            raise ValueError(
                "this fit has precision weights, so pass them here too, as weights="
                if weights is None
                else "weights= is for a fit that has precision weights; leave it out"
            )
        per_row = {"residual": self.residuals(X, y, by=by)}
        if weights is not None:
            weights = column_beside(X, "weights", weights)
            per_row["weights"] = numbers_like(per_row["residual"], "weights", weights)
            if is_known_to_hold(per_row["weights"] < 0.0):
                raise ValueError("weights must not be negative")
        with on_device_of(self.status):
            per_fit = {name: self._fields[name] for name in ("scale", "resolution")}
            new = NewRows(X, y, by).read(self, with_response=True)
            return over_rows(_Weigh(self._loss), self, per_fit, new, per_row)

    def summary(self) -> Summary:
        """A text report: the usual table for one fit, and an overview for many."""
        method = f"{self._method} ({self._loss.title} loss, tuning {number(self._loss.tuning)})"
        return summarise(self._host, method, RobustFit._summary_lines, ("scale", "iterations"))

    def _summary_lines(self) -> Lines:
        counts = {"Observations": self.nobs, "residual df": self.df_resid}
        return [counts | {"scale": self.scale, "iterations": self.iterations}]

    def _remarks(self) -> list[str]:
        where = " in some fits" if self.shape else ""
        remark = f"The scale is zero{where}: most rows lie exactly on the fit."
        return [remark] if np.any(self.scale == 0.0) else []

    @property
    def _loss(self) -> Loss:
        return cast(Loss, self._about.model)


@dataclass(frozen=True)
class _Weigh(Step):
    """Each row is a task of its own. At a scale of zero, it either lies on the fit or does not."""

    loss: Loss

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        residual, scale = state["residual"], state["scale"]
        used = ~xp.isnan(residual)
        if "weights" in state:
            used = used & (state["weights"] > 0.0)
            root = xp.sqrt(xp.where(used, state["weights"], 1.0))
            residual = xp.where(used, residual, 0.0) * root
        u = xp.where(used, residual, 0.0) / nonzero(xp, xp.where(used, scale, 1.0))
        on_fit = indicator(xp, xp.abs(u) <= state["resolution"], u)
        weight = xp.where(scale > 0.0, self.loss.weight(xp, u), on_fit)
        return {"value": xp.where(used, weight, math.nan)}
