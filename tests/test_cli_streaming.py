"""Many files, and files read in blocks, give what the same rows give in one small clean file."""

import gzip
import os
import signal
import subprocess
import sys
import threading
from decimal import Decimal
from pathlib import Path

import numpy as np
import pytest

import fastreg as fr
from fastreg.cli.main import main

pa = pytest.importorskip("pyarrow")
pq = pytest.importorskip("pyarrow.parquet")
pd = pytest.importorskip("pandas")
smf = pytest.importorskip("statsmodels.formula.api")

ROWS = 600
STREAMED = "--memory=20K"
ENVIRONMENT = os.environ | {"PYTHONPATH": str(Path(fr.__file__).parents[1])}


@pytest.fixture
def frame(tmp_path, monkeypatch):
    """Sorted by soil, so that each level is new to some block. Blocks hold about 50 rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("fastreg.cli.fit.reading.delimited.BLOCK_BYTES", 2**11)
    monkeypatch.setattr("fastreg.cli.fit.reading.blocks.BLOCK_CELLS", 2**7)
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
        ("x,y\n45292,2\n", "x;y\n2024-01-01;2\n", "a spreadsheet's counts of days"),
        ("x,y\n1,2\n", "x,z\n1,2\n", "b.csv has no column 'y'"),
        ("x,y\n1,2\n", "x,y,z\n1,2,3\n", "only one of a.csv and b.csv has a column 'z'"),
        ("x,y\n1,2\n", 'x,y\n1,2\n1,"2\n' + "1,2\n" * 2000, "line 3 of b.csv on; is a quote"),
        ("x,y\n1,2\n", "x,y\n" + "1\n" * 2000, "line 2 of b.csv does not have"),
        ("x,y\na,2\n", "x,y\n" + "b,2\n" * 2000 + "Total,4000\n", "line 2002 of b.csv holds"),
        ("x;y\n1,5;2\n", "x;y\n" + "1;2\n" * 2000 + "1.5;2\n", "line 2002 of b.csv, is not"),
    ],
    ids=range(9),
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


DAYS = ["2024-01-01", "2024-02-13"]
TIMES = ["2024-01-01 09:30", "2024-01-01 10:00"]


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        (DAYS, [f"{day}T00:00:00" for day in DAYS], "b.csv"),
        (DAYS, pd.to_datetime(DAYS), "b.parquet"),
        (TIMES, pd.to_datetime(TIMES), "b.parquet"),
        ([1.0, 1.5], ["1", "1,5"], "b.csv"),
        ([2.1, 10.1], np.float32([2.1, 10.1]), "b.parquet"),
        ([0, 1], [False, True], "b.csv"),
        ([1, 2], [Decimal(1), Decimal(2)], "b.parquet"),
    ],
)
@pytest.mark.parametrize("files", ["a.csv {}", "{} a.csv"])
def test_a_key_is_one_however_it_is_stored(fit, frame, first, second, name, files):
    which = (frame.z > 0).to_numpy(int)
    save(frame.assign(site=np.take(first, which))[:300], "a.csv")
    save(frame.assign(site=np.take(second, which))[300:], name)
    table = fit(files.format(name), "y ~ x", "--by=site", STREAMED)
    lines = [np.polyfit(rows.x, rows.y, 1)[::-1] for _, rows in frame.groupby(which)]
    np.testing.assert_allclose(table.coef, np.ravel(lines))
    assert not table.attrs["said"]


@pytest.mark.parametrize(("other", "fix"), [(45292, "count of days"), (20240101, "--date-format")])
@pytest.mark.parametrize("files", ["a.csv b.csv", "b.csv a.csv"])
def test_dates_that_one_file_holds_as_numbers(fit, frame, other, fix, files):
    save(frame.assign(site=DAYS[0]), "a.csv")
    save(frame.assign(site=other), "b.csv")
    assert fix in fit(files, "y ~ x", "--by=site", STREAMED)


@pytest.mark.parametrize("keys", [("01/02/2024", "1/2/2024"), ("007", "7"), ("1,250", "1.250")])
def test_keys_that_a_spreadsheet_may_have_respelled_get_a_note(fit, frame, keys):
    save(frame.assign(site=keys[0]), "a.csv")
    save(frame.assign(site=keys[1]), "b.csv")
    assert "kept apart" in fit("b.csv a.csv", "y ~ x", "--by=site", STREAMED).attrs["said"]


def test_fractional_levels_in_files_with_different_marks(assert_streams, frame):
    frame["site"] = [*frame.site[:300] / 4, *frame.site[300:]]
    save(frame[:300], "a.csv")
    save(frame[300:].astype({"site": int}), "b.csv", sep=";", decimal=",")
    assert_streams("a.csv b.csv", frame, "y ~ C(site)")


def test_parquet_with_nan_for_no_label_and_zones_of_its_own(assert_streams, frame):
    frame["z"] = pd.to_datetime(frame.w, unit="D", utc=True)
    frame.loc[500:, ["site", "soil"]] = None
    columns = {name: frame[name][500:].to_numpy(float) for name in ("site", "soil", "y")}
    zoned = frame.z[500:].dt.tz_convert("Asia/Tokyo")
    pq.write_table(pa.table({**columns, "z": zoned}), "b.parquet")
    save(frame[:500], "a.csv")
    assert_streams("a.csv b.parquet", frame, "y ~ z", "--by=site")
    assert_streams("b.parquet a.csv", frame, "y ~ soil")


@pytest.mark.parametrize("files", ["in", "in/*", "in/**/*.*"])
def test_what_writers_leave_beside_their_files(assert_streams, frame, files):
    frame = frame[["x", "y"]]
    save(frame[:300], "in/a.csv")
    save(frame[300:].rename(columns=str.upper), "in/b.parquet")
    save(frame, "in/_temporary/c.parquet")
    save(pd.DataFrame(), "in/no columns.parquet")
    Path("in/empty.parquet").touch()
    Path("in/~$a.csv").write_text("a lock")
    assert_streams(files, frame, "y ~ .")


@pytest.mark.parametrize("files", ["in", "in/*/*.parquet"])
def test_a_delta_table_is_refused(fit, frame, files):
    save(frame, "in/year=1/a.parquet")
    Path("in/_delta_log").mkdir()
    assert "Delta table" in fit(files, "y ~ x")


@pytest.mark.parametrize(
    ("membership", "file"),
    [("0::/job/step", "job/memory.max"), ("4:memory:/docker/a", "memory/memory.limit_in_bytes")],
)
def test_the_default_memory_is_within_a_containers(monkeypatch, tmp_path, membership, file):
    from fastreg.cli.fit import memory

    monkeypatch.setattr(memory, "GROUPS", tmp_path)
    monkeypatch.setattr(memory, "MEMBERSHIPS", tmp_path / "cgroup")
    memory.MEMBERSHIPS.write_text(f"1:cpu:/\n{membership}\n")
    (tmp_path / file).parent.mkdir()
    (tmp_path / file).write_text("max\n")
    assert memory.free_memory() > 0
    (tmp_path / file).write_text("1000000\n")
    assert memory.free_memory() == 0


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


@pytest.mark.skipif(sys.platform == "win32", reason="no such signals")
def test_ctrl_c_ends_the_wait_for_a_pipe(frame):
    code = "import signal as s; s.signal(s.SIGINT, s.default_int_handler); import fastreg.__main__"
    command = [sys.executable, "-c", code, "fit", "-", "y ~ x"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, env=ENVIRONMENT) as process:
        process.stdin.write(b"x,y\n" + b"1.25,2.5\n" * 2**20)
        process.stdin.flush()
        process.send_signal(signal.SIGINT)
        assert process.wait(10) == -signal.SIGINT


def test_the_progress_bar_fills(fit, frame):
    save(frame, "data.csv")
    assert f"[{'#' * 30}]" in fit("data.csv", "y ~ x", "--progress", STREAMED).attrs["said"]


@pytest.mark.parametrize(("formula", "imported"), [("y ~ x + z", False), ("y ~ x + soil", True)])
def test_a_sum_of_numbers_imports_no_formulaic_pandas_or_scipy(frame, formula, imported):
    save(frame, "data.csv")
    code = "from fastreg.cli.main import *; assert not main(); print(*sys.modules, file=sys.stderr)"
    arguments = ["fit", "data.csv", formula, "--by=site", "--format=csv", STREAMED]
    command = [sys.executable, "-c", code, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=True, env=ENVIRONMENT)
    assert {"formulaic", "pandas", "scipy"}.isdisjoint(done.stderr.split()) != imported
    slope = smf.ols(formula, frame[frame.site == 2]).fit().params["x"]
    assert float(done.stdout.splitlines()[2].split(",")[2]) == pytest.approx(slope)
