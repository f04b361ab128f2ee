"""The passes at the solution, and the fields that a fit reports."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

from fastreg.core.arrays import Array, Namespace, join, nonnegative, nonzero, positive, squared_norm
from fastreg.core.cholesky import column_norms, inverse_cholesky, inverse_times, kept_columns
from fastreg.core.derivative import UNKNOWNS
from fastreg.core.design import Design
from fastreg.core.gradients import safe_root
from fastreg.core.least_squares import raw_spread, variance_inflation
from fastreg.core.seams import Data, Products, State, Step
from fastreg.core.status import Status, first_status, has_estimates
from fastreg.core.triangle import pack, unpack_symmetric
from fastreg.models.glm.model import Fitted, GeneralisedModel, extent
from fastreg.models.glm.start import null_model
from fastreg.models.iteration import endings
from fastreg.models.rebased import restored
from fastreg.models.sandwich import sandwich_steps
from fastreg.models.solved import Solved


@dataclass(frozen=True)
class Conclude(Step):
    """Factor the information at the solution, and set "widen" where that was ill-conditioned."""

    model: GeneralisedModel

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array | Products]:
        rows = self.model.at(xp, data, state["origin.x"], state["trial"])
        columns, weight = rows.columns, rows.seen.weighted(self.model.information(xp, rows))
        return {
            "gram": Products(columns * weight, columns, symmetric=True),
            "score": Products(rows.seen.weighted(rows.slopes.score), columns),
            "objective": rows.objective(xp),
            "pearson": self.model.pearson(xp, rows),
        }

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        precision, gram, reach = self.model.linear.precision, sums["gram"], self.model.reach(state)
        norms = column_norms(xp, gram)
        factor = inverse_cholesky(xp, gram, norms * math.sqrt(precision.epsilon))
        step = inverse_times(factor, sums["score"][..., 0, :])
        # Expected information can be so far below the observed that its step magnifies the error.
        is_small = extent(xp, step, reach) < self.model.tolerance
        local = state["trial"] + xp.where(is_small[..., None], step, 0.0)

        unit = 1.0 if self.model.family.has_dispersion else state["mean"]  # y² over its variance
        size = xp.sum(xp.abs(local) * norms, axis=-1) + xp.sqrt(state["total_weight"] * unit)
        rounding, objective = 4 * precision.epsilon * size, xp.sum(sums["objective"], axis=-1)
        pearson = _above(xp, sums["pearson"][..., 0], rounding)
        fitted = Fitted(state["origin.x"], local, factor, xp.ones_like(pearson), state["fit.nobs"])
        if self.model.family.has_dispersion:
            df = fitted.df(xp)
            fitted = fitted._replace(sigma=xp.sqrt(pearson / positive(xp, df)))

        is_hard = variance_inflation(xp, factor, norms) > precision.max_amplification
        has_run = (state["iterations"] > 0.0) & ~endings(state)[Status.SEPARATED]
        return fitted.to_state(xp) | {
            "fit.coef": self.model.linear.design.to_raw(xp, local, fitted.origin),
            "fit.pearson": pearson,
            "fit.rounding": rounding,  # the length of Pearson's residuals that it alone can cause
            "fit.singular": xp.any((reach > 0.0) & ~kept_columns(xp, factor), axis=-1),
            # These three hold for responses of zero and one. `Likelihood` replaces them for others.
            "fit.deviance": 2.0 * objective,
            "fit.null_deviance": 2.0 * null_model(xp, self.model, state)[1],
            "fit.loglik": -objective,
            "widen": state["widen"] | (has_run & is_hard),
        }


@dataclass(frozen=True)
class Likelihood(Step):
    """The deviance and the log-likelihood, with the terms that the loop could do without."""

    model: GeneralisedModel

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array]:
        model, family, fitted = self.model, self.model.family, Fitted.recall(xp, state)
        rows = model.at(xp, data, fitted.origin, fitted.local)
        seen, precision = rows.seen, 1.0 / nonzero(xp, fitted.sigma[..., None, None]) ** 2
        if model.linear.weight_type == "precision":
            own = xp.where(seen.used, seen.weight, 1.0) * precision
            saturated = seen.masked(xp, family.saturated(xp, rows.y, own))
        else:
            saturated = rows.weighted(xp, family.saturated(xp, rows.y, precision))
        deviance = rows.weighted(xp, family.deviance(xp, rows.eta, rows.y))
        return {"deviance": deviance, "saturated": saturated}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        deviance, sigma = sums["deviance"][..., 0], state["fit.sigma"]
        loglik = sums["saturated"][..., 0] - 0.5 * deviance / nonzero(xp, sigma) ** 2
        return {"fit.deviance": deviance, "fit.loglik": xp.where(sigma == 0.0, math.inf, loglik)}


@dataclass(frozen=True)
class Deviances(Likelihood):
    """Also the null model's deviance: a difference of objectives would cancel for large counts."""

    def row(self, xp: Namespace, data: Data, state: State) -> dict[str, Array]:
        null = self.model.at_level(xp, data, null_model(xp, self.model, state)[0][..., None])
        deviance = null.weighted(xp, self.model.family.deviance(xp, null.eta, null.y))
        return super().row(xp, data, state) | {"null": deviance}

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fields, rounding = super().finish(xp, sums, state), state["fit.rounding"]
        is_known = xp.isfinite(state["fit.null_deviance"])
        null = xp.where(is_known, sums["null"][..., 0], state["fit.null_deviance"])
        deviance = _above(xp, fields["fit.deviance"], rounding)
        summed = rounding * xp.sqrt(state["fit.nobs"])  # the null model's mean is not refined
        null = xp.where(deviance == 0.0, _above(xp, null, summed), null)
        return {**fields, "fit.deviance": deviance, "fit.null_deviance": null}


@dataclass(frozen=True)
class Meat(Step):
    """The sandwich of least squares, on rows that are scaled by the root of their information."""

    model: GeneralisedModel

    def __post_init__(self) -> None:
        vars(self).update(whole_fit=self._sandwich.whole_fit)

    @property
    def _sandwich(self) -> Step:
        scaled = replace(self.model.linear, design=Design(intercept=False))
        return sandwich_steps(scaled, wide=False)[0]

    def row(self, xp: Namespace, data: Data, state: State) -> Mapping[str, Array | Products]:
        fitted = Fitted.recall(xp, state)
        rows = self.model.at(xp, data, fitted.origin, fitted.local)
        root = xp.sqrt(self.model.information(xp, rows))
        scaled = {name: column for name, column in data.items() if name in ("weights", "cluster")}
        scaled |= {"x": rows.columns * root, "y": rows.slopes.score / root, "present": rows.used}
        return self._sandwich.row(xp, scaled, self._state(xp, fitted))

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fields = self._sandwich.finish(xp, sums, self._state(xp, Fitted.recall(xp, state)))
        meat = fields["meat"]
        if "widen" in fields:  # a row that is fitted exactly says nothing about its variance
            meat = xp.where(fields["widen"][..., None], math.nan, meat)
        return {"fit.meat": meat, **{name: fields[name] for name in fields if name == "clusters"}}

    def _state(self, xp: Namespace, fitted: Fitted) -> State:
        zeros, zero, df = xp.zeros_like(fitted.local), xp.zeros_like(fitted.nobs), fitted.df(xp)
        unit = fitted.sigma * xp.sqrt(xp.where(df > 0.0, df, 1.0))
        solved = Solved(join(xp, [zeros, zeros[..., :1]]), fitted.factor, zeros, unit, fitted.nobs)
        return solved.to_state(xp) | {"status": zero, "stderr": zeros, "widen": zero > 0.0}


@dataclass(frozen=True)
class Restore(Step):
    """Take a solution in the orthonormal basis back to the user's columns."""

    design: Design

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        fitted = Fitted.recall(xp, state)
        origin, factor, local, coef = restored(
            xp, self.design, state, fitted.origin, fitted.factor, fitted.local
        )
        fitted = fitted._replace(origin=origin, factor=factor, local=local)
        return fitted.to_state(xp) | {"fit.coef": coef}


@dataclass(frozen=True)
class Report(Step):
    model: GeneralisedModel

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        design, fitted = self.model.linear.design, Fitted.recall(xp, state)
        kept, failures = kept_columns(xp, fitted.factor), endings(state)
        conditions = {
            Status.NONFINITE: ~state["finite"],
            Status.TOO_FEW_ROWS: state["too_few"],
            Status.SEPARATED: failures[Status.SEPARATED],
            Status.NOT_CONVERGED: failures[Status.NOT_CONVERGED] | state["fit.singular"],
            Status.RANK_DEFICIENT: xp.any(~kept, axis=-1),
        }
        status, level = first_status(xp, conditions), null_model(xp, self.model, state)[0]
        explained = nonnegative(xp, state["fit.null_deviance"] - state["fit.deviance"])
        if design.intercept:  # which may be all that there is
            explained = xp.where(xp.any(kept[..., 1:], axis=-1), explained, 0.0)
        per_fit = {
            "sigma": fitted.sigma,
            "residual_norm": xp.sqrt(state["fit.pearson"]),
            "deviance": state["fit.deviance"],
            "loglik": state["fit.loglik"],
            "explained": explained,
        }
        errors = standard_errors(xp, design, fitted, state.get("fit.meat"))
        per_column = {"coef": self._coef(xp, fitted, state), "stderr": errors}
        live = has_estimates(status)
        return {
            **{name: xp.where(live, value, math.nan) for name, value in per_fit.items()},
            **{n: xp.where(kept & live[..., None], a, math.nan) for n, a in per_column.items()},
            **({"meat": state["fit.meat"]} if self.model.linear.is_robust else {}),
            "status": status,
            "local": fitted.local[..., : design.moved],
            "origin": fitted.origin,
            "factor": pack(xp, fitted.factor),
            "nobs": fitted.nobs,
            UNKNOWNS: join(xp, [fitted.local, level[..., None]]),
        }

    def _coef(self, xp: Namespace, fitted: Fitted, state: State) -> Array:
        """In an exact fit, a coefficient that is only rounding would test as certain."""
        coef, linear = state["fit.coef"], self.model.linear
        if not self.model.family.has_dispersion and not linear.is_robust:
            return coef
        rounding = fitted._replace(sigma=state["fit.rounding"])
        is_noise = xp.abs(coef) <= standard_errors(xp, linear.design, rounding, None)
        return xp.where(is_noise & (state["fit.pearson"] == 0.0)[..., None], 0.0, coef)


def standard_errors(xp: Namespace, design: Design, fitted: Fitted, meat: Array | None) -> Array:
    spread = raw_spread(xp, design, fitted.factor, fitted.origin)
    unit = nonzero(xp, xp.sum(xp.abs(spread), axis=-2))  # lest the squares leave the range
    spread = spread * (1.0 / unit)[..., None, :]
    if meat is None:
        variance = squared_norm(xp, spread.mT)
    else:
        df = fitted.df(xp)[..., None]
        variance = xp.sum(spread * (unpack_symmetric(xp, meat) @ spread), axis=-2) * df
    errors = fitted.sigma[..., None] * safe_root(xp, variance) * unit
    return errors if meat is None else xp.where(df > 0.0, errors, math.nan)


def _above(xp: Namespace, squares: Array, rounding: Array) -> Array:
    """Zero for a sum of squares that is only rounding."""
    return xp.where(xp.sqrt(squares) <= rounding, 0.0, squares)
