"""Check new data against a fit, and pair each new row with the fit that it belongs to."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastreg.core.arrays import Array, Namespace, beside, device_of
from fastreg.core.seams import State
from fastreg.inputs.frames import series
from fastreg.inputs.frames.call import Recipe, check_alignment, column_names, responses_of
from fastreg.inputs.frames.tables import Table
from fastreg.inputs.keys import as_keys
from fastreg.inputs.labels import Kind
from fastreg.inputs.libraries import Library, library_of, without_mask
from fastreg.inputs.terms import Predictors

if TYPE_CHECKING:
    from fastreg.results.base.fit import Fit


class Paired(NamedTuple):
    """Values per fit, whose last batch axis lines up with new rows."""

    values: dict[str, Array]
    axes: int  # of the batch
    owner: np.ndarray | None = None  # each row's place along that axis, if it is not the row's own

    def copied_to_rows(self, xp: Namespace) -> Paired:
        if self.owner is None:
            return self
        owner, axis = beside(xp, self.owner, self.values["failed"]), self.axes - 1
        return Paired({n: xp.take(a, owner, axis=axis) for n, a in self.values.items()}, self.axes)


class NewRows(NamedTuple):
    X: Any  # once read from a frame, `Predictors` if they lie in several columns
    y: Any = None
    by: Any = None
    levels: np.ndarray | None = None  # as in `Predictors`

    def read(self, fit: Fit, *, with_response: bool = False) -> NewRows:
        """Arrays in place of frames. `X` also supplies the columns that the fit's own frame did."""
        check_alignment(self._asdict())
        source, (X, y, by, _) = fit._about.source, self
        if series.is_frame(y):
            y = responses_of(y)
        if source is None or not (series.is_frame(X) or series.is_series(X)):
            if source is not None and source.predictors.coding is not None:
                raise TypeError("this fit's formula codes its columns, so X must be a data frame")
            if with_response and y is None:
                raise TypeError("residuals need y")
            return self._replace(y=y)

        if by is None and source.keys and _axis(fit, "group") is not None:
            by = list(source.keys)
        keys, response = column_names(by), None
        if with_response and (y is None or isinstance(y, str)):
            response = source.response if y is None else Recipe((y,))
            if response is None:
                raise TypeError("residuals need y")
        wanted = [*source.predictors.variables, *keys, *(response.variables if response else ())]
        columns = Table("X", X).read(wanted)
        if response is not None:
            chosen = fit._about.labels_of("response") if y is None else None
            shape = () if _axis(fit, "response") is None else -1
            y = response.responses(columns)[0 if chosen is None else chosen.index.reshape(shape)]
        X = predictors = source.predictors.apply(columns)
        if len(predictors.blocks) == 1:
            X = predictors.dense()[:, 0] if fit._about.one_predictor else predictors.dense()
        return NewRows(X, y, [columns[key] for key in keys] if keys else by, predictors.levels)

    def arrays(self, fit: Fit, library: Library) -> dict[str, Array]:
        """Any `y` as (..., q), and `x` as (..., q, k): that, or its first columns and then "x.1"
        and so on."""
        xp, predictors = library.xp, fit._fields["origin"].shape[-1]
        new = {}
        first, *others = self.X.blocks if isinstance(self.X, Predictors) else [self.X]
        given = {"X": first, **{f"X.{i + 1}": block for i, block in enumerate(others)}, "y": self.y}
        for name, value in given.items():
            if value is not None:
                array = without_mask(library.numbers(name, value))
                new[name.lower()] = xp.astype(array, xp.int8) if array.dtype == xp.bool else array
        if self.X is None and predictors == 0:
            if "y" in new:
                rows = new["y"].shape[-1]
            else:
                rows = 1 if self.by is None else len(as_keys(self.by)[0])
            new["x"] = xp.zeros((rows, 0), dtype=xp.float32, device=library.device)
        elif self.X is None:
            raise TypeError("X must be an array of predictors, not None")
        elif fit._about.one_predictor or (new["x"].ndim == 1 and predictors == 1):
            new["x"] = new["x"][..., None] if new["x"].ndim else new["x"][None, None]
        shape = tuple(new["x"].shape)
        if len(shape) < 2 or shape[-1] + len(others) != predictors:
            hint = "; for one new row pass X[None]" if shape == (predictors,) else ""
            raise ValueError(f"X must have shape (..., q, {predictors}), not {shape}{hint}")
        if "y" in new and tuple(new["y"].shape[-1:]) != shape[-2:-1]:
            raise ValueError(
                f"y must have shape (..., {shape[-2]}) to match X, not {tuple(new['y'].shape)}"
            )
        return new

    def pair(self, fit: Fit, per_fit: State, x: Array) -> Paired:
        """The entry "failed" of `per_fit` also comes to mark the rows whose key has no fit."""
        xp, axes, rows = fit._xp, len(fit.shape), x.shape[-2]
        groups = fit._about.labels_of("group")
        group_axis, row_axis = _axis(fit, "group"), _axis(fit, "row")
        if self.by is not None and groups is None:
            raise ValueError("by= needs fits that were made with by=")
        if row_axis is None and self.by is None:
            if group_axis is not None and x.ndim - 2 < axes - group_axis:
                raise ValueError(
                    "these fits are grouped, so pass by= with each new row's key; "
                    "or, for every group's prediction at the same rows, pass them as (1, q, k)"
                )
            spread = (*[slice(None)] * axes, None, ...)
            return Paired({name: a[spread] for name, a in per_fit.items()}, axes + 1)
        if row_axis is not None and fit.shape[row_axis] != rows:
            raise ValueError(
                f"row i is predicted by window i, so X needs {fit.shape[row_axis]:,} rows, not "
                f"{rows:,}; to predict from one window, select it, as in fit[-1].predict(X)"
            )

        axis = group_axis if row_axis is None else row_axis
        if axis is None:  # a single group
            per_fit, axis, axes = {n: a[None, ...] for n, a in per_fit.items()}, 0, axes + 1
        paired = {name: xp.moveaxis(a, axis, axes - 1) for name, a in per_fit.items()}
        if self.by is None or groups is None:
            return Paired(paired, axes)
        keys, held = as_keys(self.by), groups.index.ravel()
        if len(keys[0]) != rows:
            raise ValueError(f"by has {len(keys[0]):,} values, but X has {rows:,} rows")
        if row_axis is not None:
            unknown = beside(xp, groups.locate(keys) != held, fit.coef)
            return Paired(paired | {"failed": paired["failed"] | unknown}, axes)

        for name, a in paired.items():  # one more fit, a failed one, for the unknown keys
            shape = (*a.shape[: axes - 1], 1, *a.shape[axes:])
            spare = xp.full(shape, name == "failed", dtype=a.dtype, device=device_of(a))
            paired[name] = xp.concat([a, spare], axis=axes - 1)
        place = np.full(len(groups.keys[0]) + 1, len(held))
        place[held] = np.arange(len(held))
        return Paired(paired, axes, groups.locate(keys, place))


def column_beside(X: Any, name: str, value: Any) -> Any:
    """An argument with a value for each new row. It may name a column of `X`."""
    check_alignment({"X": X, name: value})
    return Table("X", X).read([value])[value] if isinstance(value, str) else value


def numbers_like(computed: Array, name: str, value: Any) -> Array:
    """Such an argument in the library and the floating type of what was computed for the rows."""
    library = library_of({"the fit": computed, name: value})
    return library.xp.astype(without_mask(library.numbers(name, value)), computed.dtype, copy=False)


def _axis(fit: Fit, kind: Kind) -> int | None:
    return fit._about.axis_of(kind, fit.shape)
