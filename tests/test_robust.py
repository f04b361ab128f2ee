"""Robust regression, against statsmodels' RLM and against its own estimating equations."""

import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from backends import load
from oracles import assert_close, digits, gaussian
from scipy.stats import norm

import fastreg as fr
from fastreg import Status

NORMS = {"huber": sm.robust.norms.HuberT, "bisquare": sm.robust.norms.TukeyBiweight}
each_loss = pytest.mark.parametrize("loss", NORMS)


def contaminated(fits=4, rows=40, predictors=2, seed=0):
    X, y = gaussian(fits, rows, predictors, seed)
    rng = np.random.default_rng(seed + 1)
    return X, y + (rng.random(y.shape) < 0.1) * rng.normal(3, 10, y.shape)


def rlm(X, y, loss="huber", intercept=True, **tuning):
    design = np.column_stack([np.ones(len(y)), X]) if intercept else X
    model = sm.RLM(y, design, NORMS[loss](*tuning.values()), missing="drop")
    return model.fit(conv="coefs", tol=1e-12, maxiter=500)


def assert_matches(fit, oracle, index=(), rtol=1e-8):
    for ours, theirs in [("coef", "params"), ("stderr", "bse"), ("scale", "scale")]:
        assert_close(getattr(fit, ours)[index], getattr(oracle, theirs), rtol=rtol, atol=rtol / 10)


def test_every_backend(backend):
    X, y = contaminated(fits=5, predictors=1)
    X[1, 0] = y[1, 7] = y[2, 1:] = np.nan
    y[3, 5] = np.inf
    y[4] = np.where(np.arange(40) == 4, 500, 3.0)
    fit = backend.robust(X, y, "bisquare")
    assert fit.status.tolist() == [0, 0, Status.TOO_FEW_ROWS, Status.NONFINITE, 0]
    for i in (0, 1):
        assert_matches(fit, rlm(X[i], y[i], "bisquare"), i)
    assert np.isnan([*fit.coef[2:4].flat, *fit.stderr[2:4].flat, *fit.scale[2:4]]).all()
    assert (*fit.coef[4], fit.scale[4]) == (3, 0, 0)


@each_loss
def test_stack_loss_with_the_defaults_of_statsmodels(loss):
    data = sm.datasets.stackloss.load_pandas()
    X, y = data.exog.to_numpy(), data.endog.to_numpy()
    fit, oracle = fr.robust(X, y, loss), sm.RLM(y, sm.add_constant(X), NORMS[loss]()).fit()
    assert_matches(fit, oracle, rtol=1e-6)
    assert_close(fit.robust_weights(X, y), oracle.weights, atol=1e-6)


@each_loss
def test_inference(loss):
    (X,), (y,) = contaminated(fits=1)
    fit, oracle, R = fr.robust(X, y, loss), rlm(X, y, loss), np.array([[0, 1, -1.0], [1, 0, 2]])
    assert_close(fit.cov, oracle.cov_params(), rtol=1e-8)
    assert_close(fit.pvalue, oracle.pvalues, rtol=1e-6, atol=0)
    assert_close(fit.conf_int(0.9), oracle.conf_int(0.1), rtol=1e-8)
    assert_close(fit.t_test(R).pvalue, oracle.t_test(R).pvalue, rtol=1e-6, atol=0)
    wald = oracle.wald_test(R, use_f=False, scalar=True)
    assert_close(fit.f_test(R).pvalue, wald.pvalue, rtol=1e-6, atol=0)
    mean = oracle.t_test(sm.add_constant(X))
    assert_close(fit.predict_interval(X), mean.conf_int(), rtol=1e-7)
    assert_close(fit.residuals(X, y), oracle.resid, atol=1e-8)


@each_loss
@pytest.mark.parametrize("rows", [9, 20, 101])
def test_fits_solve_their_equations(loss, rows):
    X, y = contaminated(fits=1000, rows=rows)
    fit = fr.robust(X, y, loss)
    assert fit.ok.mean() >= 0.998
    assert fit.iterations.mean() < 10
    kept = fit.scale > 0
    residuals, scale = fit.residuals(X, y)[kept], fit.scale[kept]
    assert_close(scale, np.median(abs(residuals), axis=1) / norm.ppf(0.75), rtol=1e-7)
    psi = NORMS[loss]().psi(residuals / scale[:, None])
    assert_close(psi[:, None] @ np.insert(X[kept], 0, 1, axis=-1), 0, atol=1e-7)


def test_tuning_and_no_intercept():
    (X,), (y,) = contaminated(fits=1)
    fit = fr.robust(X, y, tuning=2, intercept=False)
    assert_matches(fit, rlm(X, y, intercept=False, tuning=2))


def test_intercept_alone():
    y = contaminated(fits=1)[1][0]
    assert_matches(fr.robust(None, y), rlm(np.empty((40, 0)), y))


def test_long_and_short_groups():
    (X,), (y,) = contaminated(fits=1, rows=9000)
    keys = np.random.default_rng(0).permutation(np.repeat([0, 1, 2], [30, 8470, 500]))
    fit = fr.robust(X, y, by=keys)
    weights = fit.robust_weights(X, y, by=keys)
    for key in range(3):
        oracle = rlm(X[keys == key], y[keys == key])
        assert_matches(fit, oracle, key)
        assert_close(weights[keys == key], oracle.weights, rtol=1e-7)


@pytest.mark.parametrize("name", ["numpy", "cupy-emulated"])
def test_frequency_weights_repeat_rows(name):
    (X,), (y,) = contaminated(fits=1)
    counts = np.random.default_rng(0).integers(0, 4, 40)
    fit = load(name).robust(X, y, weights=counts, weight_type="frequency")
    assert_matches(fit, rlm(X.repeat(counts, axis=0), y.repeat(counts)))


def test_precision_weights_standardise_rows():
    (X,), (y,) = contaminated(fits=1)
    weights = np.random.default_rng(0).uniform(0.1, 9, 40)
    weights[0], root = 0, np.sqrt(weights[1:])
    fit = fr.robust(X, y, weights=weights)
    oracle = rlm(sm.add_constant(X[1:]) * root[:, None], y[1:] * root, intercept=False)
    assert_matches(fit, oracle)
    assert_close(fit.robust_weights(X, y, weights=weights), [np.nan, *oracle.weights], rtol=1e-7)
    with pytest.raises(ValueError, match="pass them here too"):
        fit.robust_weights(X, y)


def test_an_aliased_column_is_left_out():
    (X,), (y,) = contaminated(fits=1)
    fit, oracle = fr.robust(X[:, [0, 0]] * [1, 2], y), rlm(X[:, :1], y)
    assert (fit.status, fit.df_resid) == (Status.RANK_DEFICIENT, 38)
    assert_close(fit.coef, [*oracle.params, np.nan], rtol=1e-8)
    assert_close(fit.stderr, [*oracle.bse, np.nan], rtol=1e-8)


@each_loss
@pytest.mark.parametrize("line", [(1, 2), (0, 2), (0, 0), (0.3, 0.1)])
def test_a_scale_of_zero(loss, line):
    x = np.arange(10.0)
    y = np.tile(line[0] + line[1] * x, (3, 1))
    y[1:, 4] = 500, 1e200
    fit = fr.robust(x, y, loss)
    assert fit.ok.all()
    assert_close(fit.coef, [line] * 3, rtol=1e-14, atol=0)
    assert not fit.scale.any()
    assert not fit.stderr.any()
    assert fit.robust_weights(x, y).tolist() == (y < 500).tolist()
    assert "scale is zero" in fit[1].summary()


def test_huber_converges_where_the_scale_barely_holds_or_slowly_collapses():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 30, 2))
    y = 1 + X @ [1, 2] + (rng.random((3000, 30)) < 0.3) * rng.normal(0, 5, (3000, 30))
    assert fr.robust(X, y).ok.all()


def test_a_small_level_recovers_from_an_outlier_that_hid_all_its_rows():
    (X,), (y,) = contaminated(fits=1)
    X = np.column_stack([X, np.arange(40) < 3])
    mild, gross = (fr.robust(X, y + shift * (np.arange(40) == 0), "bisquare") for shift in (9, 1e3))
    assert_close(gross.coef, mild.coef, rtol=1e-8)


def test_as_many_rows_as_coefficients():
    fit = fr.robust([0, 1], [1, 3])
    assert (fit.status, *fit.coef) == (Status.OK, 1, 2)
    assert np.isnan(fit.stderr).all()


def test_a_slow_fit_is_not_converged():
    X, y = contaminated()
    fit = fr.robust(X, y, max_iterations=2)
    assert (fit.status == Status.NOT_CONVERGED).all()
    assert (fit.iterations == 2).all()
    assert np.isnan([fit.coef, fit.stderr]).all()


@each_loss
def test_offsets_units_and_far_outliers_cost_no_digits(loss):
    (X,), (y,) = (np.round(a * 1024) / 1024 for a in contaminated(fits=1))
    y[0] = 1e3
    base = fr.robust(X, y, loss)
    far = np.where(y == 1e3, 1e30, y)
    cases = [(X + 1e12, y - 1e12, 1), (X * 1e-150, y * 1e150, 1e300), (X, far, 1)]
    for x, response, unit in cases:
        fit = fr.robust(x, response, loss)
        assert digits(fit.coef[1:] / unit, base.coef[1:], base.stderr[1:]) > 9
        assert digits(fit.stderr[1:] / unit, base.stderr[1:]) > 9


def test_an_ill_conditioned_design():
    """Huber's equations are linear once the rows' roles are known, so mpmath can solve them."""
    rng, x = np.random.default_rng(0), np.linspace(20, 22, 41)
    design = np.vander(x, 7, increasing=True)
    y = np.sin(x) + 1e-6 * rng.standard_t(2, 41)
    fit = fr.robust(design[:, 1:], y)
    assert fit.ok
    with mpmath.workdps(80):
        A, b = (np.frompyfunc(mpmath.mpf, 1, 1)(a) for a in (design, y))
        # Rounded coefficients would not tell the roles, but a design that spans the same does.
        r = rlm(np.vander(x - 21, 7)[:, :-1], y).resid
        middle = np.argsort(abs(r))[20]
        inside = abs(r) <= 1.345 * abs(r[middle]) / norm.ppf(0.75)
        pull = A.T @ (np.sign(r) * ~inside) * 1.345 * np.sign(r[middle]) / norm.ppf(0.75)
        system = A[inside].T @ A[inside] + np.outer(pull, A[middle])
        exact = mpmath.lu_solve(system.tolist(), list(A[inside].T @ b[inside] + pull * b[middle]))
        scale = abs(b[middle] - A[middle] @ np.array(list(exact))) / norm.ppf(0.75)
    assert digits(fit.coef, np.array(list(exact), dtype=float)) > 10
    assert digits(fit.scale, float(scale)) > 9


def test_float32():
    X, y = (a.astype(np.float32) for a in contaminated())
    fit = fr.robust(X, y)
    assert {a.dtype for a in (fit.coef, fit.scale, fit.robust_weights(X, y))} == {X.dtype}
    assert_matches(fit, rlm(X[0].astype(float), y[0].astype(float)), 0, rtol=1e-6)


def test_frames_tables_and_summaries():
    (X,), (y,) = contaminated(fits=1, rows=80)
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "y": y, "key": ["q", "p"] * 40})
    fit = pickle.loads(pickle.dumps(fr.robust("y ~ a + b", frame, "bisquare", by="key")))
    oracle = rlm(X[::2], y[::2], "bisquare")
    assert_close(fit.to_frame().query("key == 'q'")["stderr"], oracle.bse, rtol=1e-8)
    assert_close(fit.to_frame("fits")["scale"][1], oracle.scale, rtol=1e-8)
    assert_close(fit.robust_weights(frame)[::2], oracle.weights, atol=1e-8)
    assert "bisquare loss" in fit.summary()
    assert f"scale {oracle.scale:.6g}" in fit.group("q").summary()


@pytest.mark.parametrize(
    "option",
    [{"loss": "l1"}, {"tuning": 0}, {"max_iterations": 0}, {"window": 3}, {"cov_type": "HC0"}],
    ids=str,
)
def test_bad_options_are_named(option):
    with pytest.raises((TypeError, ValueError), match=next(iter(option))):
        fr.robust([0, 1, 2, 3], [1, 3, 2, 5], **option)
