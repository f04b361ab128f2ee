"""Derivatives on JAX agree with finite differences, and stay finite beside bad fits."""

from functools import partial

import numpy as np
import pytest
from differences import FIELDS, MODELS, along, directions, outputs, problem, troubled
from oracles import BASE_X, BASE_Y, assert_close, gaussian

import fastreg as fr

jax = pytest.importorskip("jax")
jnp = jax.numpy

assert_near = partial(np.testing.assert_allclose, rtol=2e-6, atol=2e-6)


@pytest.mark.parametrize("name", MODELS)
def test_gradient_of_every_output(name):
    arrays, model = problem(), MODELS[name]
    (weights,) = directions([outputs(np, model)(*arrays)], seed=2)
    gradients = jax.jit(jax.grad(lambda a: outputs(jnp, model)(*a) @ weights))(arrays)
    for which, (direction, gradient) in enumerate(zip(directions(arrays), gradients, strict=True)):
        only = [direction if index == which else 0.0 for index in range(3)]
        assert_near(np.vdot(gradient, direction), along(outputs(np, model), arrays, only) @ weights)


@pytest.mark.parametrize("name", ["ols", "HC3"])
def test_first_and_second_directional_derivatives(name):
    arrays, model = problem(), MODELS[name]
    direction = directions(arrays)

    def slope(*at):
        return jax.jvp(outputs(jnp, model, ("coef", "stderr", "r2", "loglik")), at, direction)[1]

    expected = outputs(np, model, ("coef", "stderr", "r2", "loglik"))
    for order, found in enumerate(jax.jit(lambda a: jax.jvp(slope, a, direction))(arrays), 1):
        assert_near(found, along(expected, arrays, direction, order))


def test_hessian_of_the_rss_is_twice_the_residual_projection():
    (X,), (y,) = gaussian(1, 6, 2)
    design = np.column_stack([np.ones(6), X])
    hessian = jax.jit(jax.hessian(lambda y: fr.ols(X, y).rss))
    for response in (y, X[:, 0]):  # the second is fitted exactly
        assert_close(hessian(response), 2 * (np.eye(6) - design @ np.linalg.pinv(design)))


def test_missing_row_has_gradient_zero(engine):
    x, y = jnp.append(BASE_X, 4.0), jnp.append(BASE_Y, np.nan)
    gradient = jax.grad(lambda y: fr.linregress(x, y, engine=engine).slope)(y)
    assert_close(gradient, [-0.3, -0.1, 0.1, 0.3, 0])


def test_factorial_design_has_the_right_gradient():
    X = np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]])
    (direction,) = directions([X])
    gradient = jax.jit(jax.grad(lambda X: fr.ols(X, BASE_Y).stderr.sum()))(X)
    expected = along(lambda X: fr.ols(X, BASE_Y).stderr.sum(), [X], [direction])
    assert_near(np.vdot(gradient, direction), expected)


@pytest.mark.parametrize(
    "options", [{"weight_type": "frequency"}, {"cov_type": "HC2"}], ids=["classical", "robust"]
)
def test_bad_fits_leave_gradients_finite_and_harm_no_other(options):
    def total(xp, X, y, w):
        fit = fr.ols(X, y, weights=w, **options)
        values = [fit.residuals(X, y), *(getattr(fit, name) for name in (*FIELDS, "sigma", "bic"))]
        return sum(xp.where(xp.isfinite(value), value, 0.0).sum() for value in values)

    arrays = troubled()
    gradients = jax.jit(jax.grad(lambda a: total(jnp, *a)))(arrays)
    assert all(np.isfinite(gradient).all() for gradient in gradients)
    assert not any(gradient[4:6].any() for gradient in gradients)
    direction = [d[0] for d in directions(arrays)]
    found = sum(np.vdot(g[0], d) for g, d in zip(gradients, direction, strict=True))
    assert_near(found, along(partial(total, np), [a[0] for a in arrays], direction, step=1e-4))


def test_aliased_fit_has_the_gradient_of_the_reduced_model():
    X, y, _ = (array[1] for array in troubled())

    @jax.jit
    @jax.grad
    def gradient(X):
        fit = fr.ols(X, y)
        return jnp.nansum(fit.coef**2 + fit.stderr)

    assert_close(gradient(X), np.column_stack([gradient(X[:, :1]), np.zeros(8)]))


def test_gradient_is_accurate_on_raw_timestamps():
    gradient = jax.jit(jax.grad(lambda x: fr.linregress(x, BASE_Y).slope))
    assert_close(gradient(BASE_X + 1.7e9), gradient(BASE_X))


def test_unused_results_cost_no_work():
    def program(field):
        gradient = jax.grad(lambda X, y: getattr(fr.ols(X, y), field).sum())
        return jax.jit(gradient).lower(*gaussian(5, 7, 2)).as_text()

    orthonormal_rows = "5x7x3xf64"
    assert orthonormal_rows not in program("coef")
    assert orthonormal_rows in program("stderr")


def test_pvalue_selects_fits_but_has_no_derivative():
    X, y = gaussian(6, 9, 1)

    def significant_rss(y):
        fit = fr.ols(X, y)
        return jnp.where(fit.pvalue[:, 1] < 0.2, fit.rss, 0.0).sum(), fit.pvalue

    gradient, pvalue = jax.jit(jax.grad(significant_rss, has_aux=True))(y)
    fit = fr.ols(X, y)
    assert_close(gradient, 2 * fit.residuals(X, y) * (fit.pvalue[:, 1:] < 0.2))
    assert_close(pvalue, fit.pvalue)
    with pytest.raises(TypeError, match="p-values have no derivatives"):
        jax.jit(jax.grad(lambda y: fr.ols(X, y).pvalue.sum()))(y)


@pytest.mark.parametrize("model", [fr.ols, fr.logistic, fr.robust])
def test_gradients_need_no_rank_promotion(model):
    X, y, _ = problem()
    with jax.numpy_rank_promotion("raise"):
        gradient = jax.eval_shape(jax.grad(lambda X: model(X, y).stderr.sum()), X)
    assert gradient.shape == X.shape
