"""The results of estimators that trade bias for variance. No classical test is valid for them."""

from __future__ import annotations

import math
from typing import Any, ClassVar, Literal

import numpy as np

from fastreg.core.arrays import Array, to_host
from fastreg.core.checks import check_choice
from fastreg.results.base.fit import derived
from fastreg.results.base.predictor import LinearPredictor
from fastreg.results.reports.coefficients import fit_table
from fastreg.results.reports.summary import Summary, lay_out, overview
from fastreg.results.reports.tables import Words, tidy
from fastreg.results.reports.text import number, table


class ShrunkenFit(LinearPredictor):
    """Its arrays are of the input's library, device and floating type."""

    _METHOD: ClassVar[str]
    _SETTINGS: ClassVar[tuple[str, ...]]

    @property
    def df(self) -> Array:
        """The effective number of coefficients, any intercept among them."""
        return self._fields["df"]

    @derived
    def rss(self) -> Array:
        """The weighted residual sum of squares, without any penalty."""
        return self._fields["residual_norm"] ** 2

    @derived
    def r2(self) -> Array:
        """R²: centred if there is an intercept or a constant column, and otherwise not."""
        total = self._fields["total_norm"]
        share = self._fields["residual_norm"] / self._xp.where(total == 0.0, 1.0, total)
        return self._xp.where(total == 0.0, math.nan, 1.0 - share**2)

    def summary(self) -> Summary:
        """A text report: the coefficients of one fit, or an overview of many."""
        fit = self._host
        if math.prod(fit.shape) == 1:
            fit = fit[(0,) * len(fit.shape)]
        statistics = {name: getattr(fit, name) for name in self._SETTINGS}
        statistics |= {"effective df": fit.df, "R²": fit.r2, "RSS": fit.rss, "nobs": fit.nobs}
        if fit.shape:
            body = [overview(fit, statistics)]
        else:
            line = ", ".join(f"{name} {number(value)}" for name, value in statistics.items())
            body = [table(fit.names, {"coef": fit.coef}), "", line]
        weights = fit._about.weight_type
        method = self._METHOD if weights is None else f"{self._METHOD} with {weights} weights"
        return lay_out(fit, method, "no standard errors or p-values", body, [])

    def to_frame(
        self, kind: Literal["terms", "fits"] = "terms", *, backend: str | None = None
    ) -> Any:
        """A table with a row per fit and coefficient, or for "fits" a row per fit.

        It comes in the input's frame library, or in `backend`.
        """
        check_choice("kind", kind, ("terms", "fits"))
        if kind == "fits":
            return fit_table(self, backend, [*self._SETTINGS, "nobs", "df", "rss", "r2"])
        names = self.names
        columns: dict[str, Any] = {n: to_host(getattr(self, n))[..., None] for n in self._SETTINGS}
        columns |= {"term": Words(names, np.arange(len(names))), "coef": to_host(self.coef)}
        return tidy(self._about, self.shape, columns, backend, len(names))


class PenalisedFit(ShrunkenFit):
    """Ridge, lasso or elastic-net fits. `df` is the trace of the hat matrix."""

    _SETTINGS = ("alpha",)

    @property
    def alpha(self) -> Array:
        """Each fit's penalty, as given or as chosen."""
        return self._fields["alpha"]


class ComponentFit(ShrunkenFit):
    """PCR or PLS fits. `df` counts the components, which understates that of PLS."""

    _SETTINGS = ("components",)

    @derived
    def components(self) -> Array:
        """How many were used: fewer than were asked for where the predictors span fewer."""
        return self.df - float(self._about.design.intercept)


class RidgeFit(PenalisedFit):
    _METHOD = "Ridge"


class LassoFit(PenalisedFit):
    _METHOD = "Lasso"


class ElasticNetFit(PenalisedFit):
    _METHOD = "Elastic net"


class PCRFit(ComponentFit):
    _METHOD = "Principal components regression"


class PLSFit(ComponentFit):
    _METHOD = "Partial least squares"
