"""The options that several commands share."""

import argparse
from pathlib import Path
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def path(text: str) -> Path:
    """The type of every path option. The shell leaves `~` as it is after `--out=`, and on Windows."""
    return Path(text).expanduser()


def add_device(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")


def add_workers(command: argparse.ArgumentParser) -> None:
    command.add_argument("--workers", type=int, help="runs at once; default: one a core or GPU. GPUs can be shared")
    command.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to send the runs to")
