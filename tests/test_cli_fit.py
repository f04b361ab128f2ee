"""`fastreg fit`: its options and its output. tests/test_cli_reading.py has its input."""

import csv
import json
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pytest

import fastreg as fr
from fastreg.cli.main import main

pytest.importorskip("pyarrow")
pd = pytest.importorskip("pandas")
smf = pytest.importorskip("statsmodels.formula.api")


@pytest.fixture
def frame(tmp_path, monkeypatch):
    """A seeded table, also saved as data.csv in the working directory."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "site": rng.choice(["north", "south"], 80),
            "plot": rng.choice([2, 10], 80),
            "block": rng.integers(0, 9, 80),
            "soil": rng.choice(["clay", "loam", "sand"], 80),
            "day": np.datetime64("2024-01-01") + rng.permutation(80).astype("m8[D]"),
            "w": rng.integers(1, 5, 80),
            **{name: rng.normal(size=80) for name in ("x", "y", "z")},
        }
    )
    frame.to_csv("data.csv", index=False)
    return frame


@pytest.fixture
def fit(frame):
    def run(formula, flags="", file="data.csv"):
        assert main(["fit", file, formula, *flags.split(), "-o", "out.parquet"]) == 0
        return pd.read_parquet("out.parquet")

    return run


def assert_matches(table, expected):
    np.testing.assert_allclose(table["coef"], expected.params[table["term"]], rtol=1e-9)
    np.testing.assert_allclose(table["stderr"], expected.bse[table["term"]], rtol=1e-9)


def test_one_fit_prints_a_summary_and_many_a_table(frame, capsys):
    assert main(["fit", "data.csv", "y ~ x"]) == 0
    assert f"R² {smf.ols('y ~ x', frame).fit().rsquared:.6g}" in capsys.readouterr().out
    assert main(["fit", "data.csv", "y ~ x", "--by", "site"]) == 0
    header, *rows = (line.split() for line in capsys.readouterr().out.splitlines())
    slope = smf.ols("y ~ x", frame[frame.site == "south"]).fit().params["x"]
    assert header[:3] == ["site", "term", "coef"]
    assert rows[3][:3] == ["south", "x", f"{slope:.6g}"]


def test_several_keys_and_weights(fit, frame):
    table = fit("y ~ x", "--by site --by plot --weights w")
    assert list(table["plot"][::2]) == [2, 10, 2, 10]
    for (site, plot), rows in frame.groupby(["site", "plot"]):
        own = table[(table["site"] == site) & (table["plot"] == plot)]
        assert_matches(own, smf.wls("y ~ x", rows, weights=rows.w).fit())


def test_standard_errors(fit, frame):
    model = smf.ols("y ~ x * soil", frame)
    for flags, cov_type, keywords in [
        ("--cov-type HC3", "HC3", None),
        ("--lags 3", "HAC", {"maxlags": 3}),
        ("--cluster block", "cluster", {"groups": frame.block}),
    ]:
        assert_matches(fit("y ~ x * soil", flags), model.fit(cov_type=cov_type, cov_kwds=keywords))


def test_several_responses(fit, frame):
    table = fit("~ x", "--responses y z")
    for name in "yz":
        assert_matches(table[table["response"] == name], smf.ols(f"{name} ~ x", frame).fit())


@pytest.mark.parametrize(
    ("flags", "first", "last"),
    [("10", 41, 50), ("10d", 41, 50), ("expanding", 0, 50), ("10 --gap 2 --min-rows 4", 39, 48)],
)
def test_windows_follow_the_time_column(fit, frame, flags, first, last):
    table = fit("y ~ x", f"--time day --window {flags}")
    in_time = frame.sort_values("day")
    expected = smf.ols("y ~ x", in_time.iloc[first : last + 1]).fit()
    assert_matches(table[table["row"] == in_time.index[50]], expected)


def test_parquet_in(fit, frame, capsys):
    frame.assign(x=frame.x.map(repr), soil=frame.soil.astype("category")).to_parquet("in.parquet")
    assert_matches(fit("y ~ x + soil", file="in.parquet"), smf.ols("y ~ x + soil", frame).fit())
    assert main(["fit", "in.parquet", "y ~ x", "--skip=1"]) == 1
    assert "--skip is for text files" in capsys.readouterr().err


def test_parquet_with_decimals_an_index_and_a_code_for_missing(fit, frame):
    rows = frame.sample(frac=1, random_state=0)[["y", "x", "block"]].round(2)
    rows.assign(x=rows.x.map(lambda x: Decimal(f"{x:.2f}"))).to_parquet("in.parquet")
    expected = smf.ols("y ~ x + block", rows[rows.block != 0]).fit()
    assert_matches(fit("y ~ .", "--na 0", "in.parquet"), expected)


def test_a_dot_takes_the_other_columns_and_runs_none_of_their_names(fit, frame):
    frame[["y", "x", "z"]].rename(columns={"z": "I(1/0)"}).to_csv("dot.csv", index=False)
    table = fit("y ~ .", file="dot.csv")
    assert list(table["term"]) == ["Intercept", "x", "I(1/0)"]
    np.testing.assert_allclose(table["coef"], smf.ols("y ~ x + z", frame).fit().params)


def test_the_diagnostic_models(fit, frame):
    expected = smf.ols("y ~ x", frame).fit()
    leverage = fit("y ~ x", "--model influence")["leverage"]
    np.testing.assert_allclose(leverage, expected.get_influence().hat_matrix_diag)
    lagged = {f"e{lag}": expected.resid.shift(lag, fill_value=0) for lag in (1, 2)}
    auxiliary = smf.ols("e ~ x + e1 + e2", frame.assign(e=expected.resid, **lagged)).fit()
    checks = fit("y ~ x", "--model adequacy --lags 2")
    assert checks["breusch_godfrey"][0] == pytest.approx(80 * auxiliary.rsquared)


def test_the_selecting_and_transforming_models(fit, frame):
    chosen = fit("y ~ x + I(x**2)", "--model stepwise --criterion bic --direction backward")
    expected = fr.stepwise("y ~ x + I(x**2)", frame, "backward", "bic")
    np.testing.assert_allclose(chosen["coef"], expected.coef)
    assert fit("y ~ x", "--model best_subset --keep x")["selected"].all()
    rho = fit("y ~ x", "--model prais_winsten --table fits")["rho"]
    np.testing.assert_allclose(rho, fr.prais_winsten("y ~ x", frame).rho)
    power = fit("np.exp(y) ~ x", "--model boxcox --table fits")["power"]
    np.testing.assert_allclose(power, fr.boxcox("np.exp(y) ~ x", frame).power)


def test_generalised_and_robust_models(fit, frame):
    from statsmodels.api import families, robust

    counts = smf.glm("block ~ x", frame, family=families.Poisson(), offset=frame.z).fit(tol=1e-13)
    table = fit("block ~ x", "--family poisson --offset z")
    np.testing.assert_allclose(table["coef"], counts.params, rtol=1e-7)
    is_south = frame.assign(south=1 * (frame.site == "south"))
    for flags, model in [
        ("--model logistic", smf.logit),
        ("--family binomial --link probit", smf.probit),
    ]:
        expected = model("south ~ x", is_south).fit(disp=False)
        np.testing.assert_allclose(fit("site ~ x", flags)["coef"], expected.params, rtol=1e-6)
    resistant = smf.rlm("y ~ x", frame, M=robust.norms.TukeyBiweight(4)).fit(tol=1e-13, maxiter=500)
    table = fit("y ~ x", "--loss bisquare --tuning 4")
    np.testing.assert_allclose(table["coef"], resistant.params, rtol=1e-5)


def test_curves(fit, frame):
    from statsmodels.api import nonparametric

    expected = nonparametric.lowess(frame.y, frame.x, 0.5, 1, return_sorted=False)
    table = fit("y ~ x", "--model lowess --frac 0.5 --iterations 1")
    np.testing.assert_allclose(table["fitted"], expected)
    table = fit("y ~ x", "--model kernel_smooth --bandwidth 0.5 --degree 0 --at -1 1")
    means = [np.average(frame.y, weights=np.exp(-2 * (frame.x - at) ** 2)) for at in (-1, 1)]
    np.testing.assert_allclose(table["fitted"], means, rtol=1e-6)
    table = fit(
        "y ~ x", "--model spline_smooth --penalty 1e9 --knots 8"
    )  # so stiff that it is a line
    np.testing.assert_allclose(table["fitted"], smf.ols("y ~ x", frame).fit().predict(), atol=1e-5)
    table = fit("y ~ x", "--model polyfit --degree 2")
    np.testing.assert_allclose(table["coef"], np.polyfit(frame.x, frame.y, 2)[::-1])


def test_the_gapminder_trends(fit, reference_data):
    path = reference_data / "gapminder.csv"
    table = fit("lifeExp ~ year", "--by country --table fits", str(path)).set_index("country")
    assert len(table) == 142
    for country, rows in pd.read_csv(path).groupby("country"):
        assert table["year"][country] == pytest.approx(np.polyfit(rows.year, rows.lifeExp, 1)[0])


def write_keys(keys, header="key"):
    with open("keys.csv", "w", newline="", encoding="utf-8") as file:
        rows = [(key, x, x * x) for key in keys for x in (0, 2)]
        csv.writer(file).writerows([(header, "x", "y"), *rows])


def test_text_in_csv_stays_text_and_numbers_stay_numbers(frame):
    keys = ["=1+1", "+SUM(A1)", "-2+3", "@cmd", "007", "-1.50", 'a,"b"\nc', "北京"]
    write_keys(keys, header="=key")
    assert main(["fit", "keys.csv", "I(-y) ~ x", "--by", "=key", "-o", "out.csv"]) == 0
    with open("out.csv", newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    assert {row["'=key"] for row in rows} == {*("'" + key for key in keys[:4]), *keys[4:]}
    assert (rows[1]["coef"], rows[1]["stderr"]) == ("-2", "")


def test_json_is_strict_and_keeps_text_as_it_is(frame, capsys):
    keys = ["=1+1", "007", 'a\\"b"\nc', "北京", ""]
    write_keys(keys)
    assert main(["fit", "keys.csv", "y ~ x", "--by=key", "--table=fits", "--format=json"]) == 0
    rows = json.loads(capsys.readouterr().out, parse_constant=pytest.fail)
    assert [row["key"] for row in rows] == [*sorted(keys[:4]), None]
    assert (rows[0]["x"], rows[0]["sigma"], rows[0]["loglik"]) == (2, None, None)


def test_every_format_holds_the_same_numbers(fit):
    expected = fit("y ~ x", "--by site")
    readers = {"csv": pd.read_csv, "tsv": pd.read_table, "json": pd.read_json}
    for form, read in readers.items():
        assert main(["fit", "data.csv", "y ~ x", "--by", "site", "-o", f"out.{form}"]) == 0
        pd.testing.assert_frame_equal(read(f"out.{form}"), expected, rtol=1e-12)


def test_a_printed_table_escapes_codes_and_aligns_wide_letters(frame, capsys):
    write_keys(["\x1b[2J", "北京"])
    assert main(["fit", "keys.csv", "y ~ x", "--by", "key"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[1].startswith(r"\x1b[2J  Intercept")
    assert lines[3].startswith("北京     Intercept")


@pytest.mark.parametrize(
    ("error", "code"), [(OSError(28, "No space"), 1), (KeyboardInterrupt, 130)]
)
def test_a_failed_write_leaves_the_old_file(frame, tmp_path, monkeypatch, error, code):
    from fastreg.cli.fit.writing import WRITERS

    def fail(table, stream):
        stream.write(b"half")
        raise error

    monkeypatch.setitem(WRITERS, "csv", fail)
    (tmp_path / "out.csv").write_text("old")
    assert main(["fit", "data.csv", "y ~ x", "-o", "out.csv"]) == code
    assert (tmp_path / "out.csv").read_text() == "old"
    assert {path.name for path in tmp_path.iterdir()} == {"data.csv", "out.csv"}


def test_it_reads_a_pipe_and_is_quiet_when_its_own_breaks():
    rows = "".join(f"{i // 3},{i},{i * i}\n" for i in range(9000))
    command = [sys.executable, "-m", "fastreg", "fit", "-", "y ~ x", "--by", "key"]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as process:
        process.stdin.write("key,x,y\n" + rows)
        process.stdin.close()
        assert process.stdout.readline().split()[:2] == ["key", "term"]
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == ("", 141)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("none.csv y~x", "none.csv: No such file"),
        ("data.csv y~sol", "did you mean 'soil'?"),
        ("data.csv y", "needs a '~'"),
        ("data.csv y~unknown(x)", "unknown"),
        ("data.csv soil~x", "in column 'soil', line 2 of data.csv, is not a number"),
        ("data.csv y~x --weights x", "negative"),
        ("data.csv y~x --cov-type HAC", "--cov-type 'HAC' needs --lags"),
        ("data.csv y~x --min-rows -1", "--min-rows must be at least 0"),
        ("data.csv y~x --window 5d", "--time"),
        ("data.csv y~x --by site,plot", "repeat the flag"),
        ("data.csv y~x --date-format %d/%m", "fits no column"),
        ("data.csv y~x --model influence --table fits", "--table must be one of 'rows'"),
        ("data.csv y~x --alpha 1", "--model ols does not take --alpha"),
        ("data.csv y~x --model glm", "--model glm needs --family"),
        ("data.csv y~x --model lowess --frac 2", "--frac must"),
        ("data.csv y~x --skip -1", "--skip must be at least 0"),
        ("data.csv y~x --encoding klingon", "--encoding klingon is unknown"),
        ("data.csv y~x -o data.csv", "would overwrite the input"),
        ("data.csv y~x -o out.xlsx", "must end in .csv"),
        ("data.csv y~x -o nowhere/out.csv", "there is no folder nowhere"),
    ],
)
def test_a_mistake_is_one_line(frame, capsys, arguments, message):
    assert main(["fit", *arguments.split()]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_usage_error_is_one_line(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["fit", "data.csv", "y ~ x", "--model", "magic"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "ols" in line


def test_a_missing_extra_is_named(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert main(["fit", "data.csv", "y ~ x"]) == 1
    assert "the 'cli' extra of fastreg-engine" in capsys.readouterr().err


def test_a_huge_factor_is_refused_for_by(frame, capsys):
    write_keys(f"id{i}" for i in range(1500))
    assert main(["fit", "keys.csv", "y ~ x + key"]) == 1
    assert "--by" in capsys.readouterr().err
