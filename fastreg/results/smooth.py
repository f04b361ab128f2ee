"""The result of a smoother."""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from fastreg.core.arrays import Array, host_float64, is_traced, to_host
from fastreg.core.checks import check_choice
from fastreg.results.base.by_row import ROW, RowFit
from fastreg.results.base.fit import Fit, count_statuses
from fastreg.results.inference import tails
from fastreg.results.reports.coefficients import fit_table
from fastreg.results.reports.summary import Summary, lay_out, overview
from fastreg.results.reports.text import count_in_words, number


class Method(NamedTuple):
    """Which smoother made a result, in words."""

    name: str
    detail: str
    setting: str | None = None  # the name of its smoothing parameter, if each fit has its own
    predictor: str = "x"
    points: str = "row"  # or "point", for new ones


class SmoothFit(RowFit):
    """Smooth curves. `x`, `fitted`, `stderr` and `resid` hold a value per point: the new points
    `at`, or else the input's rows in their order, with NaN on those that the fit did not use.

    Everything else holds a value per fit. Selecting a group selects its rows. `coef` is empty.
    """

    @property
    def x(self) -> Array:
        """The points. Dates count days since 1970."""
        return self._fields[ROW + "x"][..., 0]

    @property
    def fitted(self) -> Array:
        """The curve at each point."""
        return self._fields[ROW + "fitted"][..., 0]

    @property
    def stderr(self) -> Array:
        """The standard error of `fitted`."""
        return self._fields[ROW + "stderr"][..., 0]

    @property
    def resid(self) -> Array:
        """`y - fitted`, unweighted."""
        if self._method.points != "row":
            raise AttributeError("this smooth is at new points; for resid, leave at= out")
        return self._fields[ROW + "resid"][..., 0]

    @property
    def df(self) -> Array:
        """The effective degrees of freedom: the sum of the rows' leverages."""
        return self._fields["df"]

    @property
    def df_resid(self) -> Array:
        """The residuals' degrees of freedom."""
        return self._fields["df_resid"]

    @property
    def nobs(self) -> Array:
        """The rows used."""
        return self._fields["nobs"]

    @property
    def rss(self) -> Array:
        """The weighted sum of the squared residuals."""
        return self._fields["rss"]

    @property
    def sigma(self) -> Array:
        """The standard deviation of the errors at weight 1."""
        return self._fields["sigma"]

    @property
    def bandwidth(self) -> Array:
        """The standard deviation of `kernel_smooth`'s kernel, in the units of x."""
        return self._setting("bandwidth")

    @property
    def penalty(self) -> Array:
        """The weight of `spline_smooth`'s integral of the squared second derivative."""
        return self._setting("penalty")

    def conf_int(self, level: float = 0.95) -> np.ndarray:
        """A pointwise band around `fitted`, (..., points, 2), in float64 on the host."""
        fitted, stderr, df = map(host_float64, (self.fitted, self.stderr, self.df_resid))
        quantile, axis = tails.quantile(df, level), self._axis
        if axis is None:
            return tails.around(np, fitted, quantile[..., None] * stderr)
        return tails.around(np, fitted, np.moveaxis(quantile, axis, -1)[..., self._owner] * stderr)

    def to_frame(
        self,
        kind: Literal["rows", "fits"] = "rows",
        *,
        level: float = 0.95,
        backend: str | None = None,
    ) -> Any:
        """A table with a line for each point of each fit, or for each fit.

        It comes in the input's frame library, or else `backend`, or else the first one installed.
        """
        check_choice("kind", kind, ("rows", "fits"))
        if kind == "fits":
            return fit_table(self, backend, self._statistics)
        measures = [n for n in ("fitted", "stderr", "resid") if ROW + n in self._fields]
        columns, limits = {n: to_host(getattr(self, n)) for n in measures}, self.conf_int(level)
        columns |= {"conf_low": limits[..., 0], "conf_high": limits[..., 1]}
        name = self._method.predictor + "_x" * (self._method.predictor in columns)
        return self._row_table({name: self._points} | columns, backend, self._method.points)

    def summary(self) -> Summary:
        """A report on one fit, or an overview of many."""
        fit = self[(0,) * len(self.shape)] if math.prod(self.shape) == 1 else self
        method, name = self._method, self._method.predictor
        values = {n: host_float64(getattr(fit, n)) for n in self._statistics}
        one = ", ".join(f"{n} {number(a)}" for n, a in values.items() if not fit.shape)
        title = method.name + " with precision weights" * bool(self._about.weight_type)
        body = [one or overview(Fit(fit._fields, fit._about)._host, values)]
        notes = [f"Counted in days: {name}."] * bool(self._about.dates)
        return lay_out(fit, title, f"on {name}, {method.detail}", body, notes)

    def __repr__(self) -> str:
        lines = [
            f"{type(self).__name__}: {count_in_words(self.shape)}",
            f"{self._method.name}, {self._method.detail}, at {self.fitted.shape[-1]:,} points",
        ]
        if not is_traced(self.status):
            lines.append(f"status: {count_statuses(self)}")
        return "\n  ".join(lines)

    @property
    def _method(self) -> Method:
        assert isinstance(self._about.model, Method)
        return self._about.model

    @property
    def _statistics(self) -> list[str]:
        return [*filter(None, [self._method.setting]), "nobs", "df", "df_resid", "rss", "sigma"]

    @property
    def _points(self) -> np.ndarray:
        """`x` on the host, as dates if it came as such."""
        x = to_host(self.x)
        if not self._about.dates:
            return x
        with np.errstate(invalid="ignore"):
            return np.round(x.astype(np.float64) * 86_400_000).astype("M8[ms]")

    def _setting(self, name: str) -> Array:
        if name != self._method.setting:
            raise AttributeError(f"the result of this smoother has no {name}")
        return self._fields[name]
