"""The options of `fastreg bench`, and its run."""

import argparse
import json
import math
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

from fastreg.cli.bench.backends import BASELINE, FINDERS, REFERENCE
from fastreg.cli.bench.measure import Batch, compare
from fastreg.cli.bench.report import lines
from fastreg.cli.files import check_destination, whole_file
from fastreg.core.checks import as_count, check_choice
from fastreg.core.extras import require

_PICTURES = (".png", ".svg", ".pdf")


def add_to(commands: Any) -> None:
    about = "time a batch of regressions on every back end present"
    parser = commands.add_parser("bench", help=about, description=about)
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("--fits", type=int, default=1_000_000, metavar="N", help="default: a million")
    add("--rows", type=int, default=32, metavar="N", help="in each fit (default: 32)")
    add("--predictors", type=int, default=4, metavar="N", help="besides the intercept (default: 4)")
    add("--dtype", choices=("float64", "float32"), default="float64", help="default: float64")
    add(
        "--backends",
        nargs="+",
        choices=FINDERS,
        default=FINDERS,
        metavar="NAME",
        help=f"any of {', '.join(FINDERS)} (default: all; the first two always run)",
    )
    add("--seconds", type=float, default=1.0, metavar="S", help="to repeat each for (default: 1)")
    add("--json", type=Path, metavar="FILE", help="write the report as JSON too")
    add("--plot", type=Path, metavar="FILE", help=f"draw the report: {', '.join(_PICTURES)}")


def run(options: argparse.Namespace) -> None:
    batch = _batch(options)
    if not 0 <= options.seconds < math.inf:
        raise ValueError(f"--seconds must be finite and at least 0, not {options.seconds}")
    if options.json:
        check_destination("--json", options.json)
    if options.plot:
        check_destination("--plot", options.plot)
        check_choice("the extension of --plot", options.plot.suffix.lower(), _PICTURES)
        require("matplotlib", "plot", "--plot")

    chosen = {REFERENCE, BASELINE, *options.backends}
    finders = {name: find for name, find in FINDERS.items() if name in chosen}
    report = compare(batch, finders, options.seconds)
    print(*lines(report), sep="\n")
    if options.json:
        with whole_file(options.json) as stream:
            stream.write(json.dumps(asdict(report), indent=2, allow_nan=False).encode() + b"\n")
    if options.plot:
        from fastreg.cli.bench.plot import draw

        with whole_file(options.plot) as stream:
            draw(report).savefig(stream, format=options.plot.suffix[1:].lower())


def _batch(options: argparse.Namespace) -> Batch:
    predictors = as_count("--predictors", options.predictors)
    rows = as_count("--rows", options.rows, predictors + 2)
    batch = Batch(as_count("--fits", options.fits, 1), rows, predictors, options.dtype)
    if hasattr(os, "sysconf"):  # where memory is overcommitted, too much is killed, not refused
        needed = batch.fits * batch.bytes_per_fit
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if needed > 0.7 * memory:
            raise ValueError(
                f"this batch takes {needed / 1e9:,.1f} GB, and its results need room too, "
                f"but the machine has {memory / 1e9:,.1f} GB; lower --fits or --rows"
            )
    return batch
