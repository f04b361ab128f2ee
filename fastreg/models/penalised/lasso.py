"""The lasso and the elastic net: walk the path to find the signs, then solve for those."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache

from fastreg.core.arrays import (
    Array,
    Namespace,
    diagonal_matrix,
    indicator,
    join,
    matvec,
    nonzero,
    squared_norm,
)
from fastreg.core.cholesky import column_norms, inverse_cholesky
from fastreg.core.homotopy import Path
from fastreg.core.least_squares import residual_df
from fastreg.core.moments import Moments
from fastreg.core.seams import Plan, Stage, State
from fastreg.core.triangle import pack, unpack_symmetric
from fastreg.models.linear import LinearModel
from fastreg.models.moments import FromState, Solver, storing_stages, wide_stage
from fastreg.models.penalised.derivative import penalised_derivative
from fastreg.models.penalised.shrinkage import Centred
from fastreg.models.penalised.solvers import DIFFERENTIABLE_RESULTS, PENALISED_RESULTS, ElasticNet

_FEW = 6  # predictors, up to which one step passes enough knots for most paths
_GRID = 64  # alphas that the elastic net compares
_REPAIRS = 24  # changes of sign on wide numbers
_LEAST_RATIO = 1e-3  # with less of the lasso in it, no finite alpha empties the model


@lru_cache(maxsize=256)
def lasso_plan(
    model: LinearModel, predictors: int, *, choose: bool, stored: bool, is_lasso: bool
) -> Plan:
    """It is given "l1_ratio"; "penalty" unless it is to `choose`; and any `stored` moments."""
    knots = predictors + 1 if predictors <= _FEW else 1
    walk = (_Walk if not choose else _CompareKnots if is_lasso else _CompareGrid)(model, knots)
    steps = (8 * predictors + 16) // knots * (_GRID if isinstance(walk, _CompareGrid) else 1)
    solver, sizes = ElasticNet(model), (model.precision, predictors + 2)
    stages = (
        *(() if stored else storing_stages(model)),
        Stage((FromState(replace(walk, first=True)),)),
        Stage((FromState(walk),), "walking", steps),
        Stage((FromState(solver),)),
        wide_stage(solver)._replace(repeat=_REPAIRS),
    )
    if choose:
        return Plan(stages, PENALISED_RESULTS, *sizes)
    return Plan(stages, DIFFERENTIABLE_RESULTS, *sizes, derivative=penalised_derivative(solver))


@dataclass(frozen=True)
class _Walk(Solver):
    """Pass so many knots on the way to "penalty", and leave "walking" set if there are more."""

    knots: int
    first: bool = False

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        path, target, _ = self._walk(xp, moments, state, state["penalty"])
        walking = path.level > target
        never = xp.zeros_like(walking, dtype=xp.bool)
        return _stored(xp, path) | {"signs": path.signs, "walking": walking, "undecided": never}

    def _walk(
        self, xp: Namespace, moments: Moments, state: State, alpha: Array
    ) -> tuple[Path, Array, Array]:
        """The path further on, and the weights l1 and l2 that it is heading for."""
        l1, l2 = ElasticNet(self.model).weights(xp, moments, {**state, "penalty": alpha})
        path = self._resume(xp, moments, state, l2)
        for _ in range(self.knots):
            path = path.advance(xp, l1, self._noise(xp, moments))
        return path, l1, l2

    def _begin(self, xp: Namespace, moments: Moments, l2: Array) -> Path:
        scatter = moments.scatter(xp, about_means=self.model.design.intercept)
        ridge = xp.ones_like(scatter[..., 0, :-1]) * l2[..., None]
        swept = scatter + diagonal_matrix(xp, join(xp, [ridge, xp.zeros_like(ridge[..., :1])]))
        return Path(swept, xp.zeros_like(ridge), xp.full_like(ridge[..., 0], math.inf))

    def _resume(self, xp: Namespace, moments: Moments, state: State, l2: Array) -> Path:
        if self.first:
            return self._begin(xp, moments, l2)
        return Path(
            unpack_symmetric(xp, state["path.swept"]), state["path.signs"], state["path.level"]
        )

    def _noise(self, xp: Namespace, moments: Moments) -> Array:
        """Lengths that sweeping cannot tell from zero. The solve finds any column they hide."""
        return xp.sqrt(xp.linalg.diagonal(moments.gram)[..., 1:] * self.model.precision.gram_noise)


@dataclass(frozen=True)
class _CompareKnots(_Walk):
    """Walk the lasso's whole path, and keep the "penalty" and "signs" of least BIC.

    That is RSS / variance + log(n)·df, with the variance of least squares or else that of y.
    """

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        best, zero = self._best_so_far(xp, moments, state), xp.zeros_like(moments.nobs)
        path = self._resume(xp, moments, state, zero)
        for _ in range(self.knots):
            before, path = path, path.advance(xp, zero, self._noise(xp, moments))
            signs = xp.where(before.signs == 0.0, 0.0, path.signs)
            df = xp.sum(xp.abs(signs), axis=-1)
            alpha = path.level / nonzero(xp, moments.total_weight)
            best = _better(xp, best, path.rss(xp), df, alpha, signs)
        walking = path.level > 0.0
        return _stored(xp, path) | best | {"walking": walking, "undecided": walking}

    def _best_so_far(self, xp: Namespace, moments: Moments, state: State) -> dict[str, Array]:
        if not self.first:
            return {name: state[name] for name in ("bic.price", "bic.score", "penalty", "signs")}
        return {
            "bic.price": self._variance(xp, moments)
            * xp.log(xp.maximum(moments.nobs, xp.ones_like(moments.nobs))),
            "bic.score": xp.full_like(moments.nobs, math.inf),
            "penalty": xp.zeros_like(moments.nobs),
            "signs": xp.zeros_like(moments.origin[..., :-1]),
        }

    def _variance(self, xp: Namespace, moments: Moments) -> Array:
        centred, noise = Centred.of(xp, self.model, moments), self._noise(xp, moments)
        factor = inverse_cholesky(xp, centred.gram, 0.1 * noise[..., :-1] + centred.noise)
        rss = centred.squares - squared_norm(xp, matvec(factor, centred.products))
        rows = moments.nobs - float(self.model.design.intercept)
        df = residual_df(xp, factor, rows)
        variance = xp.maximum(rss, noise[..., -1] ** 2) / nonzero(xp, df)
        return xp.where(df > 0.0, variance, centred.squares / nonzero(xp, moments.nobs))


@dataclass(frozen=True)
class _CompareGrid(_CompareKnots):
    """The elastic net's path bends, so each alpha of a geometric grid gets a walk of its own."""

    def solve(self, xp: Namespace, moments: Moments, state: State) -> State:
        best = self._best_so_far(xp, moments, state)
        alpha, ratio, left = self._grid(xp, moments, state)
        path, l1, l2 = self._walk(xp, moments, state, alpha)
        arrived, active = ~(path.level > l1), path.signs != 0.0

        value, slope = path.lines()
        slopes = xp.where(active, value + l1[..., None] * slope, 0.0)
        rss = xp.where(arrived, path.rss(xp) - l2 * squared_norm(xp, slopes), math.inf)
        kept = 1.0 + l2[..., None] * xp.linalg.diagonal(path.swept)[..., :-1]
        df = xp.sum(xp.where(active, kept, 0.0), axis=-1)
        best = _better(xp, best, rss, df, alpha, path.signs)

        fresh = _stored(xp, self._begin(xp, moments, l2 * ratio))
        onward = {
            name: xp.where(
                arrived if entry.ndim == arrived.ndim else arrived[..., None], fresh[name], entry
            )
            for name, entry in _stored(xp, path).items()
        }
        alpha, left = xp.where(arrived, alpha * ratio, alpha), left - indicator(xp, arrived, left)
        grid = {"grid.alpha": alpha, "grid.ratio": ratio, "grid.left": left}
        return onward | best | grid | {"walking": left > 0.0, "undecided": left > 0.0}

    def _grid(self, xp: Namespace, moments: Moments, state: State) -> tuple[Array, Array, Array]:
        """From the alpha that empties the model, to one that hardly moves any coefficient."""
        if not self.first:
            return state["grid.alpha"], state["grid.ratio"], state["grid.left"]
        centred, weight = Centred.of(xp, self.model, moments), nonzero(xp, moments.total_weight)
        share = xp.where(state["l1_ratio"] < _LEAST_RATIO, _LEAST_RATIO, state["l1_ratio"])
        top = xp.max(xp.abs(centred.products), axis=-1) / share
        sigma = xp.sqrt(self._variance(xp, moments))[..., None]
        lengths = column_norms(xp, centred.gram)
        felt = xp.where(lengths > centred.noise, lengths * xp.minimum(lengths, sigma), math.inf)
        bottom = 1e-3 * xp.minimum(xp.min(felt, axis=-1), top)
        ratio = xp.exp(xp.log(nonzero(xp, bottom) / nonzero(xp, top)) / (_GRID - 1))
        first = top / weight * (1.0 + self.model.precision.gram_noise)
        return first, ratio, xp.full_like(ratio, _GRID)


def _stored(xp: Namespace, path: Path) -> dict[str, Array]:
    return {"path.swept": pack(xp, path.swept), "path.signs": path.signs, "path.level": path.level}


def _better(
    xp: Namespace, best: State, rss: Array, df: Array, alpha: Array, signs: Array
) -> dict[str, Array]:
    score = rss + best["bic.price"] * df
    wins = score < best["bic.score"]
    return {
        "bic.price": best["bic.price"],
        "bic.score": xp.where(wins, score, best["bic.score"]),
        "penalty": xp.where(wins, alpha, best["penalty"]),
        "signs": xp.where(wins[..., None], signs, best["signs"]),
    }
