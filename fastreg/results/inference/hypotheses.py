"""Tests of linear hypotheses, for fits on the host."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg import engines
from fastreg.core.arrays import Array, Namespace, join, nonzero, positive
from fastreg.core.checks import check_choice
from fastreg.core.contrasts import Contrasts
from fastreg.core.design import Design
from fastreg.core.seams import State, Step
from fastreg.inputs.libraries import NUMPY
from fastreg.results.inference import tails
from fastreg.results.inference.outcomes import Anova, FTest, TTest

if TYPE_CHECKING:
    from fastreg.results.base.wald import WaldFit

_FEW = 100  # fits, which are not worth a kernel for each set of contrasts


@dataclass(frozen=True)
class _Estimates(Step):
    design: Design

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        contrasts = Contrasts.of(xp, self.design, state, state["matrix"])
        return {"value": join(xp, [contrasts.estimate, contrasts.stderr(xp)])}


@dataclass(frozen=True)
class _Wald(Step):
    """Rows of df, sums of squares and F, with a column for each test."""

    design: Design
    tests: tuple[tuple[tuple[int, ...], int], ...]  # the arguments of `Contrasts.wald`

    def columns(self, xp: Namespace, state: State) -> list[Array]:
        contrasts = Contrasts.of(xp, self.design, state, state.get("matrix"))
        contrasts = contrasts._replace(estimate=contrasts.estimate - state.get("values", 0.0))
        return [contrasts.wald(xp, *test)[..., None] for test in self.tests]

    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        return {"value": join(xp, self.columns(xp, state))}


class _Anova(_Wald):
    def finish(self, xp: Namespace, sums: State, state: State) -> State:
        df, norm = (state[name][..., None, None] for name in ("df", "norm"))
        residual = xp.concat([df, norm * norm, xp.full_like(df, math.nan)], axis=-2)
        table = join(xp, [*self.columns(xp, state), residual])
        return {"value": xp.where(xp.isnan(df), math.nan, table)}


@np.errstate(all="ignore")
def t_test(fit: WaldFit, contrast: Any, value: Any, alternative: str) -> TTest:
    check_choice("alternative", alternative, ("two-sided", "less", "greater"))
    matrix = _contrast_matrix(fit, "contrast", contrast)
    both = _apply(fit, _Estimates(fit._about.design), matrix=_for_all(fit, matrix))
    estimate, stderr = both[..., : len(matrix)], both[..., len(matrix) :]
    unknown = _needs_unknown(fit, matrix)
    estimate, stderr = np.where(unknown, np.nan, estimate), np.where(unknown, np.nan, stderr)
    df = np.broadcast_to(fit._df_test[..., None], estimate.shape)
    is_list = np.ndim(contrast) == (1 if _is_names(contrast) else 2)
    if len(matrix) == 1 and not is_list:
        estimate, stderr, df = estimate[..., 0], stderr[..., 0], df[..., 0]

    excess = estimate - _hypothesised("value", value, estimate.shape)
    pvalue = tails.two_sided(excess, stderr, df)
    if alternative != "two-sided":
        pvalue = np.where((excess > 0) == (alternative == "greater"), pvalue / 2, 1 - pvalue / 2)
    return TTest(
        fit._about, fit.shape, estimate[()], stderr[()], excess / stderr, pvalue[()], df[()]
    )


@np.errstate(all="ignore")
def f_test(fit: WaldFit, R: Any, q: Any) -> FTest:
    matrix = _contrast_matrix(fit, "R", R)
    balanced = matrix / nonzero(np, np.abs(matrix).max(axis=0))
    if np.linalg.matrix_rank(balanced) < len(matrix):
        raise ValueError("the rows of R must be linearly independent; drop the redundant ones")
    values = _hypothesised("q", q, (*fit.shape, len(matrix)))
    step = _Wald(fit._about.design, ((tuple(range(len(matrix))), len(matrix)),))
    statistic = _apply(fit, step, matrix=_for_all(fit, matrix), values=values)[..., 2, 0]
    statistic = np.where(_needs_unknown(fit, matrix).any(axis=-1), np.nan, statistic)[()]
    df = np.full(fit.shape, float(len(matrix)))[()]
    pvalue = tails.f_tail(statistic, df, fit._df_test)
    return FTest(fit._about, fit.shape, statistic, pvalue, df, fit._df_test[()])


@np.errstate(all="ignore")
def anova(fit: WaldFit, kind: int) -> Anova:
    check_choice("type", kind, (1, 2, 3))
    terms = fit._about.terms
    owner = np.repeat(np.arange(len(terms)), [len(term.columns) for term in terms])
    names, tests = [], []
    for index, term in enumerate(terms):
        if not term.variables and kind != 3:
            continue
        left_out = [
            other_index
            for other_index, other in enumerate(terms)
            if (kind == 1 and other_index > index)
            or (kind == 2 and term.variables < other.variables)
        ]
        own = np.flatnonzero(owner == index)
        chosen = np.concat([np.flatnonzero(np.isin(owner, left_out))[::-1], own])
        names.append(term.name)
        tests.append((tuple(chosen.tolist()), len(own)))

    residual = {"df": fit.df_resid, "norm": fit._fields["residual_norm"]}
    table = _apply(fit, _Anova(fit._about.design, tuple(tests)), **residual)
    df, sum_sq, statistic = np.moveaxis(table, -2, 0)
    pvalue = np.full(df.shape, np.nan)
    pvalue[..., :-1] = tails.f_tail(statistic[..., :-1], df[..., :-1], fit._df_test[..., None])
    mean_sq = sum_sq / positive(np, df)
    return Anova(
        fit._about, fit.shape, [*names, "Residual"], df, sum_sq, mean_sq, statistic, pvalue
    )


def _apply(fit: WaldFit, step: Step, **more: np.ndarray) -> np.ndarray:
    """The step's value for every fit. `more` has the batch axes too."""
    given = {n: fit._fields[n] for n in ("origin", "factor", "coef", "meat") if n in fit._fields}
    given |= {"local": fit._local, "sigma": fit.sigma, **more}
    if "meat" in given:
        given["df_resid"] = fit.df_resid
    return engines.apply(np, step, given, fit.shape, few=_FEW)


def _for_all(fit: WaldFit, matrix: np.ndarray) -> np.ndarray:
    return matrix[(*[None] * len(fit.shape), ...)]


def _needs_unknown(fit: WaldFit, matrix: np.ndarray) -> np.ndarray:
    untested = fit._untested
    if not untested.any():  # a product of Booleans is slow
        return np.zeros((*fit.shape, len(matrix)), bool)
    return untested @ (matrix != 0).T


def _is_names(contrast: Any) -> bool:
    return np.asarray(contrast).dtype.kind == "U"


def _contrast_matrix(fit: WaldFit, argument: str, contrast: Any) -> np.ndarray:
    names = fit.names
    if _is_names(contrast):
        columns = {name: (name,) for name in names} | {t.name: t.columns for t in fit._about.terms}
        wanted = np.ravel(contrast).tolist()
        if unknown := [name for name in wanted if name not in columns]:
            raise ValueError(
                f"{argument} names {unknown[0]!r}, but the terms are {', '.join(columns)}"
            )
        return np.eye(len(names))[[names.index(c) for name in wanted for c in columns[name]]]
    matrix = np.atleast_2d(NUMPY.numbers(argument, np.asarray(contrast))).astype(np.float64)
    if (
        matrix.ndim > 2
        or matrix.shape[1] != len(names)
        or not len(matrix)
        or not np.isfinite(matrix).all()
    ):
        raise ValueError(
            f"{argument} must be a name, or finite numbers of shape ({len(names)},) or "
            f"(r, {len(names)}) for {', '.join(names)}; it has shape {np.shape(contrast)}"
        )
    return matrix


def _hypothesised(argument: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    numbers = NUMPY.numbers(argument, np.asarray(value))
    try:
        return np.broadcast_to(numbers, shape)
    except ValueError:
        raise ValueError(
            f"{argument} must broadcast to shape {shape}, not have {numbers.shape}"
        ) from None
