"""The result of a least-squares fit."""

from __future__ import annotations

import numpy as np

from fastreg.core.arrays import Array, host_float64, positive
from fastreg.core.triangle import unpack_symmetric
from fastreg.core.wald import robust_model_wald
from fastreg.results.base.fit import derived
from fastreg.results.base.likelihood import GaussianFit
from fastreg.results.base.traced import differentiable, on_host
from fastreg.results.inference import tails
from fastreg.results.reports.summary import Lines, Summary, summarise
from fastreg.results.reports.text import number


class LinearFit(GaussianFit):
    """Least-squares fits.

    Estimates are arrays of the input's library, device and floating type. Inference (p-values,
    intervals, tests) is float64 NumPy. Both are computed on first use.
    """

    _method = "Least squares"
    _statistics = (
        *("nobs", "df_resid", "rank", "rss", "sigma", "r2", "adj_r2"),
        *("fvalue", "f_pvalue", "loglik", "aic", "bic"),
    )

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
        xp, df = self._xp, positive(self._xp, self.df_model)
        if "meat" not in self._fields:
            return (self._fields["explained_norm"] / self.sigma) ** 2 / df
        meat = unpack_symmetric(xp, self._fields["meat"])
        wald = robust_model_wald(xp, meat, self._fields["effects"], self._centred, df)
        return xp.where(self.sigma > 0.0, wald, self._fields["explained_norm"] / self.sigma) / df

    @derived
    def f_pvalue(self) -> np.ndarray:
        """The p-value of `fvalue`."""
        parts = self.fvalue, self.df_model, self._df_test
        return on_host(lambda *host: tails.f_tail(*map(host_float64, host)), *parts)

    def summary(self) -> Summary:
        """A text report: the usual table for one fit, and an overview for many."""
        spread = (*self._parameters, "r2", "sigma")
        return summarise(self._host, self._method, LinearFit._summary_lines, spread)

    def _summary_lines(self) -> Lines:
        own = {name: getattr(self, name) for name in self._parameters}
        f_test = f"F({number(self.df_model)}, {number(self._df_test)})"
        return [
            {"Observations": self.nobs, "residual df": self.df_resid, "sigma": self.sigma, **own},
            {"R²" if self._centred else "Uncentred R²": self.r2, "adjusted": self.adj_r2},
            {f_test: self.fvalue, "p": self.f_pvalue},
            {"Log-likelihood": self.loglik, "AIC": self.aic, "BIC": self.bic},
        ]

    @property
    def _total_norm(self) -> Array:
        return self._xp.hypot(self._fields["residual_norm"], self._fields["explained_norm"])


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
