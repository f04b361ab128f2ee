"""Millions of small regressions at once."""

from fastreg.api.diagnostics import adequacy, influence
from fastreg.api.linear import linregress, ols, polyfit
from fastreg.api.penalised import elastic_net, lasso, pcr, pls, ridge
from fastreg.api.scan import scan
from fastreg.api.selection import best_subset, stepwise
from fastreg.api.transforms import boxcox, prais_winsten
from fastreg.core.status import Status
from fastreg.engines.threads import get_num_threads, set_num_threads
from fastreg.results.adequacy import Adequacy, Check
from fastreg.results.adjust import adjust_pvalues
from fastreg.results.boxcox import BoxCoxFit
from fastreg.results.fit import Fit
from fastreg.results.influence import Influence
from fastreg.results.linear import LinearFit, LineFit
from fastreg.results.outcomes import Anova, FTest, TTest
from fastreg.results.plots.coefficients import plot_coef, plot_path
from fastreg.results.plots.curve import plot_fit
from fastreg.results.plots.residuals import plot_residuals
from fastreg.results.prais import PraisWinstenFit
from fastreg.results.scan import ScanFit, ScanHits
from fastreg.results.selected import SelectedFit
from fastreg.results.shrunken import ComponentFit, PenalisedFit

__version__ = "0.1.0"

__all__ = [
    "Adequacy",
    "Anova",
    "BoxCoxFit",
    "Check",
    "ComponentFit",
    "FTest",
    "Fit",
    "Influence",
    "LineFit",
    "LinearFit",
    "PenalisedFit",
    "PraisWinstenFit",
    "ScanFit",
    "ScanHits",
    "SelectedFit",
    "Status",
    "TTest",
    "adequacy",
    "adjust_pvalues",
    "best_subset",
    "boxcox",
    "elastic_net",
    "get_num_threads",
    "influence",
    "lasso",
    "linregress",
    "ols",
    "pcr",
    "plot_coef",
    "plot_fit",
    "plot_path",
    "plot_residuals",
    "pls",
    "polyfit",
    "prais_winsten",
    "ridge",
    "scan",
    "set_num_threads",
    "stepwise",
]
