"""The command: `python -m benchmarks.survey --help`."""

import argparse
import csv
import time
import warnings
from dataclasses import astuple, fields
from pathlib import Path

from . import report
from .interfaces import INTERFACES, has_gpu
from .jobs import JOBS, check_every_model_has_a_job


def parse():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.survey",
        description="Time every model and result method through each interface, beside its peers.",
        epilog="example: --models ols-HAC --interfaces polars --sizes thousand --cold none",
    )
    add = parser.add_argument

    def several(flag, choices, about, default=None):
        described = f"{about}: {', '.join(choices)}"
        add(flag, nargs="+", choices=choices, default=default, metavar="NAME", help=described)

    sizes, dtypes = ["one", "thousand", "many", "growth"], ["float64", "float32"]
    interfaces = [name for name in INTERFACES if name != "cupy" or has_gpu()]
    several("--models", [name for name, job in JOBS.items() if not job.method], "only these")
    several("--methods", [job.method for job in JOBS.values() if job.method], "each after ols")
    several("--interfaces", interfaces, "only these", interfaces)
    several("--sizes", sizes, "growth adds a tenth of many, and that with 10x the rows", sizes)
    several("--dtypes", dtypes, "growth and cli take only the first", dtypes)
    add("--seed", type=int, default=0, help="of the shapes and the data")
    add("--seconds", type=float, default=1.0, help="that many fits take; repeats scale with it")
    add("--megabytes", type=float, default=125, help="of input at most, which may cut many short")
    add(
        "--cold",
        choices=["some", "all", "none"],
        default="some",
        help="the cells that also run in a new process; some is a thousand fits in the first "
        "dtype, of every job on NumPy, every model on JAX and polars, and ols everywhere",
    )
    add("--output", type=Path, default=".benchmarks/survey.csv", help="default: %(default)s")
    add(
        "--summarise",
        type=Path,
        nargs="+",
        metavar="CSV",
        help="report on earlier runs instead; a later cell replaces an earlier",
    )
    add("--plot", type=Path, metavar="PNG", help="also draw each model's lead on NumPy")
    return parser.parse_args()


def survey(options):
    import jax

    from .cells import Settings, cells_of

    check_every_model_has_a_job()
    names = [*(options.models or ()), *(f"ols.{method}" for method in options.methods or ())]
    settings = Settings(*(getattr(options, field.name) for field in fields(Settings)))
    warnings.simplefilter("ignore")  # the peers', on every fit
    began = time.perf_counter()
    options.output.parent.mkdir(parents=True, exist_ok=True)
    with options.output.open("w", newline="", encoding="utf-8", buffering=1) as stream:
        writer = csv.writer(stream)
        writer.writerow(report.COLUMNS)
        for name in names or JOBS:
            for cell in cells_of(JOBS[name], settings):
                writer.writerow(astuple(cell))
                print(f"{time.perf_counter() - began:4.0f} s  {cell}", flush=True)
            jax.clear_caches()


if __name__ == "__main__":
    options = parse()
    if not options.summarise:
        survey(options)
    paths = options.summarise or [options.output]
    cells = report.latest(cell for path in paths for cell in report.read(path))
    print(report.summary(cells))
    if options.plot:
        from .picture import draw

        draw(cells, options.plot)
