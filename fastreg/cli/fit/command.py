"""The run of `fastreg fit`."""

import argparse
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from fastreg.cli.console import note, printable, reason
from fastreg.cli.files import check_destination, whole_file
from fastreg.cli.fit.call import Call
from fastreg.cli.fit.flags import FORMATS, add_flags
from fastreg.cli.fit.reading.sources import Source, find
from fastreg.core.extras import require
from fastreg.results.base.fit import count_statuses


def add_to(commands: Any) -> None:
    about = "fit a formula to CSV, TSV or Parquet files of any size"
    example = 'example: fastreg fit countries.csv "lifeExp ~ year" --by country -o trends.csv'
    parser = commands.add_parser("fit", help=about, description=about, epilog=example)
    parser.set_defaults(run=run)
    add_flags(parser)


def run(options: argparse.Namespace) -> None:
    for module in ("pyarrow", "narwhals"):
        require(module, "cli", "`fastreg fit`")
    from fastreg.cli.fit import writing
    from fastreg.cli.fit.streaming import fit_files

    sources = find(options.files)
    form = _output_format(options, sources)
    call = Call(options)
    if options.owns_process and "pandas" not in sys.modules:
        _keep_arrow_from_pandas()
    has_pipe = any(source.size is None for source in sources)
    with _killed_by_ctrl_c() if has_pipe and options.owns_process else nullcontext():
        fit = fit_files(sources, call, options)
    has_summary = not fit.shape and hasattr(fit, "summary")
    wants_summary = has_summary and not options.table and (options.output or not form)
    if form or not wants_summary:
        table = writing.decoded(_table(fit, options.table))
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


@contextmanager
def _killed_by_ctrl_c() -> Iterator[None]:
    """No exception can end Arrow's wait for a pipe, and there is no output to tidy yet."""
    handler = signal.getsignal(signal.SIGINT)
    signal.signal(signal.SIGINT, signal.SIG_DFL if callable(handler) else handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)


def _keep_arrow_from_pandas() -> None:
    """Arrow would import it, for a quarter of a second, only to ask if a list is a Series."""
    import pyarrow as pa

    class NoPandas:
        def find_spec(self, name: str, *_: Any, **__: Any) -> None:
            if name == "pandas":
                raise ImportError(name)

    sys.meta_path.insert(0, NoPandas())
    pa.array([])  # it looks only once
    del sys.meta_path[0]


def _table(fit: Any, kind: str | None) -> Any:
    try:
        return fit.to_frame(kind) if kind else fit.to_frame()
    except ValueError as error:
        raise ValueError(reason(error).replace("kind must", "--table must")) from error


def _output_format(options: argparse.Namespace, sources: Sequence[Source]) -> str:
    """Empty for text to be read on a screen."""
    output = options.output
    if output is None:
        return options.format or ""
    check_destination("-o", output)
    if output.is_file() and any(source.size and output.samefile(source.path) for source in sources):
        raise ValueError(
            f"-o {output} would overwrite the input; write it somewhere else, or if it is an "
            "earlier result, move it out of the way"
        )
    form = options.format or output.suffix[1:].lower()
    if form not in FORMATS:
        raise ValueError(f"-o {output} must end in .{', .'.join(FORMATS)}, or come with --format")
    return form
