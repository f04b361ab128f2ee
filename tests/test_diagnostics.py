"""`influence` and `adequacy`, against statsmodels, explicit refits and exact arithmetic."""

import pickle

import mpmath
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from backends import load
from oracles import BASE_X, BASE_Y, gaussian
from scipy import stats
from statsmodels.stats import diagnostic, stattools
from statsmodels.stats.outliers_influence import variance_inflation_factor

import fastreg as fr
from fastreg.core.arrays import to_host
from fastreg.results.inference.normality import normality_pvalue

MEASURES = [
    *("fitted", "resid", "leverage", "standardized", "studentized"),
    *("cooks_distance", "dffits", "dfbetas", "covratio"),
]
NUMBERS = ["durbin_watson", "vif", "condition_number", "press"]
TESTS = ["breusch_pagan", "breusch_godfrey", "jarque_bera", "reset", "lack_of_fit"]


def measures(result):
    return {name: to_host(getattr(result, name)) for name in MEASURES}


def checks(result):
    values = {name: to_host(getattr(result, name)) for name in NUMBERS}
    for name in TESTS:
        test = getattr(result, name)
        values[name] = np.stack([to_host(test.statistic), test.pvalue], axis=-1)
    return values


def assert_same(values, expected, index=..., rtol=1e-8, atol=1e-11):
    for name in expected:
        np.testing.assert_allclose(values[name][index], expected[name], rtol, atol, err_msg=name)


def used_rows(X, y, weights, intercept):
    weights = np.ones(len(y)) if weights is None else weights
    used = ~np.isnan(X).any(axis=1) & ~np.isnan(y) & (weights > 0)
    design = np.column_stack([np.ones(len(y)), X]) if intercept else X
    return used, design[used], y[used], np.sqrt(weights[used])


def statsmodels_measures(X, y, weights=None, intercept=True):
    used, design, y, root = used_rows(X, y, weights, intercept)
    fit = sm.OLS(y * root, design * root[:, None]).fit()
    found = fit.get_influence()
    values = [
        *(fit.fittedvalues / root, fit.resid / root, found.hat_matrix_diag),
        *(found.resid_studentized_internal, found.resid_studentized_external),
        *(found.cooks_distance[0], found.dffits[0], found.dfbetas, found.cov_ratio),
    ]
    expected = {}
    for name, value in zip(MEASURES, values, strict=True):
        expected[name] = np.full((len(used), *value.shape[1:]), np.nan)
        expected[name][used] = value
    return expected


def statsmodels_checks(X, y, weights=None, lags=1):
    _, design, y, root = used_rows(X, y, weights, intercept=True)
    fit, white = sm.WLS(y, design, weights=root**2).fit(), design * root[:, None]

    def f_against(columns):
        return sm.WLS(y, columns, weights=root**2).fit().compare_f_test(fit)[:2]

    lagged = sm.tsa.lagmat(fit.wresid, lags)
    serial = sm.OLS(fit.wresid, np.column_stack([white, lagged])).fit()
    score = len(y) * (1 - serial.ssr / fit.ssr)
    cell = np.unique(design, axis=0, return_inverse=True)[1]
    replicated = cell.max() + 1 < len(y)
    others = [np.delete(design, j, axis=1) for j in range(design.shape[1])]
    return {
        "durbin_watson": stattools.durbin_watson(fit.wresid),
        "vif": [
            1 / (1 - sm.WLS(design[:, j], others[j], weights=root**2).fit().rsquared)
            for j in range(1, design.shape[1])
        ],
        "condition_number": fit.condition_number,
        "press": sm.OLS(y * root, white).fit().get_influence().ess_press,
        "breusch_pagan": diagnostic.het_breuschpagan(fit.wresid, design)[:2],
        "breusch_godfrey": [score, diagnostic.stats.chi2.sf(score, lags)],
        "jarque_bera": stattools.jarque_bera(fit.wresid)[:2],
        "reset": f_against(np.column_stack([design, fit.fittedvalues[:, None] ** [2, 3]])),
        "lack_of_fit": f_against(np.eye(cell.max() + 1)[cell]) if replicated else [np.nan] * 2,
    }


def refits(X, y):
    """The leave-one-out measures by their definitions, in 80 digits."""

    def solve(rows):
        design = mpmath.matrix([[1, *X[i]] for i in rows])
        response = mpmath.matrix([y[i] for i in rows])
        inverse = (design.T * design) ** -1
        coef = inverse * (design.T * response)
        resid = response - design * coef
        return design, coef, inverse, resid, mpmath.norm(resid) ** 2 / (len(rows) - len(coef))

    with mpmath.workdps(80):
        design, coef, inverse, resid, variance = solve(range(len(y)))
        size, lines = len(coef), []
        for i in range(len(y)):
            _, without, other, _, rest = solve([j for j in range(len(y)) if j != i])
            x, move = design[i, :], coef - without
            leverage, miss = (x * inverse * x.T)[0], y[i] - (x * without)[0]
            lines.append(
                {
                    "fitted": (x * coef)[0],
                    "resid": resid[i],
                    "leverage": leverage,
                    "standardized": resid[i] / mpmath.sqrt(variance * (1 - leverage)),
                    "studentized": miss / mpmath.sqrt(rest * (1 + (x * other * x.T)[0])),
                    "cooks_distance": mpmath.norm(design * move) ** 2 / (size * variance),
                    "dffits": (x * move)[0] / mpmath.sqrt(rest * leverage),
                    "dfbetas": [move[j] / mpmath.sqrt(rest * inverse[j, j]) for j in range(size)],
                    "covratio": mpmath.det(other * rest) / mpmath.det(inverse * variance),
                    "miss": miss,
                }
            )
    return {name: np.array([line[name] for line in lines], float) for name in lines[0]}


def varied(fits=4, rows=18):
    """A plain fit, one with gaps, one with replicates, and one with a gross outlier."""
    X, y = gaussian(fits, rows, 2)
    X[1, 0, 1] = y[1, 7] = y[1, 8] = np.nan
    X[2] = X[2, np.arange(rows) % 7]
    y[3, 5] += 1e3
    return X, y


def test_every_backend_matches_statsmodels(backend):
    X, y = varied()
    with backend.importable():
        found, tested = measures(backend.influence(X, y).fit), checks(backend.adequacy(X, y).fit)
    for i in range(len(y)):
        assert_same(found, statsmodels_measures(X[i], y[i]), i)
        assert_same(tested, statsmodels_checks(X[i], y[i]), i)


@pytest.mark.filterwarnings("ignore:acorr_breusch_godfrey:FutureWarning")
def test_tests_are_statsmodels_own():
    (X,), (y,) = gaussian(1, 40, 2)
    fit, tested = sm.OLS(y, sm.add_constant(X)).fit(), checks(fr.adequacy(X, y, lags=3))
    reset = diagnostic.linear_reset(fit, use_f=True)
    expected = {
        "reset": [reset.fvalue, reset.pvalue],
        "breusch_godfrey": diagnostic.acorr_breusch_godfrey(fit, 3)[:2],
        "vif": [variance_inflation_factor(fit.model.exog, j) for j in (1, 2)],
    }
    assert_same(tested, expected)


def test_precision_weights(engine):
    X, y = varied()
    weights = np.random.default_rng(1).uniform(0.2, 5, y.shape)
    weights[:, 3] = 0
    found = measures(fr.influence(X, y, weights=weights, engine=engine))
    tested = checks(fr.adequacy(X, y, weights=weights, lags=2, engine=engine))
    for i in range(len(y)):
        assert_same(found, statsmodels_measures(X[i], y[i], weights[i]), i)
        assert_same(tested, statsmodels_checks(X[i], y[i], weights[i], lags=2), i)


def test_frequency_weights_repeat_rows():
    (X,), (y,) = gaussian(1, 12, 2)
    X[1], counts = X[0], np.arange(12) % 3 + 1
    repeated = X.repeat(counts, axis=0), y.repeat(counts)
    options = {"weights": counts, "weight_type": "frequency", "engine": "portable"}
    found = measures(fr.influence(X, y, **options))
    assert_same(found, statsmodels_measures(*repeated), np.arange(12).repeat(counts))
    serial = {"durbin_watson": np.nan, "breusch_godfrey": np.nan}
    assert_same(checks(fr.adequacy(X, y, **options)), statsmodels_checks(*repeated) | serial)


def test_a_column_of_ones_serves_as_the_intercept():
    X, y = varied()
    design = np.insert(X, 0, 1.0, axis=-1)
    options = {"intercept": False, "engine": "portable"}
    assert_same(measures(fr.influence(design, y, **options)), measures(fr.influence(X, y)))
    expected = checks(fr.adequacy(X, y))
    expected["vif"] = np.insert(expected["vif"], 0, np.nan, axis=-1)
    assert_same(checks(fr.adequacy(design, y, **options)), expected)


def test_no_constant():
    (X,), (y,) = gaussian(1, 20, 2)
    options = {"intercept": False, "engine": "portable"}
    found = measures(fr.influence(X, y, **options))
    assert_same(found, statsmodels_measures(X, y, intercept=False))
    fit = sm.OLS(y, X).fit()
    reset = diagnostic.linear_reset(fit, use_f=True)
    expected = {
        "reset": [reset.fvalue, reset.pvalue],
        "breusch_pagan": diagnostic.het_breuschpagan(fit.resid, sm.add_constant(X))[:2],
        "jarque_bera": stattools.jarque_bera(fit.resid)[:2],
        "vif": [1 / (1 - sm.OLS(X[:, j], X[:, 1 - j]).fit().rsquared) for j in (0, 1)],
    }
    assert_same(checks(fr.adequacy(X, y, **options)), expected)


def hard(kind):
    (X,), (y,) = gaussian(1, 10, 2, seed=3)
    if kind == "offsets":
        X, y = X + np.array([1.7e9, -1e12]), y + 1e10
    elif kind == "collinear":
        X[:, 1] = X[:, 0] + 1e-8 * X[:, 1]
    elif kind == "near-exact":
        y = X @ [2.0, -3.0] + 1e-11 * y
    elif kind == "wild y":
        y[4] = 99_999_999
    elif kind == "wild x":
        X[0, 0] = 1e6
    else:
        X, y = X * [1e-30, 1e20], y * 1e140
    return X, y


@pytest.mark.parametrize("kind", ["offsets", "collinear", "near-exact", "wild y", "wild x", "huge"])
def test_hard_fits_match_exact_refits(kind, engine):
    X, y = hard(kind)
    units = np.exp2(np.round(np.log2(np.abs(X).max(axis=0))))
    expected = refits(X / units, y)
    press = np.sum(expected.pop("miss") ** 2)
    assert_same(measures(fr.influence(X, y, engine=engine)), expected, rtol=1e-9, atol=0)
    np.testing.assert_allclose(fr.adequacy(X, y, engine=engine).press, press, rtol=1e-9)


def test_float32_keeps_the_digits_of_a_wild_row():
    X, y = (a.astype(np.float32) for a in hard("wild y"))
    expected = refits(X.astype(float), y.astype(float))["studentized"]
    assert expected.max() > 1e7
    np.testing.assert_allclose(fr.influence(X, y, engine="portable").studentized, expected, 1e-6)


@pytest.mark.parametrize("gap", [False, True])
def test_tests_ignore_exact_changes_of_basis(gap):
    X, y = (np.round(64 * a[0]) for a in gaussian(1, 24, 2))
    X[12:18], y[3] = X[:6], np.nan if gap else y[3]
    expected = {name: value for name, value in checks(fr.adequacy(X, y)).items() if name in TESTS}
    assert_same(checks(fr.adequacy(X + 1e12, y + 1e14)), expected)
    assert_same(checks(fr.adequacy(X @ [[1, 1e8], [0, 1]], y)), expected)
    del expected["reset"]  # which depends on the slopes
    assert_same(checks(fr.adequacy(X, y + X @ [1e11, -1e10])), expected)


def test_vif_ignores_an_offset():
    X = np.array([[1, 2], [2, 1], [3, 4], [4, 3]])
    np.testing.assert_allclose(fr.adequacy([X, X + 1000], BASE_Y).vif, 1.5625, rtol=1e-13)


def test_leverage_one_gives_nan(engine):
    (X,), (y,) = gaussian(1, 9, 2)
    X[:, 1] = np.arange(9) == 4
    found = measures(fr.influence(X, y, engine=engine))
    assert found["leverage"][4] == 1
    for name in MEASURES[3:]:
        assert np.isnan(found[name][4]).all()
        assert np.isfinite(np.delete(found[name], 4, axis=0)).all()
    assert np.isnan(fr.adequacy(X, y, engine=engine).press)


def test_bad_fits_harm_no_other(engine):
    X, y = gaussian(6, 9, 2)
    X[1, :, 1], y[2, 2:], y[3, 0], y[4], y[5] = 2 * X[1, :, 0], np.nan, np.inf, 7, X[5, :, 0]
    result, tests = fr.influence(X, y, engine=engine), fr.adequacy(X, y, engine=engine)
    found, tested = measures(result), checks(tests)
    assert list(result.status) == list(tests.status) == [0, 1, 2, 3, 0, 0]
    assert_same(found, statsmodels_measures(X[0], y[0]), 0)
    reduced = statsmodels_measures(X[1, :, :1], y[1])
    reduced["dfbetas"] = np.insert(reduced["dfbetas"], 2, np.nan, axis=-1)
    assert_same(found, reduced, 1)
    reduced = statsmodels_checks(X[1, :, :1], y[1])
    assert_same(tested, reduced | {"vif": [1, np.nan], "condition_number": np.inf}, 1)
    assert all(np.isnan(values[2:4]).all() for values in (*found.values(), *tested.values()))
    assert_same(found, {"resid": 0, "fitted": y[4:], "cooks_distance": np.nan}, slice(4, None))
    assert_same(tested, dict.fromkeys(TESTS, np.nan) | {"press": 0}, slice(4, None))


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_rounding_is_not_judged_as_residuals(dtype):
    X = gaussian(20, 30, 2)[0].astype(dtype)
    y = np.geomspace(1, 1e5, 20, dtype=dtype)[:, None] + X @ np.array([0.3, 0.7], dtype)
    assert np.isnan(fr.influence(X, y, engine="portable").studentized).all()
    tested = checks(fr.adequacy(X, y, engine="portable"))
    assert all(np.isnan(tested[name]).all() for name in TESTS)


def test_the_only_row_off_an_exact_line_is_infinitely_surprising():
    x = np.arange(10.0)
    studentized = fr.influence(x, np.where(x == 4, 500, 2 * x + 1)).studentized
    assert studentized[4] == np.inf
    assert np.isfinite(np.delete(studentized, 4)).all()


@pytest.mark.parametrize("shape", [(0, 5, 2), (3, 0, 2), (3, 1, 2), (3, 3, 2), (3, 5, 0)])
def test_degenerate_shapes(shape):
    X, y = gaussian(*shape)
    result, tests = fr.influence(X, y), fr.adequacy(X, y)
    assert measures(result)["dfbetas"].shape == (*y.shape, shape[2] + 1)
    assert np.isnan(checks(tests)["reset"]).all()
    assert (len(result.to_frame()), len(tests.to_frame())) == (y.size, len(y))
    assert "Status" in tests.summary()


@pytest.fixture
def frame():
    rng = np.random.default_rng(2)
    (X,), (y,) = gaussian(1, 61, 2)
    keys = rng.permutation([*"c" * 30, *"a" * 12, *"b" * 18, "d"])
    data = {"g": keys, "t": rng.permutation(61), "x1": X[:, 0], "x2": rng.integers(0, 4, 61)}
    return pd.DataFrame(data | {"y": y, "z": np.where(np.arange(61) % 9, y**2, np.nan)})


def test_groups_keep_the_input_order(frame, engine):
    options = {"by": "g", "responses": ["y", "z"], "engine": engine}
    result = fr.influence("~ x1 + x2", frame, **options)
    tests = fr.adequacy("~ x1 + x2", frame, time="t", **options)
    assert list(result.keys) == list("abcd")
    assert result.status.shape == (4, 2)
    for key in "abc":
        part = frame[frame.g == key]
        ordered = part.sort_values("t")
        for j, name in enumerate("yz"):
            expected = statsmodels_measures(part[["x1", "x2"]].to_numpy(), part[name].to_numpy())
            assert_same(measures(result), expected, (j, part.index))
            assert_same(measures(result.group(key)[j]), expected)
            expected = statsmodels_checks(
                ordered[["x1", "x2"]].to_numpy(), ordered[name].to_numpy()
            )
            assert_same(checks(tests.group(key)), expected, j)


def test_time_orders_a_single_series(frame):
    expected = checks(fr.adequacy("y ~ x1 + x2", frame.sort_values("t")))
    assert_same(checks(fr.adequacy("y ~ x1 + x2", frame, time="t")), expected)


def test_tables(frame):
    result = fr.influence("~ x1 + x2", frame, by="g", responses=["y", "z"])
    table = result.to_frame()
    assert list(table.columns[:4]) == ["g", "response", "row", "fitted"]
    assert list(table.g) == 2 * list(frame.g)
    np.testing.assert_array_equal(table.dfbetas_x2, result.dfbetas[..., 2].ravel())
    for part, wanted in [
        (result.group("b"), table.g == "b"),
        (result[[2, 0], 1], table.g.isin(["a", "c"]) & (table.response == "z")),
        (result[1:][:1], table.g == "b"),
    ]:
        pd.testing.assert_frame_equal(part.to_frame(), table[wanted].reset_index(drop=True))
    tests = fr.adequacy("y ~ x1 + x2", frame, by="g")
    table = tests.to_frame()
    assert list(table.status) == ["OK", "OK", "OK", "TOO_FEW_ROWS"]
    np.testing.assert_array_equal(table.reset_pvalue, tests.reset.to_frame().pvalue)
    np.testing.assert_array_equal(table.vif_x2, tests.vif[:, 1])


def test_results_hold_no_data_and_pickle():
    X, y = gaussian(3, 12, 2)
    expected = measures(fr.influence(X[0], y))
    assert_same(expected, statsmodels_measures(X[0], y[2]), 2)
    result, tests = fr.influence(X[0], y), fr.adequacy(X[0], y)
    X[...] = y[...] = 0
    assert_same(measures(pickle.loads(pickle.dumps(result))), expected)
    assert_same(checks(pickle.loads(pickle.dumps(tests))), checks(tests))


def test_float32_stays_float32():
    X, y = (a.astype(np.float32) for a in varied())
    found, tested = measures(fr.influence(X, y)), fr.adequacy(X, y)
    assert {a.dtype for a in (*found.values(), tested.vif, tested.reset.statistic)} == {X.dtype}
    X, y = X.astype(float), y.astype(float)
    assert_same(found, measures(fr.influence(X, y)), rtol=1e-5, atol=1e-4)
    assert_same(checks(tested), checks(fr.adequacy(X, y)), rtol=1e-4)


def test_summary_names_the_worst_and_the_remedy():
    rng = np.random.default_rng(0)
    x, noise = np.linspace(1, 5, 400), rng.standard_normal((50, 400))
    assert "No check fails" in fr.adequacy(x, x + noise).summary()
    assert (fr.adequacy(x, x + noise).reset.pvalue < 0.05).any()
    noise[7] += 0.6 * (x - 3) ** 2
    keys = np.repeat([f"site{i}" for i in range(50)], 400)
    text = fr.adequacy(np.tile(x, 50), (x + noise).ravel(), by=keys).summary()
    assert "Curvature (reset) in 1 of 50\n  worst: key = site7 (p " in text
    assert "try: polyfit" in text
    assert "prais_winsten" in fr.adequacy(x, noise[0].cumsum()).summary()
    assert "ridge" in fr.adequacy(np.stack([x, x + noise[1] / 100], axis=-1), noise[0]).summary()


def test_summary_raises_no_false_alarm_of_non_normality():
    rng = np.random.default_rng(0)
    x, y = rng.standard_normal(30), rng.standard_normal((20_000, 30))
    tests = fr.adequacy(x, y)
    assert (fr.adjust_pvalues(tests.jarque_bera.pvalue) < 0.01).sum() > 20
    assert "No check fails" in tests.summary()
    assert "not normal" in fr.adequacy(np.arange(500), rng.random(500)).summary()


def test_normality_scores_match_scipy():
    skewed = np.random.default_rng(0).standard_t(3, (50, 40))
    tails = stats.kurtosistest(skewed, axis=1, alternative="greater").pvalue
    expected = 4 * np.minimum(tails, stats.skewtest(skewed, axis=1).pvalue / 2)
    tests = fr.adequacy(None, skewed, engine="portable")
    heavy, pvalue = tests.kurtosis > 3, normality_pvalue(tests.skew, tests.kurtosis, tests.nobs)
    np.testing.assert_allclose(pvalue[heavy], np.minimum(expected, 1)[heavy], rtol=1e-9)


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (fr.influence, {"window": 3}, "no option 'window'"),
        (fr.influence, {"time": BASE_X}, "no option 'time'"),
        (fr.adequacy, {"cov_type": "HC3"}, "no option 'cov_type'"),
        (fr.adequacy, {"lags": 0}, "lags must be at least 1"),
        (fr.adequacy, {"lags": 4}, "less than the 4 rows"),
        (fr.adequacy, {"weights": -BASE_X}, "must not be negative"),
    ],
)
def test_bad_calls(model, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        model(BASE_X, BASE_Y, **options)


def test_jax_jit_and_vmap():
    jax, xp = pytest.importorskip("jax"), load("jax").xp
    X, y = varied()
    keys = np.arange(18) % 2

    @jax.jit
    @jax.vmap
    def run(X, y):
        tests = fr.adequacy(X, y)
        return fr.influence(X, y, by=keys), tests, tests.reset.pvalue, fr.influence(X, y).dffits

    grouped, tests, pvalue, dffits = run(xp.asarray(X), xp.asarray(y))
    expected = fr.influence(X, y, by=keys)
    np.testing.assert_allclose(grouped.cooks_distance, expected.cooks_distance, rtol=1e-9)
    np.testing.assert_allclose(grouped.group(1).resid, expected.resid[:, 1::2], rtol=1e-9)
    np.testing.assert_allclose(dffits, fr.influence(X, y).dffits, rtol=1e-9)
    np.testing.assert_allclose(pvalue, tests.reset.pvalue)
    np.testing.assert_allclose(pvalue, fr.adequacy(X, y).reset.pvalue, rtol=1e-9)
