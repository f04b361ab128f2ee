"""What every result with standard errors can do."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from fastreg import engines
from fastreg.core.arrays import Array, Namespace, host_float64, indicator, positive
from fastreg.core.checks import check_choice
from fastreg.core.design import Design
from fastreg.core.least_squares import raw_spread
from fastreg.core.seams import State, Step
from fastreg.core.status import Status
from fastreg.core.triangle import packed_diagonal, unpack_lower, unpack_symmetric
from fastreg.inputs.libraries import as_on_host, host_numbers
from fastreg.results.base import prediction
from fastreg.results.base.fit import derived
from fastreg.results.base.new_rows import NewRows, column_beside
from fastreg.results.base.predictor import LinearPredictor
from fastreg.results.base.significance import Significance
from fastreg.results.base.traced import differentiable
from fastreg.results.inference import hypotheses, tails
from fastreg.results.inference.outcomes import Anova, FTest, TTest
from fastreg.results.reports.coefficients import fit_table, term_table


@dataclass(frozen=True)
class _Covariance(Step):
    design: Design

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        spread = raw_spread(xp, self.design, unpack_lower(xp, state["factor"]), state["origin"])
        other = spread = spread * state["sigma"][..., None, None]
        if "meat" in state:
            other = (
                unpack_symmetric(xp, state["meat"]) * state["df_resid"][..., None, None] @ spread
            )
        unknown = state["untested"][..., :, None] | state["untested"][..., None, :]
        return {"value": xp.where(unknown, math.nan, spread.mT @ other)}


class WaldFit(Significance, LinearPredictor):
    """Fits whose coefficients have the covariance `sigma² WᵀW`, or a sandwich of W and a "meat".

    Needs also the fields "stderr", "factor" (W) and "residual_norm" of `models/linear.py`.
    """

    _method: ClassVar[str]
    _statistics: ClassVar[tuple[str, ...]]
    """The attributes in a table of fits."""
    _parameters: ClassVar[tuple[str, ...]] = ()
    """Attributes estimated beside the coefficients. Tables show them, and criteria count them."""
    _is_asymptotic: ClassVar[bool] = False
    """Whether tests use the normal and chi-squared distributions, rather than t and F."""

    @derived
    @differentiable
    def sigma(self) -> Array:
        """The residual standard deviation."""
        return self._fields["residual_norm"] / self._xp.sqrt(positive(self._xp, self.df_resid))

    @derived
    @differentiable
    def cov(self) -> Array:
        """The coefficients' covariance (..., p, p)."""
        given = {n: self._fields[n] for n in ("factor", "origin", "meat") if n in self._fields}
        given |= {"sigma": self.sigma, "untested": self._untested}
        if "meat" in given:
            given["df_resid"] = self.df_resid
        xp, step = self._xp, _Covariance(self._about.design)
        return engines.apply(xp, step, given, self.shape, xp.finfo(self.coef.dtype).bits)

    @derived
    def rank(self) -> Array:
        """How many coefficients were estimated, as integers."""
        xp = self._xp
        return xp.count_nonzero(self._kept & self._has_estimates[..., None], axis=-1)

    @derived
    def df_resid(self) -> Array:
        """`nobs - rank`."""
        return self._xp.where(self._has_estimates, self.nobs - self._rank, math.nan)

    @derived
    def df_model(self) -> Array:
        """`rank`, less one if the design holds a constant."""
        return self._xp.where(self._has_estimates, self._rank - self._centred, math.nan)

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """The coefficients' lower and upper confidence limits, (..., p, 2)."""
        coef, stderr, df = map(host_float64, (self.coef, self.stderr, self._df_test))
        return tails.interval(coef, stderr, df, level)

    def predict_interval(
        self,
        X: Any,
        level: float = 0.95,
        kind: Literal["mean", "observation"] = "mean",
        *,
        by: Any = None,
        weights: Any = None,
    ) -> np.ndarray:
        """Limits (..., q, 2) for the mean at new rows, or for a new observation there.

        `weights` are the new observations' precisions, by default one.
        """
        check_choice("kind", kind, ("mean", "observation"))
        if weights is not None and kind == "mean":
            raise ValueError("weights describe new observations, so they need kind='observation'")
        if kind == "observation":
            weights = 1.0 if weights is None else column_beside(X, "weights", weights)
            weights = host_numbers("weights", weights).astype(np.float64)
            if np.any(weights < 0):
                raise ValueError("weights must not be negative")
        new = NewRows(as_on_host(X), by=by)
        return self._host._limits(new, level, weights)

    def _limits(self, new: NewRows, level: float, weights: Any) -> np.ndarray:
        return prediction.predict_interval(self, new, level, weights)

    def t_test(
        self,
        contrast: Any,
        value: Any = 0,
        alternative: Literal["two-sided", "less", "greater"] = "two-sided",
    ) -> TTest:
        """Test `contrast @ coef = value`, for a coefficient's name or a vector (p,).

        A list of names, or a matrix (r, p), gives r separate tests on a last axis.
        """
        return hypotheses.t_test(self._host, contrast, value, alternative)

    def f_test(self, R: Any, q: Any = 0) -> FTest:
        """Test `R @ coef = q` jointly, for a matrix (r, p) or names of terms or coefficients."""
        return hypotheses.f_test(self._host, R, q)

    def anova(self, type: Literal[1, 2, 3] = 2) -> Anova:
        """An F-test for each term: after those before it (type 1), after those that do not
        contain it (type 2), or after all others (type 3)."""
        return hypotheses.anova(self._host, type)

    def to_frame(
        self,
        kind: Literal["terms", "fits"] = "terms",
        *,
        level: float = 0.95,
        backend: str | None = None,
    ) -> Any:
        """A table with a row per fit and coefficient, or for "fits" a row per fit.

        It comes in the input's frame library. After arrays, that is pandas if it is installed,
        or else polars or pyarrow; `backend` names another.
        """
        check_choice("kind", kind, ("terms", "fits"))
        if kind == "terms":
            return term_table(self, level, backend)
        return fit_table(self, backend, (*self._parameters, *self._statistics))

    def _remarks(self) -> list[str]:
        """What the model adds to the notes of a summary."""
        return []

    def _term_columns(self) -> dict[str, Array]:
        """What the model adds to the table of terms, each (..., p)."""
        return {}

    @property
    def _kept(self) -> Array:
        return packed_diagonal(self._xp, self._fields["factor"]) != 0.0

    @property
    def _aliased(self) -> Array:
        return ~self._kept

    @property
    def _untested(self) -> Array:
        return self._xp.isnan(self.coef)

    @derived
    def _rank(self) -> Array:
        """`rank` in the floating type. Only a deficient fit needs its columns counted."""
        xp = self._xp
        if xp is np and not np.any(self.status == Status.RANK_DEFICIENT):
            return np.full_like(self.nobs, self.coef.shape[-1])
        return xp.astype(self.rank, self.nobs.dtype)

    @property
    def _centred(self) -> Array:
        if self._about.design.intercept:
            return self._xp.ones_like(self.nobs)
        return indicator(self._xp, self._fields["centred"], self.nobs)

    @property
    def _df_of_coef(self) -> Array:
        return self._df_test[..., None]

    @property
    def _df_test(self) -> Array:
        """The denominator degrees of freedom of every test."""
        if self._is_asymptotic:
            return self._xp.full_like(self.nobs, math.inf)
        clusters = self._fields.get("clusters")
        return positive(self._xp, self.df_resid if clusters is None else clusters - 1.0)


class IteratedFit(WaldFit):
    """Fits that a loop has found."""

    @derived
    def iterations(self) -> Array:
        """How many points each fit has tried, as integers."""
        return self._xp.astype(self._fields["iterations"], self._xp.int32)
