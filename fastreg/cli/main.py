"""Parse the command line, and turn errors into one line."""

import argparse
import io
import os
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from fastreg import __version__
from fastreg.cli.bench import command as bench
from fastreg.cli.console import note, reason


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        note(f"{message} (see `{self.prog} --help`)")
        raise SystemExit(2)


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = _Parser(prog="fastreg", description="Many small regressions at once.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    bench.add_to(commands)
    options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: note(f"warning: {message}")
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
        note(reason(error))
        return 1
    return 0
