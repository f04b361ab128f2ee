"""The result of `influence`."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, join, to_host
from fastreg.core.checks import check_choice
from fastreg.core.precision import Precision
from fastreg.core.seams import Data, Plan, Rows, Stage, State, Step
from fastreg.engines.by_row import run_by_row
from fastreg.inputs.keys import Key
from fastreg.inputs.labels import Labels
from fastreg.inputs.libraries import is_on_host, library_of
from fastreg.results.description import Description
from fastreg.results.fit import Fit, derived
from fastreg.results.tables import tidy

ROW = "row."
"""The prefix of the fields that hold values per row, as (..., rows, width)."""

_COLUMNS = (
    *("fitted", "resid", "leverage", "standardized", "studentized"),
    *("cooks_distance", "dffits", "covratio"),
)


@dataclass(frozen=True, eq=False)
class RowIndex:
    """Where the rows belong. Equal by value, for the sake of JAX."""

    group: np.ndarray | None = None  # each row's position among all keys, if groups share the rows
    number: np.ndarray | None = None  # each row's position in the input, if some were left out

    def __hash__(self) -> int:
        return hash((self.group is None, self.number is None))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, RowIndex) and all(
            np.array_equal(a, b)
            for a, b in zip(vars(self).values(), vars(other).values(), strict=True)
        )


class Influence(Fit):
    """Measures per row, (..., n) in input order, computed on first use.

    They are NaN on rows that the fit did not use. The leave-one-out measures are also NaN on a row
    of leverage 1, and in an exact fit. `status`, `coef` and indexing go by fit.
    """

    _rows: RowIndex

    def __init__(self, fields: Mapping[str, Array], about: Description, rows: RowIndex) -> None:
        super().__init__(fields, about)
        vars(self)["_rows"] = rows

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._fields, self._about, self._rows)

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
        shape, labels = columns["resid"].shape, []
        for old in self._about.labels:
            if old.kind == "group" and self._rows.group is not None:
                index = self._rows.group
            else:
                index = np.broadcast_to(
                    old.index, np.broadcast_shapes(old.index.shape, (1,) * len(self.shape))
                )
                index = index if self._axis is None else np.squeeze(index, self._axis)
                index = index[..., None]
            labels.append(Labels(old.kind, old.keys, index))
        labels.append(Labels("row", (Key("row", self._numbers),), np.arange(shape[-1])))
        about = self._about._replace(labels=tuple(labels))
        return tidy(about, shape, {name: a[..., None] for name, a in columns.items()}, backend)

    def __getitem__(self, key: Any) -> Self:
        if self._axis is None or self._rows.group is None:
            fits = Fit(self._fields, self._about)[key]
            return type(self)(fits._fields, fits._about, self._rows)
        key, axis = key if isinstance(key, tuple) else (key,), self._axis
        key = tuple(part if is_on_host(part) else to_host(part) for part in key)
        per_row = {name: a for name, a in self._fields.items() if name.startswith(ROW)}
        per_fit = {name: a for name, a in self._fields.items() if name not in per_row}
        fits = Fit(per_fit, self._about)[key]
        if any(np.ndim(part) > 1 for part in key):
            raise TypeError(
                "with by=, the groups share one axis of rows; index the batch one axis at a time"
            )
        at = next((i for i, part in enumerate(key) if part is Ellipsis), len(key))
        before, after = key[:at], key[at + 1 :]
        key = (*before, *[slice(None)] * (len(self.shape) - len(before) - len(after)), *after)
        others = (*key[:axis], *key[axis + 1 :])
        if not all(isinstance(part, slice | int | np.integer) for part in others):
            raise TypeError(
                "with by=, only the groups' axis takes an array; use integers or slices"
            )
        held = self._groups[key[axis]]
        if np.ndim(held) > 1 or len(np.unique(held)) < np.size(held):
            raise ValueError("groups share one axis of rows, so each can be selected only once")
        kept = np.flatnonzero(np.isin(self._rows.group, held))
        xp, chosen = self._xp, beside(self._xp, kept, self.coef)
        per_row = {name: xp.take(a[(*others, ...)], chosen, axis=-2) for name, a in per_row.items()}
        rows = RowIndex(self._rows.group[kept] if np.ndim(held) else None, self._numbers[kept])
        return type(self)({**fits._fields, **per_row}, fits._about, rows)

    @property
    def _axis(self) -> int | None:
        """The batch axis of the groups, which the rows' fields lack."""
        groups = self._about.labels_of("group")
        return None if groups is None or self._rows.group is None else groups.axis(self.shape)

    @property
    def _groups(self) -> np.ndarray:
        """The positions among all keys of the groups that are held."""
        groups = self._about.labels_of("group")
        assert groups is not None
        return groups.index.ravel()

    @property
    def _numbers(self) -> np.ndarray:
        return np.arange(self.resid.shape[-1]) if self._rows.number is None else self._rows.number

    def _measure(self, name: str) -> Array:
        xp, fields, size = self._xp, self._fields, len(self.names)
        df = fields["df_resid"][..., None]
        fits = {"df": df, "rank": fields["nobs"][..., None] - df}
        if name in ("fitted", "dfbetas"):
            fits |= {part: fields[part] for part in ("level", "constant", "loadings")}
        if name == "dfbetas":
            directions = xp.where(xp.isnan(self.coef)[..., None], math.nan, fields["directions"])
            fits["directions"] = xp.reshape(directions, (*self.shape, size * size))

        axis, owner = self._axis, self._rows.group
        if axis is not None and owner is not None:
            place = np.zeros(self._groups.max(initial=0) + 1, np.int64)
            place[self._groups] = np.arange(len(self._groups))
            owner = place[owner]
        fits = {
            n: a[..., None, :] if axis is None else xp.moveaxis(a, axis, -2)
            for n, a in fits.items()
        }
        rows = Rows({n.removeprefix(ROW): (a,) for n, a in fields.items() if n.startswith(ROW)})
        library = library_of({"influence": self.coef})
        precision = Precision(result=library.float_bits(self.coef), work=library.widest_float)
        width = size if name == "dfbetas" else 1
        plan = Plan((Stage((_Measure(name),)),), ("value",), precision, width)
        return run_by_row(xp, plan, rows, fits, owner)["value"]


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
