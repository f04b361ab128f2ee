"""Parse the command line, and turn errors into one line."""

import argparse
import sys
from collections.abc import Sequence

from fastreg import __version__
from fastreg.cli import bench


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="fastreg", description="Many small regressions at once.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    bench.add_command(commands)
    options = parser.parse_args(arguments)
    try:
        options.run(options)
    except (ValueError, MemoryError) as error:
        print(f"fastreg: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
