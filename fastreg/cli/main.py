"""Parse the command line, and turn errors into one line."""

import argparse
import atexit
import gc
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from fastreg import __version__
from fastreg.cli.bench import command as bench
from fastreg.cli.console import NOTES, printable, reason
from fastreg.cli.fit import command as fit


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _say(f"{message} (see `{self.prog} --help`)")
        raise SystemExit(2)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _Parser(prog="fastreg", description="Many small regressions at once.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    fit.add_to(commands)
    bench.add_to(commands)
    options = parser.parse_args(arguments)
    options.owns_process = arguments is None
    if options.owns_process:
        sys.setswitchinterval(2e-4)  # a thread that reads needs the GIL briefly, and often
        atexit.register(gc.freeze)  # or Python spends a tenth of a second collecting at exit
    NOTES.clear()
    try:
        # Notes wait for success, so that a failure is one line.
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes again at exit, which must find something to write to.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
    except Exception as error:  # a formula is the user's code, and may raise anything
        if sys.flags.dev_mode:
            raise
        _say(reason(error))
        return 1
    for message in dict.fromkeys([*NOTES, *(str(warning.message) for warning in caught)]):
        _say(message)
    return 0


def _say(message: str) -> None:
    print(f"fastreg: {printable(message)}", file=sys.stderr)
