"""The `cltoolkit` command."""

import argparse
import io
import sys
from collections.abc import Sequence

import cltoolkit as cl
from cltoolkit.cli import doctor, drawing, lab, training


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows gives a file or a pipe a code page that has no ε
        sys.stdout.reconfigure(errors="backslashreplace")
    options, unknown = parser().parse_known_args(arguments)
    try:
        if hasattr(options, "passed_on"):
            options.passed_on = unknown
        elif unknown:
            hint = "A setting is given as --set NAME=VALUE. " if hasattr(options, "set") else ""
            raise ValueError(f"Unknown arguments: {' '.join(unknown)}. {hint}--help lists the options.")
        return int(options.action(options))
    except (ValueError, OSError) as error:
        print(f"cltoolkit: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        print("cltoolkit: interrupted. A sweep, or a run with a checkpoint, goes on if you repeat it.", file=sys.stderr)
        return 130


def parser() -> argparse.ArgumentParser:
    whole = argparse.ArgumentParser(prog="cltoolkit", description=cl.__doc__)
    whole.add_argument("--version", action="version", version=cl.__version__)
    commands = whole.add_subparsers(required=True, metavar="COMMAND")
    for group in (lab, doctor, training, drawing):
        group.add_commands(commands)
    return whole
