"""The result of a generalised linear model."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, cast

import numpy as np

from fastreg.core.arrays import Array, Namespace, host_float64, nonnegative, on_device_of
from fastreg.core.checks import check_choice
from fastreg.core.families import Family
from fastreg.core.seams import State, Step
from fastreg.core.status import Status
from fastreg.inputs import binary
from fastreg.inputs.frames import series
from fastreg.inputs.libraries import as_on_host
from fastreg.results.base.fit import derived
from fastreg.results.base.likelihood import Criteria
from fastreg.results.base.new_rows import NewRows, column_beside, numbers_like
from fastreg.results.base.prediction import over_rows
from fastreg.results.base.traced import differentiable, on_host
from fastreg.results.base.wald import IteratedFit
from fastreg.results.inference import tails
from fastreg.results.inference.outcomes import FTest
from fastreg.results.reports.summary import Lines, Summary, summarise
from fastreg.results.reports.text import number

type Scale = Literal["response", "link"]


class GLMSettings(NamedTuple):
    """A fit's `Description.model`."""

    family: Family
    offset: bool | str = False  # whether there was one, or the column that held it
    levels: tuple[Any, ...] = ()  # of a response of two labels


@dataclass(frozen=True)
class _FromLink(Step):
    """From the linear predictor, to the kind of prediction or of residual that is asked for."""

    family: Family
    kind: str

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        eta = state["eta"] + state["offset"] if "offset" in state else state["eta"]
        unknown = state["failed"] | xp.isnan(eta)
        eta = xp.where(unknown, 1.0, eta)  # so that a gap reaches no gradient
        value = eta if self.kind == "link" else self.family.mean(xp, eta)
        if "y" in state:
            unknown = unknown | ~self.family.admits(xp, state["y"])
            value = self._residual(xp, eta, xp.where(unknown, 1.0, state["y"]), value)
        return {"value": xp.where(unknown, math.nan, value)}

    def _residual(self, xp: Namespace, eta: Array, y: Array, mean: Array) -> Array:
        if self.kind == "response":
            return y - mean
        if self.kind == "deviance":
            size = xp.sqrt(self.family.deviance(xp, eta, y))
        else:
            slopes = self.family.slopes(xp, eta, y)
            size = xp.where(
                slopes.score == 0.0, 0.0, xp.abs(slopes.score) / xp.sqrt(slopes.expected)
            )
        return xp.where(y < mean, -size, size)


class GLMFit(IteratedFit, Criteria):
    """Generalised linear models. Wald tests use the normal and chi-squared distributions."""

    _is_asymptotic = True
    _statistics = (
        *("nobs", "df_resid", "rank", "deviance", "null_deviance", "dispersion", "r2"),
        *("lr_statistic", "lr_pvalue", "loglik", "aic", "bic", "iterations"),
    )

    @property
    def family(self) -> str:
        return self._settings.family.name

    @property
    def link(self) -> str:
        return self._settings.family.link_name

    @property
    def sigma(self) -> Array:
        """The square root of `dispersion`."""
        return self._fields["sigma"]

    @derived
    def dispersion(self) -> Array:
        """One, or for the gamma family `pearson_chi2 / df_resid`."""
        return self.sigma**2

    @derived
    def pearson_chi2(self) -> Array:
        """The weighted sum of the squares of Pearson's residuals."""
        return self._fields["residual_norm"] ** 2

    @property
    def deviance(self) -> Array:
        return self._fields["deviance"]

    @derived
    def null_deviance(self) -> Array:
        """The deviance of any offset with a constant, or alone if the design spans no constant."""
        return self.deviance + self._fields["explained"]

    @derived
    @differentiable
    def r2(self) -> Array:
        """The share of `null_deviance` that the model explains. For 0/1 data, it is McFadden's."""
        return self._fields["explained"] / self.null_deviance

    @property
    def loglik(self) -> Array:
        """The log-likelihood, at `dispersion`."""
        return self._fields["loglik"]

    @derived
    @differentiable
    def lr_statistic(self) -> Array:
        """The likelihood-ratio statistic against the null model, on `df_model` degrees."""
        return self._fields["explained"] / self.dispersion

    @derived
    def lr_pvalue(self) -> np.ndarray:
        """The p-value of `lr_statistic`."""
        return on_host(_chi2_tail, self.lr_statistic, self.df_model)

    def lr_test(self, reduced: GLMFit) -> FTest:
        """The likelihood-ratio test of fits of a smaller model, nested in this one.

        `statistic` is chi-squared on `df`. It is NaN where the fits cannot be nested: they used
        other numbers of rows, or `reduced` fits better.
        """
        if not isinstance(reduced, GLMFit) or reduced._settings.family != self._settings.family:
            raise TypeError(f"reduced must be a {self.family} fit with the {self.link} link")
        if reduced.shape != self.shape or len(reduced.names) >= len(self.names):
            raise ValueError(
                f"reduced must have shape {self.shape} and fewer than {len(self.names)} "
                f"coefficients, not {reduced.shape} and {len(reduced.names)}"
            )
        for kind in ("group", "response", "dim"):
            own, other = (
                [labels for labels in fit._about.labels if labels.kind == kind]
                for fit in (self, reduced)
            )
            if own and other and own != other:
                raise ValueError(f"reduced must have the same {kind}s as this fit, in their order")
        full, reduced = self._host, reduced._host
        df = np.where(full.nobs == reduced.nobs, reduced.df_resid - full.df_resid, np.nan)
        with np.errstate(all="ignore"):
            gain = nonnegative(np, reduced.deviance - full.deviance) / full.dispersion
        is_nested = (df > 0) & (reduced.deviance >= 0.9999 * full.deviance - 1e-9 * full.nobs)
        statistic = np.where(is_nested, gain, np.nan)
        parts = statistic, _chi2_tail(statistic, df), df, full._df_test
        return FTest(self._about, self.shape, *(part[()] for part in parts))

    def predict(
        self, X: Any, *, by: Any = None, offset: Any = None, scale: Scale = "response"
    ) -> Array:
        """The fitted means (..., q) at new rows, or with `scale="link"` the linear predictor.

        A model with an offset needs the new rows' own, unless their frame holds that column.
        """
        check_choice("scale", scale, ("response", "link"))
        new = NewRows(X, by=by).read(self)
        return self._from_link(super().predict(X, by=by), new, self._offset(X, offset), scale)

    def residuals(
        self,
        X: Any,
        y: Any = None,
        *,
        by: Any = None,
        offset: Any = None,
        kind: Literal["response", "pearson", "deviance"] = "response",
    ) -> Array:
        """`y - predict(X)`, or Pearson's or deviance residuals: unweighted, and NaN on gaps."""
        check_choice("kind", kind, ("response", "pearson", "deviance"))
        y = column_beside(X, "y", y)
        if len(self._labels) == 1 and binary.holds_labels(y):
            y = binary.as_successes("y", y, self._labels[0])
        new = NewRows(X, y, by).read(self, with_response=True)
        return self._from_link(super().predict(X, by=by), new, self._offset(X, offset), kind)

    def predict_interval(  # type: ignore[override]
        self,
        X: Any,
        level: float = 0.95,
        kind: Literal["mean"] = "mean",
        *,
        by: Any = None,
        offset: Any = None,
        scale: Scale = "response",
    ) -> np.ndarray:
        """Limits (..., q, 2) for the mean at new rows: Wald's on the link scale, mapped back."""
        check_choice("kind", kind, ("mean",))
        check_choice("scale", scale, ("response", "link"))
        limits, offset = super().predict_interval(X, level, by=by), self._offset(X, offset)
        X, offset = as_on_host(X), as_on_host(offset)
        new = NewRows(X, by=by).read(self)
        low, high = (
            self._host._from_link(e, new, offset, scale) for e in np.moveaxis(limits, -1, 0)
        )
        if scale == "response" and self.link == "inverse":  # it falls, and has no bound at zero
            low, high = high, np.where(np.isnan(low) & ~np.isnan(high), np.inf, low)
        return np.stack([low, high], axis=-1)

    def summary(self) -> Summary:
        """A text report: the usual table for one fit, and an overview for many."""
        method = f"{self.family.capitalize()} model ({self.link} link)"
        return summarise(self._host, method, GLMFit._summary_lines, ("deviance", "iterations"))

    def _summary_lines(self) -> Lines:
        return [
            {
                "Observations": self.nobs,
                "residual df": self.df_resid,
                "dispersion": self.dispersion,
            },
            {"Deviance": self.deviance, "null": self.null_deviance, "iterations": self.iterations},
            {
                f"Likelihood ratio χ²({number(self.df_model)})": self.lr_statistic,
                "p": self.lr_pvalue,
            },
            {"Log-likelihood": self.loglik, "AIC": self.aic, "BIC": self.bic},
        ]

    def _remarks(self) -> list[str]:
        remarks = [
            f"The probability is that of {yes!r}, against {no!r}." for no, yes in self._labels
        ]
        if np.any(self.status == Status.NONFINITE):
            remarks.append(f"A {self.family} response must be {self._settings.family.domain}.")
        if np.any(self.status == Status.SEPARATED):
            remarks.append(
                "SEPARATED: some rows are predicted perfectly, so no estimate is finite."
            )
        return remarks

    @property
    def _labels(self) -> list[tuple[Any, ...]]:
        """Each distinct pair of a failure's and a success's label among the responses."""
        source = self._about.source
        in_frame = source.response.levels if source and source.response else ()
        pairs = self._settings.levels, *(two for _, two in in_frame)
        return list(dict.fromkeys(filter(None, pairs)))

    @property
    def _settings(self) -> GLMSettings:
        return cast(GLMSettings, self._about.model)

    def _offset(self, X: Any, offset: Any) -> Any:
        own = self._settings.offset
        if offset is None and isinstance(own, str) and series.is_frame(X):
            offset = own
        if offset is None and own:
            raise TypeError("this model has an offset, so pass the new rows' offset=, or offset=0")
        return column_beside(X, "offset", offset)

    def _from_link(self, eta: Array, new: NewRows, offset: Any, kind: str) -> Array:
        per_row = {"eta": eta}
        if offset is not None:
            per_row["offset"] = numbers_like(eta, "offset", offset)
        with on_device_of(self.status):
            return over_rows(_FromLink(self._settings.family, kind), self, {}, new, per_row)


def _chi2_tail(statistic: np.ndarray, df: np.ndarray) -> np.ndarray:
    df = host_float64(df)
    with np.errstate(all="ignore"):
        return tails.f_tail(host_float64(statistic) / df, df, np.array(np.inf))
