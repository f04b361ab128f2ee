"""Libraries that take one fit at a time."""

import numpy as np
import statsmodels.api as sm
from scipy import optimize, special
from scipy.interpolate import BSpline, make_smoothing_spline
from sklearn.cross_decomposition import PLSRegression
from sklearn.decomposition import PCA
from sklearn.linear_model import ElasticNet, Lasso, Ridge
from statsmodels.nonparametric.kernel_regression import KernelReg
from statsmodels.regression.rolling import RollingOLS
from statsmodels.stats import diagnostic, stattools

from ..data import decay
from ..jobs import ALPHA, BANDWIDTH, COMPONENTS, DEGREE, L1_RATIO, LAGS, PENALTY, START, WINDOW
from .registry import looped

STATSMODELS, SKLEARN, SCIPY = "statsmodels", "scikit-learn", "SciPy"
_KNOTS = 24  # the default of `spline_smooth`


def _statistics(fit):
    return (
        stattools.durbin_watson(fit.resid),
        diagnostic.het_breuschpagan(fit.resid, fit.model.exog)[0],
        diagnostic.acorr_breusch_godfrey(fit, 1)[0],
        stattools.jarque_bera(fit.resid)[0],
        diagnostic.linear_reset(fit, use_f=True).fvalue,
    )


def _after_ols(read, **options):
    return lambda design, y: read(sm.OLS(y, design).fit(**options))


for jobs, function in {
    "ols ols-shared linregress moments": _after_ols(lambda fit: fit.params),
    "ols-weights": lambda design, y, weights: sm.WLS(y, design, weights).fit().params,
    "ols-gaps": lambda design, y: sm.OLS(y, design, missing="drop").fit().params,
    "ols-HC3": _after_ols(lambda fit: fit.HC3_se),
    "ols-HAC": _after_ols(lambda fit: fit.bse, cov_type="HAC", cov_kwds={"maxlags": LAGS}),
    "ols-cluster": lambda design, y, cluster: (
        sm.OLS(y, design).fit(cov_type="cluster", cov_kwds={"groups": cluster}).bse
    ),
    "ols-window": lambda design, y: RollingOLS(y, design, WINDOW).fit(params_only=True).params,
    "polyfit": lambda x, y: sm.OLS(y, np.vander(x, DEGREE + 1, increasing=True)).fit().params,
    "influence": _after_ols(lambda fit: fit.get_influence().cooks_distance[0]),
    "adequacy": _after_ols(_statistics),
    "robust": lambda design, y: sm.RLM(y, design).fit().params,
    "logistic": lambda design, y: sm.Logit(y, design).fit(disp=False).params,
    "glm": lambda design, y: sm.Poisson(y, design).fit(disp=False).params,
    "lowess": lambda x, y: sm.nonparametric.lowess(y, x, return_sorted=False),
    "kernel_smooth": lambda x, y: KernelReg(y, x, "c", bw=[BANDWIDTH]).fit()[0],
    "ols.pvalue": _after_ols(lambda fit: fit.pvalues),
    "ols.conf_int": _after_ols(lambda fit: fit.conf_int()),
    "ols.cov": _after_ols(lambda fit: fit.cov_params()),
    "ols.t_test": _after_ols(lambda fit: fit.t_test(np.eye(len(fit.params))[1]).pvalue),
    "ols.f_test": _after_ols(lambda fit: fit.f_test(np.eye(len(fit.params))[1:3]).pvalue),
    "ols.anova": _after_ols(lambda fit: fit.wald_test_terms(scalar=True).pvalues[1:].astype(float)),
    "ols.predict": _after_ols(lambda fit: fit.predict(fit.model.exog)),
    "ols.residuals": _after_ols(lambda fit: fit.resid),
    "ols.predict_interval": _after_ols(lambda fit: fit.get_prediction().conf_int()),
    "ols.summary": _after_ols(lambda fit: (str(fit.summary()), fit.params)[1]),
    "ols.to_frame": _after_ols(
        lambda fit: fit.t_test(np.eye(len(fit.params))).summary_frame()["P>|t|"]
    ),
}.items():
    looped(jobs, STATSMODELS)(function)


@looped("prais_winsten", STATSMODELS, tolerance=0.2)
def glsar(design, y):
    """The nearest that it has, which drops the first row and estimates rho another way."""
    return sm.GLSAR(y, design).iterative_fit(50).params


def _penalised(estimator):
    return lambda X, y: np.append(estimator.fit(X, y).intercept_, estimator.coef_)


looped("ridge", SKLEARN)(_penalised(Ridge(ALPHA)))
looped("lasso", SKLEARN, tolerance=0.01)(_penalised(Lasso(ALPHA)))
looped("elastic_net", SKLEARN, tolerance=0.01)(_penalised(ElasticNet(ALPHA, l1_ratio=L1_RATIO)))


def _with_intercept(X, y, slopes):
    return np.append(y.mean() - X.mean(axis=0) @ slopes, slopes)


@looped("pls", SKLEARN)
def pls(X, y):
    return _with_intercept(X, y, PLSRegression(COMPONENTS).fit(X, y).coef_[0])


@looped("pcr", SKLEARN)
def pcr(X, y):
    scale, pca = X.std(axis=0), PCA(COMPONENTS)
    slopes = np.linalg.lstsq(pca.fit_transform(X / scale), y)[0] @ pca.components_
    return _with_intercept(X, y, slopes / scale)


@looped("boxcox", SCIPY)
def boxcox(design, y):
    basis, relative = np.linalg.qr(design).Q, y / np.exp(np.log(y, dtype=float).mean())

    def rss(power):
        z = special.boxcox(relative, power)
        return z @ z - np.sum((z @ basis) ** 2)

    return optimize.minimize_scalar(rss, bounds=(-5, 5)).x


@looped("curve_fit", SCIPY)
def curve_fit(x, y):
    return optimize.curve_fit(decay, x, y, START)[0]


@looped("spline_smooth", "SciPy's smoothing spline", tolerance=0.01)
def smoothing_spline(x, y):
    """It has a knot at every x, and refuses ties."""
    distinct, place, counts = np.unique(x, return_inverse=True, return_counts=True)
    return make_smoothing_spline(distinct, np.bincount(place, y) / counts, counts, PENALTY)(x)


@looped("spline_smooth", "SciPy's B-splines", tolerance=0.01)
def penalised_spline(x, y):
    knots = np.quantile(x.astype(float), np.linspace(0, 1, _KNOTS))
    basis = BSpline(np.pad(knots, 3, "edge"), np.eye(_KNOTS + 2), 3)
    half = np.diff(knots)[:, None] / 2
    nodes = knots[:-1, None] + half * (1 + np.array([-1, 1]) / np.sqrt(3))  # Gauss's, exact here
    bends = (basis(nodes, 2) * np.sqrt(half)[..., None]).reshape(-1, _KNOTS + 2)
    design = basis(x)
    return design @ np.linalg.solve(design.T @ design + PENALTY * bends.T @ bends, design.T @ y)
