"""The tables of a least-squares result."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.core.arrays import to_host
from fastreg.core.status import Status
from fastreg.results.tables import Words, tidy

if TYPE_CHECKING:
    from fastreg.results.linear import LinearFit

_STATISTICS = [
    "nobs",
    "df_resid",
    "rank",
    "rss",
    "sigma",
    "r2",
    "adj_r2",
    "fvalue",
    "f_pvalue",
    "loglik",
    "aic",
    "bic",
]


def term_table(fit: LinearFit, level: float, backend: str | None) -> Any:
    names, limits = fit.names, fit.conf_int(level)
    columns: dict[str, Any] = {"term": Words(names, np.arange(len(names)))}
    columns |= {
        name: to_host(getattr(fit, name)) for name in ("coef", "stderr", "tvalue", "pvalue")
    }
    columns |= {"conf_low": limits[..., 0], "conf_high": limits[..., 1]}
    return tidy(fit._about, fit.shape, columns, backend, len(names))


def fit_table(fit: LinearFit, backend: str | None) -> Any:
    statistics: dict[str, Any] = {
        name: to_host(getattr(fit, name))[..., None] for name in _STATISTICS
    }
    statistics["status"] = Words([status.name for status in Status], to_host(fit.status)[..., None])
    coef, columns = to_host(fit.coef), {}
    for j, name in enumerate(fit.names):
        while name in statistics or name in columns:
            name += "_coef"
        columns[name] = coef[..., j : j + 1]
    return tidy(fit._about, fit.shape, columns | statistics, backend)
