"""Files as people save them give the clean file's result, or one line that names the cause."""

import gzip
import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from fastreg.cli.main import main

pytest.importorskip("pyarrow")
pytest.importorskip("formulaic")

CLEAN = "x,y\n0,1\n1,3\n2,2\n3,5\n"  # intercept 1.1, slope 1.1


class Run(NamedTuple):
    fits: list
    messages: str


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(content, *flags, formula="y ~ x", name="[1].csv"):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        code = main(["fit", name, formula, *flags, "--table=fits", "--format=json"])
        out, err = capsys.readouterr()
        assert code == 0 or (out, err.count("\n")) == ("", 1)
        return Run(json.loads(out) if code == 0 else [], err)

    return run


def assert_clean(result, slope=1.1, term="x"):
    assert result.fits, result.messages
    assert (result.fits[0][term], result.fits[0]["nobs"]) == (pytest.approx(slope), 4)


def with_x(*cells, delimiter="\t"):
    return "".join(f"{x}{delimiter}{y}\n" for x, y in zip(["x", *cells], "y1325", strict=True))


SAME = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "BOM and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": "x,y\r\n0,1\n1,3\r2,2\n3,5",
    "blank rows": "x,y\n\n0,1\n,\n1,3\n   \n2,2\n3,5\n\n\n",
    "spaces and capitals": " X , Y \n 0 , 1\n1, 3\n2, 2\n3, 5\n",
    "quotes": '"x","y",note\n"0","1","a, b"\n1,3,"two, or, three\nlines"\n2,2,5" pipe\n3,5,#1\n',
    "a wrapped name": 'x,"a\nb",y\n0,,1\n1,,3\n2,,2\n3,,5\n',
    "row names from R": '"","x","y"\n"1",0,1\n"2",1,3\n"3",2,2\n"4",3,5\n',
    "an empty last column": CLEAN.replace("\n", ",\n"),
    "only decimal commas": "x;y\n0,5;1,25\n1,5;3,25\n2,5;2,25\n3,5;5,25\n",
    "a comma in a name": "x;y;mass, kg\n0;1;1\n1;3;1\n2;2;1\n3;5;1\n",
    "spellings": with_x("−1", "+0.", "1e0", ".2E1"),
    "thousands commas": with_x("999.5", "1,000.5", "1,001.5", "1,002.5"),
    "thousands points": with_x("999,5", "1.000,5", "1.001,5", "1.002,5"),
    "thousands spaces": with_x("999", "1 000", "1\xa0001", "1'002"),
    "dates": with_x("2024-02-28", "2024-02-29", "2024-03-01", "2024-03-02"),
    "times": with_x("2024-02-28 12:00", "2024-02-29T12:00", "2024-03-01 12:00:00", "2024-03-02 12"),
    "day first": with_x("11/01/2024", "12/01/2024", "13/01/2024", "14/01/2024"),
    "month first": with_x("1/11/2024 9:30", "1/12/2024 9:30", "1/13/2024 9:30", "1/14/2024 9:30"),
    "year first": with_x("2024/1/1", "2024/1/2", "2024/1/3", "2024/1/4"),
    "zones": with_x(*(f"2024-03-0{d + 1}T0{d}:00+0{d}:00" for d in range(4))),
}


@pytest.mark.parametrize("name", SAME)
def test_the_same_result_with_no_flags(run, name):
    result = run(SAME[name])
    assert_clean(result)
    assert not result.messages


@pytest.mark.parametrize("top", ["Trial\n\n", "Trial, 2024,\n,\n", "sep=,\n# y: yield\n"])
def test_lines_above_the_header_are_reported(run, top):
    result = run(top + CLEAN)
    assert_clean(result)
    assert "the header is on line 3" in result.messages
    assert run(top + CLEAN, "--skip=2") == (result.fits, "")


def test_missing_values_are_reported(run):
    result = run(CLEAN + "NA,7\n4,\n#N/A,1\nnan,2\n5,-999\n", "--na=-999")
    assert_clean(result)
    assert "2 in 'y' (first in line 7 of [1].csv), 3 in 'x' (first in line 6" in result.messages


def test_an_infinity_is_pointed_out(run):
    result = run(CLEAN + "4,Inf\n")
    assert result.fits[0]["status"] == "NONFINITE"
    assert "infinite value spoils its fit: 1 in 'y' (first in line 6 of [1].csv)" in result.messages


@pytest.mark.parametrize("encoding", ["utf-8", "gbk", "utf-16"])
def test_chinese_names_with_spaces(run, encoding):
    content, formula = CLEAN.replace("x,y", "施肥 量,产量").encode(encoding), "产量 ~ `施肥 量`"
    assert_clean(run(content, "--encoding", encoding, formula=formula), term="施肥 量")
    assert ("--encoding" in run(content, formula=formula).messages) == (encoding != "utf-8")


def test_a_byte_that_is_not_utf8_far_down_names_the_flag(run):
    assert "--encoding" in run(b"x,y,g\n" + b"1,2,a\n" * 5000 + b"1,2,\xe9\n").messages


def test_gzip(run):
    assert_clean(run(gzip.compress(CLEAN.encode()), name="data.csv.gz"))


@pytest.mark.parametrize(("mark", "other"), [",.", ".,"])
def test_a_doubtful_mark_is_asked_for(run, mark, other):
    content = with_x(*(f"{i}{mark}234" for i in range(1, 5)), delimiter=";")
    assert "could be 1.234 or 1234" in run(content).messages
    assert_clean(run(content, "--decimal", mark))
    assert_clean(run(content, "--decimal", other), slope=1.1e-3)


def test_one_column_settles_the_mark_of_another(run):
    assert_clean(run("x;y\n1.000;1,5\n2.000;3,5\n3.000;2,5\n4.000;5,5\n"), slope=1.1e-3)


def test_doubtful_dates_need_their_format(run):
    content = with_x("01/02/2024", "02/02/2024", "03/02/2024", "04/02/2024")
    assert "--date-format '%d/%m/%Y' or --date-format '%m/%d/%Y'" in run(content).messages
    assert_clean(run(content, "--date-format=%d/%m/%Y"))
    assert (
        "'31/02/2024' in column 'x', line 6"
        in run(content + "31/02/2024\t1", "--date-format=%d/%m/%Y")[1]
    )


def test_a_fraction_after_many_integers_is_not_rounded(run):
    (fit,) = run("y\n" + "1\n" * 50_000 + "1.6\n", formula="y ~ 1").fits
    assert fit["Intercept"] == pytest.approx(50_001.6 / 50_001, rel=1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_numbers_come_through_to_the_last_bit(run, seed):
    rng = np.random.default_rng(seed)
    values = (rng.normal(size=50) * 10.0 ** rng.integers(-30, 30, 50)).tolist()
    content = "key;y\n" + "".join(f"{i};{value!r}\n" for i, value in enumerate(values))
    fits = run(content.replace(".", ".,"[seed % 2]), "--by=key", formula="y ~ 1").fits
    assert [fit["Intercept"] for fit in fits] == values


@pytest.mark.parametrize(
    "keys",
    [["007", "07", "7"], ["1.0", "1.1", "1.10"], ["NA", "NZ", None], [2, 10], ["1e3", "true"]],
)
def test_keys_stay_as_typed(run, keys):
    content = "key,y\n" + "".join(f"{key or ''},1\n" for key in keys)
    assert [fit["key"] for fit in run(content, "--by=key", formula="y ~ 1").fits] == keys


def test_labels_are_trimmed_and_composed_but_keep_their_case(run):
    result = run("key,y\né,1\n e\u0301 ,3\nÉ,7\n", "--by=key", formula="y ~ 1")
    assert {fit["key"]: fit["Intercept"] for fit in result.fits} == pytest.approx({"é": 2, "É": 7})
    assert "has both 'é' and 'É'" in result.messages


def test_a_curly_apostrophe_is_pointed_out(run):
    assert "kept apart" in run("key,y\nd'Or,1\nd’Or,3\n", "--by=key", formula="y ~ 1").messages


@pytest.mark.parametrize(
    ("formula", "cells", "term"),
    [
        ("y ~ x", ("a", "b"), "x[T.b]"),
        ("y ~ x", ("ctrl", "inf"), "x[T.inf]"),
        ("y ~ x", ("10mg", "20mg"), "x[T.20mg]"),
        ("y ~ C(x)", ("1", "1a"), "C(x)[T.1a]"),
        ("y ~ C(x)", ("2.5", "10.5"), "C(x)[T.10.5]"),
        ("y ~ C(x)", ("007", "7"), "C(x)[T.7]"),
        ("y ~ I(1 * x)", ("FALSE", "True"), "I(1 * x)"),
    ],
)
def test_factors(run, formula, cells, term):
    assert_clean(run(with_x(*cells, *cells), formula=formula), slope=2.5, term=term)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (with_x(0, 1, "two", 3), "'two' in column 'x', line 4 of [1].csv, is not a number"),
        ("Title\nx,y\n\n0,1\n  \n1,3\n2,#DIV/0!\n", "'#DIV/0!' in column 'y', line 7"),
        ("x,y\n" + "0,1\n1,2\n?,3\n?,4\n?,5\n" * 9, "'?' in column 'x', line 4"),
        ("x,y\nm,kg\n0,1\n1,3\n", "'kg' in column 'y', line 2"),
        (with_x("0 kg", "1 kg", "2 kg", "3 kg"), "'0 kg' in column 'x', line 2"),
        (with_x("0.5", "1.5", "2,5", "3.5"), "check --decimal"),
        (
            with_x("2024-02-28", "2024-02-29", "2024-02-30", "2024-03-01"),
            "'2024-02-30' in column 'x', line 4",
        ),
        ("x,y\n" + "1,2\n" * 500 + "1,2,3\n", "line 502 of [1].csv does not have"),
        (CLEAN + "4\n", "line 6 of [1].csv does not have"),
        ('x,y,note\n0,1,"open\n1,3,b\n2,2,c\n', "a quote in line 2 of [1].csv is left open"),
        ('x,y,note\n0,1,a\n1,3,"\n2,2,"\n3,5,b\n', "a quote in line 3 of [1].csv is left open"),
        ('id,x,y\na,0,1\n",1,3\n",2,2\nb,3,5\n', "a quote in line 3 of [1].csv is left open"),
        ("id,x,y\na,0,1\nb,1,3\nc,2,2\nTotal,3,6\n", "line 5 of [1].csv holds totals"),
        ("x,y,x\n0,1,2\n", "columns 1 and 3 of [1].csv are both named 'x'"),
        ("0,1\n1,3\n", "pass --skip"),
        ("x,y\n,1\nNA,3\n", "column 'x' has no values"),
        ("x,y\n", "no rows"),
        ("", "empty"),
    ],
)
def test_a_fault_is_named(run, content, message):
    result = run(content)
    assert not result.fits
    assert message in result.messages


def test_a_file_that_is_not_parquet(run):
    assert "as Parquet" in run(CLEAN, name="data.parquet").messages
