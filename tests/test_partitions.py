"""Dask data frames give the fits of the same table in memory."""

from functools import partial

import numpy as np
import pandas as pd
import pytest
from clusters import die_once
from numpy.testing import assert_allclose

import fastreg as fr

dask = pytest.importorskip("dask")
dd = pytest.importorskip("dask.dataframe")

CUTS = (0, 0, 25, 26, 90, 150, 200)
QUICK = {"engine": "portable"}  # it compiles nothing


@pytest.fixture(scope="module")
def frame():
    """Early partitions lack levels, keys and labels. So does the group "u"."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=["x", "y", "z"])
    frame["f"] = [*["b"] * 12, *["c"] * 13, *rng.choice(["a", "b", "c"], 175)]
    frame["key"] = [*["u"] * 25, *rng.choice(["v", "t", "w", None], 174), "lone"]
    frame["side"] = rng.choice([0.0, -0.0, 1.0, np.nan], 200)
    frame["won"] = [*["no"] * 25, *rng.choice(["no", "yes"], 175)]
    frame["day"] = pd.to_datetime("2020") + pd.to_timedelta(rng.permutation(200), "D")
    frame["w"] = rng.integers(0, 4, 200)
    frame.loc[[25, 70], "f"], frame.loc[[3, 99], "y"] = None, np.nan
    return frame


@pytest.fixture
def table(frame):
    with dask.config.set(scheduler="synchronous"):
        yield dd.from_map(lambda a, b: frame[a:b], CUTS[:-1], CUTS[1:], meta=frame[:0])


def assert_same(fit, expected):
    assert type(fit) is type(expected)
    assert_allclose(fit.status, expected.status)
    pd.testing.assert_frame_equal(fit.to_frame(), expected.to_frame(), check_dtype=False, rtol=1e-8)


@pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        ("ols", "y ~ x + f", {"cov_type": "classical"}),
        ("ols", "y ~ x + f", {"by": "key"}),
        ("ols", "~ x", {"by": ["key", "side"], "responses": ["y", "z"], "weights": "w"}),
        ("linregress", "y ~ day", {"by": "key", "min_rows": 30}),
        ("polyfit", "y ~ x", {"by": "key", "degree": 2}),
        ("ridge", "y ~ x", {"by": "key", "alpha": [[1], [10]]}),
    ],
)
def test_moments_merge_without_a_shuffle(frame, table, monkeypatch, model, formula, options):
    monkeypatch.setattr(dd.DataFrame, "shuffle", None)
    fit = partial(getattr(fr, model), **QUICK)
    assert_same(fit(formula, table, **options), fit(formula, frame, **options))


need_rows = pytest.mark.parametrize(
    ("model", "formula", "options"),
    [
        ("ols", "y ~ x + f", {"by": "key", "cov_type": "HC1"}),
        ("ols", "y ~ x", {"by": ["side", "key"], "cov_type": "HAC", "lags": 8}),
        ("ols", "~ x", {"by": "key", "responses": ["y", "z"], "window": "90d", "time": "day"}),
        ("ols", "y ~ center(x)", {"cov_type": "HC1"}),
        ("logistic", "won ~ x", {"by": "key"}),
        ("adequacy", "y ~ x", {"by": "key", "time": "day"}),
        ("influence", "y ~ x + f", {"by": "key"}),
        ("lowess", "y ~ x", {"by": "key"}),
        ("lowess", "y ~ x", {"by": "key", "at": [0, 1]}),
    ],
)


@need_rows
def test_models_that_need_rows(frame, table, model, formula, options):
    fit = partial(getattr(fr, model), **QUICK)
    assert_same(fit(formula, table, **options), fit(formula, frame, **options))


@need_rows
@pytest.mark.parametrize("cuts", [(0, 0, 40, 100, 200), (0, 45, 50, 200)])
def test_sorted_groups_need_no_shuffle(frame, monkeypatch, model, formula, options, cuts):
    """The second cuts leave one group in three partitions, and one partition with no other."""
    monkeypatch.setattr(dd.DataFrame, "shuffle", None)
    frame = frame.assign(key=9 - np.arange(200) // 20)
    table = dd.from_map(lambda a, b: frame[a:b], cuts[:-1], cuts[1:], meta=frame[:0])
    fit = partial(getattr(fr, model), **QUICK)
    assert_same(fit(formula, table, **options), fit(formula, frame, **options))


@pytest.mark.parametrize("kind", ["category", float, object])
def test_unshuffled_partitions_may_differ_in_their_types(frame, monkeypatch, kind):
    monkeypatch.setattr(dd.DataFrame, "shuffle", None)
    frame = frame.assign(key=9 - np.arange(200) // 20)
    types = {"key": kind, "f": "category"}
    parts = [frame[:25].astype(types), frame[25:150].astype(types), frame[150:]]
    ols = partial(fr.ols, "y ~ x + f", by="key", cov_type="HC1", **QUICK)
    with dask.config.set({"dataframe.convert-string": False}):
        table = dd.from_map(parts.__getitem__, range(3), meta=frame[:0], enforce_metadata=False)
        assert_same(ols(table), ols(frame))


@pytest.mark.parametrize("types", [("M8[ms]", "M8[ns]"), (bool, object), (int, "category")])
def test_a_key_may_have_another_type_in_each_partition(frame, types):
    frame = frame[["x", "y"]].assign(key=(frame["w"] * 400_000_000_001).astype(types[0]))
    parts = [frame[start::2].astype({"key": kind}) for start, kind in enumerate(types)] * 4
    ols = partial(fr.ols, "y ~ x", by="key", cov_type="HC1", **QUICK)
    with dask.config.set({"scheduler": "synchronous", "dataframe.convert-string": False}):
        table = dd.from_map(lambda i: parts[i], range(8), meta=frame[:0], enforce_metadata=False)
        assert_allclose(ols(table).stderr, ols(pd.concat([frame] * 4)).stderr)


def test_groups_that_fall_apart_are_refused(table, monkeypatch):
    monkeypatch.setattr(
        "fastreg.inputs.frames.scatter._hashed", lambda key: key.index.to_numpy("u8")
    )
    with pytest.raises(TypeError, match="fell apart"):
        fr.ols("y ~ x", table, by="key", cov_type="HC1", **QUICK)


def test_curve_fit(frame, table):
    def curve(x, a, b):
        return a + np.exp(b * x)

    assert_same(*(fr.curve_fit(curve, "y ~ x", t, [0, 0], by="key") for t in (table, frame)))


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
def test_results_read_new_rows(frame, table, cov_type):
    ols = partial(fr.ols, "y ~ x + f", by="key", cov_type=cov_type, **QUICK)
    fit, expected = ols(table), ols(frame)
    assert_allclose(fit.predict(table), expected.predict(frame))
    assert_allclose(fit.group("u").coef, expected.group("u").coef)


@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
def test_without_a_formula(frame, table, cov_type):
    for call in (
        lambda t: fr.ols(t[["x", "y", "key"]], "y", by="key", cov_type=cov_type),
        lambda t: fr.ols(t[["x"]], t["y"], by=t["key"], cov_type=cov_type),
        lambda t: fr.linregress(t["x"], t["y"], by=[t["key"], t["w"] > 1], cov_type=cov_type),
    ):
        assert_same(call(table), call(frame))


def test_moments_of_a_table_add_to_others(frame, table):
    total = fr.moments("y ~ x", table, by="key") + fr.moments("y ~ x", frame, by="key")
    assert_same(total.ols(), fr.ols("y ~ x", pd.concat([frame, frame]), by="key"))


def test_mistakes_come_before_any_work(frame):
    table = dd.from_map(lambda _: 1 / 0, [0], meta=frame[:0])
    for arguments, options, error, message in [
        (("y ~ xx", table), {}, ValueError, "did you mean 'x'"),
        (("y ~ x", table), {"weight": "w"}, TypeError, "no option 'weight'"),
        (("y ~ x", table), {"by": frame["key"]}, TypeError, "by must name a column"),
        (("y ~ x", table), {"by": ["f", table["key"]]}, TypeError, "not both"),
        (("y ~ x", table["y"]), {}, TypeError, "must be a Dask data frame"),
        (("y ~ x", table), {"progress": True}, ValueError, "ProgressBar"),
        (("y ~ center(x)", table), {}, ValueError, "may learn"),
        (("y ~ center(x)", table), {"by": "key", "window": 9}, ValueError, "may learn"),
    ]:
        with pytest.raises(error, match=message):
            fr.ols(*arguments, **options)
    with pytest.raises(ValueError, match="share one alpha"):
        fr.ridge("y ~ x", table, [1, 2], by="key", window=9)


@pytest.mark.parametrize("dies", [False, True])
@pytest.mark.parametrize("cov_type", ["classical", "HC1"])
def test_on_a_cluster(frame, table, cluster, tmp_path, cov_type, dies):
    def read(part, partition_info=None):
        if not (dies and partition_info["number"] == 4):
            return part
        if cov_type == "HC1" and not (tmp_path / "counted").exists():  # to die in the shuffle
            (tmp_path / "counted").touch()
            return part
        return die_once(part, tmp_path / "died")

    call = {"by": "key", "cov_type": cov_type} | ({} if dies else QUICK)
    formula = "y ~ x" if dies else "y ~ x + f"
    with cluster.as_current():
        fit = fr.ols(formula, table.map_partitions(read, meta=frame[:0]), **call)
    assert (tmp_path / "died").exists() == dies
    assert_same(fit, fr.ols(formula, frame, **call))


def test_sorted_groups_on_a_cluster(frame, cluster, monkeypatch):
    monkeypatch.setattr(dd.DataFrame, "shuffle", None)
    frame = frame.assign(key=np.arange(200) // 20)
    influence = partial(fr.influence, "y ~ x + f", by="key", **QUICK)
    with cluster.as_current():
        assert_same(influence(dd.from_pandas(frame, chunksize=70)), influence(frame))


def test_sorted_parquet_files(frame, tmp_path):
    """Dask reads several files as one partition, if it is asked for few of their columns."""
    pytest.importorskip("pyarrow")
    frame = frame.assign(key=np.arange(200) // 7)
    dd.from_pandas(frame, chunksize=25).to_parquet(tmp_path)
    ols = partial(fr.ols, "y ~ x + z", by="key", cov_type="HAC", lags=1, **QUICK)
    assert_same(ols(dd.read_parquet(tmp_path)), ols(frame))
