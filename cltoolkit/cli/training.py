"""The commands that train: run, sweep and study."""

import argparse
import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Any

import cltoolkit as cl
from cltoolkit.checks import check_name
from cltoolkit.experiments.records import RECORDS, record_of
from cltoolkit.experiments.studies import STUDIES
from cltoolkit.storage import check_writable


def run_command(options: argparse.Namespace) -> int:
    job = cl.Job(options.method, _benchmark(options), options.scale, options.seed, _settings(options))
    if options.out:
        if options.checkpoint and options.checkpoint.resolve() == options.out.resolve():
            raise ValueError("--out and --checkpoint name one file, so the result would replace the checkpoint.")
        check_writable(options.out)
    result = cl.run(
        job.method, job.benchmark, job.scale, job.seed, options.device, checkpoint=options.checkpoint, **job.settings
    )
    print(result)
    print("Accuracy on each task at the end, task given:", " ".join(f"{value:.1f}" for value in result.accuracy[-1]))
    if options.out:
        result.save(options.out)
        print(f"Saved to {options.out}")
    return 0


def sweep_command(options: argparse.Namespace) -> int:
    vary = {name: value if isinstance(value, list) else [value] for name, value in _pairs(options.vary, True).items()}
    jobs = cl.grid(options.methods, _benchmark(options), options.scale, options.seeds, vary, **_settings(options))
    return _run_jobs(jobs, options)


def study_command(options: argparse.Namespace) -> int:
    if not options.names:
        for name, study in STUDIES.items():
            print(f"{name:22}{study.text}")
        return 0
    for name in options.names:
        check_name("study", name, STUDIES)
    options.out = RECORDS if options.record else options.out
    jobs = [job for name in options.names for job in STUDIES[name](options.benchmark)]
    if options.seeds:
        reseeded = (replace(job, seed=seed) for seed in options.seeds for job in jobs)
        jobs = list({job.name: job for job in reseeded}.values())  # the study's own seeds now give the same job
    if options.record:  # a record stays valid when the code moves on, and a sweep would make it again
        jobs = [job for job in jobs if not record_of(job)]
    return _run_jobs(jobs, options)


def _run_jobs(jobs: list[cl.Job], options: argparse.Namespace) -> int:
    report = cl.sweep(jobs, options.out, device=options.device, workers=options.workers, scheduler=options.scheduler)
    print(f"{'validation':>14}{'test':>14}  (task given)\n{'ACC':>7}{'BWT':>7}{'ACC':>7}{'BWT':>7}  seed  run")
    for result in report.results:
        scores = (result.validation_acc, result.validation_bwt, result.acc, result.bwt)
        changed = " ".join(f"{name}={value}" for name, value in cl.experiments.departures(result).items())
        print("".join(f"{score:7.1f}" for score in scores), f"{result.seed:5}  {result.method} {changed}")
        if result.class_incremental_acc is not None:
            print(f"{result.class_incremental_acc:21.1f}{'':15}task not given")
    print(report)
    return int(bool(report.failures))


def _benchmark(options: argparse.Namespace) -> str | cl.data.Benchmark:
    name, is_folder = str(options.benchmark), Path(options.benchmark).expanduser().is_dir()
    if name in cl.data.BENCHMARKS or not is_folder:
        hint = f"For the folder of that name, write ./{name}" if is_folder else "There is no folder of that name."
        if options.image_size is not None or options.test:
            raise ValueError(
                f"Each of --image-size and --test is for a folder of images, and {name!r} is not taken as one. {hint}"
            )
        try:
            check_name("benchmark", name, cl.data.BENCHMARKS)
        except ValueError as error:
            raise ValueError(f"{error} {hint}") from None
        if is_folder:
            print(f"cltoolkit: taking the built-in benchmark {name}. {hint}", file=sys.stderr)
        return name
    cut = {} if options.tasks is None else {"tasks": options.tasks}
    benchmark = cl.data.from_folder(name, size=options.image_size, test=options.test, **cut)
    print(cl.data.describe(benchmark))
    return benchmark


def _settings(options: argparse.Namespace) -> dict[str, Any]:
    asked = {"class_incremental": True} if options.class_incremental else {}
    return {"tasks": options.tasks, "epochs": options.epochs, **asked, **_pairs(options.set)}


def _pairs(words: list[str], several: bool = False) -> dict[str, Any]:
    """NAME=VALUE words, where a value is JSON, a bare word, or a list of either with commas between."""
    pairs = {}
    for word in words:
        name, equals, text = word.partition("=")
        if not equals:
            raise ValueError(f"Write a setting as NAME=VALUE, such as epsilon=0.95, and not as {word!r}.")
        if name in ("seed", "seeds", "scale", "device", "checkpoint", "vary", "methods", "benchmark"):
            raise ValueError(f"{name} is not a setting, but an argument of its own. --help shows how to give it.")
        pairs[name.replace("-", "_")] = _value(f"[{text}]" if several and text.startswith("[") else text)
    return pairs


def _value(text: str) -> Any:
    spelt = {"True": "true", "False": "false", "None": "null"}.get(text, text)
    for parse in (json.loads, float):
        try:
            return parse(spelt)
        except ValueError:
            pass
    is_list = "," in text or text.startswith(("[", "("))
    return [_value(part) for part in text.strip("[]()").split(",") if part] if is_list else text.strip()
