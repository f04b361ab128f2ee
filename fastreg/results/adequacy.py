"""The result of `adequacy`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from fastreg import engines
from fastreg.core.arrays import Array, Namespace, diagonal_sum, is_traced, to_host
from fastreg.core.checks import as_level, check_choice
from fastreg.core.precision import Precision
from fastreg.core.seams import Plan, Rows, Stage, State, Step
from fastreg.core.status import Status
from fastreg.core.triangle import pack, unpack_symmetric
from fastreg.inputs.libraries import library_of
from fastreg.results.base.description import Description
from fastreg.results.base.fit import Fit, derived
from fastreg.results.base.traced import on_host
from fastreg.results.inference import tails
from fastreg.results.reports.adequacy import TESTS, summarise
from fastreg.results.reports.summary import Summary
from fastreg.results.reports.tables import status_words, tidy

_SQUARINGS = 28  # leave the largest eigenvalue with a relative error of about 2**-29 at worst


@dataclass(frozen=True, eq=False, repr=False)
class Check:
    """One test of every fit, NaN where it does not apply. Small p-values speak against the fit."""

    _values: Array  # on a last axis: the statistic, and its one (χ²) or two (F) degrees of freedom
    _about: Description

    @property
    def statistic(self) -> Array:
        return self._values[..., 0]

    @property
    def df(self) -> Array:
        """The degrees of freedom: of χ², or of an F statistic's numerator."""
        return self._values[..., 1]

    @property
    def pvalue(self) -> np.ndarray:
        """Float64 NumPy, computed on first use."""
        return self._tail() if is_traced(self.statistic) else self._kept_tail

    def to_frame(self, *, backend: str | None = None) -> Any:
        """A table with a row per fit."""
        names = ("statistic", "pvalue", "df")
        columns = {name: to_host(getattr(self, name))[..., None] for name in names}
        return tidy(self._about, tuple(self.statistic.shape), columns, backend)

    def __repr__(self) -> str:
        if self.statistic.ndim or is_traced(self.statistic):
            return f"Check of fits of shape {tuple(self.statistic.shape)}"
        return f"Check(statistic={float(self.statistic):.6g}, pvalue={float(self.pvalue):.6g})"

    @cached_property
    def _kept_tail(self) -> np.ndarray:
        tail = np.asarray(self._tail())
        tail.setflags(write=False)
        return tail

    def _tail(self) -> np.ndarray:
        return on_host(_upper_tail, *(self._values[..., i] for i in range(self._values.shape[-1])))


def _upper_tail(*parts: np.ndarray) -> np.ndarray:
    from scipy.special import chdtrc, erfc

    statistic, *df = (part.astype(np.float64) for part in parts)
    if len(df) == 2:
        return tails.f_tail(statistic, *df)
    single = df[0] == 1  # there, SciPy's general routine takes longer than the fit
    general = chdtrc(np.where(single, np.nan, df[0]), statistic)
    return np.where(single, erfc(np.sqrt(statistic / 2)), general)


class Adequacy(Fit):
    """Checks of least-squares fits. With precision weights they are of the weighted residuals."""

    @property
    def nobs(self) -> Array:
        """The rows used, or the sum of their frequency weights."""
        return self._fields["nobs"]

    @property
    def durbin_watson(self) -> Array:
        """Near 2 for independent errors; below it if each resembles the one before."""
        return self._fields["durbin_watson"]

    @property
    def vif(self) -> Array:
        """Variance inflation factors (..., k), one per column but the intercept."""
        return self._fields["vif"]

    @property
    def press(self) -> Array:
        """The sum of squared leave-one-out prediction errors. NaN if a row has leverage 1."""
        return self._fields["press"]

    @property
    def skew(self) -> Array:
        """The residuals' skewness."""
        return self._fields["shape"][..., 0]

    @property
    def kurtosis(self) -> Array:
        """The residuals' kurtosis, which is 3 for a normal distribution."""
        return self._fields["shape"][..., 1]

    @derived
    def condition_number(self) -> Array:
        """The largest singular value of the unscaled design, with its constant, over the least."""
        xp, library = self._xp, library_of({"adequacy": self.coef})
        precision = Precision(result=library.float_bits(self.coef), work=library.widest_float)
        plan = Plan((Stage((_SpectralRoot(),)),), ("value",), precision, len(self.names))
        both = xp.stack([self._fields["gram"], self._fields["inverse_gram"]])
        rows = Rows(spread_over=(2, *self.shape))
        roots = engines.run(xp, plan, rows, {"matrix": both})["value"]
        value = xp.where(self.ok, roots[0, ...] * roots[1, ...], math.nan)
        return xp.where(self.status == int(Status.RANK_DEFICIENT), math.inf, value)

    @cached_property
    def breusch_pagan(self) -> Check:
        """Whether the variance changes with the predictors: Koenker's studentised χ²."""
        return Check(self._fields["breusch_pagan"], self._about)

    @cached_property
    def breusch_godfrey(self) -> Check:
        """Whether each error depends on the `lags` before it: the χ² form."""
        return Check(self._fields["breusch_godfrey"], self._about)

    @cached_property
    def jarque_bera(self) -> Check:
        """Whether the errors' skewness and kurtosis differ from the normal distribution's."""
        return Check(self._fields["jarque_bera"], self._about)

    @cached_property
    def reset(self) -> Check:
        """Ramsey's F-test of whether the squares and cubes of the fitted values add anything."""
        return Check(self._fields["reset"], self._about)

    @cached_property
    def lack_of_fit(self) -> Check:
        """The F-test against a separate mean for each distinct row of X. It needs replicates."""
        return Check(self._fields["lack_of_fit"], self._about)

    def summary(self, level: float = 0.95) -> Summary:
        """Which checks fail, in how many fits, where worst, and what to do about it.

        If every model is right, the chance of any false alarm is about `1 - level`, or less.
        """
        return summarise(self._host, 1.0 - as_level(level))

    def to_frame(self, kind: Literal["fits"] = "fits", *, backend: str | None = None) -> Any:
        """A table with a row per fit, in the library that `fit.to_frame` uses."""
        check_choice("kind", kind, ("fits",))
        names = ("nobs", "durbin_watson", "condition_number", "press", "skew", "kurtosis")
        values = {name: getattr(self, name) for name in names}
        for name in TESTS:
            check = getattr(self, name)
            values |= {name: check.statistic, f"{name}_pvalue": check.pvalue}
        predictors = self.names[self._about.design.intercept :]
        values |= {f"vif_{name}": self.vif[..., j] for j, name in enumerate(predictors)}
        columns: dict[str, Any] = {name: to_host(a)[..., None] for name, a in values.items()}
        columns["status"] = status_words(self.status)
        return tidy(self._about, self.shape, columns, backend)


@dataclass(frozen=True)
class _SpectralRoot(Step):
    """The root of a positive matrix's largest eigenvalue, which repeated squaring isolates.

    On many small matrices that is far faster than LAPACK, and a NaN raises nothing.
    """

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        def of_unit_trace(matrix: Array) -> Array:
            trace = diagonal_sum(xp, matrix)
            return unpack_symmetric(xp, pack(xp, matrix) * (1.0 / trace)[..., None])

        matrix = unpack_symmetric(xp, state["matrix"])
        power = of_unit_trace(matrix)
        for _ in range(_SQUARINGS):
            power = of_unit_trace(power @ power)
        return {"value": xp.sqrt(xp.sum(xp.sum(matrix * power, axis=-1), axis=-1))}
