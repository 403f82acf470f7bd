"""The commands for getting started: lab and doctor."""

import argparse
from pathlib import Path

from cltoolkit.cli.options import Commands, add_device, path
from cltoolkit.doctor import examine
from cltoolkit.lab import copy_course, open_lab


def _lab(options: argparse.Namespace) -> int:
    folder = options.folder
    copied = copy_course(folder)
    print(f"{len(copied.new)} new file{'s' * (len(copied.new) != 1)} in {folder}.", flush=True)
    for kept in copied.kept:
        print(f"Kept your {kept.relative_to(folder)}. For this release's, rename yours and run this again.", flush=True)
    return 0 if options.copy_only else open_lab(folder, options.passed_on)


def _doctor(options: argparse.Namespace) -> int:
    problems = 0
    for finding in examine(options.device):
        print(finding, flush=True)
        problems += finding.state == "problem"
    print(f"{problems} problem{'s' * (problems != 1)} found." if problems else "All is well.")
    return int(problems > 0)


def add_commands(commands: Commands) -> None:
    lab = commands.add_parser(
        "lab",
        help="copy the notebooks to a folder, and open JupyterLab there",
        epilog="Other options go to JupyterLab. Write them after FOLDER, as in: --no-browser --port=8890",
        allow_abbrev=False,
    )
    lab.set_defaults(action=_lab, passed_on=[])
    lab.add_argument(
        "folder",
        nargs="?",
        type=path,
        default=Path("cltoolkit-course"),
        metavar="FOLDER",
        help="default: cltoolkit-course",
    )
    lab.add_argument("--copy-only", action="store_true", help="do not open JupyterLab")
    doctor = commands.add_parser("doctor", help="check this installation")
    doctor.set_defaults(action=_doctor)
    add_device(doctor)
