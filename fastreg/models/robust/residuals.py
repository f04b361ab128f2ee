"""A robust fit's rows, at its current coefficients."""

from __future__ import annotations

from typing import NamedTuple

from fastreg.core.arrays import Array, Namespace, indicator, join, nonzero
from fastreg.core.least_squares import residual_df
from fastreg.core.losses import NORMAL_MAD, Loss
from fastreg.core.median import Median
from fastreg.core.seams import Data, State
from fastreg.core.triangle import unpack_lower
from fastreg.core.wide import Wide, WideNamespace, from_pairs, rounded, widen
from fastreg.models.linear import LinearModel


class Position(NamedTuple):
    """Where a fit stands."""

    origin: Array  # of x
    factor: Array  # that of least squares, which makes the design orthonormal
    local: Wide  # the coefficients

    @classmethod
    def recall(cls, xp: Namespace, state: State) -> Position:
        factor = unpack_lower(xp, state["robust.factor"])
        return cls(state["robust.origin"], factor, from_pairs(xp, state["robust.local"]))

    def rows(self, xp: Namespace, model: LinearModel, data: Data, *, wide: bool) -> Residuals:
        """With `wide`, all that cancels does so on wide numbers, which are then rounded."""
        seen, origin = model.observe(xp, data), self.origin[..., None, :]
        one = seen.one(xp)
        if wide:
            wxp = WideNamespace(xp)
            columns = model.design.columns(wxp, seen.masked(wxp, widen(xp, seen.x) - origin), one)
            columns = widen(xp, columns)
            residual = widen(xp, seen.masked(xp, seen.y)) - columns @ self.local[..., None]
        else:
            columns = model.design.columns(xp, seen.masked(xp, seen.x - origin), one)
            y, (high, low) = seen.y, (self.local.high, self.local.low)
            if model.design.intercept:  # the level comes off first, whatever its size
                y, high = y - high[..., None, :1], join(xp, [low[..., :1], high[..., 1:]])
            residual = seen.masked(xp, y) - columns @ high[..., None]
        basis, residual = rounded(columns @ self.factor.mT), rounded(residual)
        y = seen.masked(xp, seen.y)
        if model.weight_type != "precision":
            return Residuals(basis, residual, y, seen.used, seen.weight)
        root = xp.sqrt(xp.where(seen.used, seen.weight, 1.0))
        return Residuals(basis * root, residual * root, y * root, seen.used, None)


class Residuals(NamedTuple):
    """Each is (..., rows, width), and zero on unused rows. Precision weights are multiplied in."""

    basis: Array  # the design, made orthonormal
    residual: Array
    response: Array
    used: Array
    counts: Array | None

    def counted(self, terms: Array) -> Array:
        return terms if self.counts is None else terms * self.counts

    def median(self, xp: Namespace) -> Median:
        return Median(xp.abs(self.residual), self.used, self.counts)

    def spread_terms(self, xp: Namespace, loss: Loss, u: Array) -> Array:
        """What `residual_norm` needs summed, given the residuals in units of the scale."""
        curvature = loss.curvature(xp, u) * indicator(xp, self.used, u)
        return self.counted(join(xp, [(u * loss.weight(xp, u)) ** 2, curvature, curvature**2]))


def scale_of(xp: Namespace, middle: Array) -> Array:
    """From the sums of `Residuals.median`."""
    return xp.sum(middle, axis=-1) * (0.5 / NORMAL_MAD)


def residual_norm(xp: Namespace, sums: Array, scale: Array, factor: Array, nobs: Array) -> Array:
    """That with which the covariance of least squares is Huber's, which statsmodels calls H1."""
    squares, total = sums[..., 0], nonzero(xp, sums[..., 1])
    rank = nobs - residual_df(xp, factor, nobs)
    correction = 1.0 + rank * (sums[..., 2] / total**2 - 1.0 / nonzero(xp, nobs))
    return scale * xp.sqrt(nonzero(xp, squares)) * correction * nobs / xp.abs(total)
