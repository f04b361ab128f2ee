"""Nonlinear least squares: its answers, and how it ends."""

import json

import numpy as np
import pytest
from curves import HINGE_START, START, by_scipy, decay, decays, hinge, hinges, opaque_decay
from numpy.testing import assert_allclose, assert_array_equal

import fastreg as fr
from fastreg import Status


def test_matches_scipy(backend):
    x, y = decays(5, 16)
    weights = np.random.default_rng(1).uniform(0.5, 2, y.shape)
    y[1, 3], x[2, 0], weights[3, 5], y[4, 2] = np.nan, np.nan, 0, np.inf
    fit = backend.curve_fit(decay, x, y, START, weights=weights)
    assert fit.status.tolist() == [Status.OK] * 4 + [Status.NONFINITE]
    assert fit.nobs[:4].tolist() == [16, 15, 15, 15]
    assert np.isnan(fit.coef[4]).all()
    for i in range(4):
        used = (weights[i] > 0) & np.isfinite(x[i] + y[i])
        coef, cov = by_scipy(x[i, used], y[i, used], sigma=weights[i, used] ** -0.5)
        assert_allclose(fit.coef[i], coef, rtol=1e-7)
        assert_allclose(fit.cov[i], cov, rtol=1e-6)
        assert_allclose(fit.stderr[i], np.sqrt(np.diag(cov)), rtol=1e-6)
    assert_allclose(fit.residuals(x, y), y - decay(x, *fit.coef.T[..., None]), atol=1e-14)


def test_nist(reference_data):
    solved, paths = 0, sorted((reference_data / "nist/nonlinear").glob("*.json"))
    for path in paths:
        case = json.loads(path.read_text())
        x, y, certified = np.array(case["x"], float), np.array(case["y"]), case["certified"]
        names = ", ".join(f"b{j + 1}" for j in range(len(certified["coef"])))
        formula = case["model"].replace("x1", "x[0]").replace("x2", "x[1]")
        model = eval(f"lambda x, {names}: {formula}", dict(vars(np)))
        y = np.log(y) if case.get("y_transform") == "log" else y
        for fit in fr.curve_fit(model, x.T.squeeze(), y, case["starts"]):
            solved += bool(fit.ok)
            if fit.ok:
                assert_allclose(fit.coef, certified["coef"], rtol=1e-7, err_msg=path.stem)
            if fit.ok and path.stem != "Lanczos1":  # whose residuals are rounding errors
                assert_allclose(fit.stderr, certified["stderr"], rtol=1e-6, err_msg=path.stem)
                assert_allclose(fit.rss, certified["rss"], rtol=1e-9, err_msg=path.stem)
    assert solved >= 2 * len(paths) - 1 == 53


def test_a_linear_model_is_least_squares():
    x, y = (a[0] for a in decays(1, 20))
    weights = np.arange(20) % 3
    for kind in ("precision", "frequency"):
        options = {"weights": weights, "weight_type": kind}
        line = fr.curve_fit(lambda x, a, b: a + b * x, x, y, [0, 0], **options)
        ols = fr.linregress(x, y, **options)
        for name in ("coef", "cov", "pvalue", "rss", "r2", "loglik", "aic", "bic", "df_resid"):
            assert_allclose(getattr(line, name), getattr(ols, name), rtol=1e-9, err_msg=name)
    assert_allclose(line.conf_int(0.9), ols.conf_int(0.9))
    assert_allclose(line.t_test([1, 2], 1).pvalue, ols.t_test([1, 2], 1).pvalue)
    assert_allclose(line.f_test(["a", "b"]).statistic, ols.f_test(np.eye(2)).statistic)
    for options in ({}, {"kind": "observation", "weights": [1, 4]}):
        limits = (fit.predict_interval([0.5, 9], **options) for fit in (line, ols))
        assert_allclose(*limits)


def test_a_distant_origin_costs_no_digits(engine):
    x = np.arange(4) + np.array([[1.7e9], [0]])
    fit = fr.curve_fit(lambda x, a, b: a + b * x, x, [1, 3, 2, 5], [0, 0], engine=engine)
    assert fit.ok.all()
    assert_allclose(fit.coef[:, 1], 1.1, rtol=1e-6)
    assert_allclose(fit.stderr[:, 1] ** 2, 0.27, rtol=1e-6)


@pytest.mark.parametrize("unit", [1e-30, 1e30])
def test_units_do_not_matter(unit):
    x, y = decays(20, 16)
    scale = np.array([unit, 1 / unit, unit])
    fit, plain = (
        fr.curve_fit(decay, x * unit, y * unit, START * scale),
        fr.curve_fit(decay, x, y, START),
    )
    assert_allclose(fit.coef, plain.coef * scale, rtol=1e-7)
    assert_allclose(fit.tvalue, plain.tvalue, rtol=1e-6)


@pytest.mark.parametrize(
    "hill",
    [
        lambda x, top, half, slope: top / (1 + (x / half) ** slope),
        lambda x, top, half, slope: top / (1 + np.exp(slope * (np.log(x) - np.log(half)))),
        lambda x, top, half, slope: top - top / (1 + (half / x) ** slope),
    ],
)
def test_a_hill_curve_at_dose_zero(hill):
    x, truth = np.array([0, 0.1, 0.3, 1, 3, 10, 30]), np.array([[100, 2, 1.5], [100, 2, 0.6]])
    y = truth[:, :1] / (1 + (x / truth[:, 1:2]) ** truth[:, 2:])
    fit = fr.curve_fit(hill, x, y, [80, 1, 1])
    assert fit.ok.all()
    assert_allclose(fit.coef, truth, rtol=1e-12)


def test_a_plateau_is_no_minimum(engine):
    x, starts = np.arange(5), [[1, 0.5], [1, 30], [1, 1e4]]
    fit = fr.curve_fit(lambda x, a, b: a * np.exp(-b * x), x, 2 * np.exp(-x), starts, engine=engine)
    assert fit.ok[0]
    assert_allclose(fit.coef[fit.ok], np.tile([2, 1], (fit.ok.sum(), 1)))
    assert fit.status[2] == Status.NOT_CONVERGED
    assert np.isnan(fit.coef[2]).all()
    assert_allclose(fit.last_point[2], [2, 1e4])


def test_ok_means_that_scipy_finds_nothing_lower_nearby():
    x, y = decays(60, 16, seed=2)
    rng = np.random.default_rng(2)
    y += rng.normal(size=y.shape) * 0.5
    fit = fr.curve_fit(decay, x, y, rng.normal(size=(60, 3)) * 3)
    assert 20 < fit.ok.sum() < 60
    for i in np.flatnonzero(fit.ok):
        coef, _ = by_scipy(x[i], y[i], start=fit.coef[i])
        assert np.sum((y[i] - decay(x[i], *coef)) ** 2) > fit.rss[i] * (1 - 1e-9)


def test_each_fit_ends_in_its_own_way():
    x, y = decays(6, 16)
    start = np.tile(START, (6, 1))
    y[1, 2:], y[2, 3:], x[3], start[4, 1], y[5] = np.nan, np.nan, 2, -1e4, 0
    y[2, :3] = decay(x[2, :3], 2, 1, 0.5)
    fit = fr.curve_fit(decay, x, y, start)
    expected = "OK TOO_FEW_ROWS OK RANK_DEFICIENT NONFINITE RANK_DEFICIENT"
    assert [Status(code).name for code in fit.status] == expected.split()
    assert_array_equal(fit.coef[0], fr.curve_fit(decay, x[:2], y[:2], start[:2]).coef[0])
    assert np.isnan(fit.stderr[2]).all()
    assert_allclose(fit.predict(x)[[3, 5], 0], [y[3].mean(), 0], atol=1e-12)
    assert fit.df_resid[3] == 15


def test_an_x_that_is_not_finite_spoils_its_fit():
    x, y = decays(3, 16)
    x[1, 5], x[2, 5] = np.inf, np.nan
    fit = fr.curve_fit(decay, x, y, START, nan_policy="propagate")
    assert fit.status.tolist() == [Status.OK, Status.NONFINITE, Status.NONFINITE]


def test_a_constant_response_has_no_rate():
    fit = fr.curve_fit(decay, decays(2, 16)[0], np.full((2, 16), 3.0), START)
    assert (fit.status == Status.RANK_DEFICIENT).all()
    assert_allclose(fit.coef, [[0, np.nan, 3]] * 2, atol=1e-12)


def test_of_a_product_only_one_factor_is_known(engine):
    x, y = np.arange(4.0), [1, 3, 2, 5]
    fit = fr.curve_fit(lambda x, a, b, c: a + b * c * x, x, y, [1, 1, 2], engine=engine)
    assert fit.status == Status.RANK_DEFICIENT
    assert np.isnan(fit.coef).tolist() == [False, False, True]
    assert_allclose([*fit.predict([0, 1]), fit.rss, fit.df_resid], [1.1, 2.2, 2.7, 2])


def test_the_limit_of_iterations():
    x, y = decays(2, 16)
    stopped = fr.curve_fit(decay, x, y, START, max_iterations=2)
    assert (stopped.status == Status.NOT_CONVERGED).all()
    assert stopped.iterations.tolist() == [2, 2]
    assert "No minimum was found" in stopped.summary()
    assert fr.curve_fit(decay, x, y, stopped.last_point).ok.all()


def test_a_linear_parameter_without_effect_is_aliased():
    x, y = np.arange(4.0), [1, 3, 2, 5]
    fit = fr.curve_fit(lambda x, a, b, c: a + b * x[0] + c * x[1], (x, 0 * x), y, [0, 0, 1])
    assert fit.status == Status.RANK_DEFICIENT
    assert_allclose(fit.coef, [1.1, 1.1, np.nan])


@pytest.mark.parametrize("model", [decay, opaque_decay])
def test_bounds_match_scipy(model):
    x, y = decays(12, 16, seed=3)
    bounds = [0, 0.9, 0], [2.2, 1.5, np.inf]
    fit = fr.curve_fit(model, x, y, START, bounds)
    assert fit.ok.all()
    assert 0 < fit.at_bound.any(axis=-1).sum() < 12
    assert "On a bound" in fit.summary()
    for i in range(12):
        coef, cov = by_scipy(x[i], y[i], start=[1, 1, 0.1], bounds=bounds)
        assert_allclose(fit.coef[i], coef, rtol=1e-6, atol=1e-9)
        assert_allclose(fit.cov[i], cov, rtol=1e-4)


def test_float32():
    x, y = decays(9, 16)
    fit = fr.curve_fit(decay, x.astype("f4"), y.astype("f4"), START)
    assert fit.coef.dtype == fit.stderr.dtype == fit.predict(x.astype("f4")).dtype == np.float32
    assert_allclose(fit.coef, fr.curve_fit(decay, x, y, START).coef, rtol=1e-4)


def test_a_long_fit():
    x, y = (a[0] for a in decays(1, 9000))
    assert_allclose(fr.curve_fit(decay, x, y, START).coef, by_scipy(x, y)[0], rtol=1e-7)


@pytest.mark.parametrize("unit", [1e3, 1e9])
def test_a_start_of_ones_reaches_large_counts(unit):
    x, y = decays(10, 16)
    fit = fr.curve_fit(decay, x, y * unit, [[[1, 1, 1]], [[1, 3, 1]]])
    assert_allclose(fit.coef, [fr.curve_fit(decay, x, y, START).coef * [unit, 1, unit]] * 2, 1e-6)


@pytest.mark.parametrize("model", [decay, opaque_decay])
def test_a_run_to_infinity_is_no_minimum(model):
    x, y = decays(1, 16)
    assert fr.curve_fit(model, x, y, [-100, -0.01, 100]).status == Status.NOT_CONVERGED


@pytest.mark.parametrize("model", [hinge, lambda x, *p: hinge(np.asarray(x), *p)])
def test_a_minimum_on_a_kink(model):
    x, y = hinges(40)
    fit = fr.curve_fit(model, x, y, HINGE_START)
    assert fit.ok.all()
    assert "On a kink" in fit.summary()
    joints = np.round(2 * fit.coef[:, 3]) / 2
    on_kink = np.flatnonzero(abs(fit.coef[:, 3] - joints) < 1e-8)
    assert len(on_kink) > 2
    for i in on_kink:
        designs = [np.c_[x**0, x, np.maximum(x - joints[i] - d, 0)] for d in (0, -1e-4, 1e-4)]
        (coef, rss, *_), *sides = (np.linalg.lstsq(design, y[i]) for design in designs)
        assert_allclose([*fit.coef[i, :3], fit.rss[i]], [*coef, *rss], rtol=1e-6)
        assert all(side[1] > rss for side in sides)
