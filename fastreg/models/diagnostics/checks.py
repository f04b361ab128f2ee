"""The checks for which neither the rows' order nor their ties matter, in one pass."""

import math
from dataclasses import dataclass
from functools import lru_cache, partial

from fastreg.core.arrays import Array, Namespace, join, nonnegative, positive, squared_norm
from fastreg.core.least_squares import raw_spread, residual_df
from fastreg.core.seams import Data, Plan, Products, State
from fastreg.core.status import has_estimates
from fastreg.core.triangle import pack, packed_diagonal, unpack_symmetric
from fastreg.core.wide import WideNamespace, rounded, widen
from fastreg.models.diagnostics.auxiliary import explain, f_test, outcome
from fastreg.models.diagnostics.replicates import before_lack_of_fit, lack_of_fit_stages
from fastreg.models.diagnostics.serial import Serial
from fastreg.models.diagnostics.solution import (
    Examine,
    Seen,
    solve_then,
    tight_rows,
    user_scale,
    whiten,
    widen_where,
)
from fastreg.models.linear import LinearModel, column_scale
from fastreg.models.observations import Observations
from fastreg.models.solved import Solved, leverage_of, positive_share, residual_unit

_RESULTS = (
    *("status", "coef", "nobs", "df_resid", "press", "vif", "gram", "inverse_gram"),
    *("breusch_pagan", "jarque_bera", "shape", "reset", "lack_of_fit"),
    *("durbin_watson", "breusch_godfrey"),
)


@lru_cache(maxsize=64)
def checks_plan(model: LinearModel, predictors: int, lags: int) -> Plan:
    """It is given the result of `TIES_PLAN`, as "sieved"."""
    stages = solve_then(model, Checks, partial(Serial, lags=lags))
    width = model.design.size(predictors) + lags
    return Plan((*stages, *lack_of_fit_stages(model)), _RESULTS, model.precision, width)


@dataclass(frozen=True)
class Checks(Examine):
    """It widens a fit where a leverage nears one, or an auxiliary regression is ill-conditioned."""

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        model, xp = self.model, WideNamespace(xp)
        rows, solved, seen = self.look(xp, data, state)
        error = seen.residual * residual_unit(xp, solved)
        room = -leverage_of(xp, model, rows, seen.basis) + 1.0
        left_out = rounded(error) / positive_share(xp, model.precision, room)

        powers = self._powers_of_fitted(xp, rows, solved, seen, state)
        terms: dict[str, Array | Products] = {
            "rss": rows.weighted(error) * error,
            "press": rows.weighted(left_out) * left_out,
            "powers": Products(rows.weighted(powers), join(xp, [error, powers, seen.basis])),
        }
        terms |= self._spread_terms(xp, rows, rounded(seen.basis), whiten(xp, model, rows, error))
        if not self.wide:
            return terms | {"tight": tight_rows(xp, room)}
        return {
            name: term._replace(left=widen(xp, term.left))
            if isinstance(term, Products)
            else widen(xp, term)
            for name, term in terms.items()
        }

    def _powers_of_fitted(
        self, xp: Namespace, rows: Observations, solved: Solved, seen: Seen, state: State
    ) -> Array:
        """Squares and cubes. Centring changes their span only where the design has no constant."""
        centre = state["means"][..., -1]
        if not self.model.design.intercept:
            centre = xp.where(state["centred"], centre, 0.0)
        norm = state["explained_norm"] * user_scale(xp, solved)[..., -1]
        unit = xp.where(norm > 0.0, 1.0 / norm, 0.0)
        fitted = (seen.y - seen.residual - centre[..., None, None]) * unit[..., None, None]
        fitted = rows.masked(xp, fitted)
        square = fitted * fitted
        return join(xp, [square, square * fitted])

    def _spread_terms(
        self, xp: Namespace, rows: Observations, basis: Array, error: Array
    ) -> dict[str, Array | Products]:
        """The moments of the whitened residuals, and the regression of their squares."""
        model, square = self.model, error * error
        is_counted = model.weight_type == "frequency"
        counted = rows.weighted(square) if is_counted else square
        terms: dict[str, Array | Products] = {
            "sum": rows.weighted(error) if is_counted else error,
            "moments": Products(counted, join(xp, [rows.one(xp), error, square])),
        }
        if not model.design.intercept:
            basis = join(xp, [rows.one(xp), basis])
        if not self._basis_serves:
            left = rows.weighted(basis) if is_counted else basis
            terms["basis"] = Products(left, basis, symmetric=True)
        return terms | {"spread": Products(counted, basis)}

    @property
    def _basis_serves(self) -> bool:
        """Whether the basis has the constant, and is orthonormal when each row counts alike."""
        return self.model.design.intercept and self.model.weight_type != "precision"

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        model, xp = self.model, WideNamespace(xp)
        solved = Solved.recall(xp, state, wide=self.wide)
        df, norm = residual_df(xp, solved.factor, solved.nobs), state["residual_norm"]
        powers, rss = sums["powers"], sums["rss"]
        gain = explain(xp, model.precision, powers[..., 1:3], powers[..., 0], powers[..., 3:])
        left = nonnegative(xp, rounded(rss[..., 0] - gain.squares))
        breusch_pagan, inflation = self._breusch_pagan(xp, sums, solved.nobs, solved.nobs - df)
        tests = {
            "breusch_pagan": breusch_pagan,
            **_normality(xp, sums, solved.nobs),
            "reset": f_test(xp, rounded(gain.squares), gain.rank, left, df - gain.rank),
        }
        fields = {name: xp.where(norm[..., None] > 0.0, t, math.nan) for name, t in tests.items()}
        fields["press"] = rounded(sums["press"])[..., 0] * norm * norm
        fields["df_resid"] = xp.where(has_estimates(state["status"]), df, math.nan)
        fields |= before_lack_of_fit(xp, model, state)
        if not self.wide:
            tight = (sums["tight"] + tight_rows(xp, left[..., None]))[..., 0] > 0.0
            lossy = gain.inflation + inflation > model.precision.max_amplification / 10
            fields |= widen_where((tight | lossy) & (norm > 0.0), state)
        return fields | self._design(xp, solved, state)

    def _breusch_pagan(
        self, xp: Namespace, sums: State, nobs: Array, rank: Array
    ) -> tuple[Array, Array]:
        """Koenker's n·R², and how much it magnified rounding errors."""
        precision, products = self.model.precision, sums["spread"][..., 0, :]
        moments = rounded(sums["moments"])[..., 0, :]
        if self._basis_serves:
            explained, inflation = squared_norm(xp, rounded(products)[..., 1:]), xp.zeros_like(nobs)
        else:
            gram = sums["basis"]
            means = gram[..., 1:, 0] / gram[..., :1, 0]
            centred = products[..., 1:] - means * products[..., :1]
            overlap = gram[..., 1:, :1] / xp.sqrt(gram[..., :1, :1])
            squares, rank, inflation = explain(xp, precision, gram[..., 1:, 1:], centred, overlap)
            explained, rank = rounded(squares), rank + 1.0
        total = moments[..., 2] - moments[..., 0] * moments[..., 0] / nobs
        varies = (total > moments[..., 2] * math.sqrt(precision.gram_noise)) & (rank > 1.0)
        statistic = xp.where(varies, nobs * explained / total, math.nan)
        return outcome(xp, statistic, rank - 1.0), inflation

    def _design(self, xp: Namespace, solved: Solved, state: State) -> dict[str, Array]:
        """The variance inflation factors, and XᵀX and its inverse in the user's basis."""
        design, scale = self.model.design, user_scale(xp, solved)
        spread = raw_spread(xp, design, solved.factor, solved.origin[..., :-1])
        weight, squares = state["total_weight"], packed_diagonal(xp, state["scatter"])
        means = solved.origin[..., :-1] + state["means"][..., :-1]
        if not design.intercept:  # as for R², a design with no constant is not centred
            raw = squares + weight * means * means
            varies = squares > raw * self.model.precision.gram_noise**2
            squares = xp.where(state["centred"][..., None], xp.where(varies, squares, 0.0), raw)
        vif = positive(xp, squared_norm(xp, spread.mT)[..., int(design.intercept) :] * squares)

        means = design.columns(xp, means, xp.ones_like(weight))
        scatter = unpack_symmetric(xp, state["scatter"])
        if design.intercept:
            scatter = join(xp, [xp.zeros_like(means[..., 1:, None]), scatter])
            scatter = xp.concat([xp.zeros_like(means[..., None, :]), scatter], axis=-2)
        gram = scatter + (weight * means)[..., None] * means[..., None, :]
        scale = column_scale(xp, design, scale)
        spread = spread * scale[..., None, :]
        return {
            "vif": xp.where(has_estimates(state["status"])[..., None], vif, math.nan),
            "gram": pack(xp, gram / scale[..., None] / scale[..., None, :]),
            "inverse_gram": pack(xp, spread.mT @ spread),
        }


def _normality(xp: Namespace, sums: State, nobs: Array) -> dict[str, Array]:
    mean = rounded(sums["sum"])[..., 0] / nobs
    square, cube, fourth = (rounded(sums["moments"])[..., 0, i] / nobs for i in range(3))
    variance = square - mean * mean
    third = cube - mean * (3.0 * square - 2.0 * mean * mean)
    fourth = fourth - mean * (4.0 * cube - mean * (6.0 * square - 3.0 * mean * mean))
    skew, excess = third / variance / xp.sqrt(variance), fourth / variance / variance - 3.0
    statistic = nobs * (skew * skew / 6.0 + excess * excess / 24.0)
    return {
        "jarque_bera": outcome(xp, statistic, xp.full_like(nobs, 2.0)),
        "shape": join(xp, [skew[..., None], excess[..., None] + 3.0]),
    }
