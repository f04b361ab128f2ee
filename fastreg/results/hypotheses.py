"""Tests of linear hypotheses, for fits on the host.

A contrast becomes a direction in the basis that makes the design orthonormal. Its variance is a
squared length there, so no covariance matrix is formed, and none has to be inverted.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.core.arrays import matvec, nonzero, squared_norm
from fastreg.core.checks import check_choice
from fastreg.core.triangle import unpack_symmetric
from fastreg.core.wald import standardise
from fastreg.inputs.libraries import NUMPY
from fastreg.results import tails
from fastreg.results.outcomes import Anova, FTest, TTest

if TYPE_CHECKING:
    from fastreg.results.wald import WaldFit


@np.errstate(all="ignore")
def t_test(fit: WaldFit, contrast: Any, value: Any, alternative: str) -> TTest:
    check_choice("alternative", alternative, ("two-sided", "less", "greater"))
    matrix = _contrast_matrix(fit, "contrast", contrast)
    estimate, directions = _evaluate(fit, matrix)
    meat = _meat(fit)
    variance = np.vecdot(directions, directions if meat is None else directions @ meat)
    stderr = fit.sigma[..., None] * np.sqrt(np.maximum(variance, 0))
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
    estimate, directions = _evaluate(fit, matrix)
    excess = estimate - _hypothesised("q", q, estimate.shape)
    _, _, statistic = _wald(fit, excess, directions, len(matrix))
    statistic = np.where(_needs_unknown(fit, matrix).any(axis=-1), np.nan, statistic)[()]
    df = np.full(fit.shape, float(len(matrix)))[()]
    return FTest(
        fit._about,
        fit.shape,
        statistic,
        tails.f_tail(statistic, df, fit._df_test),
        df,
        fit._df_test[()],
    )


@np.errstate(all="ignore")
def anova(fit: WaldFit, kind: int) -> Anova:
    check_choice("type", kind, (1, 2, 3))
    terms = fit._about.terms
    owner = np.repeat(np.arange(len(terms)), [len(term.columns) for term in terms])
    estimate, directions = _evaluate(fit, np.eye(len(owner)))
    names, rows = [], []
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
        rows.append(_wald(fit, estimate[..., chosen], directions[..., chosen, :], len(own)))
    rows.append((fit.df_resid, fit._fields["residual_norm"] ** 2, np.full(fit.shape, np.nan)))

    failed = ~fit._has_estimates[..., None]
    df, sum_sq, statistic = (
        np.where(failed, np.nan, np.stack(c, axis=-1)) for c in zip(*rows, strict=True)
    )
    pvalue = tails.f_tail(statistic, df, fit._df_test[..., None])
    return Anova(
        fit._about,
        fit.shape,
        [*names, "Residual"],
        df,
        sum_sq,
        sum_sq / np.where(df > 0, df, np.nan),
        statistic,
        pvalue,
    )


def _evaluate(fit: WaldFit, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The contrasts' estimates (..., r) and directions (..., r, p), aliased columns being zero."""
    size, origin = matrix.shape[-1], fit._fields["origin"][..., None, :]
    local = matrix @ fit._about.design.to_raw(np, np.eye(size), origin).mT
    # Either basis gives the estimate. Take the one in which less cancels.
    coef = fit._fields["coef"]
    raw_terms = matrix * np.where(np.isnan(coef), 0.0, coef)[..., None, :]
    local_terms = local * fit._local[..., None, :]
    use_raw = np.abs(raw_terms).sum(axis=-1) <= np.abs(local_terms).sum(axis=-1)
    estimate = np.where(use_raw, raw_terms.sum(axis=-1), local_terms.sum(axis=-1))
    return estimate, local @ fit._factor.mT


def _wald(
    fit: WaldFit, excess: np.ndarray, directions: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The df, sum of squares and F of the last `count` restrictions, once the others hold."""
    rows = np.concat([directions, excess[..., None]], axis=-1)
    for i in range(rows.shape[-2]):  # Gram-Schmidt on the directions, with the values carried along
        row, earlier = rows[..., i, :], rows[..., :i, :]
        for _ in range(2):
            row -= matvec(earlier.mT, matvec(earlier[..., :-1], row[..., :-1]))
        row /= nonzero(np, np.sqrt(squared_norm(np, row[..., :-1])))[..., None]
    basis, effects = rows[..., :-1], rows[..., -1]

    counted = squared_norm(np, basis) > 0
    scores = effects / fit.sigma[..., None]
    if (meat := _meat(fit)) is not None:
        robust, varies = standardise(np, scores, basis @ meat @ basis.mT, np.linalg.trace(meat))
        robust = np.where(np.all(varies == counted, axis=-1, keepdims=True), robust, np.nan)
        scores = np.where(fit.sigma[..., None] > 0, robust, scores)
    df = counted[..., -count:].sum(axis=-1)
    return df, squared_norm(np, effects[..., -count:]), squared_norm(np, scores[..., -count:]) / df


def _meat(fit: WaldFit) -> np.ndarray | None:
    """A robust covariance in the orthonormal basis, in units of the residual variance."""
    if "meat" not in fit._fields:
        return None
    return unpack_symmetric(np, fit._fields["meat"]) * fit.df_resid[..., None, None]


def _needs_unknown(fit: WaldFit, matrix: np.ndarray) -> np.ndarray:
    return fit._untested @ (matrix != 0).T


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
