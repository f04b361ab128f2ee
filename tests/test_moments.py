"""Moments that add give the fits of all their rows."""

import functools
import operator
import pickle
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracles import exact_fit

import fastreg as fr
from fastreg.core.arrays import to_host
from fastreg.core.slicing import MAX_ROWS, sliced_products
from fastreg.core.wide import Wide

CUTS = (slice(0, 0), slice(0, 1), slice(1, 17), slice(17, None))
FIELDS = ("coef", "stderr", "nobs", "status", "rss", "r2", "loglik", "selected", "alpha")


def sample(seed=0, shape=(3,), rows=40, predictors=2):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(*shape, rows, predictors)) + np.linspace(0, 5, rows)[:, None]
    y = X @ np.arange(predictors) + rng.normal(size=(*shape, rows))
    return X, y


def in_parts(X, y, **options):
    def part(cut):
        own = {k: v[..., cut] if isinstance(v, np.ndarray) else v for k, v in options.items()}
        return fr.moments(X[..., cut] if "degree" in own else X[..., cut, :], y[..., cut], **own)

    return sum(map(part, CUTS))


def assert_same(fit, expected, rtol=1e-9):
    assert type(fit) is type(expected)
    assert fit.names == expected.names
    for name in FIELDS:
        if hasattr(type(expected), name):
            got, wanted = (to_host(getattr(f, name)) for f in (fit, expected))
            assert got.dtype == wanted.dtype
            assert_allclose(got, wanted, rtol=rtol, atol=rtol * 1e-3, err_msg=name)


def test_every_library(backend):
    X, y = sample(predictors=1)
    y[0, 3] = np.nan
    with backend.importable():
        a, b = (
            fr.moments(backend.asarray(X[:, c]), backend.asarray(y[:, c]), engine=backend.engine)
            for c in (slice(20), slice(20, None))
        )
        fit = (a + b).ols()
    assert type(fit.coef) is type(backend.asarray(y))
    assert_same(fit, fr.ols(X, y))


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        *[("ols", []), ("ridge", [2]), ("ridge", ["gcv"]), ("lasso", [0.1])],
        *[("elastic_net", [0.1]), ("pcr", [1]), ("pls", [1]), ("stepwise", [])],
    ],
)
def test_models(name, settings):
    X, y = sample()
    X[1, :, 1] = 2 * X[1, :, 0]
    y[2, 5] = np.inf
    engine = "auto" if name in ("ols", "ridge") else "portable"  # which compiles nothing
    fit = getattr(in_parts(X, y, engine=engine), name)(*settings)
    assert_same(fit, getattr(fr, name)(X, y, *settings, engine=engine), 1e-7)


def test_path_and_subsets():
    X, y = sample()
    alpha = np.array([[0.1], [10.0]])
    assert_same(in_parts(X, y).ridge(alpha), fr.ridge(X, y, alpha))
    assert_same(in_parts(X, y).best_subset(keep=0), fr.best_subset(X, y, keep=0))


@pytest.mark.parametrize(
    "options",
    [
        {"weights": np.arange(40) % 3},
        {"weights": np.arange(40) % 3, "weight_type": "frequency"},
        {"intercept": False},
        {"nan_policy": "propagate"},
        {"by": np.arange(40) // 12},
    ],
)
def test_options(options):
    X, y = sample()
    X[0, :, 0], X[1, 20, 1], y[2, :30] = 0.1, np.nan, np.nan
    options = {**options, "engine": "portable" if "weight_type" in options else "auto"}
    assert_same(in_parts(X, y, **options).ols(min_rows=5), fr.ols(X, y, min_rows=5, **options))


def test_shared_design_and_float32():
    X, y = (a.astype(np.float32) for a in sample(shape=(9,)))
    fit, expected = in_parts(X[0] + 1000, y).ols(), fr.ols(X[0] + 1000, y)
    assert_same(fit, expected, 1e-6)
    assert_allclose(fit.predict(X[0] + 1000), expected.predict(X[0] + 1000), atol=1e-5)


@pytest.mark.parametrize("degree", [0, 1, 3])
def test_polynomials(degree):
    x = np.arange(1980.0, 2020)
    y = np.sin(x / 5)
    engine = "auto" if degree == 3 else "portable"
    fit = in_parts(x, y, degree=degree, engine=engine).polyfit()
    assert_same(fit, fr.polyfit(x, y, degree, engine=engine))


@pytest.mark.parametrize("unit", [1e-200, 1e200])
def test_extreme_units(unit):
    X, y = sample()
    assert_allclose(in_parts(X * unit, y * unit).ols().tvalue, fr.ols(X, y).tvalue, rtol=1e-9)


def test_first_row_of_no_weight_far_from_the_rest():
    X, y = sample(shape=())
    X[0], weights = 1e15, np.array([1e-60, *[1] * 39])
    coef, _ = exact_fit(np.column_stack([np.ones(40), X]), y, weights)
    assert_allclose(fr.moments(X, y, weights=weights).ols().coef, coef, rtol=1e-12)


def test_r2_far_from_zero_without_an_intercept():
    X, y = sample(shape=())
    X[:, 0], y = 1, 1e9 + y / 1e4
    assert_allclose(in_parts(X, y, intercept=False).ols().r2, fr.ols(X, y).r2, rtol=1e-4)


def test_exact_fits_stay_exact():
    X = np.random.default_rng(0).integers(0, 99, (50, 40, 2)) + 1e6
    fit = in_parts(X, 3 * X[..., 0] - 1).ols()
    assert_array_equal(fit.coef, np.tile([-1, 3, 0], (50, 1)))
    assert_array_equal(fit.rss, 0)
    assert_array_equal(in_parts(X, 3 * X[..., 0], intercept=False).ols().rss, 0)


@pytest.mark.parametrize(("condition", "unexplained"), [(1e9, 1e-2), (1e5, 1e-10), (1, 1e-20)])
def test_nine_digits_after_many_merges(condition, unexplained):
    rng = np.random.default_rng(1)
    base, apart, noise = rng.normal(size=(3, 200))
    X = np.stack([base, base + apart / condition], axis=-1) + np.array([0, 3])
    y = 1 + X.sum(axis=-1) + noise * unexplained**0.5
    fit = sum(fr.moments(X[i : i + 2], y[i : i + 2]) for i in range(0, 200, 2)).ols()
    coef, stderr = exact_fit(np.column_stack([np.ones(200), X]), y)
    assert_allclose(fit.coef, coef, rtol=1e-9)
    assert_allclose(fit.stderr, stderr, rtol=1e-9)


def test_sliced_products_are_wide():
    rng, exact = np.random.default_rng(4), np.frompyfunc(Fraction, 1, 1)
    weights = 10.0 ** rng.integers(-30, 30, (MAX_ROWS, 1))
    weights[::2] = 1
    high = rng.uniform(0.9, 1, (MAX_ROWS, 2)) / weights**0.5 * [1, -1e9]
    right = Wide(np, high, high * rng.uniform(-1e-16, 1e-16, high.shape))
    left = right * weights
    found, left, right = (
        exact(a.high) + exact(a.low) for a in (sliced_products(np, left, right), left, right)
    )
    assert np.all(abs(found / (left.T @ right) - 1) < 1e-30)


def test_many_levels():
    rng = np.random.default_rng(5)
    frame = pd.DataFrame({"f": np.arange(450) % 160, "y": rng.normal(size=450)})
    fit = (fr.moments("y ~ C(f)", frame[:150]) + fr.moments("y ~ C(f)", frame[150:])).ols()
    assert_allclose(fit.predict(frame[:160]), frame.groupby("f")["y"].mean(), atol=1e-10)


def table():
    rng = np.random.default_rng(2)
    frame = pd.DataFrame(rng.normal(size=(90, 3)), columns=["x", "y", "z"])
    frame["f"] = [*rng.choice(["c", "d"], 30), *rng.choice(["a", "b", "c", "d"], 60)]
    frame["g"] = [*[3] * 30, *rng.choice([10, 2, 3], 60)]
    frame["key"] = [*["u"] * 20, *rng.choice(["v", "t"], 69), None]
    frame.loc[[4, 50], "f"] = None
    frame.loc[60, ["f", "y"]] = "unused", np.nan
    return frame


def frame_parts(formula, frame, **options):
    cuts = (slice(0, 0), slice(4, 5), slice(0, 4), slice(5, 30), slice(30, None))
    return sum(pickle.loads(pickle.dumps(fr.moments(formula, frame[c], **options))) for c in cuts)


@pytest.mark.parametrize(
    "formula",
    [
        "y ~ x * f",
        "y ~ 0 + f:C(g)",
        "y ~ x:f + C(g, contr.helmert) * C(f, contr.sum)",
        "y ~ C(f, contr.treatment('b'), levels=['d', 'b', 'c']) + 2:z",
        "exp(y) ~ poly(x, 2, raw=True) + bs(z, knots=[0], lower_bound=-5, upper_bound=5)",
    ],
)
def test_levels_unite(formula):
    frame = table()
    fit = frame_parts(formula, frame, engine="portable").ols()
    expected = fr.ols(formula, frame, engine="portable")
    assert_same(fit, expected)
    assert_allclose(fit.predict(frame), expected.predict(frame), atol=1e-9)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.from_pandas, pa.Table.from_pandas])
@pytest.mark.parametrize("factor", ["f", "C(f, contr.sum)"])
def test_keys_unite_and_groups_lack_levels(library, factor):
    frame, call = library(table()), {"by": "key", "responses": ["y", "z"], "engine": "portable"}
    fit = frame_parts(f"~ x + {factor}", frame, **call).ols()
    expected = fr.ols(f"~ x + {factor}", frame, **call)
    assert_same(fit, expected)
    assert list(fit.keys[:3]) == ["t", "u", "v"]
    assert type(fit.to_frame()) is type(frame)
    assert_allclose(fit.predict(frame), expected.predict(frame), atol=1e-9)


@pytest.mark.parametrize("library", [pd.DataFrame, pl.DataFrame, pa.table])
@pytest.mark.parametrize("low", [0, 2**60])
def test_integer_levels_stay_integers_beside_nulls(library, low):
    g = [low, None, low + 1, low, low + 1]
    frame = library(
        {"y": [1.0, 9, 4, 3, 6], "g": pd.array(g, "Int64") if library is pd.DataFrame else g}
    )
    for fit in (fr.ols("y ~ C(g)", frame), fr.moments("y ~ C(g)", frame).ols()):
        assert fit.names == ["Intercept", f"C(g)[T.{low + 1}]"]
        assert_allclose(fit.coef, [2, 3])
        assert_allclose(fit.predict(frame), [2, np.nan, 5, 2, 5])


def test_null_columns_of_another_type():
    frame = table()
    nulls = frame[:3].assign(f=np.nan, key=np.nan)
    call = {"by": "key", "engine": "portable"}
    parts = [fr.moments("y ~ f", part, **call) for part in (nulls, frame, nulls)]
    assert_same(sum(parts).ols(), fr.ols("y ~ f", frame, **call))


@pytest.mark.parametrize(
    "term", ["center(x)", "bs(x, df=4)", "poly(x, 2)", "I(x - x.mean())", "np.cumsum(x)", "lag(x)"]
)
def test_learning_transforms_are_refused(term):
    with pytest.raises(ValueError, match="may learn from other rows"):
        fr.moments(f"y ~ {term}", table())


def test_mistakes():
    (X, y), frame = sample(), table()
    made, by_key = fr.moments(X, y), functools.partial(fr.moments, "y ~ x", by="key")
    for call, error, message in [
        (lambda: made + fr.moments(X[:2], y[:2]), ValueError, "batch shape"),
        (lambda: made + fr.moments(X, y, intercept=False), ValueError, "terms"),
        (lambda: made + fr.moments(X, y, weights=y * y), ValueError, "weight_type"),
        (lambda: by_key(frame) + by_key(frame.assign(key=1)), TypeError, "numbers and text"),
        (lambda: by_key(frame) + by_key(frame.assign(x="a")), ValueError, "factors"),
        (lambda: operator.add(1, made), TypeError, "unsupported"),
        (lambda: fr.moments(X, y, cov_type="HC1"), TypeError, "no option 'cov_type'"),
        (lambda: fr.moments(X, y, weights=-y * y), ValueError, "negative"),
        (lambda: fr.moments(X, y * np.nan, nan_policy="raise"), ValueError, "missing"),
        (lambda: made.ols(intercept=False), TypeError, "it takes min_rows, progress"),
        (lambda: fr.moments(y, y, degree=2).ridge(1), ValueError, "use polyfit"),
    ]:
        with pytest.raises(error, match=message):
            call()


def test_jax_scan_keeps_wide_moments_without_x64():
    jax = pytest.importorskip("jax")
    x = np.random.default_rng(3).integers(0, 999, (4, 10, 1)).astype(np.float32)
    X, y = np.concat([x, 3 * x + 1], axis=-1), np.sin(x[..., 0])

    @jax.jit
    def fit(X, y):
        def add(total, rows):
            return total + fr.moments(*rows), None

        return jax.lax.scan(add, fr.moments(X[0], y[0]), (X[1:], y[1:]))[0].ols()

    with jax.enable_x64(False):
        assert_same(fit(X, y), fr.ols(X.reshape(40, 2), y.ravel()), 1e-5)
