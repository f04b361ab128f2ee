"""The text of `Adequacy.summary()`."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from fastreg.core.status import Status
from fastreg.results.base.fit import count_statuses
from fastreg.results.inference.adjust import adjust_pvalues
from fastreg.results.inference.normality import normality_pvalue
from fastreg.results.reports.summary import Summary
from fastreg.results.reports.text import number, table

if TYPE_CHECKING:
    from fastreg.results.adequacy import Adequacy

_MAX_VIF = 10
_NAMED = 3  # fits, for each check


class _Fault(NamedTuple):
    name: str
    remedy: str


TESTS = {
    "breusch_pagan": _Fault(
        "Unequal variances", 'cov_type="HC3", weights= (inverse variances), or boxcox'
    ),
    "breusch_godfrey": _Fault("Serial correlation", 'cov_type="HAC" with lags=, or prais_winsten'),
    "jarque_bera": _Fault("Errors that are not normal", "boxcox, or influence to find outliers"),
    "reset": _Fault("Curvature", "polyfit, more terms, or boxcox"),
    "lack_of_fit": _Fault("Lack of fit", "polyfit, more terms, or a factor for the predictor"),
}
_COLLINEAR = _Fault("Collinear predictors", "ridge, or stepwise to drop some")


def summarise(checks: Adequacy, alpha: float) -> Summary:
    """For checks on the host. All tests of all fits make one family."""
    tests = [getattr(checks, name) for name in TESTS]
    statistic = np.stack([np.ravel(test.statistic) for test in tests])
    pvalue = np.stack([np.ravel(test.pvalue) for test in tests])
    reported = pvalue.copy()
    normality = normality_pvalue(checks.skew, checks.kurtosis, checks.nobs)
    pvalue[list(TESTS).index("jarque_bera")] = np.ravel(normality)
    adjusted = adjust_pvalues(pvalue.ravel()).reshape(pvalue.shape)
    # A column that was dropped is collinear without limit.
    vif = np.ravel(np.fmax.reduce(checks.vif, axis=-1, initial=math.nan))
    vif = np.where(np.ravel(checks.status) == Status.RANK_DEFICIENT, math.inf, vif)
    failed = np.vstack([adjusted < alpha, vif > _MAX_VIF])

    count = len(vif)
    lines = [
        f"Checks of {'one least-squares fit' if count == 1 else f'{count:,} least-squares fits'}",
        f"Status: {count_statuses(checks)}",
        "",
    ]
    if count == 1:
        columns = {"statistic": statistic[:, 0], "p": reported[:, 0], "adjusted p": adjusted[:, 0]}
        others = {
            name: getattr(checks, name) for name in ("durbin_watson", "condition_number", "press")
        }
        others["largest vif"] = vif
        lines += [table(list(TESTS), columns), ""]
        lines.append(", ".join(f"{name} {number(value.item())}" for name, value in others.items()))
    else:
        tested = np.count_nonzero(~np.isnan(np.vstack([pvalue, vif])), axis=-1)
        lines.append(table([*TESTS, "vif"], {"tested": tested, "failed": failed.sum(axis=-1)}))
    lines += [
        "",
        f"Tests fail at a false discovery rate of {100 * alpha:.3g}% over all "
        f"{np.count_nonzero(~np.isnan(pvalue)):,} of them; a vif fails above {_MAX_VIF}.",
        "Normality is judged by small-sample tests of the skewness and kurtosis in jarque_bera.",
    ]

    for i, (name, fault) in enumerate([*TESTS.items(), ("vif", _COLLINEAR)]):
        if not (fits := np.flatnonzero(failed[i])).size:
            continue
        lines += ["", f"{fault.name} ({name})" + f" in {len(fits):,} of {count:,}" * (count > 1)]
        if count > 1:
            measure, values = ("vif", vif) if name == "vif" else ("p", pvalue[i])
            ranks = [-vif[fits]] if name == "vif" else [-statistic[i, fits], pvalue[i, fits]]
            worst = fits[np.lexsort(ranks)[:_NAMED]]
            named = (f"{_label(checks, fit)} ({measure} {values[fit]:.3g})" for fit in worst)
            lines.append(f"  worst: {'; '.join(named)}")
        lines.append(f"  try: {fault.remedy}")
    if not failed.any():
        lines.append("No check fails.")
    return Summary("\n".join(lines))


def _label(checks: Adequacy, position: int) -> str:
    """A fit's keys, and its index unless they say it all."""
    at, all_labels = np.unravel_index(position, checks.shape), checks._about.labels
    parts = [
        f"{key.name} = {key.values[np.broadcast_to(labels.index, checks.shape)[at]]}"
        for labels in all_labels
        for key in labels.keys
    ]
    if len({axis for labels in all_labels for axis in labels.axes(checks.shape)}) < len(at):
        parts.append(f"fit [{', '.join(map(str, at))}]")
    return ", ".join(parts)
