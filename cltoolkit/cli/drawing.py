"""The command that draws the papers' figures."""

import argparse
from functools import partial
from pathlib import Path

import cltoolkit as cl
from cltoolkit.checks import check_name
from cltoolkit.experiments.records import RECORDS
from cltoolkit.storage import check_writable, make_folder


def figures_command(options: argparse.Namespace) -> int:
    from cltoolkit import figures  # here, so that the other commands need not load matplotlib
    from cltoolkit.figures import gallery, retraining

    for name in options.names:
        check_name("figure", name, figures.EXHIBITS)
    for name in options.benchmarks:
        check_name("benchmark", name, figures.sources.TITLES)
    chosen = [figures.EXHIBITS[name] for name in options.names or figures.EXHIBITS]
    if options.list:
        print("\n".join(f"{each.name:12}{each.title}" for each in chosen))
        return 0
    runs, out = _folders(options)
    source = figures.Source(options.scale, tuple(options.seeds), runs, options.epochs)
    if options.cost:
        missing = retraining.Missing(chosen, source, options.benchmarks)
        print(missing.estimate(options.device, scheduler=options.scheduler))
        return 0
    make_folder(out)
    check_writable(out / f"{chosen[0].name}.part")

    report = cl.experiments.SweepReport()
    if options.retrain:
        machinery = {"device": options.device, "workers": options.workers, "scheduler": options.scheduler}
        report = figures.retrain(chosen, source, options.benchmarks, partial(print, flush=True), **machinery)
        print(report)
    at_paper_scale, kept = [], False
    for each in chosen:
        if not gallery.write(each, source, out):
            print(f"{each.name:12}no runs match, so the one in the folder stays. Add --retrain to make them.")
            kept = True
            continue
        found = each.find(source).values()
        line = f"{each.name:12}{source.describe(found)}" + ("; partly not run" if any(found) and not all(found) else "")
        if source == figures.Source() and gallery.write_at_paper_scale(each, out):
            at_paper_scale.append(each.name)
            line += "; also at paper scale"
        print(line)
    if not options.names and not kept and not gallery.write_gallery(chosen, source, out, at_paper_scale):
        print("The folder has a README.md of its own, so no gallery was written.")
    print(f"Written to {out}")
    return int(bool(report.failures))


def _folders(options: argparse.Namespace) -> tuple[Path, Path]:
    """Where the runs are, and where the figures go. Only those of all the laptop records go to `figures` unasked."""
    to_train = options.retrain or options.cost
    if options.record and (options.runs or options.epochs or not to_train):
        raise ValueError(
            "--record adds whole runs to the shipped ones. Give it with --retrain, and no --runs or --epochs."
        )
    if options.runs and not to_train and not options.runs.is_dir():
        raise ValueError(f"There is no folder {options.runs}. Add --retrain to make the runs.")
    if options.runs or (to_train and not options.record):
        runs = options.runs or Path("runs")
        return runs, options.out or runs / f"figures-{options.scale}"
    usual = options.scale == "laptop" and not options.seeds and not options.epochs
    return RECORDS, options.out or Path("figures" if usual else f"figures-{options.scale}")
