"""What is timed: a call of a model, and the reading of one answer from its result."""

import inspect
import zlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

import fastreg as fr

from . import data

LAGS, WINDOW, DEGREE, COMPONENTS = 3, 60, 2, 2
ALPHA, L1_RATIO, BANDWIDTH, PENALTY = 0.05, 0.5, 0.4, 0.5
START = (1.0, 1.0, 0.0)
CHECKS = ("breusch_pagan", "breusch_godfrey", "jarque_bera", "reset")

_DISTINCT_ROWS = 300_000  # larger batches repeat these
_NOT_MODELS = ("adjust_pvalues", "get_num_threads", "set_num_threads", "plot_")


@dataclass(frozen=True)
class Job:
    """Its name is the model's, then any variant after "-", or any result method after ".".

    Attributes:
        read: An attribute of the result, or a function of the result and of the call's data.
        needs: "host" if `read` cannot be traced, and "all" if it also needs every fit at hand.
        fits_each: How many fits one entry of the data's first axis makes.
        bulk: How many times more memory the result takes than is usual for so much input.
    """

    name: str
    draw: Callable = data.linear
    options: dict = field(default_factory=dict)
    read: str | Callable = "coef"
    needs: str = ""
    rows: int | None = None
    fits_each: int = 1
    bulk: int = 1

    @property
    def model(self):
        return self.name.replace(".", "-").partition("-")[0]

    @property
    def method(self):
        return self.name.partition(".")[2]

    def shape(self, seed):
        """Rows and predictors. They depend on the name, so no filter changes them."""
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        rows, predictors = round(30 * 5 ** rng.random()), int(rng.integers(2, 9))
        return self.rows or rows, predictors

    def data(self, seed, dtype, stretch=1):
        rows, predictors = self.shape(seed)
        rows *= stretch
        drawn = self.draw(np.random.default_rng(seed), _DISTINCT_ROWS // rows, rows, predictors)
        return drawn.astype(dtype)

    def fit(self, X, y, **keywords):
        curve = [data.decay] if self.model == "curve_fit" else []
        return getattr(fr, self.model)(*curve, X, y, **self.options, **keywords)

    def answer(self, fit, *given):
        return getattr(fit, self.read) if isinstance(self.read, str) else self.read(fit, *given)


def _statistics(fit, *_):
    return fit.durbin_watson, *(getattr(fit, check).statistic for check in CHECKS)


def _summaries(fit, *_):
    for one in fit if fit.shape else [fit]:
        one.summary()
    return fit.coef


def _method(name, read=None, **settings):
    return Job(f"ols.{name}", read=read or name, **{"needs": "host", **settings})


JOBS = {
    job.name: job
    for job in [
        Job("ols"),
        Job("ols-weights", data.weighted),
        Job("ols-gaps", data.gappy),
        Job("ols-shared", data.shared_design),
        Job("ols-HC3", options={"cov_type": "HC3"}, read="stderr"),
        Job("ols-HAC", options={"cov_type": "HAC", "lags": LAGS}, read="stderr"),
        Job("ols-cluster", data.clustered, {"cov_type": "cluster"}, "stderr"),
        Job(
            "ols-window",
            options={"window": WINDOW},
            rows=data.SERIES_ROWS,
            fits_each=data.SERIES_ROWS,
            bulk=8,
        ),
        Job("linregress", data.wave),
        Job("polyfit", data.trend, {"degree": DEGREE}),
        Job("moments", read=lambda total, *_: total.ols().coef),
        Job("scan", data.candidates, read="stderr", fits_each=data.RESPONSES, bulk=2),
        Job("influence", read="cooks_distance", bulk=3),
        Job("adequacy", read=_statistics),
        Job("best_subset"),
        Job("stepwise"),
        Job("ridge", options={"alpha": ALPHA}),
        Job("lasso", options={"alpha": ALPHA}),
        Job("elastic_net", options={"alpha": ALPHA, "l1_ratio": L1_RATIO}),
        Job("pcr", options={"components": COMPONENTS}),
        Job("pls", options={"components": COMPONENTS}),
        Job("prais_winsten", data.autocorrelated),
        Job("boxcox", data.skewed, read="power"),
        Job("robust", data.heavy_tailed),
        Job("logistic", data.binary),
        Job("glm", data.counts, {"family": "poisson"}),
        Job("curve_fit", data.decays, {"start": START}),
        Job("lowess", data.wave, read="fitted", bulk=3),
        Job("kernel_smooth", data.wave, {"bandwidth": BANDWIDTH}, "fitted", bulk=3),
        Job("spline_smooth", data.wave, {"penalty": PENALTY}, "fitted", bulk=3),
        _method("pvalue"),
        _method("conf_int", lambda fit, *_: fit.conf_int()),
        _method("cov", needs=""),
        _method("t_test", lambda fit, *_: fit.t_test("x1").pvalue),
        _method("f_test", lambda fit, *_: fit.f_test(["x1", "x2"]).pvalue),
        _method("anova", lambda fit, *_: fit.anova().pvalue[..., :-1]),
        _method("predict", lambda fit, X, *_: fit.predict(X), needs=""),
        _method("residuals", lambda fit, *given: fit.residuals(*given), needs=""),
        _method("predict_interval", lambda fit, X, *_: fit.predict_interval(X), bulk=2),
        _method("summary", _summaries, needs="all"),
        _method("to_frame", lambda fit, *_: fit.to_frame()["pvalue"], needs="all"),
        _method("to_dataset", lambda fit, *_: fit.to_dataset(["coef", "pvalue"]).pvalue.data),
    ]
}


def check_every_model_has_a_job():
    public = {name for name in fr.__all__ if inspect.isfunction(getattr(fr, name))}
    models = {name for name in public if not name.startswith(_NOT_MODELS)}
    if missing := sorted(models - {job.model for job in JOBS.values()}):
        raise LookupError(f"{__name__}.JOBS has no entry for {', '.join(missing)}")
