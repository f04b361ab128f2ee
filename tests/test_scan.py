"""A scan gives the answers of one least-squares fit per pair."""

import pickle
import tracemalloc

import numpy as np
import pytest
import statsmodels.api as sm
from backends import BACKENDS, load
from oracles import BASE_X, BASE_Y, assert_close, digits, exact_fit
from scipy.stats import false_discovery_control

import fastreg as fr
from fastreg.api.scanning import tiles
from fastreg.core.arrays import to_host

FIELDS = ("status", "nobs", "df_resid", "coef", "stderr", "pvalue")


def problem(m=6, g=5, n=30, c=2, seed=0):
    rng = np.random.default_rng(seed)
    Z = rng.standard_normal((n, c))
    X = rng.standard_normal((m, n)) + Z.sum(axis=1)
    return X, rng.standard_normal((g, n)) + X[np.arange(g) % m] + 3, Z


def awkward(seed=0, m=30, g=28, n=24):
    """Every kind of pair that the plain product cannot serve, among plain ones."""
    X, Y, Z = problem(m, g, n, seed=seed)
    rng = np.random.default_rng(seed)
    for V in (X, Y):
        V[1] = 0.1
        V[2] = Z @ [2.0, -1.0] + 5
        V[3] += 1e11
        V[4, 3] = np.inf
        V[5, 2:] = np.nan
        V[6:9][rng.random((3, n)) < 0.2] = np.nan
        V[9] = np.where(np.arange(n) % 5, 2.0, np.nan)
        V[10] *= 1e-140
    Y[11] = 2 * X[11] + 1e-9 * Y[11]
    Y[12] = np.where(np.isnan(X[6]), 1e6, Y[12])  # almost all of it lies in a candidate's gaps
    X[12] = np.isnan(Y[6])  # constant on the rows of one response alone
    Y[:, 0] = Z[1, 0] = np.nan
    return X, Y, Z


def by_ols(X, Y, Z=None, **options):
    Z = np.empty((X.shape[1], 0), X.dtype) if Z is None else Z
    designs = np.stack([np.column_stack([Z, x]) for x in X])
    designs = np.broadcast_to(designs[:, None], (len(X), len(Y), *designs.shape[1:]))
    fit = fr.ols(designs, Y, engine="portable", **options)
    return {n: getattr(fit, n)[..., -1] if i > 2 else getattr(fit, n) for i, n in enumerate(FIELDS)}


def assert_same(result, expected, rtol=1e-8):
    got = {name: to_host(getattr(result, name)) for name in FIELDS}
    for name in ("status", "nobs", "df_resid", "stderr"):
        np.testing.assert_allclose(got[name], expected[name], rtol=rtol, err_msg=name)
    scale = np.fmax(np.fmax(np.abs(expected["coef"]), expected["stderr"]), 1e-300)
    np.testing.assert_allclose(got["coef"] / scale, expected["coef"] / scale, atol=rtol)
    np.testing.assert_allclose(got["pvalue"], expected["pvalue"], rtol=1e3 * rtol)


def assert_hits(hits, expected, max_pvalue):
    i, j = np.nonzero(expected["pvalue"] <= max_pvalue)
    assert len(i) > 0
    assert to_host(hits.candidate).tolist() == i.tolist()
    assert to_host(hits.response).tolist() == j.tolist()
    assert hits.n_tests == np.count_nonzero(~np.isnan(expected["pvalue"]))
    assert_same(hits, {name: value[i, j] for name, value in expected.items()})


@pytest.mark.parametrize("weighted", [False, True])
def test_agrees_with_statsmodels(weighted, engine):
    X, Y, Z = problem()
    w = np.linspace(0.5, 3, 30) if weighted else np.ones(30)
    result = fr.scan(X, Y, Z, weights=w if weighted else None, engine=engine)
    for i, j in np.ndindex(6, 5):
        fit = sm.WLS(Y[j], sm.add_constant(np.column_stack([Z, X[i]])), w).fit()
        pair = result[i, j]
        assert_close(
            [pair.coef, pair.stderr, pair.tvalue, pair.pvalue, np.exp(pair.log_pvalue)],
            [a[-1] for a in (fit.params, fit.bse, fit.tvalues, fit.pvalues, fit.pvalues)],
        )
        assert_close(result.conf_int(0.9)[i, j], fit.conf_int(0.1)[-1])
        assert (pair.nobs, pair.df_resid, pair.ok) == (30, fit.df_resid, True)


def test_rvalue_is_the_correlation():
    X, Y, _ = problem()
    assert_close(fr.scan(X, Y).rvalue, np.corrcoef(X, Y)[:6, 6:])


def test_one_dimensional_arguments_have_no_axis():
    X, Y, Z = problem()
    whole = fr.scan(X, Y, Z[:, :1])
    assert_close(fr.scan(X, Y[2], Z[:, 0]).coef, whole.coef[:, 2])
    assert_close(fr.scan(X[1], Y, Z[:, 0]).coef, whole.coef[1])
    base = fr.scan(BASE_X, BASE_Y)
    assert base.shape == ()
    assert_close([base.coef, base.stderr**2], [1.1, 0.27])


@pytest.mark.parametrize("name", [name for name in BACKENDS if name != "jax-portable"])
def test_awkward_pairs_on_every_library(name):
    backend, arrays = load(name), awkward()
    expected = by_ols(*arrays)
    assert set(expected["status"].ravel()) == {0, 1, 2, 3}
    result, hits = backend.scan(*arrays).fit, backend.scan(*arrays, max_pvalue=1e-3).fit
    kind = type(backend.asarray(arrays[0]))
    assert type(result.coef) is type(hits.coef) is type(hits.candidate) is kind
    assert_same(result, expected)
    assert_hits(hits, expected, 1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {"intercept": False},
        {"weights": np.arange(24) % 4 * 0.7},
        {"weights": np.arange(24) % 4, "weight_type": "frequency"},
        {"weights": np.arange(24) > 3, "nan_policy": "propagate"},
        {"weights": np.where(np.arange(24) == 7, np.nan, 2.0), "min_rows": 19},
    ],
    ids=lambda options: "-".join(options),
)
@pytest.mark.parametrize("covariates", ["none", "plain", "aliased", "collinear"])
def test_options_on_awkward_pairs(options, covariates):
    X, Y, Z = awkward(seed=1)
    Z = {
        "none": None,
        "plain": Z,
        "aliased": np.column_stack([Z, Z[:, 0] - Z[:, 1]]),
        "collinear": np.column_stack([Z[:, 0] + 1e3, Z[:, 0] + 1e-3 * Z[:, 1]]),
    }[covariates]
    expected = by_ols(X, Y, Z, **options)
    assert_same(fr.scan(X, Y, Z, engine="portable", **options), expected)
    assert_hits(fr.scan(X, Y, Z, max_pvalue=0.01, engine="portable", **options), expected, 0.01)


@pytest.mark.parametrize(
    "options",
    [{}, {"intercept": False}, {"weights": np.arange(24) % 4, "weight_type": "frequency"}],
    ids=["plain", "no intercept", "weights"],
)
def test_few_responses(options):
    X, Y, Z = awkward(g=15)
    expected = by_ols(X, Y, Z, **options)
    for few in (slice(0, 5), slice(5, 10), slice(10, 15)):
        part = {name: value[:, few] for name, value in expected.items()}
        assert_same(fr.scan(X, Y[few], Z, **options), part)
        assert_hits(fr.scan(X, Y[few], Z, max_pvalue=0.1, **options), part, 0.1)


@pytest.mark.parametrize("max_pvalue", [1e-40, 1e-4, 0.3, 1])
def test_tiles_do_not_show(monkeypatch, max_pvalue):
    monkeypatch.setattr(tiles, "_HOST_VALUES", 150)
    monkeypatch.setattr(tiles, "_FEWEST_CANDIDATES", 7)
    monkeypatch.setattr(tiles, "_ENOUGH_PARTNERS", 2)
    X, Y, Z = (a[::-1] if a.shape[1] > 2 else a for a in awkward())
    expected = by_ols(X, Y, Z)
    assert_same(fr.scan(X, Y, Z), expected)
    assert_hits(fr.scan(X, Y, Z, max_pvalue=max_pvalue), expected, max_pvalue)


@pytest.mark.parametrize("rows", [1, 3, 4, 5])
def test_few_rows(rows, engine):
    arrays = problem(n=rows)
    expected = by_ols(*arrays)
    assert_same(fr.scan(*arrays, engine=engine), expected)
    assert fr.scan(*arrays, max_pvalue=1e-9, engine=engine).n_tests == (30 if rows == 5 else 0)


@pytest.mark.parametrize("seed", range(25))
def test_nine_digits(seed, engine):
    rng = np.random.default_rng(seed)
    z, u, v, e = rng.standard_normal((4, 12))
    collinear, explained, noise = 10.0 ** -rng.uniform(0, [4, 4, 6])
    x = z + explained * v
    y = x + z + noise * e
    offset, scale = 10.0 ** rng.uniform(0, 6, 3), 10.0 ** rng.uniform(-100, 100, 3)
    Z = (np.column_stack([z, z + collinear * u]) + offset[0]) * scale[0]
    x, y = (x + offset[1]) * scale[1], (y + offset[2]) * scale[2]
    result = fr.scan(x, y, Z, engine=engine)
    coef, stderr = (a[-1] for a in exact_fit(np.column_stack([np.ones(12), Z, x]), y))
    assert digits(result.coef, coef, max(abs(coef), stderr)) >= 9
    assert digits(result.stderr, stderr) >= 9


def test_a_hit_at_the_threshold_is_kept():
    X, Y, Z = problem(m=200, g=6, n=400)
    pvalue = np.sort(fr.scan(X, Y, Z).pvalue.ravel())
    for rank in range(3, 14):  # on both sides of the p-value at which float32 is given up
        assert len(fr.scan(X, Y, Z, max_pvalue=pvalue[rank] * (1 + 1e-10))) == rank + 1
        assert len(fr.scan(X, Y, Z, max_pvalue=pvalue[rank] * (1 - 1e-10))) == rank


def test_qvalues_count_every_test():
    arrays = problem(m=40, g=30)
    exact = false_discovery_control(fr.scan(*arrays).pvalue.ravel()).reshape(40, 30)
    hits = fr.scan(*arrays, max_pvalue=0.05)
    exact = exact[hits.candidate, hits.response]
    assert (hits.qvalue >= exact * (1 - 1e-12)).all()
    assert (exact <= 0.05).sum() > 10
    assert_close(hits.qvalue[exact <= 0.05], exact[exact <= 0.05])


def test_float32_follows_its_own_precision(engine):
    X, Y, Z = (a.astype(np.float32) for a in problem())
    X[1] = Z[:, 0] + Z[:, 1]
    X[2] += 3e7
    result = fr.scan(X, Y, Z, engine=engine)
    assert result.coef.dtype == np.float32
    assert (result.status[1:3] == fr.Status.RANK_DEFICIENT).all()
    assert_same(result, by_ols(X, Y, Z), rtol=1e-6)


def test_each_argument_has_its_own_precision():
    X, Y, Z = problem()
    X[1] = Z[:, 0] - Z[:, 1]
    X, dated = X.astype(np.float32), np.column_stack([Z, 1.7e9 + np.arange(30)])
    result = fr.scan(X, Y, dated)
    assert result.ok[:, 0].tolist() == [True, False, True, True, True, True]
    assert_close(result.coef[2:], by_ols(X[2:], Y, dated)["coef"])


def test_masked_genotypes():
    _, Y, Z = problem(g=20)
    genotypes = np.random.default_rng(0).choice(np.int8([-1, 0, 0, 0, 1, 1, 2]), (8, 30))
    expected = by_ols(np.where(genotypes < 0, np.nan, genotypes), Y, Z)
    masked = np.ma.masked_less(genotypes, 0)
    assert_same(fr.scan(masked, Y, Z), expected)
    assert_same(fr.scan(masked, Y[0], Z), {name: value[:, 0] for name, value in expected.items()})


@pytest.mark.parametrize("dtype", [np.int8, np.float32])
def test_memory_is_bounded(dtype):
    rng = np.random.default_rng(0)
    X = np.broadcast_to(rng.integers(0, 3, 200).astype(dtype), (100_000, 200))  # 160 MB as float64
    Y = rng.standard_normal((100, 200)).astype(np.float32)
    tracemalloc.start()
    hits = fr.scan(X, Y, max_pvalue=1e-9)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (len(hits), hits.n_tests) == (0, 10_000_000)
    assert peak < 80e6


def test_results_select_pickle_and_describe_themselves():
    arrays = problem()
    result, hits = fr.scan(*arrays), fr.scan(*arrays, max_pvalue=0.01)
    assert repr(result) == "ScanFit: 30 pairs of shape (6, 5)\n  status: 30 OK"
    assert f"{len(hits)} hits in 30 tests" in repr(hits)
    assert_close(pickle.loads(pickle.dumps(result))[2:4].pvalue, result.pvalue[2:4])
    best = pickle.loads(pickle.dumps(hits))[np.argsort(hits.pvalue)[:2]]
    assert (best.n_tests, best.qvalue[0], best[0].pvalue) == (
        30,
        min(hits.qvalue),
        min(hits.pvalue),
    )
    with pytest.raises(ValueError, match="read-only"):
        result.coef[0] = 0


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_tables(library):
    pytest.importorskip(library)
    X, Y, Z = problem()
    X[3] = 1
    result, hits = fr.scan(X, Y, Z), fr.scan(X, Y, Z, max_pvalue=0.01)
    table = result[2:4, 1].to_frame(backend=library)
    assert type(table).__module__.startswith(library)
    assert [list(table[name]) for name in ("candidate", "response", "status")] == [
        [2, 3],
        [1, 1],
        ["OK", "RANK_DEFICIENT"],
    ]
    assert_close(table["conf_high"], result.conf_int()[2:4, 1, 1])
    assert_close(result.to_frame(backend=library)["pvalue"], result.pvalue.ravel())
    assert_close(hits.to_frame(backend=library)["qvalue"], hits.qvalue)
    assert len(fr.scan(X, Y, Z, max_pvalue=1e-99).to_frame(backend=library)) == 0


def test_jit():
    jax = pytest.importorskip("jax")
    X, Y, Z = awkward()
    result, pvalue = jax.jit(lambda *arrays: (fit := fr.scan(*arrays), fit.pvalue))(X, Y, Z)
    assert_same(result, by_ols(X, Y, Z))
    assert_close(pvalue, result.pvalue)
    with pytest.raises(TypeError, match="outside jit"):
        jax.jit(lambda X: fr.scan(X, Y, max_pvalue=0.1))(X)


@pytest.mark.parametrize("library", ["jax", "torch"])
def test_gradients(library):
    module = pytest.importorskip(library)
    X, Y, Z = arrays = problem(n=12, c=1)
    X[1], X[2, 3], Y[3, 5], Y[4], Z[7] = 1.0, np.nan, np.nan, 2 * X[0] + 1e-7 * Y[4], np.nan

    def total(*arrays):
        return fr.scan(*arrays).tvalue[::2, :4].sum()

    if library == "jax":
        gradients = module.grad(total, argnums=(0, 1, 2))(*arrays)
    else:
        tensors = [module.tensor(array, requires_grad=True) for array in arrays]
        gradients = module.autograd.grad(total(*tensors), tensors)
    steps = [np.random.default_rng(1).standard_normal(a.shape) * 1e-6 for a in arrays]
    change = total(*map(np.add, arrays, steps)) - total(*map(np.subtract, arrays, steps))
    assert sum(map(np.vdot, map(to_host, gradients), steps)) == pytest.approx(change / 2, rel=1e-6)


def test_tissue_genes(reference_data):
    table = np.loadtxt(
        reference_data / "tissue_gene_expression.csv", str, delimiter=",", skiprows=1
    )
    genes = table[:, 2:].astype(float).T
    tissues = (table[:, 1, None] == np.unique(table[:, 1])[1:]).astype(float)
    result = fr.scan(genes, genes, tissues)
    assert result.ok.all()
    assert (np.diagonal(result.coef) == 1).all()
    assert (np.diagonal(result.stderr) == 0).all()
    for i, j in np.random.default_rng(0).choice(500, (40, 2), replace=False):
        fit = sm.OLS(genes[j], sm.add_constant(np.column_stack([tissues, genes[i]]))).fit()
        assert_close([result.coef[i, j], result.stderr[i, j]], [fit.params[-1], fit.bse[-1]])
        assert result.pvalue[i, j] == pytest.approx(fit.pvalues[-1], rel=1e-9, abs=0)
    hits = fr.scan(genes, genes, tissues, max_pvalue=1e-8)
    assert_hits(hits, {name: getattr(result, name) for name in FIELDS}, 1e-8)


X, Y, Z = problem()


@pytest.mark.parametrize(
    ("arguments", "options", "error", "message"),
    [
        ((X.T, Y), {}, ValueError, r"pass candidates\.T$"),
        ((X.T, Y.T, Z), {}, ValueError, r"pass candidates\.T and Y\.T$"),
        ((X, Y, Z.T), {}, ValueError, r"pass covariates\.T$"),
        ((X, Y[:, 1:]), {}, ValueError, r"Y has shape \(5, 29\)"),
        ((X[None], Y), {}, ValueError, r"candidates must have shape \(m, n\)"),
        ((X[:0], Y), {}, ValueError, "nothing to scan"),
        ((X, None), {}, TypeError, "Y must be an array"),
        ((X, Y), {"weights": np.ones_like(Y)}, ValueError, r"weights must have shape \(n,\)"),
        ((X, Y), {"weights": -np.ones(30)}, ValueError, "negative"),
        ((X, Y * np.nan), {"nan_policy": "raise"}, ValueError, "Y has missing"),
        ((X, Y), {"cov_type": "HC3"}, ValueError, "classical errors only"),
        ((X, Y), {"window": 5}, TypeError, "no option 'window'"),
        ((X, Y), {"max_pvalue": 5}, ValueError, "max_pvalue"),
        ((X, Y), {"max_pvalue": np.nan}, ValueError, "max_pvalue"),
    ],
)
def test_bad_calls(arguments, options, error, message):
    with pytest.raises(error, match=message):
        fr.scan(*arguments, **options)
