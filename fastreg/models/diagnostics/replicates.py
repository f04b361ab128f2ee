"""The lack-of-fit test, which needs replicates: rows whose predictors are all equal."""

import math
from dataclasses import dataclass

from fastreg.core.arrays import Array, Namespace, indicator, join, nonnegative, nonzero
from fastreg.core.pooling import cluster_sums
from fastreg.core.seams import Data, Plan, Stage, State, Step
from fastreg.models.diagnostics.auxiliary import f_test, outcome
from fastreg.models.linear import LinearModel


@dataclass(frozen=True)
class FindTies(Step):
    """Whether a fit may have replicates. One plain sort clears most continuous data."""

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
        return {"may_tie": sums["ties"][..., 0] > 0.0}


TIES_PLAN = Plan((Stage((FindTies(),)),), ("may_tie",))
"""It reads only the column "x", so a shared design is sorted once."""


def before_lack_of_fit(xp: Namespace, model: LinearModel, state: State) -> dict[str, Array]:
    """No test, and "tied" for the fits that `LackOfFit` should then see."""
    norm = state["residual_norm"]
    tied = state["may_tie"] | (model.weight_type == "frequency")
    untested = outcome(xp, *[xp.full_like(norm, math.nan)] * 3)
    return {"tied": tied & (norm > 0.0), "lack_of_fit": untested}


@dataclass(frozen=True)
class LackOfFit(Step):
    """Split the RSS into the scatter within cells of replicates, and the misfit of their means."""

    whole_fit = True
    model: LinearModel

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array]:
        rows = self.model.observe(xp, data)
        weight = rows.one(xp) if rows.weight is None else rows.weight
        table = rows.masked(xp, join(xp, [rows.x, rows.one(xp), rows.y, weight]))
        for j in range(rows.x.shape[-1] + 1):
            table = take_rows(xp, table, xp.argsort(table[..., j : j + 1], axis=-2, stable=True))
        keys, y, weight = table[..., :-2], table[..., -2:-1], table[..., -1:]
        differs = xp.any(keys[..., 1:, :] != keys[..., :-1, :], axis=-1)[..., None]
        starts = xp.concat([xp.ones_like(y[..., :1, :], dtype=xp.bool), differs], axis=-2)
        cell = xp.cumulative_sum(xp.astype(starts, xp.int32), axis=-2) - 1

        # Measured from each cell's first row, the scatter loses nothing to the size of y.
        first = take_rows(xp, marked_first(xp, starts), cell)
        moves = (y - take_rows(xp, y, first)) / nonzero(xp, state["residual_norm"])[..., None, None]
        totals = cluster_sums(xp, join(xp, [weight, weight * moves]), cell)
        between = totals[..., 1:] ** 2 / xp.where(totals[..., :1] > 0.0, totals[..., :1], math.inf)
        cells = indicator(xp, starts & (weight > 0.0), y)
        return {"pure": weight * moves * moves - between, "cells": cells}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        pure, df = nonnegative(xp, sums["pure"][..., 0]), state["nobs"] - sums["cells"][..., 0]
        misfit = nonnegative(xp, 1.0 - pure)
        return {"lack_of_fit": f_test(xp, misfit, state["df_resid"] - df, pure, df)}


def marked_first(xp: Namespace, marked: Array) -> Array:
    """The order of rows (..., rows, 1) that brings the marked ones to the front, in turn."""
    return xp.argsort(xp.astype(~marked, xp.int8), axis=-2, stable=True)


def take_rows(xp: Namespace, values: Array, order: Array) -> Array:
    return xp.take_along_axis(*xp.broadcast_arrays(values, order), axis=-2)
