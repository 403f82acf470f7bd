"""The options that several commands share."""

import argparse
from typing import TypeAlias

Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def add_device(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")


def add_workers(command: argparse.ArgumentParser) -> None:
    command.add_argument("--workers", type=int, help="runs at once; default: one a core or GPU. GPUs can be shared")
    command.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to send the runs to")
