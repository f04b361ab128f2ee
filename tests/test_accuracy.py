"""Correct digits under default settings, against certified and exact values."""

import json
from fractions import Fraction

import numpy as np
import pytest
from oracles import assert_close, digits, exact_fit

import fastreg as fr

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{i}" for i in range(1, 6)]


def nist(reference_data, name):
    problem = json.loads((reference_data / "nist/linear" / f"{name}.json").read_text())
    return np.array(problem["x"], float), np.array(problem["y"], float), problem


def check_certified(fit, problem, coef_digits, stderr_digits):
    certified = problem["certified"]
    assert fit.ok
    assert digits(fit.coef, certified["coef"]) >= coef_digits
    if any(certified["stderr"]):
        assert digits(fit.stderr, certified["stderr"]) >= stderr_digits
        assert digits(fit.fvalue, certified["f"]) >= stderr_digits
    assert_close(fit.r2, certified["r_squared"])


@pytest.mark.parametrize("name", NIST)
def test_nist(backend, reference_data, name):
    X, y, problem = nist(reference_data, name)
    X = X ** np.arange(1, problem["degree"] + 1) if problem["degree"] > 1 else X
    fit = backend.ols(X, y, intercept=problem["intercept"])
    check_certified(fit, problem, *((7, 7) if name == "Filip" else (11, 10)))


@pytest.mark.parametrize("name", [name for name in NIST if name != "Longley"])
def test_nist_through_polyfit(engine, reference_data, name):
    X, y, problem = nist(reference_data, name)
    fit = fr.polyfit(X[:, 0], y, problem["degree"], intercept=problem["intercept"], engine=engine)
    check_certified(fit, problem, 11, 10)


def test_longley_in_any_row_order(engine, reference_data):
    X, y, problem = nist(reference_data, "Longley")
    orders = np.random.default_rng(0).random((200, len(y))).argsort(axis=1)
    for fit in fr.ols(X[orders], y[orders], engine=engine):
        check_certified(fit, problem, 11, 10)


def test_pearsons_heights(backend, reference_data):
    path = reference_data / "pearson_father_son.csv"
    father, son = np.loadtxt(path, delimiter=",", skiprows=1, unpack=True)
    assert_close(backend.linregress(father, son).coef, [33.886604, 0.514093], atol=5e-7)
    fit = backend.ols(np.column_stack([np.ones_like(father), father]), son, intercept=False)
    assert_close(fit.r2, 0.2513, atol=5e-5)


def hard_problem(rng, rows, predictors):
    """Condition up to 1e9, offsets up to 1e12 spreads, any scale, and R² up to 1 - 1e-20."""
    log_condition = rng.uniform(0, rng.choice([3, 9])) * (predictors > 1)
    log_offset = rng.uniform(0, min(12, 14 - log_condition)) * rng.integers(2)
    left = rng.standard_normal((rows, predictors))
    left = np.linalg.qr(left - left.mean(axis=0))[0] * np.sqrt(rows)
    right = np.linalg.qr(rng.standard_normal((predictors, predictors)))[0]
    X = left * np.logspace(0, -log_condition, predictors) @ right
    X /= X.std(axis=0)
    y = X @ rng.standard_normal(predictors)
    y += y.std() * 10 ** -rng.uniform(-1, rng.choice([3, 10])) * rng.standard_normal(rows)
    X += 10**log_offset * rng.uniform(-1, 1, predictors)
    y += y.std() * 10 ** rng.uniform(0, 12) * rng.integers(2)
    scale = 10 ** (rng.uniform(-100, 100, predictors + 1) * rng.integers(2))
    return X * scale[1:], y * scale[0]


def check_exact(coef, stderr, design, y, weights=None):
    exact_coef, exact_stderr = exact_fit(design, y, weights)
    assert digits(coef, exact_coef, np.maximum(np.abs(exact_coef), exact_stderr)) >= 9
    assert digits(stderr, exact_stderr) >= 9


@pytest.mark.parametrize(
    ("rows", "predictors", "weighted"), [(6, 1, False), (20, 3, True), (40, 5, False)]
)
def test_nine_digits_on_hard_problems(backend, rows, predictors, weighted):
    rng = np.random.default_rng(predictors)
    X, y = map(
        np.array, zip(*(hard_problem(rng, rows, predictors) for _ in range(40)), strict=True)
    )
    weights = 10 ** rng.uniform(-1, 1, y.shape) if weighted else np.ones(y.shape)
    fit = backend.ols(X, y, weights=weights if weighted else None)
    assert fit.ok.all()
    for i in range(len(y)):
        design = np.column_stack([np.ones(rows), X[i]])
        check_exact(fit.coef[i], fit.stderr[i], design, y[i], weights[i])


@pytest.mark.parametrize("intercept", [True, False])
def test_nine_digits_on_a_shared_design(engine, intercept):
    rng = np.random.default_rng(7)
    for _ in range(12):
        X, y = hard_problem(rng, 15, 3)
        Y = y + y.std() * rng.standard_normal((8, 15)) * np.logspace(-10, 1, 8)[:, None]
        fit = fr.ols(X, Y, intercept=intercept, engine=engine)
        design = np.column_stack([np.ones((15, int(intercept))), X])
        for i in np.flatnonzero(fit.ok):
            check_exact(fit.coef[i], fit.stderr[i], design, Y[i])
        assert fit.ok.all() or not intercept


def test_a_distant_first_row_of_little_weight(backend):
    x, y = np.random.default_rng(3).standard_normal((2, 12))
    weights = np.array([1e-30, *[1.0] * 11])
    x[0], y[0] = 1e12, -1e13
    fit = backend.ols(x, y, weights=weights)
    check_exact(fit.coef, fit.stderr, np.column_stack([np.ones(12), x]), y, weights)


@pytest.mark.parametrize("offset", [2000, 1.7e9])
def test_polynomial_in_raw_time(backend, offset):
    t = np.arange(30.0)
    y = np.sin(t / 9) + np.random.default_rng(4).standard_normal(30) / 100
    fit = backend.polyfit(t + offset, y, 3)
    powers = np.array([[Fraction(value) ** n for n in range(4)] for value in t + offset])
    check_exact(fit.coef, fit.stderr, powers, y)
    assert_close(fit.predict(t + offset), np.polyval(np.polyfit(t, y, 3), t))


@pytest.mark.parametrize("noise", [1e-2, 1e-9])
def test_long_fits_keep_their_digits(engine, noise):
    """Repeated rows leave the coefficients as they were, and their roundings do not cancel."""
    rng = np.random.default_rng(5)
    X = rng.standard_normal((10, 2)) + 100
    y = X @ [1, 2] + noise * rng.standard_normal(10)
    fit = fr.ols(np.tile(X, (50_000, 1)), np.tile(y, 50_000), engine=engine)
    stderr = fit.stderr * np.sqrt((500_000 - 3) / 7)
    check_exact(fit.coef, stderr, np.column_stack([np.ones(10), X]), y)
