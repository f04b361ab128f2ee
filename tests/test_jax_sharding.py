"""A batch that is sharded over devices stays there."""

import re

import pytest
from oracles import assert_close, gaussian

import fastreg as fr

jax = pytest.importorskip("jax")
P, AxisType = jax.sharding.PartitionSpec, jax.sharding.AxisType

X, Y = gaussian(16, 8, 1)
X[3, :, 0] = 1.0  # for the wide pass, on one device only
EXPECTED = fr.ols(X, Y)


def mesh_of(kind):
    if len(jax.devices("cpu")) < 4:
        pytest.skip("needs JAX_NUM_CPU_DEVICES=4")
    return jax.make_mesh((2, 2), ("a", "b"), (kind, kind), devices=jax.devices("cpu")[:4])


@pytest.fixture(params=[AxisType.Auto, AxisType.Explicit], ids=["automatic", "explicit"])
def mesh(request):
    return mesh_of(request.param)


def put(array, mesh, *spec):
    return jax.device_put(array, jax.sharding.NamedSharding(mesh, P(*spec)))


def run_in_place(function, *arrays):
    """The result, from a program that moves no array between devices."""
    program = jax.jit(function).lower(*arrays).compile()
    assert not re.search("all-gather|all-to-all|collective-permute", program.as_text())
    return program(*arrays), program.as_text()


def assert_sharded(array, expected, shard):
    assert_close(array, expected)
    assert array.addressable_shards[0].data.shape == shard


def test_eagerly(mesh):
    fit = fr.ols(put(X, mesh, ("a", "b")), put(Y, mesh, ("a", "b")))
    assert_sharded(fit.coef, EXPECTED.coef, (4, 2))
    assert_sharded(fit.cov, EXPECTED.cov, (4, 2, 2))


def test_under_jit(mesh, engine):
    arrays = put(X, mesh, "a"), put(Y, mesh, "a")
    fit, text = run_in_place(lambda X, y: fr.ols(X, y, engine=engine), *arrays)
    assert_sharded(fit.stderr, EXPECTED.stderr, (8, 2))
    assert ("callback" in text) == (engine == "auto")


def test_gradient(mesh):
    gradient = jax.grad(lambda y, X: fr.ols(X, y).rss.sum())
    found, _ = run_in_place(gradient, put(Y, mesh, "b"), put(X, mesh, "b"))
    assert_sharded(found, 2 * EXPECTED.residuals(X, Y), (8, 8))


def test_designs_and_responses_on_different_axes(mesh):
    fit, _ = run_in_place(fr.ols, put(X[:, None], mesh, "a"), put(Y[None], mesh, None, "b"))
    assert_sharded(fit.coef, fr.ols(X[:, None], Y).coef, (8, 8, 2))


def test_vmap(mesh):
    fit, _ = run_in_place(jax.vmap(fr.ols), put(X, mesh, "a"), put(Y, mesh, "a"))
    assert_sharded(fit.coef, EXPECTED.coef, (8, 2))


def test_uneven_shards():
    arrays = (put(array, mesh_of(AxisType.Auto), "a") for array in (X, Y))
    assert_close(jax.jit(lambda X, y: fr.ols(X[:15], y[:15]).coef)(*arrays), EXPECTED.coef[:15])


def test_sharded_rows_are_brought_together(mesh):
    fit = jax.jit(fr.ols)(put(X, mesh, "a", "b"), put(Y, mesh, "a", "b"))
    assert_sharded(fit.coef, EXPECTED.coef, (8, 2))


def test_shard_map_with_a_shared_design_and_its_gradient(engine):
    mesh = mesh_of(AxisType.Auto)

    @jax.shard_map(mesh=mesh, in_specs=(P(), P(("a", "b"))), out_specs=P(("a", "b")))
    def fit(X, y):
        return fr.ols(X, y, engine=engine)

    def total(fit):
        return jax.grad(lambda X, y: fit(X, y).rss.sum())

    found, _ = run_in_place(total(fit), X[0], put(Y, mesh, ("a", "b")))
    expected = fr.ols(X[0], Y)
    assert_close(found[:, 0], -2 * expected.coef[:, 1] @ expected.residuals(X[0], Y))
