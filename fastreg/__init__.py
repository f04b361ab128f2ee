"""Millions of small regressions at once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from fastreg.api.curve import curve_fit
    from fastreg.api.diagnostics import adequacy, influence
    from fastreg.api.glm import glm, logistic
    from fastreg.api.linear import linregress, ols, polyfit
    from fastreg.api.moments import Moments, moments
    from fastreg.api.penalised import elastic_net, lasso, pcr, pls, ridge
    from fastreg.api.robust import robust
    from fastreg.api.scan import scan
    from fastreg.api.selection import best_subset, stepwise
    from fastreg.api.smoothers import kernel_smooth, lowess, spline_smooth
    from fastreg.api.transforms import boxcox, prais_winsten
    from fastreg.core.status import Status
    from fastreg.engines.threads import get_num_threads, set_num_threads
    from fastreg.results.adequacy import Adequacy, Check
    from fastreg.results.base.fit import Fit
    from fastreg.results.boxcox import BoxCoxFit
    from fastreg.results.curve import CurveFit
    from fastreg.results.glm import GLMFit
    from fastreg.results.inference.adjust import adjust_pvalues
    from fastreg.results.inference.outcomes import Anova, FTest, TTest
    from fastreg.results.influence import Influence
    from fastreg.results.linear import LinearFit, LineFit
    from fastreg.results.plots.coefficients import plot_coef, plot_path
    from fastreg.results.plots.curve import plot_fit
    from fastreg.results.plots.residuals import plot_residuals
    from fastreg.results.prais import PraisWinstenFit
    from fastreg.results.robust import RobustFit
    from fastreg.results.scan import ScanFit, ScanHits
    from fastreg.results.selected import SelectedFit
    from fastreg.results.shrunken import ComponentFit, PenalisedFit
    from fastreg.results.smooth import SmoothFit

__version__ = "0.1.0"

__all__ = [
    "Adequacy",
    "Anova",
    "BoxCoxFit",
    "Check",
    "ComponentFit",
    "CurveFit",
    "FTest",
    "Fit",
    "GLMFit",
    "Influence",
    "LineFit",
    "LinearFit",
    "Moments",
    "PenalisedFit",
    "PraisWinstenFit",
    "RobustFit",
    "ScanFit",
    "ScanHits",
    "SelectedFit",
    "SmoothFit",
    "Status",
    "TTest",
    "adequacy",
    "adjust_pvalues",
    "best_subset",
    "boxcox",
    "curve_fit",
    "elastic_net",
    "get_num_threads",
    "glm",
    "influence",
    "kernel_smooth",
    "lasso",
    "linregress",
    "logistic",
    "lowess",
    "moments",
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
    "robust",
    "scan",
    "set_num_threads",
    "spline_smooth",
    "stepwise",
]

# Each is imported when first used, so a program pays only for the models that it calls.
_MODULES = {
    "api.curve": "curve_fit",
    "api.diagnostics": "adequacy influence",
    "api.glm": "glm logistic",
    "api.linear": "linregress ols polyfit",
    "api.penalised": "elastic_net lasso pcr pls ridge",
    "api.robust": "robust",
    "api.scan": "scan",
    "api.selection": "best_subset stepwise",
    "api.moments": "Moments moments",
    "api.smoothers": "kernel_smooth lowess spline_smooth",
    "api.transforms": "boxcox prais_winsten",
    "core.status": "Status",
    "engines.threads": "get_num_threads set_num_threads",
    "results.adequacy": "Adequacy Check",
    "results.inference.adjust": "adjust_pvalues",
    "results.boxcox": "BoxCoxFit",
    "results.curve": "CurveFit",
    "results.base.fit": "Fit",
    "results.glm": "GLMFit",
    "results.influence": "Influence",
    "results.linear": "LinearFit LineFit",
    "results.inference.outcomes": "Anova FTest TTest",
    "results.plots.coefficients": "plot_coef plot_path",
    "results.plots.curve": "plot_fit",
    "results.plots.residuals": "plot_residuals",
    "results.prais": "PraisWinstenFit",
    "results.robust": "RobustFit",
    "results.scan": "ScanFit ScanHits",
    "results.selected": "SelectedFit",
    "results.shrunken": "ComponentFit PenalisedFit",
    "results.smooth": "SmoothFit",
}


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names.split():
            globals()[name] = value = getattr(import_module(f"fastreg.{module}"), name)
            return value
    raise AttributeError(f"module 'fastreg' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
