"""The lack-of-fit test, which needs replicates: rows whose predictors are all equal."""

import math
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, indicator, nonnegative, nonzero
from fastreg.core.seams import Data, Plan, Stage, State, Step
from fastreg.models.diagnostics.auxiliary import f_test, outcome
from fastreg.models.diagnostics.reordering import (
    column_major,
    marked_first,
    marked_so_far,
    take_along,
)
from fastreg.models.linear import LinearModel


@dataclass(frozen=True)
class FindTies(Step):
    """Set "tied" where two rows have the same sum of predictors, as replicates must."""

    whole_fit = True

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array]:
        x = data["x"]
        key = x[..., 0] if x.shape[-1] else xp.sum(x, axis=-1)
        for j in range(1, x.shape[-1]):  # not a product, which may round equal rows apart
            key = key + x[..., j]
        if "present" in data:
            key = xp.where(data["present"][..., 0], key, math.nan)
        key = xp.sort(key, axis=-1, stable=False)
        tied = xp.any(key[..., 1:] == key[..., :-1], axis=-1)
        return {"ties": indicator(xp, tied, x)[..., None, None]}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return {"tied": sums["ties"][..., 0] > 0.0}


TIES_PLAN = Plan((Stage((FindTies(),)),), ("tied",))
"""A first sieve, for a single predictor: that clears continuous data, and a shared design once."""


def lack_of_fit_stages(model: LinearModel) -> tuple[Stage, ...]:
    sieve = () if model.weight_type == "frequency" else (Stage((FindTies(),), "tied"),)
    return *sieve, Stage((LackOfFit(model),), "tied")


def before_lack_of_fit(xp: Namespace, model: LinearModel, state: State) -> dict[str, Array]:
    """No test yet, and "tied" for the fits that those stages should see."""
    norm = state["residual_norm"]
    tied = state["sieved"] | (model.weight_type == "frequency")
    untested = outcome(xp, *[xp.full_like(norm, math.nan)] * 3)
    return {"tied": tied & (norm > 0.0), "lack_of_fit": untested}


@dataclass(frozen=True)
class LackOfFit(Step):
    """Split the RSS into the scatter within cells of replicates, and the misfit of their means."""

    whole_fit = True
    model: LinearModel

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array]:
        rows = self.model.observe(xp, column_major(xp, data))
        used, one = rows.used[..., 0], rows.one(xp)[..., 0]
        columns = [xp.where(used, rows.x[..., j], 0.0) for j in range(rows.x.shape[-1])]
        order = xp.argsort(xp.where(used, _blend(xp, columns, one), math.inf), stable=False)
        y = take_along(xp, xp.where(used, rows.y[..., 0], 0.0), order)
        weight = take_along(xp, one if rows.weight is None else rows.weight[..., 0], order)
        differs, edge = weight[..., 1:] == 0.0, xp.ones_like(used[..., :1])
        for column in columns:
            ranked = take_along(xp, column, order)
            differs = differs | (ranked[..., 1:] != ranked[..., :-1])
        starts, ends = xp.concat([edge, differs], axis=-1), xp.concat([differs, edge], axis=-1)
        first = take_along(xp, marked_first(xp, starts), marked_so_far(xp, starts) - 1)

        def cell_so_far(values: Array) -> Array:
            totals = xp.cumulative_sum(values, axis=-1)
            return totals - take_along(xp, totals - values, first)

        # Measured from each cell's first row, the scatter loses nothing to the size of y.
        moves = (y - take_along(xp, y, first)) / nonzero(xp, state["residual_norm"])[..., None]
        closes = ends & (weight > 0.0)
        between = cell_so_far(weight * moves) ** 2 / xp.where(closes, cell_so_far(weight), math.inf)
        pure = weight * moves * moves - between
        return {"pure": pure[..., None], "cells": indicator(xp, closes, y)[..., None]}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        pure, df = nonnegative(xp, sums["pure"][..., 0]), state["nobs"] - sums["cells"][..., 0]
        misfit = nonnegative(xp, 1.0 - pure)
        return {"lack_of_fit": f_test(xp, misfit, state["df_resid"] - df, pure, df)}


def _blend(xp: Namespace, columns: list[Array], one: Array) -> Array:
    """A number per row that brings equal rows together, in one sort instead of one per column.

    Unequal rows that happened to share it could only split a cell, and the test would still hold.
    """
    key, count = xp.zeros_like(one), xp.sum(one, axis=-1)[..., None]
    for j, column in enumerate(columns):
        moves = (column - xp.sum(column, axis=-1)[..., None] / count) * one
        spread = nonzero(xp, xp.sum(xp.abs(moves), axis=-1)[..., None])
        key = key + moves / (spread * (j + math.pi))
    return key
