"""The tables of a result with coefficients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.core.arrays import to_host
from fastreg.results.base.fit import Fit
from fastreg.results.reports.tables import Words, status_words, tidy

if TYPE_CHECKING:
    from fastreg.results.base.wald import WaldFit


def term_table(fit: WaldFit, level: float, backend: str | None) -> Any:
    names, limits = fit.names, fit.conf_int(level)
    columns: dict[str, Any] = {"term": Words(names, np.arange(len(names)))}
    columns |= {
        name: to_host(getattr(fit, name)) for name in ("coef", "stderr", "tvalue", "pvalue")
    }
    columns |= {"conf_low": limits[..., 0], "conf_high": limits[..., 1]}
    columns |= {name: to_host(values) for name, values in fit._term_columns().items()}
    return tidy(fit._about, fit.shape, columns, backend, len(names))


def fit_table(fit: Fit, backend: str | None, names: Sequence[str]) -> Any:
    statistics: dict[str, Any] = {name: to_host(getattr(fit, name))[..., None] for name in names}
    statistics["status"] = status_words(fit.status)
    coef, columns = to_host(fit.coef), {}
    for j, name in enumerate(fit.names):
        while name in statistics or name in columns:
            name += "_coef"
        columns[name] = coef[..., j : j + 1]
    return tidy(fit._about, fit.shape, columns | statistics, backend)
