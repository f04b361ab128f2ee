"""P-values, tests and corrections."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracles import BASE_X, BASE_Y, assert_close, gaussian
from scipy import stats
from statsmodels.stats.multitest import multipletests

import fastreg as fr
from fastreg.core.distributions import t_tail
from fastreg.results.inference.tails import f_tail, quantile, two_sided


@mpmath.workdps(60)
def exact_log_tail(t, df):
    """By quadrature of the density, scaled to begin at one."""
    t, df = mpmath.mpf(t), mpmath.mpf(df)
    if df <= 1000:
        return float(
            mpmath.log(mpmath.betainc(df / 2, 0.5, 0, df / (df + t * t), regularized=True))
        )

    def log_density(x):
        return -(df + 1) / 2 * mpmath.log1p(x * x / df)

    unit = (df + t * t) / (df * (1 + t))
    area = mpmath.quad(
        lambda u: mpmath.exp(log_density(t + u * unit) - log_density(t)), [0, 5, 30, 200]
    )
    return float(
        mpmath.log(2 * area * unit / mpmath.sqrt(df) / mpmath.beta(df / 2, 0.5)) + log_density(t)
    )


@pytest.mark.parametrize("df", [0.3, 1, 2, 3.5, 10, 27, 28, 100, 1000, 1e5, 1e9])
def test_t_tail_to_ten_digits(df):
    switch = min(3, np.sqrt(df / 3))
    t = np.array(
        [
            1e-9,
            0.1,
            1,
            switch * 0.9999,
            switch * 1.0001,
            2.5,
            3.5,
            7,
            20,
            37,
            1e3,
            1e10,
            1e150,
            1e299,
        ]
    )
    expected = np.array([exact_log_tail(value, df) for value in t])
    given = (-t, np.ones(1), np.array([df]))
    normal = expected > np.log(1e-300)
    assert_close(two_sided(*given)[normal], np.exp(expected[normal]), rtol=1e-11, atol=0)
    assert_close(two_sided(*given, log=True), expected, rtol=1e-11, atol=1e-40)
    with np.errstate(all="ignore"):
        assert_close(t_tail(np, t, np.float64(df), log=True), expected, rtol=1e-11, atol=1e-40)


def test_t_tail_at_its_ends():
    t, df = np.array([0, np.inf, np.nan, 1]), np.array([5, 5, 5, np.nan])
    np.testing.assert_array_equal(two_sided(t, np.ones(1), df), [1, 0, np.nan, np.nan])
    np.testing.assert_array_equal(
        two_sided(t, np.ones(1), df, log=True), [0, -np.inf, np.nan, np.nan]
    )


@pytest.mark.parametrize("alternative", ["two-sided", "less", "greater"])
@pytest.mark.parametrize("value", [0.5, 4])
def test_t_test_against_a_value(alternative, value):
    test = fr.ols(None, BASE_Y).t_test("Intercept", value, alternative)
    expected = stats.ttest_1samp(BASE_Y, value, alternative=alternative)
    assert_close([test.statistic, test.pvalue, test.df], [expected.statistic, expected.pvalue, 3])


def test_contrasts_by_name_and_values_per_fit():
    fit = fr.ols(*gaussian(5, 20, 2))
    assert_close(fit.t_test("x2").pvalue, fit.pvalue[:, 2])
    assert_close(fit.t_test(["x2", "Intercept"]).stderr, fit.stderr[:, [2, 0]])
    assert_close(fit.t_test([0, 1, 0], fit.coef[:, 1]).statistic, 0)
    assert_close(fit.f_test(["x1", "x2"]).statistic, fit.fvalue)
    assert_close(fit.log_pvalue, np.log(fit.pvalue))


def test_inference_far_from_the_origin():
    near, far = fr.ols(BASE_X, BASE_Y), fr.ols(BASE_X + 1e12, BASE_Y)
    assert_close(far.predict_interval(BASE_X + 1e12), near.predict_interval(BASE_X))
    assert_close(far.t_test([1, 1e12]).pvalue, near.pvalue[0])
    assert_close(far.f_test("x1", 1).statistic, near.f_test("x1", 1).statistic)
    assert_close(far.anova(1).sum_sq, [6.05, 2.7])


def test_tests_on_an_aliased_column():
    fit = fr.ols(np.column_stack([BASE_X, 2 * BASE_X]), BASE_Y)
    assert np.isnan([fit.t_test("x2").pvalue, fit.f_test(["x1", "x2"]).pvalue]).all()
    assert_close(fit.t_test("x1").stderr ** 2, 0.27)
    assert_close(fit.anova(1).df, [1, 0, 2])
    assert "x2" in fit.summary().splitlines()[-2]


@pytest.mark.parametrize(
    ("ours", "theirs"), [("bh", "fdr_bh"), ("holm", "holm"), ("bonferroni",) * 2]
)
def test_adjust_pvalues(ours, theirs):
    p = np.random.default_rng(0).random((40, 2)) ** 4
    p[::7, 1] = np.nan
    adjusted = fr.adjust_pvalues(p, ours, axis=0)
    for column, result in zip(p.T, adjusted.T, strict=True):
        known = ~np.isnan(column)
        assert_close(result[known], multipletests(column[known], method=theirs)[1])
        assert np.isnan(result[~known]).all()
    padded = multipletests([*p[:, 0], *[1] * 60], method=theirs)[1]
    assert_close(fr.adjust_pvalues(p[:, 0], ours, n_tests=100), padded[:40])


@pytest.mark.parametrize("df", [1, 2, 5, 8, 33])
def test_f_tail_agrees_with_scipy(df):
    statistic = np.r_[0, np.logspace(-6, 3, 40), np.inf][:, None]
    df_resid = np.array([1, 2.5, 7, 60, 1e4])
    expected = stats.f.sf(statistic, df, df_resid)
    assert_allclose(f_tail(statistic, np.array(df * 1.0), df_resid), expected, 1e-10, 1e-280)


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
def test_many_fits_test_as_each_does_alone(cov_type):
    rng = np.random.default_rng(0)
    X, y = rng.normal(100, size=(150, 12, 3)), rng.normal(size=(150, 12))
    X[1, :, 1], y[2] = X[1, :, 0], np.nan
    fit = fr.ols(X, y, cov_type=cov_type)

    def everything(fit):
        t, table = fit.t_test([[1, 99, 0, 0], [0, 1, -1, 0]], 0.5), fit.anova(1)
        joint = fit.f_test(["x1", "x3"], [0.1, 0]).pvalue
        return t.estimate, t.pvalue, joint, table.df, table.sum_sq, table.pvalue, fit.cov

    for together, few in zip(everything(fit), everything(fit[:4]), strict=True):
        assert_allclose(together[:4], few, 1e-9)


@pytest.mark.parametrize("level", [0.01, 0.5, 0.95, 0.999999, 1 - 1e-15])
@pytest.mark.parametrize("df", [np.arange(-1, 60), np.arange(3000), [0.2, 1.5, 1e9, np.nan], 7])
def test_quantiles_match_scipy(level, df):
    assert_allclose(quantile(np.array(df, float), level), stats.t.isf((1 - level) / 2, df), 1e-11)
