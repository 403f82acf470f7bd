"""Run the whole course and the device tests on one device, and write a report.

    python scripts/prove_device.py --device cuda --out proof [--only 00 03] [--skip timings]

It needs the `lab` and `dev` extras. It installs nothing, downloads nothing, and writes only into the folder.
"""

import argparse
import json
import os
import platform
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
CHECKS = ("tests", "agreement", "drift", "timings")
sys.dont_write_bytecode = True
sys.path.insert(0, str(ROOT))

import torch  # noqa: E402

from cltoolkit.devices import choose_device, hardware_name  # noqa: E402
from cltoolkit.experiments.executors import available_cores  # noqa: E402
from cltoolkit.storage import write_atomically  # noqa: E402
from cltoolkit.trainers.provenance import commit  # noqa: E402


class Report:
    """report.json and report.md, written again whenever a part ends."""

    def __init__(self, folder: Path, facts: dict[str, Any], parts: list[str]) -> None:
        self.folder, self.facts, self.start, self.lock = folder, facts, time.monotonic(), threading.Lock()
        self.parts: dict[str, dict[str, Any]] = {name: {"status": "not run", "findings": []} for name in parts}
        self.write()

    @property
    def passed(self) -> bool:
        return all(part["status"] == "passed" for part in self.parts.values())

    def note(self, name: str, **outcome: Any) -> None:
        with self.lock:
            self.parts[name] = outcome
            self.write()
            print(f"{name}: {outcome['status']}", flush=True)

    def write(self) -> None:
        facts = {**self.facts, "seconds": round(time.monotonic() - self.start), "passed": self.passed}
        lines = [f"# cltoolkit on {facts['hardware']}", "", *(f"- {key}: {value}" for key, value in facts.items())]
        lines += ["", "| Part | Status | Seconds | Findings |", "|---|---|---|---|"]
        for name, part in self.parts.items():
            findings = "<br>".join(part["findings"]).replace("|", r"\|")
            lines.append(f"| {name} | {part['status']} | {part.get('seconds', '')} | {findings} |")
        write_atomically(self.folder / "report.json", json.dumps({**facts, "parts": self.parts}, indent=1).encode())
        write_atomically(self.folder / "report.md", "\n".join([*lines, ""]).encode())


def commands(device: str, notebooks: list[Path], folder: Path) -> dict[str, list[Any]]:
    checks = ROOT / "scripts" / "device_checks.py"
    tests = ["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", ROOT / "tests/core/test_on_device.py"]
    return {
        **{path.stem: [checks, "notebook", device, path, folder / "notebooks"] for path in notebooks},
        "tests": tests,
        "agreement": [checks, "agreement", device],
        "drift": [checks, "drift", device],
        "timings": [ROOT / "benchmarks" / "speed.py", "--device", device, "--bundled", "--rounds", "8"],
    }


def run_part(name: str, command: list[Any], report: Report, threads: int, timeout: float) -> None:
    """In a process and an empty folder of its own, so that a crash takes nothing else with it."""
    start, log = time.monotonic(), report.folder / "logs" / f"{name}.log"
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, log.open("wb") as errors:
        variables = os.environ | {"OMP_NUM_THREADS": str(threads), "PYTHONDONTWRITEBYTECODE": "1", "PYTHONUTF8": "1"}
        variables |= {
            "CLTOOLKIT_OFFLINE": "1",
            "CLTOOLKIT_CACHE": folder,
            "CLTOOLKIT_TEST_DEVICE": report.facts["device"],
        }
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        options: dict[str, Any] = {"cwd": folder, "env": variables, "stdout": subprocess.PIPE, "stderr": errors}
        try:
            done = subprocess.run([sys.executable, *map(str, command)], timeout=timeout, **options)
            output, problem = done.stdout, f"exit status {done.returncode}" if done.returncode else ""
        except subprocess.TimeoutExpired as late:
            output, problem = late.stdout or b"", f"stopped after {timeout:g} s"
    last_words = log.read_text(encoding="utf-8", errors="replace").strip().splitlines()[-1:]
    log.write_bytes(output + log.read_bytes())

    lines = [line.strip() for line in output.decode(errors="replace").splitlines() if line.strip()]
    more = json.loads(lines.pop()) if lines and lines[-1].startswith('{"') else {}
    findings = lines[-1:] if name == "tests" else lines
    if problem:
        findings += [*last_words, f"{problem}; see logs/{log.name}"]
    seconds = round(time.monotonic() - start)
    report.note(name, status="failed" if problem else "passed", seconds=seconds, findings=findings, **more)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", default="cuda", help="cuda (the default), cuda:N, mps, cpu or auto")
    parser.add_argument("--out", type=lambda text: Path(text).expanduser().resolve(), required=True, metavar="FOLDER")
    parser.add_argument("--only", nargs="+", default=[""], metavar="NN", help="these notebooks, and not all")
    parser.add_argument("--skip", nargs="+", default=[], choices=CHECKS)
    parser.add_argument("--timeout", type=float, default=1800, metavar="SECONDS", help="for each part; default: 1800")
    options = parser.parse_args()
    for start in options.only:
        if not any(path.name.startswith(start) for path in ROOT.glob("notebooks/*.ipynb")):
            parser.error(f"No notebook's name starts with {start!r}.")
    notebooks = [path for path in sorted(ROOT.glob("notebooks/*.ipynb")) if path.name.startswith(tuple(options.only))]
    try:
        for name in ("logs", "notebooks"):
            (options.out / name).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--out must be a folder that can be written: {error}")

    cores = available_cores()
    facts = {"commit": commit(), "system": platform.platform(), "torch": str(torch.__version__), "cores": cores}
    try:
        device = choose_device(options.device)
    except ValueError as error:
        report = Report(options.out, {"device": options.device, "hardware": "no usable device", **facts}, ["device"])
        report.note("device", status="failed", findings=[str(error)])
        print(error, file=sys.stderr)
        return 1
    parts = {
        name: each for name, each in commands(str(device), notebooks, options.out).items() if name not in options.skip
    }
    report = Report(options.out, {"device": str(device), "hardware": hardware_name(device), **facts}, list(parts))

    together = [name for name in reversed(parts) if name != "timings"]  # the long ones stand last
    workers = min(cores, len(together))
    with ThreadPoolExecutor(workers) as pool:
        list(pool.map(lambda name: run_part(name, parts[name], report, cores // workers, options.timeout), together))
    if "timings" in parts:  # with the machine to itself
        run_part("timings", parts["timings"], report, cores, options.timeout)
    print(f"{'Passed' if report.passed else 'FAILED'}. The report is {options.out / 'report.md'}")
    return int(not report.passed)


if __name__ == "__main__":
    sys.exit(main())
