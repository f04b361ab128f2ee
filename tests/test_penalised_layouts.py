"""The penalised and component models in every layout and on every back end."""

import pickle

import backends
import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from test_penalised import sample

import fastreg as fr
from fastreg.cli.main import main

CALLS = [("ridge", 2.0), ("ridge", "gcv"), ("lasso", 0.2), ("lasso", "bic"), ("pcr", 1), ("pls", 1)]
every_model = pytest.mark.parametrize(("model", "setting"), CALLS)


@every_model
def test_bad_data_harms_no_other_fit(model, setting, engine):
    X, y = sample(5, 12, 2)
    expected = getattr(fr, model)(X[0], y[0], setting)
    y[1, 3], y[2], y[3], X[4] = np.inf, np.nan, 7, 2
    fit = getattr(fr, model)(X, y, setting, engine=engine)
    assert_array_equal(fit.status, [0, fr.Status.NONFINITE, fr.Status.TOO_FEW_ROWS, 0, 0])
    nothing = [np.nan] * 3
    coef = [expected.coef, nothing, nothing, [7, 0, 0], [y[4].mean(), 0, 0]]
    assert_allclose(fit.coef, coef)
    assert_allclose(fit.r2, [expected.r2, np.nan, np.nan, np.nan, 0], atol=1e-14)
    assert fit.rss[3] == 0
    assert not getattr(fr, model)(X, y, setting, min_rows=13, engine=engine).ok.any()


@every_model
def test_windows_are_fresh_fits(model, setting):
    (X,), (y,) = sample(1, 90, 2)
    X[0, 0], y[50] = 1e12, np.nan
    fit = getattr(fr, model)(X, y, setting, window=20, gap=1)
    rows = np.arange(70)[:, None] + np.arange(20)
    assert_allclose(fit.coef[20:], getattr(fr, model)(X[rows], y[rows], setting).coef, atol=1e-8)
    assert_array_equal(fit.status[:20], fr.Status.TOO_FEW_ROWS)


@pytest.mark.parametrize(("model", "setting"), CALLS[:3])
def test_decay_adds_up_to_the_effective_size(model, setting):
    (X,), (y,) = sample(1, 200, 2)
    decay = 0.5 ** (np.arange(200)[::-1] / 9)
    weights = decay * decay.sum() / (decay**2).sum()
    fit = getattr(fr, model)(X, y, setting, halflife=9)[-1]
    expected = getattr(fr, model)(X, y, setting, weights=weights, weight_type="frequency")
    for name in ("coef", "rss", "nobs", "df"):
        assert_allclose(getattr(fit, name), getattr(expected, name), rtol=1e-7)


@pytest.mark.parametrize(
    ("model", "layout"),
    [
        (fr.lasso, {}),
        (fr.lasso, {"by": "key"}),
        (fr.ridge, {"window": 20}),
        (fr.ridge, {"by": "key", "halflife": 5}),
    ],
)
def test_paths(model, layout):
    (X,), (y,) = sample(1, 60, 2)
    frame = pl.DataFrame({"a": X[:, 0], "b": X[:, 1], "u": y, "v": -y, "key": np.arange(60) % 3})

    def fit(alpha):
        return model("~ a + b", frame, alpha, responses=["u", "v"], **layout)

    singles = [fit(alpha) for alpha in (0.1, 3.0)]
    path = fit(np.reshape([0.1, 3.0], (2, *[1] * len(singles[0].shape))))
    assert_allclose(path.coef, [single.coef for single in singles], atol=1e-9)
    assert_allclose(path.predict(frame)[1], singles[1].predict(frame), atol=1e-9)
    assert len(path.to_frame("fits")) == path.status.size

    second = np.random.default_rng(0).random(singles[0].shape) < 0.5
    mixed = np.where(second[..., None], singles[1].coef, singles[0].coef)
    assert_allclose(fit(np.where(second, 3.0, 0.1)).coef, mixed, atol=1e-9)


@pytest.mark.parametrize("predictors", [2, 20])
def test_groups_and_shared_designs(predictors):
    (X,), (y,) = sample(1, 18, predictors)
    keys = np.r_[np.arange(15) % 3, 0, 0, 3]
    expected = [fr.ridge(X[keys == key], y[keys == key], 1).coef for key in range(4)]
    assert_allclose(fr.ridge(X, y, 1, by=keys).coef, expected, atol=1e-10)
    assert_allclose(fr.ridge(X, [y, 2 * y], 1).coef[1], 2 * fr.ridge(X, y, 1).coef)


@pytest.mark.parametrize(
    ("model", "setting", "name"),
    [
        *((*call, "strict") for call in CALLS),
        *(("ridge", "gcv", name) for name in ("jax", "cupy", "cupy-emulated")),
        *(("lasso", "bic", name) for name in ("jax", "cupy")),
        ("lasso", 0.2, "jax-portable"),
    ],
)
def test_back_ends_beyond_the_support_table(model, setting, name):
    X, y = sample(3, 12, 2)
    y[0, 0] = np.nan
    fit = getattr(backends.load(name), model)(X, y, setting)
    assert_allclose(fit.coef, getattr(fr, model)(X, y, setting).coef, rtol=1e-8, atol=1e-12)


def test_float32_stays_float32():
    X, y = (array.astype(np.float32) for array in sample(3, 12, 2))
    fit = fr.lasso(X, y, "bic")
    assert fit.coef.dtype == fit.alpha.dtype == np.float32
    assert_allclose(fit.coef, fr.lasso(X.astype(float), y.astype(float), "bic").coef, rtol=1e-6)


@pytest.mark.parametrize(
    ("model", "shape"), [(fr.ridge, (8, 2)), (fr.ridge, (5, 9)), (fr.elastic_net, (8, 2))]
)
def test_jax_derivatives(model, shape):
    jax = pytest.importorskip("jax")
    X, y = sample(2, *shape)
    y[0, 0], y[1, 0] = np.nan, np.inf
    weights, alpha = np.linspace(1, 2, shape[0]), np.array([[0.3], [0.1]])

    def loss(X, y, weights, alpha):
        fit = model(X, y, alpha, weights=weights)[:, 0]
        return (fit.predict(X[0]) ** 2).sum() + (fit.rss + fit.r2 + fit.df + fit.coef[:, 0]).sum()

    arguments = X, y, weights, alpha
    gradients = jax.jit(jax.grad(loss, argnums=(0, 1, 2, 3)))(*arguments)
    for index, gradient in enumerate(gradients):
        step = 1e-6 * np.random.default_rng(index).normal(size=gradient.shape)
        up, down = (
            loss(*arguments[:index], arguments[index] + way * step, *arguments[index + 1 :])
            for way in (1, -1)
        )
        assert_allclose((gradient * step).sum(), (up - down) / 2, rtol=1e-5)


def test_jax_derivative_follows_the_alpha_that_gcv_chooses():
    jax = pytest.importorskip("jax")
    X, y = sample(3, 8, 2)
    y[2, 0] = np.inf

    def outputs(X):
        fit = fr.ridge(X, y, "gcv")
        return fit.alpha[:2], fit.coef[:2]

    step = 1e-4 * np.random.default_rng(0).normal(size=X.shape)
    moves = jax.jvp(outputs, (X,), (step,))[1]
    for move, up, down in zip(moves, outputs(X + step), outputs(X - step), strict=True):
        assert_allclose(move, (up - down) / 2, rtol=1e-2)


def test_jax_alpha_beside_host_data():
    jax = pytest.importorskip("jax")

    def slope(alpha):
        return fr.ridge([-1, 0, 1], [48, 50, 52], alpha).coef[1]  # 4 / (2 + alpha)

    assert_allclose(jax.jit(jax.hessian(slope))(2.0), 1 / 8)
    assert_allclose(jax.vmap(slope)(jax.numpy.array([2.0, -1.0])), [1, np.nan])


def test_tables_and_summaries():
    frame = pl.DataFrame({"x": [-1, 0, 1] * 2, "y": [48, 50, 52, 1, 2, 3], "g": list("aaabbb")})
    fit = pickle.loads(pickle.dumps(fr.ridge("y ~ x", frame, 2, by="g")))
    assert fit.to_frame().row(1, named=True) == {"g": "a", "alpha": 2, "term": "x", "coef": 1}
    statistics = ["alpha", "nobs", "df", "rss", "r2", "status"]
    assert fit.to_frame("fits").columns == ["g", "Intercept", "x", *statistics]
    assert "alpha 2, effective df 1.5, R² 0.75, RSS 2, nobs 3" in fit.group("a").summary()
    assert "components" in fr.pls("y ~ x", frame, 1, by="g").summary()
    assert not hasattr(fit, "pvalue")


def test_command_line(tmp_path, capsys):
    data, out = tmp_path / "data.csv", tmp_path / "out.csv"
    data.write_text("x,y\n-1,48\n0,50\n1,52\n")
    command = ["fit", str(data), "y ~ x", "-o", str(out), "--model"]
    for flags, slope in [
        ("ridge --alpha 2", 1),
        ("lasso --alpha bic", 2),
        ("elastic_net --alpha 1 --l1-ratio 1", 0.5),
        ("pls --components 1", 2),
    ]:
        assert main([*command, *flags.split()]) == 0
        assert_allclose(pl.read_csv(out)["coef"], [50, slope])
    assert main([*command, "ridge"]) != 0
    assert "--model ridge needs --alpha" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda X, y: fr.ridge(X, y, -1), "not negative, not -1"),
        (lambda X, y: fr.ridge(X, y, np.nan), "alpha must be finite"),
        (lambda X, y: fr.ridge(X, y, "bic"), "or 'gcv', not 'bic'"),
        (lambda X, y: fr.lasso(X, y, [1, 2]), r"pass alpha\[:, None\]"),
        (lambda X, y: fr.lasso(X, y, 1, cov_type="HC1"), "no option 'cov_type'"),
        (lambda X, y: fr.lasso(None, y, 1), "at least one predictor"),
        (lambda X, y: fr.elastic_net(X, y, 1, 2), "l1_ratio must be"),
        (lambda X, y: fr.pcr(X, y, 3), "at most the 2 predictors"),
        (lambda X, y: fr.pls(X, y, 0), "components must be at least 1"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(*sample(3, 12, 2))
