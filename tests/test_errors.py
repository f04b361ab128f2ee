"""A bad call raises at once, and says what would work."""

import numpy as np
import pytest
from oracles import gaussian

import fastreg as fr

X, Y = gaussian(3, 10, 2)
GAPPY = np.where(np.arange(10) == 4, np.nan, Y)


@pytest.mark.parametrize(
    ("x", "y", "options", "error", "message"),
    [
        (X[0], Y.T, {}, ValueError, r"pass y\.T"),
        (X[0], Y[0, :, None], {}, ValueError, r"pass y\[\.\.\., 0\]"),
        (X[..., 0], Y, {}, ValueError, r"X\[\.\.\., None\]"),
        (X.mT, Y, {}, ValueError, r"pass X\.mT"),
        (X, Y[:2], {}, ValueError, "do not broadcast"),
        (X, 1.0, {}, ValueError, "y must have a value for each row"),
        (X, np.array(["1"] * 10, dtype=object), {}, TypeError, "not text"),
        (X, None, {}, TypeError, "y must be an array"),
        (X + 0j, Y, {}, TypeError, "X must hold real numbers"),
        (X, ["a"] * 10, {}, TypeError, "y must hold real numbers"),
        ([[1, 2], [3]], [1, 2], {}, TypeError, "X must be a rectangular array"),
        (None, Y, {"intercept": False}, ValueError, "nothing to fit"),
        (X, Y, {"intercept": "no"}, TypeError, "intercept must be True or False"),
        (X, Y, {"wieghts": 1}, TypeError, "no option 'wieghts'.*weights"),
        (X, Y, {"weights": np.ones(9)}, ValueError, r"weights has shape \(9,\)"),
        (X, Y, {"weights": -np.ones(10)}, ValueError, "weights must not be negative"),
        (X, GAPPY, {"weights": -np.eye(10)[4]}, ValueError, "weights must not be negative"),
        (X, Y, {"weight_type": "frequency"}, ValueError, "needs weights="),
        (X, GAPPY, {"nan_policy": "raise"}, ValueError, "y has missing values"),
        (X, np.ma.masked_less(Y, 2), {"nan_policy": "raise"}, ValueError, "y has missing values"),
        (X, Y, {"nan_policy": "drop"}, ValueError, "nan_policy must be one of 'omit'"),
        (X, Y, {"cov_type": "hc1"}, ValueError, "cov_type must be one of"),
        (X, Y, {"cov_type": "HAC"}, ValueError, "needs lags="),
        (X, Y, {"cov_type": "HAC", "lags": 10}, ValueError, "less than the 10 rows"),
        (X, Y, {"lags": 2}, ValueError, "needs cov_type='HAC'"),
        (X, Y, {"cluster": np.ones(10)}, ValueError, "needs cov_type='cluster'"),
        (X, Y, {"min_rows": 2.5}, TypeError, "min_rows must be an integer"),
    ],
)
def test_bad_fit(x, y, options, error, message):
    with pytest.raises(error, match=message):
        fr.ols(x, y, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.predict(np.ones((4, 3))), r"shape \(\.\.\., q, 2\)"),
        (lambda fit: fit.predict([1, 2]), r"X\[None\]"),
        (lambda fit: fit.predict(X[:2]), "do not broadcast"),
        (lambda fit: fit.residuals(X, Y[:, :5]), "to match X"),
        (lambda fit: fit.conf_int(95), "such as 0.95"),
        (lambda fit: fit.predict_interval(X, kind="new"), "kind must be one of"),
        (lambda fit: fit.t_test("slope"), "terms are Intercept, x1, x2"),
        (lambda fit: fit.t_test([0, 1]), r"shape \(3,\)"),
        (lambda fit: fit.t_test("x1", [1, 2]), "value must broadcast"),
        (lambda fit: fit.f_test([[0, 1, 0], [0, 2, 0]]), "linearly independent"),
        (lambda fit: fit.anova(4), "type must be one of 1, 2, 3"),
        (lambda fit: fr.adjust_pvalues(fit.pvalue), "pass axis="),
        (lambda fit: fr.adjust_pvalues([2.0]), "between 0 and 1"),
        (lambda fit: fr.adjust_pvalues([0.1, 0.2], n_tests=1), "at least 2"),
        (lambda fit: fr.polyfit(Y, Y, -1), "degree must be at least 0"),
        (lambda fit: fr.polyfit(Y, Y, 500), "degree must be at most"),
        (lambda fit: fr.linregress(Y[0], Y.T), r"pass y\.T"),
        (lambda fit: fr.set_num_threads(0), "at least 1"),
    ],
)
def test_bad_argument(call, message):
    with pytest.raises(ValueError, match=message):
        call(fr.ols(X, Y))


def test_mixed_devices():
    strict = pytest.importorskip("array_api_strict")
    with pytest.raises(TypeError, match="one library and device"):
        fr.ols(strict.asarray(X), strict.asarray(Y, device=strict.Device("device1")))
