"""The options of `fastreg fit`, and its run."""

import argparse
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from fastreg.api.diagnostics import adequacy, influence
from fastreg.api.linear import ols
from fastreg.api.penalised import elastic_net, lasso, pcr, pls, ridge
from fastreg.api.selection import best_subset, stepwise
from fastreg.api.transforms import boxcox, prais_winsten
from fastreg.cli.console import note, printable, reason
from fastreg.cli.files import check_destination, whole_file
from fastreg.core.extras import require
from fastreg.results.fit import count_statuses


class Model(NamedTuple):
    """A line of the table behind `--model`.

    Attributes:
        fit: Takes a formula, a frame and keywords, and refuses those that it cannot honour.
        implies: The `cov_type` that each of these keywords stands for, if none is given.
        needs: The keywords that it has no default for.
    """

    fit: Callable[..., Any]
    implies: Mapping[str, str] = {}
    needs: tuple[str, ...] = ()


_ROBUST = {"lags": "HAC", "cluster": "cluster"}
MODELS = {
    "ols": Model(ols, _ROBUST),
    "best_subset": Model(best_subset, _ROBUST),
    "stepwise": Model(stepwise, _ROBUST),
    "prais_winsten": Model(prais_winsten, _ROBUST),
    "boxcox": Model(boxcox, _ROBUST),
    "influence": Model(influence),
    "adequacy": Model(adequacy),
    "ridge": Model(ridge, needs=("alpha",)),
    "lasso": Model(lasso, needs=("alpha",)),
    "elastic_net": Model(elastic_net, needs=("alpha",)),
    "pcr": Model(pcr, needs=("components",)),
    "pls": Model(pls, needs=("components",)),
}

_FORMATS = ("csv", "tsv", "json", "parquet")
_KEYWORDS = (
    *("criterion", "direction", "keep"),
    *("by", "time", "window", "gap", "halflife", "min_rows", "responses"),
    *("weights", "weight_type", "cov_type", "lags", "cluster", "device"),
    *("alpha", "l1_ratio", "components"),
)


def add_to(commands: Any) -> None:
    about = "fit a formula to a CSV, TSV or Parquet file"
    example = 'example: fastreg fit countries.csv "lifeExp ~ year" --by country -o trends.csv'
    parser = commands.add_parser("fit", help=about, description=about, epilog=example)
    parser.set_defaults(run=run)
    parser.add_argument("file", type=Path, metavar="FILE", help="- reads standard input")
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
    add("--model", choices=MODELS, default="ols", help="default: ols")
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

    add = parser.add_argument_group("writing").add_argument
    add("-o", "--output", type=Path, metavar="OUT", help=f"a file: .{', .'.join(_FORMATS)}")
    add("--format", choices=_FORMATS, help="of OUT, or else of standard output")
    add(
        "--table",
        choices=("terms", "fits", "rows"),
        help="for ols, a row per term (default) or per fit",
    )


def run(options: argparse.Namespace) -> None:
    for module in ("pyarrow", "narwhals", "formulaic"):
        require(module, "cli", "`fastreg fit`")
    from fastreg.cli.fit import writing
    from fastreg.cli.fit.table import load

    form = _output_format(options)
    fit = _fit(options, load(options))
    has_summary = not fit.shape and hasattr(fit, "summary")
    wants_summary = has_summary and not options.table and (options.output or not form)
    if form or not wants_summary:
        table = _table(fit, options.table)
        if options.output:
            with whole_file(options.output) as stream:
                writing.WRITERS[form](table, stream)
        elif form:
            writing.WRITERS[form](table, sys.stdout.buffer)
        else:
            writing.show(table)
    if wants_summary:
        print(*map(printable, fit.summary().split("\n")), sep="\n")
    elif not fit.ok.all():
        note(f"status: {count_statuses(fit)}")


def _fit(options: argparse.Namespace, table: Any) -> Any:
    keywords = {name: value for name in _KEYWORDS if (value := vars(options)[name]) is not None}
    model = MODELS[options.model]
    for name in model.needs:
        if name not in keywords:
            raise ValueError(f"--model {options.model} needs --{name}")
    for name, cov_type in model.implies.items():
        if name in keywords:
            keywords.setdefault("cov_type", cov_type)
    try:
        return model.fit(options.formula, table, **keywords)
    except (TypeError, ValueError) as error:
        raise ValueError(_with_flags(reason(error))) from error


def _table(fit: Any, kind: str | None) -> Any:
    try:
        return fit.to_frame(kind) if kind else fit.to_frame()
    except ValueError as error:
        raise ValueError(reason(error).replace("kind must", "--table must")) from error


def _with_flags(message: str) -> str:
    """A message of the library, with its keywords spelled as this command's flags."""

    def flag(match: re.Match[str]) -> str:
        return f"--{match[1].replace('_', '-')} {match[2] or ''}".rstrip()

    if refused := re.match(r"(\w+)\(\) has no option '(\w+)'", message):
        return f"--model {refused[1]} does not take --{refused[2].replace('_', '-')}"
    message = message.replace(", an array of them", "")
    keyword = rf"\b({'|'.join(_KEYWORDS)})(?:=(?:\.\.\.|\[.*?\]|('[^']*'|\w+))?|(?= must))"
    return re.sub(keyword, flag, message)


def _output_format(options: argparse.Namespace) -> str:
    """Empty for text to be read on a screen."""
    output = options.output
    if output is None:
        return options.format or ""
    check_destination("-o", output)
    if output.is_file() and options.file.is_file() and output.samefile(options.file):
        raise ValueError(f"-o {output} would overwrite the input")
    form = options.format or output.suffix[1:].lower()
    if form not in _FORMATS:
        raise ValueError(f"-o {output} must end in .{', .'.join(_FORMATS)}, or come with --format")
    return form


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
