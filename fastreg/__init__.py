"""Millions of small regressions at once."""

from fastreg.api.linear import linregress, ols, polyfit
from fastreg.api.scan import scan
from fastreg.core.status import Status
from fastreg.engines.threads import get_num_threads, set_num_threads
from fastreg.results.adjust import adjust_pvalues
from fastreg.results.fit import Fit
from fastreg.results.linear import LinearFit, LineFit
from fastreg.results.outcomes import Anova, FTest, TTest
from fastreg.results.scan import ScanFit, ScanHits

__version__ = "0.1.0"

__all__ = [
    "Anova",
    "FTest",
    "Fit",
    "LineFit",
    "LinearFit",
    "ScanFit",
    "ScanHits",
    "Status",
    "TTest",
    "adjust_pvalues",
    "get_num_threads",
    "linregress",
    "ols",
    "polyfit",
    "scan",
    "set_num_threads",
]
