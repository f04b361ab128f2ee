"""The text of `summary()`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from fastreg.core.status import Status
from fastreg.results.fit import count_statuses
from fastreg.results.text import number, table

if TYPE_CHECKING:
    from fastreg.results.linear import LinearFit


class Summary(str):
    """Text that shows as itself at a prompt."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summarise(fit: LinearFit) -> Summary:
    """For a fit on the host."""
    about = fit._about
    method = (
        "Least squares"
        if about.weight_type is None
        else f"Least squares with {about.weight_type} weights"
    )
    errors = f"HAC ({about.lags} lags)" if about.cov_type == "HAC" else about.cov_type
    if math.prod(fit.shape) == 1:
        fit = fit[(0,) * len(fit.shape)]
    body = _many(fit) if fit.shape else _one(fit)
    lines = [f"{method}, {errors} standard errors", f"Status: {count_statuses(fit)}", "", *body]
    notes = _notes(fit)
    return Summary("\n".join([*lines, "", *notes] if notes else lines))


def _one(fit: LinearFit) -> list[str]:
    low, high = fit.conf_int().T
    columns = {
        "coef": fit.coef,
        "stderr": fit.stderr,
        "t": fit.tvalue,
        "p": fit.pvalue,
        "2.5%": low,
        "97.5%": high,
    }
    r2 = "R²" if fit._centred else "Uncentred R²"
    lines = [
        (("Rows", fit.nobs), ("residual df", fit.df_resid), ("sigma", fit.sigma)),
        ((r2, fit.r2), ("adjusted", fit.adj_r2)),
        ((f"F({number(fit.df_model)}, {number(fit._df_test)})", fit.fvalue), ("p", fit.f_pvalue)),
        (("Log-likelihood", fit.loglik), ("AIC", fit.aic), ("BIC", fit.bic)),
    ]
    statistics = [", ".join(f"{name} {number(value)}" for name, value in line) for line in lines]
    return [table(fit.names, columns), "", *statistics]


def _many(fit: LinearFit) -> list[str]:
    series = [*np.moveaxis(fit.coef, -1, 0), fit.r2, fit.sigma, fit.nobs]
    known = [values[np.isfinite(values)] for values in series]
    quantiles = [
        np.quantile(v, [0, 0.25, 0.5, 0.75, 1]) if v.size else np.full(5, np.nan) for v in known
    ]
    columns = dict(
        zip(["min", "25%", "median", "75%", "max"], np.transpose(quantiles), strict=True)
    )
    return [
        table([*fit.names, "R²", "sigma", "rows"], {"fits": [v.size for v in known], **columns}),
        "",
        "For one fit's tests, use fit[i].summary().",
    ]


def _notes(fit: LinearFit) -> list[str]:
    aliased = ~fit._kept[fit.status == Status.RANK_DEFICIENT]
    names = [name for name, dropped in zip(fit.names, aliased.any(axis=0), strict=True) if dropped]
    if not names:
        return []
    where = " in some fits" if fit.shape else ""
    notes = [f"Not estimated{where}, as earlier columns explain them: {', '.join(names)}."]
    if fit._about.design.intercept and not fit._about.one_predictor:
        notes.append("If X already holds a constant column, pass intercept=False.")
    return notes
