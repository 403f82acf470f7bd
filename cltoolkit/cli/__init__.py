"""The `cltoolkit` command and all its options. The files beside this one carry the commands out."""

import argparse
import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import cltoolkit as cl
from cltoolkit.cli import doctor, drawing, lab, training
from cltoolkit.devices import keep_freed_memory

_Commands: TypeAlias = "argparse._SubParsersAction[argparse.ArgumentParser]"


def main(arguments: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):  # Windows gives a file or a pipe a code page that has no ε
        sys.stdout.reconfigure(errors="backslashreplace")
    keep_freed_memory()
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
    _add_lab(commands)
    commands.add_parser("doctor", help="check this installation").set_defaults(action=doctor.doctor_command)
    _add_training(commands)
    _add_figures(commands)
    for command in (commands.choices[name] for name in ("doctor", "run", "sweep", "study", "figures")):
        command.add_argument("--device", default="auto", help="auto, cpu, cuda, cuda:N or mps")
    for command in (commands.choices[name] for name in ("sweep", "study", "figures")):
        command.add_argument("--workers", type=int, help="runs at once; default: one a core or GPU. GPUs can be shared")
        command.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler to send the runs to")
    return whole


def path(text: str) -> Path:
    """The type of every path option. The shell leaves `~` as it is after `--out=`, and on Windows."""
    return Path(text).expanduser()


def _add_lab(commands: _Commands) -> None:
    copy = commands.add_parser(
        "lab",
        help="copy the notebooks to a folder, and open JupyterLab there",
        epilog="Other options go to JupyterLab. Write them after FOLDER, as in: --no-browser --port=8890",
        allow_abbrev=False,
    )
    copy.set_defaults(action=lab.lab_command, passed_on=[])
    usual = "cltoolkit-course"
    copy.add_argument("folder", nargs="?", type=path, default=usual, metavar="FOLDER", help=f"default: {usual}")
    copy.add_argument("--copy-only", action="store_true", help="do not open JupyterLab")


def _add_training(commands: _Commands) -> None:
    run = commands.add_parser("run", help="train one method on one benchmark")
    sweep = commands.add_parser("sweep", help="run a grid of methods, settings and seeds")
    study = commands.add_parser("study", help="make the runs behind the lessons and the presets again")
    run.set_defaults(action=training.run_command)
    sweep.set_defaults(action=training.sweep_command)
    study.set_defaults(action=training.study_command)

    run.add_argument("method", help=", ".join(cl.METHODS))
    sweep.add_argument("methods", nargs="+", help=", ".join(cl.METHODS))
    for command in (run, sweep):
        command.add_argument("benchmark", help=f"{', '.join(cl.data.BENCHMARKS)}, or a folder of images")
        command.add_argument("--scale", help="quick, laptop or paper")
        command.add_argument("--tasks", type=int, help="stop after this many; for a folder, how many to cut it into")
        command.add_argument("--epochs", type=int)
        command.add_argument("--class-incremental", action="store_true", help="also score without giving the task")
        command.add_argument("--image-size", type=int, metavar="PIXELS", help="what to resize a folder's images to")
        command.add_argument("--test", type=path, metavar="FOLDER", help="a folder's test images, if kept apart")
        command.add_argument("--set", nargs="+", action="extend", default=[], metavar="NAME=VALUE")

    run.add_argument("--seed", type=int, default=0)
    run.add_argument("--out", type=path, metavar="FILE", help="save the result here, as JSON")
    run.add_argument("--checkpoint", type=path, metavar="FILE", help="save here after every task, and resume from it")
    sweep.add_argument("--seeds", type=int, nargs="+", default=[0])
    sweep.add_argument("--vary", nargs="+", action="extend", default=[], metavar="NAME=A,B,C")
    study.add_argument("names", nargs="*", metavar="NAME", help="leave out to list the studies")
    study.add_argument("--benchmark", default="rotated-fashion")
    study.add_argument("--seeds", type=int, nargs="+", help="in place of the study's own")
    study.add_argument("--record", action="store_true", help="write into the package's own recorded runs")
    for command in (sweep, study):
        command.add_argument("--out", type=path, default=Path("runs"), metavar="FOLDER", help="default: runs")


def _add_figures(commands: _Commands) -> None:
    figures = commands.add_parser("figures", help="draw the papers' figures and tables")
    figures.set_defaults(action=drawing.figures_command)
    figures.add_argument("names", nargs="*", metavar="NAME", help="such as api_fig03 or sd_table1; default: all")
    figures.add_argument("--list", action="store_true", help="only list their names")
    figures.add_argument(
        "--out", type=path, metavar="FOLDER", help="default: figures; for your own runs, in their folder"
    )
    figures.add_argument("--scale", default="laptop", help="quick, laptop (the default) or paper")
    figures.add_argument("--seeds", type=int, nargs="+", default=[], help="default: 1, 3 or 5 of them, by scale")
    figures.add_argument("--retrain", action="store_true", help="make the runs, instead of reading the shipped ones")
    figures.add_argument("--cost", action="store_true", help="only say what --retrain would need, in time and data")
    figures.add_argument("--runs", type=path, metavar="FOLDER", help="of your own runs; with --retrain, default: runs")
    figures.add_argument("--benchmarks", nargs="+", default=[], metavar="NAME", help="retrain only on these")
    figures.add_argument("--epochs", type=int, help="for a trial, in place of the presets'")
    figures.add_argument("--record", action="store_true", help="retrain into the package's own recorded runs")
