"""On well-conditioned data, every statistic agrees with statsmodels."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from oracles import assert_close, gaussian

import fastreg as fr

ROWS = 30
WEIGHTS = np.random.default_rng(1).uniform(0.2, 3, (8, ROWS))
CLUSTERS = np.random.default_rng(2).integers(0, 9, ROWS)
STATISTICS = {
    "coef": "params", "stderr": "bse", "tvalue": "tvalues", "pvalue": "pvalues", "rss": "ssr",
    "r2": "rsquared", "adj_r2": "rsquared_adj", "fvalue": "fvalue", "f_pvalue": "f_pvalue",
    "loglik": "llf", "aic": "aic", "bic": "bic", "nobs": "nobs", "df_resid": "df_resid",
    "df_model": "df_model",
}  # fmt: skip
COVARIANCES = {
    "classical": ({}, {}),
    **{f"HC{i}": ({}, {}) for i in range(4)},
    "HAC": ({"lags": 3}, {"maxlags": 3}),
    "cluster": ({"cluster": CLUSTERS}, {"groups": CLUSTERS}),
}


def reference(X, y, weights, cov_type, intercept=True):
    model = sm.WLS(y, sm.add_constant(X) if intercept else X, 1.0 if weights is None else weights)
    if cov_type == "classical":
        return model.fit()
    return model.fit(cov_type=cov_type, cov_kwds=COVARIANCES[cov_type][1], use_t=True)


def compare(fit, i, expected, new_X, new_design):
    for ours, theirs in STATISTICS.items():
        assert_close(getattr(fit, ours)[i], getattr(expected, theirs), err_msg=ours, rtol=1e-9)
    assert_close(fit.cov[i], expected.cov_params())
    assert_close(fit.sigma[i] ** 2, expected.scale)
    assert_close(fit.conf_int(0.9)[i], expected.conf_int(0.1))

    contrasts = np.random.default_rng(3).standard_normal((2, len(expected.params)))
    ours, theirs = fit.t_test(contrasts, [1, 2]), expected.t_test((contrasts, [1, 2]))
    assert_close([ours.estimate[i], ours.stderr[i]], [theirs.effect, theirs.sd])
    assert_close([ours.statistic[i], ours.pvalue[i]], [theirs.tvalue, theirs.pvalue])
    ours, theirs = fit.f_test(contrasts, [1, 2]), expected.f_test((contrasts, [1, 2]))
    assert_close([ours.statistic[i], ours.pvalue[i]], [theirs.fvalue, theirs.pvalue])

    prediction = expected.get_prediction(new_design, weights=1.0)
    assert_close(fit.predict(new_X)[i], prediction.predicted_mean)
    if expected.cov_type != "cluster":  # where statsmodels forgets its own degrees of freedom
        assert_close(fit.predict_interval(new_X)[i], prediction.conf_int())
        assert_close(
            fit.predict_interval(new_X, kind="observation")[i], prediction.conf_int(obs=True)
        )


@pytest.mark.parametrize("cov_type", ["classical", "HC3", "HAC", "cluster"])
def test_every_backend(backend, cov_type):
    X, y = gaussian(8, ROWS, 2)
    fit = backend.ols(X, y, weights=WEIGHTS, cov_type=cov_type, **COVARIANCES[cov_type][0])
    expected = reference(X[5], y[5], WEIGHTS[5], cov_type)
    compare(fit, 5, expected, X[0, :3], sm.add_constant(X[0, :3]))


@pytest.mark.parametrize("cov_type", COVARIANCES)
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("layout", ["stacked", "shared", "no intercept", "own constant"])
def test_every_option(cov_type, weighted, layout):
    X, y = gaussian(8, ROWS, 3)
    intercept = layout in ("stacked", "shared")
    if layout == "own constant":
        X[..., 1] = 2.5
    weights = WEIGHTS[0] if weighted else None
    options = {"weights": weights, "intercept": intercept, "cov_type": cov_type}
    fit = fr.ols(X[6] if layout == "shared" else X, y, **options, **COVARIANCES[cov_type][0])
    new = X[0, :3]
    expected = reference(X[6], y[6], weights, cov_type, intercept)
    compare(fit, 6, expected, new, sm.add_constant(new) if intercept else new)


@pytest.mark.parametrize("cov_type", COVARIANCES)
def test_the_wide_pass_gives_the_same_covariances(engine, cov_type):
    """Adding a huge multiple of one column to another, and to y, forces it and changes little."""
    X, y = (np.round(array[0] * 64) for array in gaussian(1, ROWS, 2))
    shear = np.array([[1, 2.0**20], [0, 1]])
    options = {"weights": WEIGHTS[0], "cov_type": cov_type, "engine": engine}
    fit = fr.ols(X @ shear, y + 2.0**30 * X[:, 0], **options, **COVARIANCES[cov_type][0])
    expected = reference(X, y, WEIGHTS[0], cov_type)
    assert_close(fit.coef[::2], expected.params[::2])
    assert_close(fit.stderr[::2], expected.bse[::2])


@pytest.mark.parametrize("cov_type", ["classical", "HC1", "HC2", "HC3", "cluster"])
def test_frequency_weights_repeat_rows(engine, cov_type):
    X, y = (array[0] for array in gaussian(1, ROWS, 2))
    counts = np.random.default_rng(4).integers(0, 4, ROWS)
    rows = np.repeat(np.arange(ROWS), counts)

    def fit(rows, **options):
        cluster = CLUSTERS[rows] if cov_type == "cluster" else None
        return fr.ols(
            X[rows], y[rows], cov_type=cov_type, cluster=cluster, engine=engine, **options
        )

    weighted, repeated = fit(slice(None), weights=counts, weight_type="frequency"), fit(rows)
    for name in STATISTICS:
        assert_close(getattr(weighted, name), getattr(repeated, name), err_msg=name)


def test_hac_keeps_the_place_of_omitted_rows(engine):
    X, y = (array[0] for array in gaussian(1, ROWS, 2))
    y[[3, 4, 17]] = np.nan
    fit = fr.ols(X, y, cov_type="HAC", lags=2, engine=engine)
    design, used = sm.add_constant(X), ~np.isnan(y)
    scores = design * np.nan_to_num(y - design @ fit.coef)[:, None]
    kernel = np.maximum(0, 1 - np.abs(np.subtract.outer(range(ROWS), range(ROWS))) / 3)
    bread = np.linalg.inv(design[used].T @ design[used])
    assert_close(fit.cov, bread @ scores.T @ kernel @ scores @ bread)


def test_cluster_labels_of_any_type_and_with_gaps():
    X, y = (array[0] for array in gaussian(1, ROWS, 2))
    kept = CLUSTERS != 4
    expected = fr.ols(X[kept], y[kept], cov_type="cluster", cluster=CLUSTERS[kept])
    words = [None if label == 4 else f"firm {label}" for label in CLUSTERS]
    for labels in (
        words,
        [np.nan if word is None else word for word in words],
        pd.Series(words, dtype="string"),
        np.where(kept, CLUSTERS, np.nan),
        np.ma.array(CLUSTERS + 2**60, mask=~kept),
    ):
        assert_close(fr.ols(X, y, cov_type="cluster", cluster=labels).pvalue, expected.pvalue)
    few = fr.ols(X, y, cov_type="cluster", cluster=CLUSTERS % 2)
    assert np.isfinite(few.stderr).all()
    assert np.isnan(few.fvalue)
    assert np.isnan(fr.ols(X, y, cov_type="cluster", cluster=np.zeros(ROWS)).stderr).all()


@pytest.mark.parametrize("cov_type", ["HC2", "HC3"])
def test_a_row_of_leverage_one_has_no_variance_estimate(engine, cov_type):
    X, y = (array[0] for array in gaussian(1, ROWS, 2))
    X[:, 1] = np.arange(ROWS) == 7
    fit = fr.ols(X, y, cov_type=cov_type, engine=engine)
    assert np.isfinite(fit.coef).all()
    assert np.isnan(fit.stderr).all()


@pytest.mark.parametrize("kind", [1, 2, 3])
def test_anova(kind):
    X, y = gaussian(2, ROWS, 3)
    frame = pd.DataFrame(X[1], columns=["x1", "x2", "x3"]).assign(y=y[1])
    expected = sm.stats.anova_lm(sm.OLS.from_formula("y ~ x1 + x2 + x3", frame).fit(), typ=kind)
    table = fr.ols(X, y).anova(kind)
    assert table.terms == list(expected.index)
    ours = [table.df[1], table.sum_sq[1], table.statistic[1], table.pvalue[1]]
    assert_close(ours, expected[["df", "sum_sq", "F", "PR(>F)"]].T)


def test_polyfit_and_linregress_agree_with_ols():
    x, y = gaussian(3, ROWS, 1)
    for degree in (0, 1, 2):
        powers = x ** np.arange(1, degree + 1)
        fit, expected = (
            fr.polyfit(x[..., 0], y, degree, cov_type="HC1"),
            fr.ols(powers, y, cov_type="HC1"),
        )
        for name in (*STATISTICS, "cov"):
            assert_close(getattr(fit, name), getattr(expected, name), err_msg=name)
        assert_close(fit.predict_interval(x[..., 0]), expected.predict_interval(powers))
    line = fr.linregress(x[..., 0], y)
    assert_close(line.rvalue[0], np.corrcoef(x[0, :, 0], y[0])[0, 1])
    assert_close([line.slope[0], line.intercept[0]], np.polyfit(x[0, :, 0], y[0], 1))
