"""The result of a least-squares fit."""

from __future__ import annotations

import math
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np

from fastreg.core.arrays import (
    Array,
    indicator,
    to_host,
)
from fastreg.core.checks import check_choice
from fastreg.core.least_squares import raw_spread
from fastreg.core.status import Status
from fastreg.core.triangle import packed_diagonal, unpack_lower, unpack_symmetric
from fastreg.core.wald import robust_model_wald
from fastreg.inputs.libraries import host_numbers, is_on_host
from fastreg.inputs.tables import Table
from fastreg.results import hypotheses, prediction, tails
from fastreg.results.fit import derived
from fastreg.results.linear_tables import STATISTICS, fit_table, term_table
from fastreg.results.new_rows import NewRows
from fastreg.results.outcomes import Anova, FTest, TTest
from fastreg.results.predictor import LinearPredictor
from fastreg.results.summary import Summary, summarise
from fastreg.results.transformed import differentiable, on_host


class LinearFit(LinearPredictor):
    """Least-squares fits.

    Estimates are arrays of the input's library, device and floating type. Inference (p-values,
    intervals, tests) is float64 NumPy. Both are computed on first use.
    """

    _method: ClassVar[str] = "Least squares"
    _parameters: ClassVar[tuple[str, ...]] = ()
    """Attributes estimated beside the coefficients. Tables show them, and criteria count them."""

    @property
    def stderr(self) -> Array:
        """The coefficients' standard errors (..., p), by the fit's `cov_type`."""
        return self._anchored("stderr")

    @derived
    @differentiable
    def tvalue(self) -> Array:
        """`coef / stderr`."""
        return self.coef / self.stderr

    @derived
    @differentiable
    def cov(self) -> Array:
        """The coefficients' covariance (..., p, p)."""
        xp = self._xp
        spread = raw_spread(xp, self._about.design, self._factor, self._fields["origin"])
        spread = spread * self.sigma[..., None, None]
        other = spread
        if "meat" in self._fields:
            meat = unpack_symmetric(xp, self._fields["meat"]) * self.df_resid[..., None, None]
            other = meat @ spread
        unknown = self._untested[..., :, None] | self._untested[..., None, :]
        return xp.where(unknown, math.nan, spread.mT @ other)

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

    @derived
    def rss(self) -> Array:
        """The weighted residual sum of squares."""
        return self._fields["residual_norm"] ** 2 + self._fields.get("exact_rss", 0.0)

    @derived
    @differentiable
    def sigma(self) -> Array:
        """The residual standard deviation."""
        return self._fields["residual_norm"] / self._xp.sqrt(self._positive(self.df_resid))

    @derived
    @differentiable
    def r2(self) -> Array:
        """R²: centred if the design holds a constant, and otherwise not."""
        return (self._fields["explained_norm"] / self._total_norm) ** 2

    @derived
    @differentiable
    def adj_r2(self) -> Array:
        """R², adjusted for the degrees of freedom."""
        return 1.0 - (self.sigma / self._total_norm) ** 2 * (self.nobs - self._centred)

    @derived
    @differentiable
    def fvalue(self) -> Array:
        """The F statistic for all coefficients but the constant, by the fit's `cov_type`."""
        xp, df = self._xp, self._positive(self.df_model)
        if "meat" not in self._fields:
            return (self._fields["explained_norm"] / self.sigma) ** 2 / df
        meat = unpack_symmetric(xp, self._fields["meat"])
        wald = robust_model_wald(xp, meat, self._fields["effects"], self._centred, df)
        return xp.where(self.sigma > 0.0, wald, self._fields["explained_norm"] / self.sigma) / df

    @derived
    @differentiable
    def loglik(self) -> Array:
        """The Gaussian log-likelihood."""
        xp, n = self._xp, self.nobs
        log_scale = xp.log(self._fields["residual_norm"]) - 0.5 * xp.log(n)
        jacobian = 0.5 * self._fields.get("log_weight", 0.0)
        return -n * (log_scale + 0.5 * math.log(2 * math.pi * math.e)) + jacobian

    @derived
    def aic(self) -> Array:
        """Akaike's criterion. As in statsmodels, and unlike in R, sigma is not counted."""
        return -2.0 * self.loglik + 2.0 * (self._rank + len(self._parameters))

    @derived
    @differentiable
    def bic(self) -> Array:
        """Schwarz's criterion, with parameters counted as in `aic`."""
        return -2.0 * self.loglik + self._xp.log(self.nobs) * (self._rank + len(self._parameters))

    @derived
    def pvalue(self) -> np.ndarray:
        """Two-sided p-values (..., p) of the coefficients against zero."""
        return self._coefficient_tails(log=False)

    @derived
    def log_pvalue(self) -> np.ndarray:
        """The natural logarithm of `pvalue`, also where that underflows."""
        return self._coefficient_tails(log=True)

    @derived
    def f_pvalue(self) -> np.ndarray:
        """The p-value of `fvalue`."""
        parts = self.fvalue, self.df_model, self._df_test
        return on_host(lambda *host: tails.f_tail(*map(_float64, host)), *parts)

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """The coefficients' lower and upper confidence limits, (..., p, 2)."""
        coef, stderr, df = map(_float64, (self.coef, self.stderr, self._df_test))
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
        if isinstance(weights, str):
            weights = Table("X", X).read([weights])[weights]
        if kind == "observation":
            weights = host_numbers("weights", 1.0 if weights is None else weights).astype(
                np.float64
            )
            if np.any(weights < 0):
                raise ValueError("weights must not be negative")
        new = NewRows(X if is_on_host(X) else to_host(X), by=by)
        return prediction.predict_interval(self._host, new, level, weights)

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

    def summary(self) -> Summary:
        """A text report: the usual table for one fit, and an overview for many."""
        return summarise(self._host)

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
        return (
            term_table(self, level, backend)
            if kind == "terms"
            else fit_table(self, backend, (*self._parameters, *STATISTICS))
        )

    def _coefficient_tails(self, *, log: bool) -> np.ndarray:
        parts = self.coef, self.stderr, self._df_test[..., None]
        return on_host(partial(tails.two_sided, log=log), *parts)

    def _remarks(self) -> list[str]:
        """What the model adds to the notes of a summary."""
        return []

    def _term_columns(self) -> dict[str, Array]:
        """What the model adds to the table of terms, each (..., p)."""
        return {}

    def _positive(self, value: Array) -> Array:
        return self._xp.where(value > 0.0, value, math.nan)

    @property
    def _factor(self) -> Array:
        return unpack_lower(self._xp, self._fields["factor"])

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
    def _total_norm(self) -> Array:
        return self._xp.hypot(self._fields["residual_norm"], self._fields["explained_norm"])

    @property
    def _df_test(self) -> Array:
        """The denominator degrees of freedom of every test."""
        clusters = self._fields.get("clusters")
        return self._positive(self.df_resid if clusters is None else clusters - 1.0)


class LineFit(LinearFit):
    """Straight lines."""

    @property
    def slope(self) -> Array:
        return self.coef[..., -1]

    @derived
    def intercept(self) -> Array:
        """The height at x = 0, which is zero with `intercept=False`."""
        return self.coef[..., 0] if self._about.design.intercept else self.slope - self.slope

    @derived
    @differentiable
    def rvalue(self) -> Array:
        """Pearson's correlation."""
        return self._xp.sign(self.slope) * self._fields["explained_norm"] / self._total_norm


def _float64(array: Array) -> np.ndarray:
    return to_host(array).astype(np.float64, copy=False)
