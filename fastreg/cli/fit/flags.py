"""The flags of `fastreg fit`."""

import argparse
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from fastreg.cli.fit.call import MODELS

FORMATS = ("csv", "tsv", "json", "parquet")


def add_flags(parser: argparse.ArgumentParser) -> None:
    where = "a file, a folder or a pattern such as 'sales/*.csv'; - reads standard input"
    parser.add_argument("files", nargs="+", metavar="FILE", help=where)
    parser.add_argument("formula", metavar="FORMULA", help='such as "y ~ x1 + x2"')
    column: dict[str, Any] = {"metavar": "COLUMN"}
    count: dict[str, Any] = {"metavar": "N", "type": int}
    span: dict[str, Any] = {"metavar": "SPAN", "type": _number_or_text}

    add = parser.add_argument_group("which fits").add_argument
    add("--by", **column, action="append", help="one fit per key; repeat it for several keys")
    add("--window", **span, help="one fit per row, on N rows, a duration (90d) or 'expanding'")
    add("--time", **column, help="the dates or numbers that order the rows")
    add("--gap", **count, help="end each window this many rows earlier")
    add("--halflife", **span, help="decay old rows, over N rows or a duration")
    add("--min-rows", **count, help="usable rows that a fit needs")
    add("--responses", **column, nargs="+", action="extend", help='with "~ x", one fit for each')

    add = parser.add_argument_group("model").add_argument
    add("--model", choices=MODELS, metavar="NAME", help=f"{', '.join(MODELS)} (default: ols)")
    add("--weights", **column, help="the weight of each row")
    add("--weight-type", choices=("precision", "frequency"), help="default: precision")
    add("--cov-type", metavar="TYPE", help="classical (default), HC0 to HC3, HAC or cluster")
    add("--lags", **count, help="of HAC standard errors (implied), or of adequacy's serial test")
    add("--cluster", **column, help="for clustered standard errors, which it implies")
    add(
        "--alpha",
        type=_number_or_text,
        help="the penalty, or gcv (ridge) or bic (lasso, elastic_net)",
    )
    add("--l1-ratio", type=float, metavar="SHARE", help="of elastic_net (default: 0.5)")
    add("--components", **count, help="of pcr and pls")
    add("--device", choices=["gpu"], help="stream the rows through the GPU")

    add = parser.add_argument_group("glm, logistic and robust").add_argument
    add("--family", metavar="NAME", help="binomial, poisson or gamma; implies --model glm")
    add("--link", metavar="NAME", help="binomial: logit or probit; gamma: inverse or log")
    add("--offset", **column, help="a term whose coefficient is 1, such as the log of exposure")
    add("--loss", metavar="NAME", help="huber (default) or bisquare; implies --model robust")
    add("--tuning", type=float, metavar="C", help="where the loss bends, in units of the scale")
    add("--max-iterations", **count, help="a fit that needs more is NOT_CONVERGED")

    add = parser.add_argument_group("curves in one predictor").add_argument
    add("--degree", **count, help="of polyfit, or of kernel_smooth (default: 1)")
    add("--frac", type=float, metavar="SHARE", help="of lowess: the rows in each local fit")
    add("--iterations", **count, help="of lowess: rounds against outliers (default: 3)")
    add("--bandwidth", type=_number_or_text, help="of kernel_smooth: a number, or cv (default)")
    add("--penalty", type=_number_or_text, help="of spline_smooth: a number, or gcv (default)")
    add("--knots", **count, help="of spline_smooth")
    add("--at", type=float, nargs="+", metavar="X", help="smooth at these points, not at the rows")

    add = parser.add_argument_group("best_subset and stepwise").add_argument
    add("--criterion", metavar="NAME", help="aic, bic, cp or adj_r2")
    add("--direction", metavar="WAY", help="of stepwise: both (default), forward or backward")
    add("--keep", metavar="TERM", action="append", help="force this term in; repeat it for several")

    add = parser.add_argument_group("reading").add_argument
    add("--delimiter", type=_delimiter, metavar="CHAR", help="between fields; 'tab' for a tab")
    add("--decimal", choices=(".", ","), metavar="MARK", help="the decimal mark: . or ,")
    add("--skip", **count, help="the number of lines above the header")
    add("--encoding", metavar="NAME", help="such as cp1252, gbk or utf-16 (default: utf-8)")
    add("--na", action="append", default=[], metavar="TEXT", help="also means a missing value")
    add("--date-format", metavar="FORMAT", help="for dates not in ISO form, such as %%d/%%m/%%Y")
    add("--memory", type=_size, metavar="SIZE", help="for rows, such as 4G (default: what is free)")
    add("--progress", action=argparse.BooleanOptionalAction, help="default: on a terminal")

    add = parser.add_argument_group("writing").add_argument
    add("-o", "--output", type=Path, metavar="OUT", help=f"a file: .{', .'.join(FORMATS)}")
    add("--format", choices=FORMATS, help="of OUT, or else of standard output")
    add(
        "--table",
        choices=("terms", "fits", "rows"),
        help="a row per term, per fit or per row of data, as the model has them",
    )


def _number_or_text(text: str) -> int | float | str:
    """Text, such as a duration, is for the model to read."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return text


def _delimiter(text: str) -> str:
    if text in ("tab", r"\t"):
        return "\t"
    if len(text) != 1 or not text.isascii():
        raise argparse.ArgumentTypeError(f"must be one ASCII character or 'tab', not {text!r}")
    return text


def _size(text: str) -> float:
    match = re.fullmatch(r"(\d+\.?\d*) ?([KMGT])B?", text.upper())
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(f"must be a size such as 500M or 4G, not {text!r}")
    return float(match[1]) * 1000 ** ("KMGT".index(match[2]) + 1)
