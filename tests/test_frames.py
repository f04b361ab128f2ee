"""Data frames and formulas, in every library."""

import datetime
import pickle
import subprocess
import sys
import tracemalloc
from itertools import product

import narwhals as nw
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from oracles import BASE_X, BASE_Y, assert_close
from statsmodels.stats.anova import anova_lm

import fastreg as fr
from fastreg.inputs.frames.formulas import parse

NAN = np.nan


@pytest.fixture(params=["pandas", "pandas nullable", "polars", "polars lazy", "pyarrow"])
def convert(request):
    """From pandas to each kind of frame."""
    library, _, variant = request.param.partition(" ")
    module = pytest.importorskip(library)
    if library == "pandas":
        return lambda frame: frame.convert_dtypes() if variant else frame
    if library == "pyarrow":
        return lambda frame: module.Table.from_pandas(frame, preserve_index=False)
    return lambda frame: module.from_pandas(frame).lazy() if variant else module.from_pandas(frame)


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((240, 3)), columns=["y", "x", "z"])
    frame = frame.assign(
        w=rng.uniform(1, 2, 240),
        n=rng.integers(1, 4, 240),
        f=rng.choice(["B", "C", "A"], 240),
        g=rng.choice(["u", "v"], 240),
        key=rng.choice(["c", "a", "b"], 240),
    )
    frame.loc[::31, "x"] = frame.loc[5::37, "f"] = frame.loc[7::41, "y"] = None
    return frame.set_index(rng.permutation(240))


def to_pandas(frame):
    return nw.from_native(frame).to_pandas()


FORMULAS = [
    "y ~ x + z",
    "y ~ 1",
    "y ~ 0 + f + x",
    "y ~ x * f",
    "y ~ f * g + z",
    "np.exp(y) ~ C(f, Treatment('B')) + I(z**2) + np.log(w)",
    "y ~ C(n) + C(g, Sum) + x:z",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_formulas_per_group_agree_with_statsmodels(convert, data, formula):
    fit = fr.ols(formula, convert(data), by="key", weights="w")
    assert list(fit.keys) == ["a", "b", "c"]
    rows = (data.key == "b").to_numpy()
    ours, expected = fit.group("b"), smf.wls(formula, data[rows], weights=data.w[rows]).fit()
    assert_close(np.sort(ours.coef), np.sort(expected.params))
    assert_close(np.sort(ours.pvalue), np.sort(expected.pvalues))
    assert_close([ours.r2, ours.nobs], [expected.rsquared, expected.nobs])
    assert_close(fit.residuals(convert(data))[rows], expected.resid.reindex(data.index[rows]))


@pytest.mark.parametrize("kind", [1, 2, 3])
@pytest.mark.parametrize("cov_type", ["classical", "HC3"])
def test_ancova_by_term(data, kind, cov_type):
    if kind == 1 and cov_type != "classical":
        pytest.skip("statsmodels has no robust sequential table")
    table = fr.ols("y ~ f * x", data, by="key", cov_type=cov_type).anova(kind).to_frame()
    robust = None if cov_type == "classical" else "hc3"
    expected = anova_lm(smf.ols("y ~ f * x", data[data.key == "c"]).fit(), typ=kind, robust=robust)
    table = table[table.key == "c"]
    assert list(table.term) == list(expected.index)
    assert_close(table[["df", "statistic", "pvalue"]], expected[["df", "F", "PR(>F)"]])


def test_no_group_changes_the_reference_silently(convert, data):
    lacks_c, lacks_a = (data.key == "a") & (data.f == "C"), (data.key == "b") & (data.f == "A")
    data = data[~lacks_c].assign(y=data.y.mask(lacks_a))
    fit = fr.ols("y ~ f + x", convert(data), by="key")
    assert fit.names == ["Intercept", "f[T.B]", "f[T.C]", "x"]
    assert np.isnan(fit.coef).tolist() == [[0, 0, 1, 0], [1, 1, 1, 0], [0, 0, 0, 0]]
    assert (np.isnan(fit.pvalue) == np.isnan(fit.coef)).all()
    rows = data[data.key == "b"].dropna()
    ours, expected = fit.group("b"), smf.ols("y ~ f + x", rows).fit()
    assert_close([ours.coef[3], ours.fvalue], [expected.params["x"], expected.fvalue])
    assert_close(ours.predict(convert(rows)), expected.fittedvalues)
    assert_close(ours.anova().pvalue, anova_lm(expected, typ=2)["PR(>F)"])
    assert "no row has the reference level: Intercept, f[T.B], f[T.C]." in ours.summary()


@pytest.mark.parametrize(
    ("formula", "known"),
    [
        ("y ~ f * x + z", ["z"]),
        ("y ~ f + g", ["g[T.v]"]),
        ("y ~ 0 + g + f", []),
        ("y ~ C(f, Sum) + z", ["z"]),
    ],
)
def test_what_a_missing_reference_level_hides(data, formula, known):
    fit = fr.ols(formula, data[(data.key != "b") | (data.f != "A")], by="key")
    assert list(np.array(fit.names)[~np.isnan(fit.coef[1])]) == known
    assert fit.ok[[0, 2]].all()


def test_unseen_keys_and_levels_predict_nan(convert, data):
    fit = fr.ols("y ~ f + x", convert(data), by="key")
    new = pd.DataFrame(
        {"x": 2.0, "f": ["C", "D", None, "A", "A"], "key": ["b", "b", "b", "d", None]}
    )
    expected = [fit.coef[1] @ [1, 0, 1, 2], NAN, NAN, NAN, NAN]
    assert_close(fit.predict(convert(new)), expected)
    assert_close(pickle.loads(pickle.dumps(fit)).predict_interval(new).mean(axis=-1), expected)


@pytest.mark.parametrize("term", ["center(x)", "poly(x, 2)", "bs(x, df=4)", "center(scale)"])
def test_a_gap_does_not_spoil_a_fitted_transform(data, term):
    data = data.assign(scale=data.x)
    fit, expected = fr.ols(f"z ~ {term}", data), fr.ols(f"z ~ {term}", data.dropna(subset="x"))
    assert_close(fit.coef, expected.coef)
    assert_close(fit.predict(data[:5]), fit.predict(data)[:5])
    assert np.isnan(fit.predict(data)[0])


@pytest.mark.parametrize("unit", ["s", "ms", "us", "ns", "date", "zoned"])
@pytest.mark.parametrize("formula", ["y ~ day", "y ~ I(day)"])
def test_dates_count_days(convert, unit, formula):
    days = pd.Series([*pd.date_range("1970-01-11", periods=4), None])
    if unit == "zoned":
        days = days.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
    else:
        days = days.astype(f"M8[{unit}]") if unit != "date" else days.dt.date
    fit = fr.ols(formula, convert(pd.DataFrame({"day": days, "y": [*BASE_Y, 9]})))
    assert_close(fit.coef, [1.1 - 11, 1.1])
    assert "days, dates since 1970-01-01: day" in fit.summary()


def test_integer_products_do_not_overflow():
    frame = pd.DataFrame({"a": (BASE_X * 2**31).astype(np.int64), "b": 2**40, "y": BASE_Y})
    assert_close(fr.ols("y ~ a:b", frame).coef * [1, 2.0**71], [1.1, 1.1])


def test_the_rank_test_follows_each_column_s_precision(data):
    single = data.z.astype(np.float32)
    frame = data.assign(a=single, b=single * np.float32(0.3), t=1.7e9 + data.w)
    assert np.isnan(fr.ols("y ~ t + a + b", frame).coef).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(
    "keys",
    [
        pd.Series(["b", None, "a"]),
        pd.Series(pd.Categorical(["b", None, "a"], ["a", "b", "unused"])),
        pd.Series([2**60 + 1, None, 2**60], dtype="Int64"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([0.5, NAN, -1]),
        pd.to_datetime(pd.Series(["2021-01-01", None, "2020-01-01"])).dt.tz_localize("Asia/Tokyo"),
        pd.Series([datetime.date(2021, 1, 1), None, datetime.date(2020, 1, 1)]),
    ],
    ids=lambda keys: str(keys.dtype),
)
def test_keys_of_any_type_sort_with_nulls_last(convert, keys):
    frame = pd.DataFrame({"key": keys.iloc[np.arange(12) % 3].reset_index(drop=True), "one": 1})
    frame = frame.assign(x=np.repeat(BASE_X, 3), y=np.repeat(BASE_Y, 3) * np.tile([2, 3, 1], 4))
    given = convert(frame)
    for by in ("key", ["one", "key"]):
        fit = fr.ols("y ~ x", given, by=by)
        assert_close(fit.coef[:, 1], [1.1, 2.2, 3.3])
        assert_close(fit.predict(given)[:3], [2.2, 3.3, 1.1])
    fit = fr.ols("y ~ x", given, by="key")
    assert_close([fit.group(key).coef[1] for key in (keys[0], None, fit.keys[0])], [2.2, 3.3, 1.1])
    table = nw.from_native(fit.to_frame("fits"))
    assert table.schema["key"] == nw.from_native(given).collect_schema()["key"]
    assert table["key"].is_null().to_list() == [False, False, True]


def test_tables(convert, data):
    given = convert(data.rename(columns={"z": "sigma", "g": "term"}))
    fit = fr.ols("y ~ x + sigma", given, by=["key", "term"])
    eager = given.collect() if hasattr(given, "collect") else given
    assert type(fit.to_frame()) is type(eager)
    terms, fits = to_pandas(fit.to_frame()), to_pandas(fit.to_frame("fits"))
    assert " ".join(terms) == "key term_key term coef stderr tvalue pvalue conf_low conf_high"
    assert list(terms.iloc[10, :3]) == ["b", "v", "x"]
    assert_close(terms[["conf_low", "conf_high"]], fit.conf_int().reshape(-1, 2))
    assert list(fits.columns[:5]) == ["key", "term", "Intercept", "x", "sigma_coef"]
    assert_close(fits[["sigma_coef", "sigma"]].T, [fit.coef[:, 2], fit.sigma])
    assert set(fits.status) == {"OK"}
    assert list(to_pandas(fit[3].to_frame()).key) == ["b"] * 3
    assert_close(to_pandas(fit.t_test("x").to_frame()).pvalue, fit.pvalue[:, 1])
    assert list(to_pandas(fit.t_test(["x", "sigma"]).to_frame()).contrast) == [0, 1] * 6
    assert_close(to_pandas(fit.f_test(["x", "sigma"]).to_frame()).pvalue, fit.f_pvalue)
    assert type(fit.to_frame(backend="pandas")) is pd.DataFrame


def test_responses(convert, data):
    given = convert(data)
    fit = fr.ols("~ f + x", given, responses=["z", "y"], by="key")
    alone = fr.ols("y ~ f + x", given, by="key")
    assert_close(fit.coef[:, 1], alone.coef)
    assert_close(fit.residuals(given)[1], alone.residuals(given))
    assert_close(fit[:, 1].residuals(given), alone.residuals(given))
    assert list(to_pandas(fit.to_frame("fits")).response) == ["z", "y"] * 3
    assert_close(fr.ols("z + y ~ f + x", given, by="key").coef, fit.coef)
    assert "key = b, response = y" in fit[1, 1].summary()


def test_calls_without_a_formula(convert, data):
    expected = fr.ols("y ~ x + z", data, by="key", cov_type="cluster", cluster="f")
    fit = fr.ols(
        convert(data[["x", "key", "z", "f"]]),
        data.y.to_numpy(),
        by="key",
        cov_type="cluster",
        cluster="f",
    )
    assert fit.names == expected.names
    assert_close(fit.stderr, expected.stderr)
    assert_close(fit.predict(convert(data)), expected.predict(data))


def test_other_spellings(data):
    expected = fr.ols("y ~ x + I(x**2)", data, by="key")
    curve = fr.polyfit("y ~ x", data, 2, by="key")
    assert curve.names == ["Intercept", "x", "x^2"]
    assert_close(curve.predict(data), expected.predict(data))
    line = fr.linregress(data.x, data.y, by=data.key)
    assert_close(line.coef, fr.ols("y ~ .", data[["y", "x", "key"]], by="key").coef)
    assert list(line.to_frame().columns[:2]) == ["key", "term"]
    assert_close(fr.ols("y ~ x", data, intercept=False).coef, fr.ols("y ~ x - 1", data).coef)
    assert_close(fr.ols(data[["x"]], data[["y", "z"]]).coef[0], fr.ols(data[["x", "y"]], "y").coef)
    odd = data.rename(columns={"x": "身高 cm"})
    assert_close(fr.ols("y ~ `身高 cm` + I(`身高 cm`**2)", odd, by="key").coef, expected.coef)


def test_a_lazy_frame_computes_only_what_is_used(data):
    pl = pytest.importorskip("polars")
    lazy = pl.from_pandas(data).lazy().with_columns(broken=pl.col("key").cast(pl.Int64))
    assert_close(fr.ols("y ~ x", lazy).coef, fr.ols("y ~ x", data).coef)


def test_plain_formulas_copy_no_columns(convert):
    frame = pd.DataFrame(np.random.default_rng(0).random((200_000, 3)), columns=list("yab"))
    frame = convert(frame)
    fr.ols("y ~ a + b", frame)
    tracemalloc.start()
    fr.ols("y ~ a + b", frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 8 * 200_000 / 2


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda d: fr.ols("y ~ keys", d), ValueError, "no column 'keys'; did you mean 'key'"),
        (lambda d: fr.ols("y ~ x", d, by="country"), ValueError, "no column 'country'"),
        (lambda d: fr.ols("y ~ (x", d), ValueError, "cannot read the formula"),
        (lambda d: fr.ols("y ~ x | key", d), ValueError, "pass by="),
        (lambda d: fr.ols("y + x", d), ValueError, "needs a '~'"),
        (lambda d: fr.ols("y ~ nope(x)", d), ValueError, "cannot evaluate.*nope"),
        (lambda d: fr.ols("1 ~ 1", d), ValueError, "name the response"),
        (lambda d: fr.ols("y - z ~ x", d), ValueError, r"inside I\(\)"),
        (lambda d: fr.ols("y ~ I(z - z.mean())", d).predict(d), ValueError, "center"),
        (lambda d: fr.ols("y ~ s", d.assign(s=["n/a", *d.z[1:]])), TypeError, "and also 'n/a'"),
        (lambda d: fr.ols("y ~ x", d, by=[d.key.sort_values(), d.g]), ValueError, "indexes"),
        (lambda d: fr.ols("y ~ x", d).residuals(d, d.y.sort_values()), ValueError, "indexes"),
        (lambda d: fr.ols("y ~ .", d.rename(columns={"x": 1})), ValueError, "as the intercept"),
        (lambda d: fr.ols("~ x", d), ValueError, "responses="),
        (lambda d: fr.ols("y ~ x", d, responses=["z"]), ValueError, "either in the formula"),
        (lambda d: fr.ols("y ~ 0", d), ValueError, "nothing to fit"),
        (lambda d: fr.ols("f ~ x", d), TypeError, "response 'f' must hold numbers"),
        (lambda d: fr.ols("y ~ C(z):C(w)", d), ValueError, "57,600 levels.*by="),
        (lambda d: fr.ols("y ~ lag(x)", d, by="key"), ValueError, "add the lagged column"),
        (lambda d: fr.ols("y ~ x", d.to_numpy()), TypeError, "must be a data frame"),
        (lambda d: fr.ols("y ~ f", d, nan_policy="raise"), ValueError, "missing values"),
        (lambda d: fr.ols(d[["x", "f"]], d.y), TypeError, "code it as a factor"),
        (lambda d: fr.ols(d[["x"]], d.y.sort_index()), ValueError, "different indexes"),
        (lambda d: fr.linregress("y ~ x + z", d), ValueError, "one predictor"),
        (lambda d: fr.ols("y ~ f", d).predict(np.ones((2, 2))), TypeError, "must be a data frame"),
        (lambda d: fr.ols("y ~ x", d, by="key").predict(d[["x"]]), ValueError, "no column 'key'"),
    ],
)
def test_bad_calls(data, call, error, message):
    with pytest.raises(error, match=message):
        call(data)


def test_gapminder_trends(reference_data):
    frame = pd.read_csv(reference_data / "gapminder.csv")
    fit = fr.ols("lifeExp ~ year", frame, by="country")
    assert len(fit) == 142
    for country, rows in frame.groupby("country"):
        ours, expected = fit.group(country), smf.ols("lifeExp ~ year", rows).fit()
        assert_close([ours.coef, ours.stderr], [expected.params, expected.bse], rtol=1e-8)


def test_tissue_effects(reference_data):
    frame = pd.read_csv(reference_data / "tissue_gene_expression.csv")
    genes = list(frame.columns[2:])
    fit = fr.ols("~ tissue", frame, responses=genes)
    design = smf.ols("MAML1 ~ tissue", frame)
    expected = [type(design)(frame[gene].to_numpy(), design.exog).fit() for gene in genes]
    assert fit.names == design.exog_names
    assert_close(fit.coef, [one.params for one in expected])
    assert_close(fit.anova().pvalue[:, 0], [one.f_pvalue for one in expected], rtol=1e-8, atol=0)


@pytest.mark.parametrize("formula", ["y ~ I(x > 0)", "y ~ C(x > 0)", "I(x > 0) ~ y"])
def test_a_comparison_keeps_a_gap(formula):
    frame = pd.DataFrame({"x": [-1, -2, 1, 2, NAN, NAN], "y": [0, 0, 1, 1, 9, 9]})
    assert_close(fr.ols(formula, frame).coef, [0, 1])
    assert fr.ols("y ~ x.fillna(0)", frame).nobs == 6


def test_a_group_does_not_predict_a_level_that_it_lacks():
    frame = pd.DataFrame({"key": list("aaaabbbb"), "f": list("uuvvvvww"), "y": np.arange(8)})
    new = pd.DataFrame({"key": list("aaabbb"), "f": list("uvwuvw")})
    for formula in ("y ~ f", "y ~ 0 + f"):
        fit = fr.ols(formula, frame, by="key")
        assert_close(fit.predict(new), [0.5, 2.5, NAN, NAN, 4.5, 6.5])
        assert_close(fit.group("b").predict_interval(new[:3]).mean(axis=-1), [NAN, 4.5, 6.5])


def test_levels_come_from_usable_rows(data):
    expected = fr.ols("y ~ f + C(n) + x", data[(data.f != "A") & (data.n != 1)])
    unusable = data.assign(y=data.y.where(data.f != "A"), w=data.n != 1)
    fit = fr.ols("y ~ f + C(n) + x", unusable, weights="w")
    assert fit.names == expected.names
    assert_close(fit.coef, expected.coef)


def test_a_transform_learns_from_the_rows_that_reach_it(data):
    formula = "y ~ center(np.log(z))"
    assert_close(fr.ols(formula, data).coef, fr.ols(formula, data[data.z > 0]).coef)


def test_windows_predict_only_their_own_group(data):
    fit = fr.ols("y ~ z", data, by="key", window=6)
    moved = data.assign(key=np.roll(data.key, 1))
    assert_close(fit.predict(moved), np.where(moved.key == data.key, fit.predict(data), NAN))


def test_a_frame_as_y_holds_a_response_per_column(data):
    square, x = data[["z", "w"]][:2], data[["n"]][:2].assign(n=[0, 1])
    fit = fr.ols(x, square)
    assert_close(fit.residuals(x, square), 0)
    assert_close(fr.ols(x.to_numpy(), square).coef, fit.coef)


def test_lone_labels_keep_their_axes(data):
    fit = fr.ols("~ z", data, by="key", responses=["y"])
    assert fit.group("a").predict(data).shape == fit.group("a").residuals(data).shape == (1, 240)
    assert np.isfinite(fit[0, :1].predict(data)).all()
    assert list(fit[:1, :1].to_frame().columns[:3]) == ["key", "response", "term"]
    alone = fr.ols("~ z", data.assign(key=1), by="key", responses=["y", "w"])
    assert alone[:, 0].residuals(data.assign(key=1)).shape == (240,)


def test_what_only_pandas_has(data):
    expected = fr.ols("y ~ z", data, by="key")
    assert_close(
        fr.ols("`3` ~ .", data[["y", "z", "key"]].set_axis([3, 4, 2], axis=1), by=2).coef,
        expected.coef,
    )
    indexed = data.set_index("key")
    assert_close(fr.ols("y ~ z", indexed, by=indexed.index).group("b").coef, expected.coef[1])
    assert_close(fr.ols("y ~ z", data, by=data[["key"]]).coef, expected.coef)
    ordered = pd.Categorical(data.key, ["c", "a", "b"])
    assert list(fr.ols("y ~ z", data, by=ordered).keys) == ["c", "a", "b"]
    days = pd.DataFrame({"day": pd.period_range("1970-01-01", periods=4), "y": BASE_Y})
    assert_close(fr.ols("y ~ day", days).coef, [1.1, 1.1])
    coded = fr.ols("y ~ n", data.astype({"n": "category"}))
    assert_close(coded.predict(pd.DataFrame({"n": [1, 7]})), [coded.coef[0], NAN])
    nulls = fr.ols("y ~ z", data.assign(f=data.f.astype(object)), by="f")
    assert nulls.to_frame("fits", backend="pyarrow")["f"].to_pylist() == ["A", "B", "C", None]


@pytest.mark.parametrize("collide", [False, True])
def test_text_keys_stay_apart_even_if_their_hashes_collide(collide, monkeypatch):
    pl = pytest.importorskip("polars")
    if collide:
        monkeypatch.setattr(pl.Series, "hash", lambda text: text.is_null().cast(pl.UInt64))
    rng = np.random.default_rng(0)
    which, y = rng.integers(0, 4, 3000), rng.normal(size=3000)
    frame = pl.DataFrame({"key": pl.Series(["", "a", "b", None])[which], "y": y})
    means = [y[which == i].mean() for i in range(4)]
    np.testing.assert_allclose(fr.ols("y ~ 1", frame, by="key").coef[:, 0], means)


@pytest.mark.parametrize("formula", ["y ~ b+a + b", "~ é + _1", " class~lambda + y + class "])
def test_a_sum_of_columns_is_read_as_formulaic_would(formula):
    for ours, theirs in zip(parse(formula), parse(formula + " + 1"), strict=True):
        for name in ("variables", "has_intercept", "is_plain", "terms"):
            assert getattr(ours, name) == getattr(theirs, name)
        assert ours.without_intercept().terms == theirs.without_intercept().terms


def test_a_sum_of_numbers_imports_neither_formulaic_nor_pandas():
    pytest.importorskip("polars")
    script = f"""
import sys
sys.path = {sys.path}
import fastreg, polars
fastreg.ols("y ~ x", polars.DataFrame(dict(x=[0, 1, 2], y=[1, 3, 4], k=[0, 0, 0])), by="k")
assert "formulaic" not in sys.modules and "pandas" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_new_rows_find_their_fits_among_groups_and_responses(convert):
    rng = np.random.default_rng(0)
    old, new = (pd.DataFrame(rng.normal(size=(n, 4)), columns=list("abxz")) for n in (60, 12))
    old["key"], new["key"] = rng.integers(0, 3, 60), np.arange(12) % 4
    fit = fr.ols("a + b ~ x + z", convert(old), by="key")[[2, 0]]
    limits, residuals = fit.predict_interval(convert(new)), fit.residuals(convert(new))
    assert np.isnan(limits[:, 1::2]).all()
    for key, (i, name) in product((0, 2), enumerate("ab")):
        own, rows = smf.ols(f"{name} ~ x + z", old[old.key == key]).fit(), new[key::4]
        np.testing.assert_allclose(limits[i, key::4], own.get_prediction(rows).conf_int())
        np.testing.assert_allclose(residuals[i, key::4], rows[name] - own.predict(rows))
