"""Linear hypotheses on a fit's coefficients.

A contrast becomes a direction in the basis that makes the design orthonormal. Its variance is a
squared length there, so no covariance matrix is formed, and none has to be inverted.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from fastreg.core.arrays import (
    Array,
    Namespace,
    count_true,
    diagonal_sum,
    join,
    matvec,
    nonnegative,
    nonzero,
    squared_norm,
)
from fastreg.core.design import Design
from fastreg.core.seams import State
from fastreg.core.triangle import unpack_lower, unpack_symmetric
from fastreg.core.wald import standardise


class Contrasts(NamedTuple):
    estimate: Array  # (..., r)
    directions: Array  # (..., r, p); an aliased column is zero
    sigma: Array  # (..., 1)
    meat: Array | None  # a robust covariance in that basis, in units of sigma²

    @classmethod
    def of(cls, xp: Namespace, design: Design, fit: State, matrix: Array | None) -> Contrasts:
        """The rows of `matrix`, or else the coefficients. "local" has all of those, and no NaN."""
        factor = unpack_lower(xp, fit["factor"])
        identity = xp.zeros_like(factor) + np.eye(factor.shape[-1])
        local = design.to_raw(xp, identity, fit["origin"][..., None, :]).mT
        estimate = xp.where(xp.isnan(fit["coef"]), 0.0, fit["coef"])
        if matrix is not None:  # either basis gives the estimate: take that in which less cancels
            local = matrix @ local
            terms = matrix * estimate[..., None, :], local * fit["local"][..., None, :]
            raw_size, local_size = (xp.sum(xp.abs(part), axis=-1) for part in terms)
            estimate = xp.where(raw_size <= local_size, *(xp.sum(part, axis=-1) for part in terms))
        meat = fit.get("meat")
        if meat is not None:
            meat = unpack_symmetric(xp, meat) * fit["df_resid"][..., None, None]
        return cls(estimate, local @ factor.mT, fit["sigma"][..., None], meat)

    def stderr(self, xp: Namespace) -> Array:
        spread = self.directions if self.meat is None else self.directions @ self.meat
        return self.sigma * xp.sqrt(nonnegative(xp, xp.sum(self.directions * spread, axis=-1)))

    def wald(self, xp: Namespace, chosen: tuple[int, ...], count: int) -> Array:
        """The df, sum of squares and F for the last `count` of these contrasts being zero, once
        the others are; along a last axis."""
        rows = join(xp, [self.directions[..., :0, :], self.estimate[..., :0, None]])
        for i in chosen:  # Gram-Schmidt on the directions, with the values carried along
            row = join(xp, [self.directions[..., i, :], self.estimate[..., i : i + 1]])
            for _ in range(2 * bool(rows.shape[-2])):
                row = row - matvec(rows.mT, matvec(rows[..., :-1], row[..., :-1]))
            unit = 1.0 / nonzero(xp, xp.sqrt(squared_norm(xp, row[..., :-1])))
            rows = xp.concat([rows, (row * unit[..., None])[..., None, :]], axis=-2)
        basis, effects = rows[..., :-1], rows[..., -1]

        counted, scores = squared_norm(xp, basis) > 0.0, effects / self.sigma
        if self.meat is not None:
            size = diagonal_sum(xp, self.meat)
            robust, varies = standardise(xp, scores, basis @ self.meat @ basis.mT, size)
            singular = xp.any((counted & ~varies) | (varies & ~counted), axis=-1)[..., None]
            scores = xp.where(self.sigma > 0.0, xp.where(singular, math.nan, robust), scores)
        df = count_true(xp, counted[..., -count:], effects)
        squares, statistic = (squared_norm(xp, part[..., -count:]) for part in (effects, scores))
        return join(xp, [part[..., None] for part in (df, squares, statistic / df)])
