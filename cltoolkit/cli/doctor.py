"""`cltoolkit doctor`: what this installation has, and how to mend what it lacks."""

import argparse
import importlib.metadata
import os
import platform
import shutil
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import cltoolkit as cl
from cltoolkit.checks import counted
from cltoolkit.cli.lab import NO_JUPYTERLAB
from cltoolkit.data.public import where_found
from cltoolkit.data.sources import DATA_SETS
from cltoolkit.devices import OTHER_BUILD, choose_device, fault_of, gpus, hardware_name, why_no_gpu
from cltoolkit.storage import cache_folder, make_folder

_NEEDED = ("torch", "torchvision", "numpy", "matplotlib", "seaborn", "ipywidgets")
_REINSTALL = "Install the course again, in a fresh environment, as the README says."


class Finding(NamedTuple):
    state: Literal["ok", "note", "problem"]
    text: str
    fix: str = ""

    def __str__(self) -> str:
        return f"{self.state:8}{self.text}" + (f"\n{'':8}Fix: {self.fix}" if self.fix else "")


def examine(device: str = "auto") -> Iterator[Finding]:
    checks: dict[str, Callable[[], Iterator[Finding]]] = {
        "versions": _versions,
        "device": lambda: _device(device),
        "data": _data,
        "widgets": _widgets,
        "trial run": lambda: _trial(device),
    }
    for name, check in checks.items():
        try:
            yield from check()
        except Exception as error:  # a doctor reports whatever it finds, and goes on
            fix = (
                f"Try --device cpu. If that fails too: {_REINSTALL}" if name in ("device", "trial run") else _REINSTALL
            )
            yield Finding("problem", f"Checking the {name} raised {type(error).__name__}: {error}", fix)


def _version(distribution: str) -> str | None:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return None


def _versions() -> Iterator[Finding]:
    yield Finding("ok", f"cltoolkit {cl.__version__}, Python {platform.python_version()}, {platform.system()}")
    found = {name: _version(name) for name in _NEEDED}
    yield Finding("ok", ", ".join(f"{name} {version}" for name, version in found.items() if version))
    if missing := " ".join(name for name, version in found.items() if not version):
        yield Finding("problem", f"Not installed: {missing}.", f"python -m pip install {missing}")
    if _version("cltoolkit"):
        fix = "python -m pip uninstall cltoolkit, and then install the course again."
        yield Finding("problem", "The unrelated package cltoolkit from PyPI is installed, under the same name.", fix)


def _device(name: str) -> Iterator[Finding]:
    with warnings.catch_warnings(action="ignore"):  # a GPU that cannot compute gets a finding of its own
        device = choose_device(name)
    reasons = {"cuda": "a CUDA GPU is the first choice", "cpu": why_no_gpu()}
    reason = reasons[device.type] if name == "auto" else "you asked for it"
    yield Finding("ok", f"Device {device} ({hardware_name(device)}), since {reason}.")
    for fault in filter(None, map(fault_of, gpus())):
        yield Finding("note", fault, "The course runs without it.")
    if not gpus() and shutil.which("nvidia-smi"):
        yield Finding("note", f"There seems to be an NVIDIA GPU, but {why_no_gpu()}.", OTHER_BUILD)


def _data() -> Iterator[Finding]:
    yield Finding("ok", f"Bundled data: {len(cl.data.load('rotated-fashion'))} tasks of rotated-fashion load.")
    chosen = os.environ.get("CLTOOLKIT_DATA")
    if chosen and not Path(chosen).expanduser().is_dir():
        yield Finding("problem", f"CLTOOLKIT_DATA names {chosen}, which is not a folder.", "Correct it, or unset it.")
        return
    places = {dataset.title: where_found(dataset) for dataset in DATA_SETS}
    for title, place in places.items():
        if place:
            yield Finding("ok", f"{title}: {place}")
    if absent := ", ".join(title for title, place in places.items() if not place):
        fix = "None is needed at quick scale. Each downloads on first use, or name its folder in CLTOOLKIT_DATA."
        yield Finding("note", f"Not on disk: {absent}.", fix)
    try:
        make_folder(cache_folder())
        tempfile.TemporaryFile(dir=cache_folder()).close()
    except OSError as error:
        yield Finding("problem", f"The cache cannot be written: {error}", "Name another folder in CLTOOLKIT_CACHE.")


def _widgets() -> Iterator[Finding]:
    lab, widgets, extension = (_version(name) for name in ("jupyterlab", "ipywidgets", "jupyterlab_widgets"))
    if not lab:
        yield Finding("note", "Widgets need a front end, such as Colab's or VS Code's.", NO_JUPYTERLAB)
        return
    if not widgets or not extension or (int(widgets.split(".")[0]) >= 8) != (int(extension.split(".")[0]) >= 3):
        text = f"Widgets cannot show: ipywidgets ({widgets}) needs a jupyterlab_widgets ({extension}) that matches."
        yield Finding("problem", text, "python -m pip install --upgrade ipywidgets jupyterlab_widgets")
        return
    yield Finding("ok", f"Widgets can show: JupyterLab {lab} has their extension, {extension}.")
    if lab.startswith(("4.4.", "4.5.", "4.6.")) and int((_version("ipykernel") or "0").split(".")[0]) >= 7:
        text = "In this JupyterLab, the Interrupt button cannot stop an explorer's Train button."
        yield Finding("note", text, "Wait for the run, or restart the kernel. JupyterLab 4.7 can interrupt it.")

    from jupyter_client.kernelspec import KernelSpecManager

    program = KernelSpecManager().get_kernel_spec("python3").argv[0]
    if Path(program).is_absolute() and Path(program).parent != Path(sys.executable).parent:
        fix = "python -m ipykernel install --sys-prefix"
        yield Finding("problem", f"Jupyter's kernel python3 runs another Python, {program}.", fix)


def _trial(device: str) -> Iterator[Finding]:
    result = cl.run("dualgpm", "permuted-fashion", device=device, tasks=2, progress=False)
    if result.acc > 50:  # chance is 10
        yield Finding("ok", f"Trial run: {result}")
    else:
        yield Finding("problem", f"The trial run did not learn: {result}", f"Try --device cpu. Otherwise: {_REINSTALL}")


def doctor_command(options: argparse.Namespace) -> int:
    problems = 0
    for finding in examine(options.device):
        print(finding, flush=True)
        problems += finding.state == "problem"
    print(f"{counted(problems, 'problem')} found." if problems else "All is well.")
    return int(problems > 0)
