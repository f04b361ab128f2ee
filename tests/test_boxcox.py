"""Box-Cox against SciPy's transform and optimiser, around statsmodels' likelihood."""

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from backends import load
from oracles import assert_close, gaussian
from scipy import optimize, special, stats

import fastreg as fr
from fastreg.core.powers import powers


def skewed(powers, rows=40, seed=0):
    X, y = gaussian(len(powers), rows, 2, seed)
    y = 0.4 * (y - y.mean()) / y.std() / np.maximum(1, np.abs(powers))[:, None] ** 1.5
    return X, 3 * special.inv_boxcox(y * 0.7, np.array(powers)[:, None])


def likelihood(X, y, power, weights=1.0, intercept=True, **fitting):
    design = sm.add_constant(X) if intercept else X
    fit = sm.WLS(special.boxcox(y, power), design, weights).fit(**fitting)
    return fit.llf + (power - 1) * np.log(y).sum(), fit


def best_power(*arguments, **options):
    def loss(power):
        return -likelihood(*arguments, power, **options)[0]

    return optimize.minimize_scalar(loss, bounds=(-5, 5), options={"xatol": 1e-9}).x


@pytest.mark.parametrize("power", [1e-12, -0.01, 0.124, 0.126, -3.0])
def test_powers_and_their_derivatives(power):
    with mpmath.workdps(60):
        exact = [float(d) for d in mpmath.diffs(lambda p: mpmath.expm1(2 * p) / p, power, 2)]
    value, *derivatives = powers(np, np.array(2.0), np.array(power))
    assert_close(value, exact[0], rtol=2e-15, atol=0)
    assert_close(derivatives, exact[1:], rtol=1e-12)


@pytest.mark.parametrize(
    "options",
    [{}, {"intercept": False}, {"weights": np.linspace(0.2, 3, 40)}, {"cov_type": "HC1"}],
)
def test_is_least_squares_at_the_most_likely_power(options):
    X, y = skewed([-1, 0, 0.5, 2])
    fits = fr.boxcox(X, y, engine="portable" if options else "auto", **options)
    for i, fit in enumerate(fits):
        assert_close(fit.power, best_power(X[i], y[i], **options), atol=1e-6)
        loglik, ols = likelihood(X[i], y[i], fit.power, **options)
        pairs = [(fit.coef, ols.params), (fit.stderr, ols.bse), (fit.cov, ols.cov_params())]
        pairs += [(fit.r2, ols.rsquared), (fit.rss, ols.ssr), (fit.fvalue, ols.fvalue)]
        pairs += [(fit.loglik, loglik), (fit.aic, 2 * (len(ols.params) + 1 - loglik))]
        for ours, theirs in pairs:
            assert_close(ours, theirs)


def test_alone_the_response_gets_scipys_power():
    y = np.random.default_rng(0).gamma([[0.3], [2], [20]], size=(3, 200))
    expected = [stats.boxcox_normmax(own, method="mle") for own in y]
    assert_close(fr.boxcox(None, y, engine="portable").power, expected, atol=1e-6)


def test_frequencies_repeat_rows():
    (X,), (y,) = skewed([0.3])
    counts = np.arange(40) % 4
    fit = fr.boxcox(X, y, weights=counts, weight_type="frequency", engine="portable")
    repeated = fr.boxcox(np.repeat(X, counts, axis=0), np.repeat(y, counts), engine="portable")
    for name in ("power", "coef", "stderr", "loglik"):
        assert_close(getattr(fit, name), getattr(repeated, name))


def test_predictions_are_on_the_scale_of_y():
    X, y = skewed([-1, 0.5])
    frame = pd.DataFrame({"g": np.repeat([0, 1], 40), "a": X[..., 0].ravel(), "y": y.ravel()})
    frame = frame.sample(frac=1, random_state=0)
    fit = fr.boxcox("y ~ a", frame, by="g", engine="portable")
    power = fit.power[frame.g]
    ols = fr.ols("z ~ a", frame.assign(z=special.boxcox(frame.y, power)), by="g")
    assert_close(fit.transformed.predict(frame), ols.predict(frame))
    assert_close(fit.predict(frame), special.inv_boxcox(ols.predict(frame), power))
    assert_close(fit.residuals(frame), frame.y - fit.predict(frame))
    limits = (f.predict_interval(frame, 0.8, "observation") for f in (fit, ols))
    assert_close(next(limits), special.inv_boxcox(next(limits), power[:, None]))
    assert_close(fit.to_frame("fits")["power"], fit.power)
    assert "on the scale of y" in fit[0].summary()


def test_the_unit_of_y_costs_no_digits():
    X, y = skewed([-3, 0, 3])
    fit, scaled = fr.boxcox(X, y), fr.boxcox(X, y * 1e12)
    assert_close(scaled.power, fit.power)
    assert_close(scaled.tvalue[:, 1:], fit.tvalue[:, 1:])
    assert_close(scaled.predict(X), fit.predict(X) * 1e12)


def test_bounds():
    X, y = skewed([-2, 0, 3], rows=300)
    free, bounded = (fr.boxcox(X, y, bounds=b, engine="portable") for b in [(-5, 5), (-1, 1)])
    assert_close(bounded.power, [-1, free.power[1], 1])
    logged = fr.boxcox(X, y, bounds=(0, 0), engine="portable")
    assert_close(logged.coef, fr.ols(X, np.log(y)).coef)
    with pytest.raises(ValueError, match="bounds must be two finite powers in order"):
        fr.boxcox(X, y, bounds=(1, 0))


@pytest.mark.parametrize("name", ["numpy", "strict", "jax", "torch", "cupy", "cupy-emulated"])
def test_bad_fits_harm_no_other(name):
    X, y = skewed([0.5] * 8)
    y[0, 0], y[1, 3], y[2, 0], y[3, 9], y[4, 2:] = np.nan, 0, -1, np.inf, np.nan
    y[5], y[6], X[7, :, 1] = 7, np.exp(X[6, :, 0]), 2 * X[7, :, 0]
    fit, status = load(name).boxcox(X, y), fr.Status
    failures = [*[status.NONFINITE] * 3, status.TOO_FEW_ROWS]
    assert fit.status.tolist() == [0, *failures, 0, 0, status.RANK_DEFICIENT]
    first, last = best_power(X[0, 1:], y[0, 1:]), best_power(X[7, :, 0], y[7])
    assert_close(fit.power, [first, *[np.nan] * 4, 1, 0, last], atol=1e-6)
    assert_close(fit.coef[4:7], [[np.nan] * 3, [6, 0, 0], [0, 1, 0]], atol=1e-9)
    assert_close(fit.predict(X)[4:7], [np.full(40, np.nan), y[5], y[6]], rtol=1e-9)


def test_under_jax_transforms():
    jax = pytest.importorskip("jax")
    X, y = skewed([0, 1])
    predicted = jax.jit(jax.vmap(lambda X, y: fr.boxcox(X, y).predict(X)))(X, y)
    assert_close(predicted, fr.boxcox(X, y).predict(X))
