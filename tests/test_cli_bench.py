from fastreg.cli.main import main


def test_bench_reports_both_rates(capsys):
    assert main(["bench", "--fits", "100"]) == 0
    assert capsys.readouterr().out.count("fits/s") == 2


def test_a_bad_shape_is_one_line(capsys):
    assert main(["bench", "--rows", "3"]) == 1
    assert capsys.readouterr().err == "fastreg: --rows must be at least 6, not 3\n"
