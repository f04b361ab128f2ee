"""The pictures show the results' own numbers, and the user's text as it is."""

import io
import subprocess
import sys

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracles import assert_close, gaussian

import fastreg as fr

matplotlib.use("Agg")
AWKWARD = ["_hidden", r"$\nothing{$"]  # as a legend's entry, and as mathtext


@pytest.fixture(autouse=True)
def _draw_and_close():
    yield
    try:
        for number in plt.get_fignums():
            plt.figure(number).savefig(io.BytesIO(), format="raw", dpi=20)
    finally:
        plt.close("all")


@pytest.fixture
def frame():
    (X,), (y,) = gaussian(1, 60, 1)
    days = pd.date_range("2024-01-01", periods=60)[::-1]
    return pd.DataFrame({"g": AWKWARD * 30, "day": days, "x": X[:, 0], AWKWARD[1]: y, "y": y})


def legend_of(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_fit_draws_both_bands():
    (X,), (y,) = gaussian(1, 30, 1)
    ax = plt.subplots()[1]
    assert fr.plot_fit(fr.ols(X, y), X, y, level=0.9, ax=ax) is ax
    grid, curve = ax.lines[0].get_data()
    expected = sm.OLS(y, sm.add_constant(X)).fit().get_prediction(sm.add_constant(grid))
    assert_close(curve, expected.predicted_mean)
    for band, obs in zip(ax.collections[1:], (False, True), strict=True):
        heights = np.unique(band.get_paths()[0].vertices[:, 1])
        assert_close(heights, np.unique(expected.conf_int(obs, alpha=0.1)), atol=1e-9)
    assert legend_of(ax) == ["fit", "90% confidence", "90% prediction"]


@pytest.mark.parametrize(
    "library", [pd.DataFrame, lambda frame: pytest.importorskip("polars").from_pandas(frame)]
)
@pytest.mark.parametrize("right", ["day", "np.exp(x)"])
def test_fit_takes_its_own_group_from_a_frame(frame, library, right):
    fit = fr.ols(f"y ~ {right}", library(frame), by="g").group(AWKWARD[1])
    ax = fr.plot_fit(fit, library(frame))
    assert_close(ax.collections[0].get_offsets()[:, 1], frame.y[1::2])
    assert_close(np.ptp(ax.lines[0].get_ydata()), np.ptp(fit.predict(library(frame[1::2]))))
    assert ax.get_title() == AWKWARD[1]


def test_fit_without_intervals_has_no_bands():
    (X,), (y,) = gaussian(1, 30, 1)
    assert legend_of(fr.plot_fit(fr.ridge(X, y, 1.0), X, y)) == ["fit"]


@pytest.mark.parametrize("right", ["day", "np.exp(x)"])
def test_fit_of_a_smoother(frame, right):
    fit = fr.lowess(f"y ~ {right}", frame, by="g").group(AWKWARD[1])
    ax, order = fr.plot_fit(fit, frame), np.argsort(fit.x)
    assert_close(ax.lines[0].get_xydata(), np.c_[fit.x, fit.fitted][order])
    assert_close(ax.collections[0].get_offsets().data, np.c_[fit.x, frame.y[1::2]])
    assert legend_of(ax) == ["fit", "95% confidence"]
    assert_close(fr.plot_residuals(fit)[1, 1].collections[0].get_offsets()[:, 0], range(1, 60, 2))


def test_iterative_models(frame):
    frame["label"] = np.where(np.sin(20 * frame.y) > 0, "yes", "no")
    for fits, kind in [
        (fr.logistic("label ~ x", frame, by="g"), {"kind": "deviance"}),
        (fr.robust("y ~ x", frame, by="g"), {}),
        (fr.curve_fit(lambda x, a, b: a + b * x, "y ~ x", frame, [0, 1], by="g"), {}),
    ]:
        fit, own = fits.group(AWKWARD[1]), frame[1::2]
        curve = fr.plot_fit(fit, frame).lines[0].get_ydata()
        assert_close(np.ptp(curve), np.ptp(fit.predict(own)))
        shown = fr.plot_residuals(fit, frame)[0, 0].collections[0].get_offsets().data
        assert_close(shown, np.c_[fit.predict(own), fit.residuals(own, **kind)])
        assert_close(
            fr.plot_coef(fits, fits.names[1]).lines[0].get_xdata(), np.sort(fits.coef[:, 1])
        )
    labels = frame.label.to_numpy()
    ax = fr.plot_fit(fr.logistic(frame.x.to_numpy(), labels), frame.x.to_numpy(), labels)
    assert_close(ax.collections[0].get_offsets()[:, 1], labels == "yes")


def test_residual_panels(frame):
    frame.loc[3, "y"], frame.loc[41, "y"] = np.nan, 30
    rows = fr.influence("y ~ x", frame, by="g").group(AWKWARD[1])
    axes = fr.plot_residuals(rows)
    assert axes.shape == (2, 2)
    assert [ax.texts[0].get_text() for ax in axes.flat] == ["41"] * 4
    shown = [np.ma.filled(ax.collections[0].get_offsets(), np.nan).T for ax in axes.flat]
    assert_close(shown[0], [rows.fitted, rows.resid])
    assert_close(shown[3], [rows.leverage, rows.standardized])
    assert_close(np.sort(shown[1][0])[:29], sm.ProbPlot(np.zeros(29), a=0.5).theoretical_quantiles)


def test_residual_panels_of_an_exact_fit():
    given = plt.subplots(1, 4)[1]
    assert list(fr.plot_residuals(fr.influence([0, 1, 2], [1, 3, 5]), ax=given)) == list(given)


def test_coefficient_across_groups(frame):
    fit = fr.ols("y ~ x", frame, by="g")
    ax, order = fr.plot_coef(fit), np.argsort(fit.coef[:, 1])
    assert [label.get_text() for label in ax.get_yticklabels()] == list(fit.keys[order])
    assert_close(np.array(ax.collections[0].get_segments())[..., 0], fit.conf_int()[order, 1])


def test_coefficient_across_many_fits():
    X, y = gaussian(9000, 6, 1)
    y[0] = np.nan
    fit = fr.ols(X, y)
    assert_close(fr.plot_coef(fit, "Intercept").lines[0].get_ydata(), np.sort(fit.coef[1:, 0]))


def test_coefficient_over_time(frame):
    fit = fr.ols("y ~ x", frame, by="g", time="day", window=10)
    ax = fr.plot_coef(fit)
    assert legend_of(ax) == sorted(AWKWARD)
    assert_close(ax.lines[1].get_ydata(), fit.coef[::2, 1][::-1])
    assert ax.get_xlabel() == "day"


def test_path():
    (X,), (y,) = gaussian(1, 40, 2)
    X, alpha = pd.DataFrame(X, columns=AWKWARD), np.array([10, 0, 1, 100])
    fit = fr.ridge(X, y, alpha)
    ax = fr.plot_path(fit)
    assert legend_of(ax) == AWKWARD
    assert_close(ax.lines[-1].get_xydata(), np.c_[alpha, fit.coef[:, 2]][np.argsort(alpha)])
    with pytest.raises(ValueError, match="several penalties"):
        fr.plot_path(fr.ridge(X.to_numpy(), [y, -y], 1.0))


def test_bad_calls(frame):
    X, y = gaussian(3, 10, 2)
    fit = fr.ols(X, y)
    for call, message in [
        (lambda: fr.plot_fit(fit, X, y), r"select with fit\[i\]"),
        (lambda: fr.plot_fit(fit[0], X[0], y[0]), "one variable, not 2"),
        (lambda: fr.plot_fit(fr.ols("y ~ g", frame), frame), "'g' is a factor"),
        (lambda: fr.plot_residuals(fit[0]), "needs the X"),
        (lambda: fr.plot_residuals(X), "influence, or a model"),
        (lambda: fr.plot_residuals(fit[0], X[0], y[0], offset=1), "no use for offset"),
        (lambda: fr.plot_coef(fr.lowess(X[..., 0], y)), "a smoother has none"),
        (lambda: fr.plot_residuals(fr.influence(X, y)[0], ax=[None]), "four axes"),
        (lambda: fr.plot_coef(fit), "term must be one of 'Intercept', 'x1', 'x2'"),
        (lambda: fr.plot_coef(fit[0], "x1"), "along one axis"),
        (lambda: fr.plot_path(fit), "ridge, lasso"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            call()
    assert not plt.get_fignums()


def test_matplotlib_is_an_extra():
    code = (
        "import sys; sys.modules['matplotlib'] = None; import fastreg as fr;"
        "fr.plot_coef(fr.ols([0, 1, 2], [[1, 3, 2]] * 2, engine='portable'))"
    )
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "plot_coef needs matplotlib.pyplot, which comes with the 'plot' extra" in error
