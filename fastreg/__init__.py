"""Millions of small regressions at once."""

from fastreg.api.linear import linregress, ols, polyfit
from fastreg.core.status import Status
from fastreg.engines.threads import get_num_threads, set_num_threads
from fastreg.results.adjust import adjust_pvalues
from fastreg.results.fit import Fit
from fastreg.results.linear import LinearFit, LineFit
from fastreg.results.outcomes import Anova, FTest, TTest

__version__ = "0.1.0"

__all__ = [
    "Anova",
    "FTest",
    "Fit",
    "LineFit",
    "LinearFit",
    "Status",
    "TTest",
    "adjust_pvalues",
    "get_num_threads",
    "linregress",
    "ols",
    "polyfit",
    "set_num_threads",
]
