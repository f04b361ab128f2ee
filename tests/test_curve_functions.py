"""What `curve_fit` makes of the user's function."""

import math
import pickle
from types import SimpleNamespace

import emulator
import numpy as np
import pytest
from curves import START, decay, decays, opaque_decay
from numpy.testing import assert_allclose
from scipy import special

import fastreg as fr
from fastreg.inputs.curves.model import trace

X = np.array([-2.5, -0.8, -0.3, 0.0, 1e-9, 0.4, 0.9, 1.7, 3.0, 40.0])
UNARY = """sin cos tan arcsin arccos arctan sinh cosh tanh arcsinh arccosh arctanh exp exp2 expm1
log log2 log10 log1p sqrt cbrt square reciprocal abs sign floor ceil sinc radians degrees"""
BINARY = "power arctan2 hypot maximum minimum logaddexp remainder floor_divide heaviside"
SPECIAL = "erf erfc expit logit ndtr exp10"


def of_one(function):
    return lambda x, a: function(a * x)


def of_two(function):
    return lambda x, a: function(x, a) + function(a, x + 5)


def in_place(x, a):
    x = x.copy()
    alias, other, scalar, total = x, x.astype(float), a, np.zeros_like(x)
    both = total
    alias -= a
    other *= 3
    scalar /= 4
    total += x * other
    return (both * a + scalar).ravel()


MODELS = {
    **{name: of_one(getattr(np, name)) for name in UNARY.split()},
    **{name: of_two(getattr(np, name)) for name in BINARY.split()},
    **{name: of_one(getattr(special, name)) for name in SPECIAL.split()},
    "powers": lambda x, a: (a + x) ** 7 + (a + x) ** -2 + (a + 3 + x) ** -1.5 + 3 ** (a * x),
    "negative base": lambda x, a: (-a) ** np.floor(x) + (a * x) ** 0,
    "pieces": lambda x, a: np.where((x > 0) & ~(x >= a), np.sqrt(a * x), (x < -1) * a),
    "clip": lambda x, a: np.clip(a * x, -1, None) + (a * x).clip(max=2),
    "in place": in_place,
    "select": lambda x, a: np.select([x < 0, x < a], [a * x, a], x * x),
    "piecewise": lambda x, a: np.piecewise(x, [x < a, x < 0], [lambda t: a * t, a * a, np.sin]),
    "polyval": lambda x, a: np.polyval([a, 2, a * a], x) + np.ones_like(x),
}


def linearised(model, a=1.1):
    expression, constants, _ = trace(model, None, 1, 1)
    given = {"constants": np.array([constants])}
    value, slope = expression.linearise(np, X[:, None], np.array([[a]]), given, True)
    return value[:, 0], slope[:, 0]


@pytest.mark.parametrize("name", MODELS)
@np.errstate(all="ignore")
def test_values_and_slopes(name):
    model = MODELS[name]
    value, slope = linearised(model)
    assert_allclose(value, model(X, 1.1), rtol=1e-13, atol=1e-15)
    expected = (model(X, 1.1 + 1e-7) - model(X, 1.1 - 1e-7)) / 2e-7
    smooth = np.isfinite(expected) & (X != 0) & (X < 40)
    assert_allclose(slope[smooth], expected[smooth], rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize("library", ["jax.numpy", "torch", "cupy"])
@np.errstate(all="ignore")
def test_other_libraries_trace_alike(library):
    def written_with(xp):
        return lambda x, a: (
            xp.where(x > 0.3, xp.tanh(a * x) ** 2, xp.exp(-a * x) / 3.7)
            + xp.arctan(xp.abs(x) ** a)
            + xp.sqrt(xp.clip(a * x, 0.1, 2.0))
        )

    if library == "cupy":
        with emulator.installed() as cupy:
            theirs = linearised(written_with(cupy))
    else:
        theirs = linearised(written_with(pytest.importorskip(library)))
    assert_allclose(theirs, linearised(written_with(np)), rtol=1e-14)


def test_a_kernel_of_cupy_is_known_by_its_name():
    """A card's CuPy asks its operands to stand in for a kernel, which the emulator does not."""

    def call(name, *args):
        return args[0].__cupy_override_elementwise_kernel__(SimpleNamespace(name=name), *args)

    def model(x, a):
        return call("cupyx_scipy_special_erf", call("cupy_multiply", x, a).clip(0, 1, out=None))

    assert_allclose(linearised(model)[0], special.erf(np.clip(1.1 * X, 0, 1)))


def test_what_combines_rows_is_never_traced():
    jnp = pytest.importorskip("jax.numpy")

    def forgiving(x, a):
        try:
            return math.exp(a) * x
        except Exception:
            return 0 * x

    for model in (
        forgiving,
        lambda x, a: a * (x - x.mean()),
        lambda x, a: a * (x - np.asarray(x).max()),
        lambda x, a: a * (x - x[0]),
        lambda x, a: a * np.cumsum(x),
        lambda x, a: a * jnp.cumsum(x),
        lambda x, a: a * jnp.sin(x) / x.shape[0],
        lambda x, a: a * x / len(x),
        lambda x, a: a * x * X,
        lambda x, a: a * x if a > 0 else x,
    ):
        assert trace(model, None, 1, 1).expression is None


@pytest.mark.parametrize("library", ["numpy", "jax.numpy"])
def test_a_changed_closure_is_seen(library):
    xp, x = pytest.importorskip(library), np.linspace(0, 1, 8)
    rate, shape = 0.7, xp.exp

    def model(x, a):
        return a * shape(rate * x)

    first = fr.curve_fit(model, x, 2 * np.exp(0.7 * x), [1])
    rate = 1.3
    assert_allclose(fr.curve_fit(model, x, 3 * np.exp(1.3 * x), [1]).coef, [3])
    shape = xp.cos
    assert_allclose(fr.curve_fit(model, x, 4 * np.cos(1.3 * x), [1]).coef, [4])
    assert_allclose(pickle.loads(pickle.dumps(first)).predict(x), 2 * np.exp(0.7 * x))


def test_finite_differences(backend):
    x, y = decays(3, 16)
    y[1, 4] = x[2, 0] = np.nan
    fit, exact = backend.curve_fit(opaque_decay, x, y, START), fr.curve_fit(decay, x, y, START)
    assert_allclose(fit.coef, exact.coef, rtol=1e-7)
    assert_allclose(fit.stderr, exact.stderr, rtol=1e-6)
    assert_allclose(fit.predict(x), exact.predict(x), rtol=1e-7)
    assert_allclose(fit.predict_interval(x), exact.predict_interval(x), rtol=1e-6)
    assert "finite differences" in fit.summary()


def test_a_black_box_sees_each_group_whole():
    def running(x, a, b):
        return a * np.cumsum(x) + math.exp(b)

    x, keys = np.arange(1.0, 12), np.arange(11) % 2
    y = np.empty(11)
    y[::2], y[1::2] = running(x[::2], 2, 0.5), running(x[1::2], 3, 1.5)
    fit = fr.curve_fit(running, x, y, [1, 1], by=keys)
    assert_allclose(fit.coef, [[2, 0.5], [3, 1.5]])
    assert_allclose(fit.predict(x, by=keys), y)


@pytest.mark.parametrize("from_the_start", [True, False])
def test_an_error_arrives_as_it_is(backend, from_the_start):
    error = KeyError("mine")

    def model(x, a, b, c):
        if from_the_start or a != 1:
            raise error
        return decay(x, a, b, c)

    with pytest.raises(KeyError) as caught:
        backend.curve_fit(model, *decays(2, 16), START)
    assert caught.value is error
    assert error.__context__ is None


def peak(x, height, centre, width, floor):
    return height * np.exp(-(((x - centre) / width) ** 2)) + floor


@pytest.mark.parametrize(
    ("origin", "unit", "height"), [(656.3, 0.01, 1), (1.7e9, 10, 1), (0, 1e-9, 1), (0, 1, 1e12)]
)
def test_finite_differences_find_their_step(origin, unit, height):
    x = np.linspace(-4, 4, 30)
    y = height * (peak(x, 3, 0.3, 1, 0.5) + 0.1 * np.random.default_rng(0).normal(size=(5, 30)))
    data = origin + unit * x, y, [height, origin, 2 * unit, 0]
    fit = fr.curve_fit(lambda x, *p: peak(np.asarray(x), *p), *data)
    exact = fr.curve_fit(peak, *data)
    assert_allclose((fit.coef - exact.coef) / exact.stderr, 0, atol=1e-4)
    assert_allclose(fit.stderr, exact.stderr, rtol=1e-5)


@pytest.mark.parametrize(
    "finish",
    [lambda v: v, lambda v: v - v.mean(), lambda v: v if v.max() > 2.5 else 2 * v, np.cumsum],
)
def test_fits_share_a_call_only_if_it_changes_nothing(finish):
    def model(x, a, b):
        return finish(opaque_decay(x, a, b, 0))

    x = decays(8, 16)[0]
    truth = np.c_[np.linspace(1, 4, 8), np.ones(8)]
    y = np.array([model(row, *own) for row, own in zip(x, truth, strict=True)]) + 0.01 * np.cos(x)
    together = fr.curve_fit(model, x, y, 1.01 * truth)
    alone = [fr.curve_fit(model, x[i], y[i], 1.01 * truth[i]) for i in range(8)]
    assert together.ok.all()
    assert_allclose(together.stderr, [fit.stderr for fit in alone], rtol=1e-6)
