"""The text of `summary()`."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from fastreg.core.status import Status
from fastreg.results.base.fit import Fit, count_statuses
from fastreg.results.reports.text import number, table

if TYPE_CHECKING:
    from fastreg.results.base.wald import WaldFit

type Lines = Sequence[Mapping[str, Any]]


class Summary(str):
    """Text that shows as itself at a prompt."""

    __slots__ = ()

    def __repr__(self) -> str:
        return str(self)


def summarise[W: WaldFit](
    fit: W, method: str, lines: Callable[[W], Lines], spread: Sequence[str]
) -> Summary:
    """For a fit on the host: one fit's `lines` of statistics, or many fits' `spread` of these."""
    about = fit._about
    method += f" with {about.weight_type} weights" if about.weight_type else ""
    errors = f"HAC ({about.lags} lags)" if about.cov_type == "HAC" else about.cov_type
    if math.prod(fit.shape) == 1:
        fit = fit[(0,) * len(fit.shape)]
    body = _many(fit, spread) if fit.shape else _one(fit, lines(fit))
    return lay_out(fit, method, f"{errors} standard errors", body, [*fit._remarks(), *_notes(fit)])


def lay_out(fit: Fit, method: str, detail: str, body: list[str], notes: list[str]) -> Summary:
    source = fit._about.source
    subject = (
        "" if source is None or source.has_response_axis else f" for {source.response_names[0]}"
    )
    heading = [f"{method}{subject}, {detail}", *_labels(fit)]
    lines = [*heading, f"Status: {count_statuses(fit)}", "", *body]
    return Summary("\n".join([*lines, "", *notes] if notes else lines))


def _labels(fit: Fit) -> list[str]:
    """The labels that all these fits have in common."""
    common = [labels for labels in fit._about.labels if labels.index.size == 1]
    parts = [
        f"{key.name} = {key.values[labels.index.item()]}"
        for labels in common
        for key in labels.keys
    ]
    return [", ".join(parts)] if parts else []


def _one(fit: WaldFit, lines: Lines) -> list[str]:
    low, high = fit.conf_int().T
    columns = {
        "coef": fit.coef,
        "stderr": fit.stderr,
        "z" if fit._is_asymptotic else "t": fit.tvalue,
        "p": fit.pvalue,
        "2.5%": low,
        "97.5%": high,
    }
    statistics = [", ".join(f"{name} {number(line[name])}" for name in line) for line in lines]
    return [table(fit.names, columns), "", *statistics]


def _many(fit: WaldFit, names: Sequence[str]) -> list[str]:
    statistics = {name.replace("r2", "R²"): getattr(fit, name) for name in (*names, "nobs")}
    return [overview(fit, statistics), "", "For one fit's tests, use fit[i].summary()."]


def overview(fit: Fit, statistics: dict[str, np.ndarray]) -> str:
    """The quartiles, over many fits, of the coefficients and of these statistics."""
    series = [*np.moveaxis(fit.coef, -1, 0), *statistics.values()]
    known = [values[np.isfinite(values)] for values in series]
    quantiles = [
        np.quantile(v, [0, 0.25, 0.5, 0.75, 1]) if v.size else np.full(5, np.nan) for v in known
    ]
    columns = dict(
        zip(["min", "25%", "median", "75%", "max"], np.transpose(quantiles), strict=True)
    )
    return table([*fit.names, *statistics], {"fits": [v.size for v in known], **columns})


def _notes(fit: WaldFit) -> list[str]:
    about, notes = fit._about, []
    where = " in some fits" if fit.shape else ""

    def marked(flags: np.ndarray) -> str:
        somewhere = flags[fit.status == Status.RANK_DEFICIENT].any(axis=0)
        return ", ".join(name for name, flag in zip(fit.names, somewhere, strict=True) if flag)

    if about.dates:
        notes.append(f"Counted in days, dates since 1970-01-01: {', '.join(about.dates)}.")
    if aliased := marked(fit._aliased):
        notes.append(f"Not estimated{where}, as earlier columns explain them: {aliased}.")
        is_coded = about.source is not None and about.source.predictors.coding is not None
        if about.design.intercept and not about.one_predictor and not is_coded:
            notes.append("If X already holds a constant column, pass intercept=False.")
    if "unanchored" in fit._fields and (hidden := marked(fit._fields["unanchored"])):
        notes.append(f"Not estimated{where}, as no row has the reference level: {hidden}.")
    return notes
