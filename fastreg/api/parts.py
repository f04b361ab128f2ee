"""The moments of a call's rows with their labels: make them, add them, and pose them to a model."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastreg import engines
from fastreg.api.layouts import run_in_layout
from fastreg.api.settings import describe, linear_model
from fastreg.core.arrays import (
    Array,
    beside,
    device_of,
    is_known_to_hold,
    namespace_of,
    on_device_of,
)
from fastreg.core.merging import COUNTS, GRAM, ORIGIN, UNIT
from fastreg.core.precision import Precision
from fastreg.core.seams import Plan, Ranges, Rows, State
from fastreg.core.status import Status
from fastreg.core.triangle import position
from fastreg.inputs.keys import joined, number_rows
from fastreg.inputs.layout import Layout
from fastreg.inputs.libraries import library_of
from fastreg.inputs.options import Options
from fastreg.inputs.problem import Problem, refuse_bad_values
from fastreg.models.linear import LinearModel
from fastreg.models.merging import OTHER, OWN, combine_plan, merge_plan, part_plan
from fastreg.results.base.description import Description

if TYPE_CHECKING:
    from fastreg.inputs.frames.expansion import Expansion


class Schema(NamedTuple):
    """What moments know besides their numbers. It is hashable, like a `Description`."""

    model: LinearModel
    about: Description
    engine: str
    device: str | None

    @property
    def expansion(self) -> Expansion | None:
        source = self.about.source
        return None if source is None else source.predictors.coding  # type: ignore[return-value]

    def with_coding(self, coding: Any) -> Schema:
        source = self.about.source
        assert source is not None
        source = source._replace(predictors=replace(source.predictors, coding=coding))
        return self._replace(about=self.about._replace(source=source))


class Parts(NamedTuple):
    """A `Part` for each fit. Any groups lie along the first axis."""

    fields: State
    schema: Schema

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.fields[ORIGIN].shape[:-1])

    @property
    def inner_shape(self) -> tuple[int, ...]:
        return self.shape[1:] if self.schema.about.labels_of("group") else self.shape

    @property
    def nobs(self) -> Array:
        return namespace_of(self.fields[COUNTS]).sum(self.fields[COUNTS][..., 0, :], axis=-1)


def reduce_rows(problem: Problem, degree: int, *, one_predictor: bool) -> Parts:
    model, options, xp = linear_model(problem, degree), problem.options, problem.library.xp
    fields = run_in_layout(problem, model, part_plan)
    with on_device_of(fields[GRAM]):
        is_spoilt = xp.astype(xp.isnan(fields[GRAM][..., 0, 0]), xp.int8)
        refuse_bad_values(problem, is_spoilt * int(Status.NONFINITE))
    about = describe(problem, model, one_predictor=one_predictor)
    return Parts(fields, Schema(model, about, options.engine, options.device))


def add(first: Parts, second: Parts) -> Parts:
    library_of({"the first": first.fields[ORIGIN], "the second": second.fields[ORIGIN]})
    with on_device_of(first.fields[ORIGIN]):
        first, second = _of_one_kind(first, second)
        first, second = _on_common_columns(first, second)
        first, second = _in_common_groups(first, second)
    model, other = first.schema.model, second.schema.model
    model = replace(model, precision=_wider(model.precision, other.precision))
    given = _prefixed(OWN, first.fields) | _prefixed(OTHER, second.fields)
    plan = merge_plan(model, first.fields[ORIGIN].shape[-1] - 1)
    return Parts(_run(first, plan, given), first.schema._replace(model=model))


def pose(parts: Parts, min_rows: int | None, progress: bool | None) -> Problem:
    """A problem of no rows, which the models that need only moments solve like any other."""
    (model, about, engine, device), fields = parts.schema, dict(parts.fields)
    library = library_of({"moments": fields[ORIGIN]})
    options = Options(
        model.design.intercept,
        () if model.weight_type else None,
        model.weight_type or "precision",
        min_rows=model.min_rows if min_rows is None else min_rows,
        device=device,
        engine=engine,
        progress=progress,
    )
    problem = Problem(library, Rows(), model.precision, options, about.terms, source=about.source)
    if groups := about.labels_of("group"):
        none = np.zeros(parts.shape[0], np.int64)
        problem = problem._replace(layout=Layout(Ranges(none, none), keys=groups.keys))
    if (expansion := parts.schema.expansion) is not None:
        coding, witnesses, matrix, levels = expansion.settled()
        lacks = _take((fields[ORIGIN] != 0.0) | (fields[UNIT] != 0.0), np.array(levels, int), -1)
        fields = _combined(parts, matrix) | {"lacks": ~lacks}
        problem = problem._replace(
            precision=replace(model.precision, data=witnesses.bits or 64),
            terms=coding.terms,
            source=parts.schema.with_coding(coding).about.source,
            baselines=witnesses.baselines,
            levels=witnesses.levels,
        )
    shape = (*parts.inner_shape, 0, fields[ORIGIN].shape[-1] - 1)
    x = library.xp.zeros(shape, dtype=fields[ORIGIN].dtype, device=library.device)
    return problem._replace(rows=Rows({"x": (x,)}), dates=about.dates, moments=fields)


def _of_one_kind(first: Parts, second: Parts) -> tuple[Parts, Parts]:
    mine, theirs = _traits(first), _traits(second)
    for trait in mine:
        if mine[trait] == theirs[trait]:
            continue
        # A column of only nulls may have come in any type.
        if trait in ("factors", "dates") and first.schema.about.source is not None:
            if not is_known_to_hold(second.nobs != 0.0):
                return first, _blank_like(second, first)
            if not is_known_to_hold(first.nobs != 0.0):
                return _blank_like(first, second), second
        raise ValueError(
            f"these moments differ in their {trait}, {mine[trait]!r} and {theirs[trait]!r}; "
            "make every part with the same call, on columns of the same types"
        )
    return first, second


def _traits(parts: Parts) -> dict[str, Any]:
    """What parts must share."""
    (model, about, *_), expansion = parts.schema, parts.schema.expansion
    groups, source = about.labels_of("group"), about.source
    return {
        "terms": [term.name for term in about.terms],
        "degree": model.design.degree,
        "responses": source and source.response_names,
        "keys": groups and [key.name for key in groups.keys],
        "batch shape": parts.inner_shape,
        "weight_type": model.weight_type,
        "nan_policy": "omit" if model.omit_missing else "propagate or raise",
        "min_rows": model.min_rows,
        "bits of precision": model.precision.work,
        "factors": sorted(expansion.factors) if expansion else [],
        "dates": about.dates,
    }


def _blank_like(empty: Parts, model: Parts) -> Parts:
    about = model.schema.about._replace(labels=empty.schema.about.labels)
    none = np.full(model.fields[ORIGIN].shape[-1] - 1, -1)
    return Parts(_chosen_columns(empty.fields, none), model.schema._replace(about=about))


def _on_common_columns(first: Parts, second: Parts) -> tuple[Parts, Parts]:
    mine, theirs = first.schema.expansion, second.schema.expansion
    if mine is None or theirs is None:
        return first, second
    both = mine.united(theirs)

    def widened(parts: Parts, own: Expansion) -> Parts:
        fields, where = parts.fields, {column: j for j, column in enumerate(own.columns)}
        if own.columns != both.columns:
            fields = _chosen_columns(
                fields, np.array([where.get(c, -1) for c in both.columns], int)
            )
        return Parts(fields, parts.schema.with_coding(both))

    return widened(first, mine), widened(second, theirs)


def _in_common_groups(first: Parts, second: Parts) -> tuple[Parts, Parts]:
    mine, theirs = (parts.schema.about.labels_of("group") for parts in (first, second))
    if mine is None or theirs is None:
        return first, second
    places, keys = number_rows([joined(pair) for pair in zip(mine.keys, theirs.keys, strict=True)])
    index = np.arange(len(keys[0]))
    groups = replace(mine, keys=tuple(keys), index=index.reshape(-1, *mine.index.shape[1:]))

    def widened(parts: Parts, own: np.ndarray) -> Parts:
        fields, about = parts.fields, parts.schema.about
        if not np.array_equal(own, index):
            chosen = np.full(len(index), -1)
            chosen[own] = np.arange(len(own))
            fields = {name: _take(value, chosen, 0) for name, value in fields.items()}
        about = about._replace(labels=(groups, *about.labels[1:]))
        return Parts(fields, parts.schema._replace(about=about))

    return widened(first, places[: first.shape[0]]), widened(second, places[first.shape[0] :])


def _combined(parts: Parts, matrix: np.ndarray) -> dict[str, Array]:
    """The moments of the predictors that the rows of `matrix` make of the present ones."""
    counts = np.count_nonzero(matrix, axis=1)
    if np.all(counts <= 1) and np.all(matrix.sum(axis=1) == counts):
        chosen = (matrix @ np.arange(1, matrix.shape[1] + 1)).astype(int) - 1
        return _chosen_columns(parts.fields, chosen)
    with_y = np.pad(matrix, (0, 1))
    with_y[-1, -1] = 1.0
    like = parts.fields[ORIGIN]
    with_y = beside(namespace_of(like), with_y[(*[None] * len(parts.shape), ...)], like)
    plan = combine_plan(parts.schema.model, matrix.shape[1])
    return _run(parts, plan, _prefixed(OWN, parts.fields) | {"matrix": with_y})


def _chosen_columns(fields: State, chosen: np.ndarray) -> dict[str, Array]:
    """The moments of the predictors at these positions, where -1 is a column of zeros."""
    values = np.append(chosen, fields[ORIGIN].shape[-1] - 1)
    columns = np.append(0, np.where(values < 0, -1, values + 1))
    pairs = columns[np.stack(np.tril_indices(len(columns)))]
    entries = np.where(pairs.min(axis=0) < 0, -1, position(pairs.max(axis=0), pairs.min(axis=0)))
    taken = {name: _take(fields[name], values, -1) for name in (ORIGIN, UNIT)}
    return {**fields, **taken, GRAM: _take(fields[GRAM], entries, -2)}


def _take(array: Array, index: np.ndarray, axis: int) -> Array:
    """As `take`, but an index of -1 gives zeros."""
    xp, shape = namespace_of(array), list(array.shape)
    size, shape[axis] = shape[axis], 1
    zeros = xp.zeros(tuple(shape), dtype=array.dtype, device=device_of(array))
    padded = xp.concat([array, zeros], axis=axis)
    return xp.take(padded, beside(xp, np.where(index < 0, size, index), array), axis=axis)


def _wider(first: Precision, second: Precision) -> Precision:
    """That of the rows of both, had they been put end to end."""
    data = np.maximum(first.data, second.data).tolist()
    data = tuple(data) if isinstance(data, list) else data
    return replace(first, data=data, result=max(first.result, second.result))


def _prefixed(prefix: str, fields: State) -> dict[str, Array]:
    return {prefix + name: value for name, value in fields.items()}


def _run(parts: Parts, plan: Plan, given: State) -> dict[str, Array]:
    xp = library_of({"moments": parts.fields[ORIGIN]}).xp
    rows = Rows(spread_over=parts.shape)
    return engines.run(xp, plan, rows, given, portable=parts.schema.engine == "portable")
