"""The result of `influence`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, Literal

from fastreg.core.arrays import Array, Namespace, join, to_host
from fastreg.core.checks import check_choice
from fastreg.core.precision import Precision
from fastreg.core.seams import Data, Plan, Rows, Stage, State, Step
from fastreg.engines.by_row import run_by_row
from fastreg.inputs.libraries import library_of
from fastreg.results.base.by_row import ROW, RowFit
from fastreg.results.base.fit import derived

_COLUMNS = (
    *("fitted", "resid", "leverage", "standardized", "studentized"),
    *("cooks_distance", "dffits", "covratio"),
)


class Influence(RowFit):
    """Measures per row, (..., n) in input order, computed on first use.

    They are NaN on rows that the fit did not use. The leave-one-out measures are also NaN on a row
    of leverage 1, and in an exact fit. `status`, `coef` and indexing go by fit.
    """

    @property
    def resid(self) -> Array:
        """`y - fitted`, unweighted."""
        return self._fields[ROW + "resid"][..., 0]

    @derived
    def fitted(self) -> Array:
        """The fitted means."""
        return self._measure("fitted")[..., 0]

    @derived
    def leverage(self) -> Array:
        """The diagonal of the hat matrix."""
        return self._measure("leverage")[..., 0]

    @derived
    def standardized(self) -> Array:
        """Each residual over its standard error: R's `rstandard`."""
        return self._measure("standardized")[..., 0]

    @derived
    def studentized(self) -> Array:
        """The same, with sigma from the other rows: R's `rstudent`."""
        return self._measure("studentized")[..., 0]

    @derived
    def cooks_distance(self) -> Array:
        """How far all fitted values move when the row is left out."""
        return self._measure("cooks_distance")[..., 0]

    @derived
    def dffits(self) -> Array:
        """How far the row moves its own fitted value, in standard errors."""
        return self._measure("dffits")[..., 0]

    @derived
    def dfbetas(self) -> Array:
        """How far the row moves each coefficient, in standard errors: (..., n, p)."""
        return self._measure("dfbetas")

    @derived
    def covratio(self) -> Array:
        """The determinant of the coefficients' covariance without the row, over that with it."""
        return self._measure("covratio")[..., 0]

    def to_frame(self, kind: Literal["rows"] = "rows", *, backend: str | None = None) -> Any:
        """A table with a line for each row of each fit, in the library that `fit.to_frame` uses."""
        check_choice("kind", kind, ("rows",))
        columns = {name: to_host(getattr(self, name)) for name in _COLUMNS}
        dfbetas = to_host(self.dfbetas)
        columns |= {f"dfbetas_{name}": dfbetas[..., j] for j, name in enumerate(self.names)}
        return self._row_table(columns, backend)

    def _measure(self, name: str) -> Array:
        xp, fields, size = self._xp, self._fields, len(self.names)
        df = fields["df_resid"][..., None]
        fits = {"df": df, "rank": fields["nobs"][..., None] - df}
        if name in ("fitted", "dfbetas"):
            fits |= {part: fields[part] for part in ("level", "constant", "loadings")}
        if name == "dfbetas":
            directions = xp.where(xp.isnan(self.coef)[..., None], math.nan, fields["directions"])
            fits["directions"] = xp.reshape(directions, (*self.shape, size * size))

        axis = self._axis
        fits = {
            n: a[..., None, :] if axis is None else xp.moveaxis(a, axis, -2)
            for n, a in fits.items()
        }
        rows = Rows({n.removeprefix(ROW): (a,) for n, a in fields.items() if n.startswith(ROW)})
        library = library_of({"influence": self.coef})
        precision = Precision(result=library.float_bits(self.coef), work=library.widest_float)
        width = size if name == "dfbetas" else 1
        plan = Plan((Stage((_Measure(name),)),), ("value",), precision, width)
        return run_by_row(xp, plan, rows, fits, self._owner)["value"]


@dataclass(frozen=True)
class _Measure(Step):
    """From each row's odds and surprise, which `models/diagnostics/influence.py` defines."""

    name: str

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array]:
        fit = {name: value[..., None, :] for name, value in state.items()}
        odds, surprise, df = data["odds"], data["surprise"], fit["df"]
        df_without = xp.where(df > 1.0, df - 1.0, math.nan)
        share = 1.0 / (1.0 + 1.0 / (surprise * surprise))  # of the RSS that leaves with the row
        studentized = surprise * xp.sqrt(df_without)
        match self.name:
            case "leverage":
                value = 1.0 / (1.0 + 1.0 / odds)
            case "standardized":
                value = xp.where(surprise < 0.0, -xp.sqrt(df * share), xp.sqrt(df * share))
            case "studentized":
                value = studentized
            case "cooks_distance":
                value = share * odds * (df / fit["rank"])
            case "dffits":
                value = studentized * xp.sqrt(odds)
            case "covratio":
                variances = df / df_without / (1.0 + surprise * surprise)
                value = xp.exp(fit["rank"] * xp.log(variances)) * (1.0 + odds)
            case "fitted":
                basis = join(xp, [fit["constant"], data["basis"]])
                value = fit["level"] + basis @ fit["loadings"].mT
                value = xp.where(xp.isnan(odds), math.nan, value)
            case _:
                basis, flat = join(xp, [fit["constant"], data["basis"]]), state["directions"]
                directions = xp.reshape(flat, (*flat.shape[:-1], *basis.shape[-1:] * 2))
                reach = xp.sqrt((1.0 + odds) * data.get("weight", 1.0))
                value = (basis @ directions.mT) * (studentized * reach)
        return {"value": value}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return sums
