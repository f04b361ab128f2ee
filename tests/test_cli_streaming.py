"""Many files, and files read in blocks, give what the same rows give in one small clean file."""

import gzip
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import fastreg as fr
from fastreg.cli.main import main

pa = pytest.importorskip("pyarrow")
pd = pytest.importorskip("pandas")
smf = pytest.importorskip("statsmodels.formula.api")

ROWS = 600
STREAMED = "--memory=20K"


@pytest.fixture
def frame(tmp_path, monkeypatch):
    """Sorted by soil, so that each level is new to some block. Blocks hold about 50 rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fastreg.cli.fit.delimited.BLOCK_BYTES", 2**11)
    monkeypatch.setattr("fastreg.cli.fit.reading.BLOCK_CELLS", 2**7)
    rng = np.random.default_rng(0)
    columns = {
        "site": rng.choice([2, 7, 10], ROWS),
        "soil": np.repeat(["sand", "loam", "clay"], ROWS // 3),
        "w": rng.integers(1, 5, ROWS),
        **{name: rng.normal(size=ROWS).round(4) for name in "xyz"},
    }
    return pd.DataFrame(columns)


@pytest.fixture
def fit(frame, capsys):
    """The table, with what was said in its `attrs`; or the error."""

    def run(files, formula, *flags):
        code = main(["fit", *files.split(), formula, *flags, "-o", "out.parquet"])
        said = capsys.readouterr().err
        if code:
            assert said.count("\n") == 1
            return said
        table = pd.read_parquet("out.parquet")
        table.attrs["said"] = said
        return table

    return run


@pytest.fixture
def assert_streams(fit):
    def check(files, clean, formula, *flags):
        clean.to_csv("clean.csv", index=False)
        streamed = fit(files, formula, *flags, STREAMED)
        assert not isinstance(streamed, str), streamed
        pd.testing.assert_frame_equal(streamed, fit("clean.csv", formula, *flags), rtol=1e-9)
        return streamed

    return check


def save(frame, name, **keywords):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    write = frame.to_parquet if name.endswith(".parquet") else frame.to_csv
    write(name, index=False, **keywords)


def test_a_stream_matches_statsmodels_and_never_holds_its_rows(fit, frame, monkeypatch):
    lengths, moments = [], fr.moments
    spy = lambda X, y, **options: lengths.append(len(y)) or moments(X, y, **options)  # noqa: E731
    monkeypatch.setattr(fr, "moments", spy)
    save(frame, "data.csv")
    table = fit("data.csv", "y ~ x + soil", "--by=site", "--weights=w", STREAMED)
    assert sum(lengths) == ROWS
    assert max(lengths) < ROWS / 4
    for site, rows in frame.groupby("site"):
        expected, own = (
            smf.wls("y ~ x + soil", rows, weights=rows.w).fit(),
            table[table.site == site],
        )
        np.testing.assert_allclose(own.coef, expected.params[own.term], rtol=1e-9)
        np.testing.assert_allclose(own.stderr, expected.bse[own.term], rtol=1e-9)


@pytest.mark.parametrize(
    "arguments",
    [
        "y~x+z --by=site --by=soil --table=fits --min-rows=65",
        "y~x+z --model=ridge --alpha=2",
        "y~x+z --model=stepwise --keep=z",
        "y~x --model=polyfit --degree=2",
        "~x --responses y z",
    ],
)
def test_models_and_options_stream(assert_streams, frame, arguments):
    save(frame, "data.parquet")
    assert_streams("data.parquet", frame, *arguments.split())


def test_files_that_are_saved_in_different_ways(assert_streams, frame):
    save(frame[:100], "in/1.csv")
    save(frame[100:200].iloc[:, ::-1].rename(columns=str.upper), "in/2.csv", sep=";", decimal=",")
    save(frame[200:300].assign(soil=" loam ", other=1), "in/deep/3.tsv.gz", sep="\t")
    save(frame[300:450].astype({"site": "int16", "soil": "category"}), "in/4.parquet")
    save(frame[450:], "in/10.parquet")
    save(frame[:0], "in/no rows.csv")
    for name in ("_SUCCESS", ".1.csv.crc", "notes.txt", "empty.csv"):
        Path("in", name).touch()
    said = assert_streams("in", frame, "y ~ x + soil", "--by=site").attrs["said"].splitlines()
    assert [line.split()[-1] for line in said] == [str(Path("in/notes.txt")), "empty"]


def test_patterns_count_2_before_10_and_each_file_once(fit, frame):
    for number, first in [(1, 0), (2, 200), (10, 400)]:
        save(frame[first : first + 200], f"part{number}.csv")
    table = fit("part*.csv part2.csv", "y ~ x", "--model=influence")
    np.testing.assert_allclose(table.resid, smf.ols("y ~ x", frame).fit().resid)
    assert "read once" in table.attrs["said"]


@pytest.mark.parametrize("files", ["hive", "hive/*/*/*.parquet"])
def test_hive_folders_are_columns(assert_streams, frame, files):
    frame["soil"] = frame.soil.replace({"sand": "a/b c", "loam": None})
    frame[["site", "soil", "x", "y"]].to_parquet("hive", partition_cols=["soil", "site"])
    assert_streams(files, frame, "y ~ x + site", "--by=soil")
    assert_streams(files, frame[["x", "y", "soil", "site"]], "y ~ .")


@pytest.mark.parametrize("late", ["007", "A7", " 7", "NA", ""])
def test_a_late_key_of_another_type(assert_streams, frame, late):
    frame["site"] = [*frame.site[:-20], *[late] * 20]
    save(frame, "data.csv")
    assert_streams("data.csv", frame, "y ~ x", "--by=site")


@pytest.mark.parametrize("late", ["1", "2.5", "07", "none"])
def test_a_late_level_may_become_the_reference(assert_streams, frame, late):
    frame["site"] = [*frame.site[:-20], *[late] * 20]
    save(frame, "data.csv")
    assert_streams("data.csv", frame, "y ~ C(site)")


@pytest.mark.parametrize("late", [["a", "b"], ["true", "false"], ["2024-01-01", "2024-01-05"]])
def test_a_column_that_begins_empty(assert_streams, frame, late):
    frame["x"] = [None] * 300 + late * 150
    save(frame, "data.csv")
    said = assert_streams("data.csv", frame, "y ~ x", "--by=site").attrs["said"]
    assert "300 in 'x' (first in line 2 of data.csv)" in said


def test_dates_that_later_have_times_and_integers_that_later_have_fractions(assert_streams, frame):
    frame["z"] = ["2024-01-01", "2024-01-03"] * 290 + ["2024-01-02 12:00:00"] * 20
    frame["x"] = [*frame.w[:300], *frame.x[300:]]
    save(frame[:300].astype({"x": "int32"}), "a.parquet")
    save(frame[300:], "b.parquet")
    assert_streams("a.parquet b.parquet", frame, "y ~ x + z")


@pytest.mark.parametrize("seed", range(12))
def test_a_fault_is_named_by_its_file_and_line(fit, seed):
    """Among blank lines and cells of several lines, on any line ends."""
    rng = np.random.default_rng(seed)
    rows = ["1,2,a", "2,1,b", "3,5,c", "", " ", ",,", ",", '4,4,"two\nlines"', '5,1,"a\n\nb"']
    lines = ["Title", "x,y,note", *rng.choice(rows, 1500)]
    fault, at = ["1,?,a", "1,2", "1,2,3,4", ",2,a"][seed % 4], rng.integers(2, len(lines) + 1)
    text = "\n".join([*lines[:at], fault, *lines[at:]])
    Path("a.csv").write_text("x,y\n1,2\n")
    Path("b.csv").write_text(text, newline=["\n", "\r\n", "\r"][seed % 3])
    result = fit("a.csv b.csv", "y ~ x", STREAMED)
    line = "\n".join(lines[:at]).count("\n") + 2
    assert f"line {line} of b.csv" in (result if isinstance(result, str) else result.attrs["said"])


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ("x,y\n1,2\n", "x;y\n1;2\nlow;3\n", "'low' in column 'x', line 3 of b.csv"),
        ("x,y\nlow,2\n", "x;y\n\n1;2\n", "line 3 of b.csv, is a number, but each cell before it"),
        ("x,y\n1,2\n", "x,z\n1,2\n", "b.csv has no column 'y'"),
        ("x,y\n1,2\n", "x,y,z\n1,2,3\n", "only one of a.csv and b.csv has a column 'z'"),
        ("x,y\n1,2\n", 'x,y\n1,2\n1,"2\n' + "1,2\n" * 2000, "line 3 of b.csv on; is a quote"),
        ("x,y\n1,2\n", "x,y\n" + "1\n" * 2000, "line 2 of b.csv does not have"),
        ("x,y\na,2\n", "x,y\n" + "b,2\n" * 2000 + "Total,4000\n", "line 2002 of b.csv holds"),
        ("x;y\n1,5;2\n", "x;y\n" + "1;2\n" * 2000 + "1.5;2\n", "line 2002 of b.csv, is not"),
    ],
    ids=range(8),
)
def test_files_that_disagree(fit, first, second, message):
    Path("a.csv").write_text(first)
    Path("b.csv").write_text(second)
    assert message in fit("a.csv b.csv", "y ~ .", STREAMED)


def test_keys_that_two_programs_spell_differently(assert_streams, fit, frame):
    frame = frame.assign(wet=frame.z > 0, day=np.where(frame.w > 2, "2024-01-02", "2024-02-01"))
    other = frame[300:].astype({"site": float})
    other["wet"] = other.wet.map(str).str.upper()
    other["day"] = pd.to_datetime(other.day).dt.strftime("%d/%m/%Y")
    save(frame[:300], "a.csv")
    save(other, "b.csv")
    assert_streams(
        "a.csv b.csv", frame, "y ~ day", "--by=site", "--by=wet", "--date-format=%d/%m/%Y"
    )
    assert_streams("b.csv a.csv", frame, "y ~ C(site)", "--by=day", "--date-format=%d/%m/%Y")
    assert "writes dates both as 2024-0" in fit("a.csv b.csv", "y ~ x", "--by=day")


def test_a_cut_archive_is_an_error(fit, frame):
    Path("data.csv.gz").write_bytes(gzip.compress(frame.to_csv().encode())[:-2000])
    assert "cannot read data.csv.gz" in fit("data.csv.gz", "y ~ x", STREAMED)


def test_rows_that_a_term_or_a_weight_drops_are_counted(fit, frame):
    save(frame.assign(w=frame.w - 1), "data.csv")
    said = fit("data.csv", "y ~ np.log(x)", "--weights=w", STREAMED).attrs["said"]
    assert f"left out: {((frame.x < 0) | (frame.w == 1)).sum()}" in said


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("y~x --cov-type=HC3", "--cov-type HC3"),
        ("y~x --cluster=site", "--cluster site"),
        ("y~x --window=9", "--window 9"),
        ("y~x --model=boxcox", "--model boxcox"),
        ("y~center(x)", "center(x)"),
    ],
)
def test_what_needs_all_the_rows_is_refused_before_they_are_read(fit, frame, arguments, cause):
    save(frame, "a.csv")
    Path("b.csv").write_text("never opened")
    message = fit("a.csv b.csv", *arguments.split(), STREAMED)
    assert f"{cause} needs all the rows" in message
    assert "--memory" in message


def test_what_needs_all_the_rows_works_while_they_fit(fit, frame, monkeypatch):
    monkeypatch.setattr("fastreg.cli.fit.streaming.BATCH_BYTES", 1000)
    frame["site"] = [*frame.site[:-20], *["A7"] * 20]
    save(frame, "data.csv")
    groups = {"groups": pd.factorize(frame.site)[0]}
    expected = smf.ols("y ~ center(x) + soil", frame).fit(cov_type="cluster", cov_kwds=groups)
    table = fit("data.csv", "y ~ center(x) + soil", "--cluster=site")
    np.testing.assert_allclose(table.stderr, expected.bse[table.term], rtol=1e-9)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="no named pipes")
@pytest.mark.parametrize("last_key", [7, "A7"])
def test_a_pipe_streams_unless_it_must_be_read_twice(fit, frame, last_key):
    frame["site"] = [*frame.site[:-1], last_key]
    os.mkfifo("pipe")
    text = frame.to_csv(index=False)
    threading.Thread(target=Path("pipe").write_text, args=(text,), daemon=True).start()
    result = fit("pipe", "y ~ x", "--by=site", "--table=fits", STREAMED)
    assert result.nobs.sum() == ROWS if last_key == 7 else "save it as a file" in result


def test_the_progress_bar_fills(fit, frame):
    save(frame, "data.csv")
    assert f"[{'#' * 30}]" in fit("data.csv", "y ~ x", "--progress", STREAMED).attrs["said"]


@pytest.mark.parametrize(("formula", "imported"), [("y ~ x + z", False), ("y ~ x + soil", True)])
def test_a_sum_of_numbers_imports_neither_formulaic_nor_pandas(frame, formula, imported):
    save(frame, "data.csv")
    code = "from fastreg.cli.main import *; assert not main(); print(*sys.modules, file=sys.stderr)"
    arguments = ["fit", "data.csv", formula, "--by=site", "--format=csv", STREAMED]
    environment = os.environ | {"PYTHONPATH": str(Path(fr.__file__).parents[1])}
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=environment)
    assert {"formulaic", "pandas"}.isdisjoint(done.stderr.split()) != imported
    slope = smf.ols(formula, frame[frame.site == 2]).fit().params["x"]
    assert float(done.stdout.splitlines()[2].split(",")[2]) == pytest.approx(slope)
