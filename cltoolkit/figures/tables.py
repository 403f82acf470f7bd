"""The papers' tables. Each has the rows that its paper prints, with our numbers beside the published ones."""

from collections.abc import Callable
from typing import NamedTuple

from cltoolkit.experiments.presets import SLOW
from cltoolkit.figures.exhibit import Exhibit, Found, Needs, exhibit
from cltoolkit.figures.needs import training_seconds, variant
from cltoolkit.figures.published import Published, published_table
from cltoolkit.figures.sources import Need, Runs
from cltoolkit.figures.table import Table, number, spread
from cltoolkit.results import Result, tested_differently


class _Column(NamedTuple):
    heading: str
    measure: Callable[[Result], float]
    digits: int = 1


COLUMNS = {
    "acc": _Column("ACC (%)", lambda run: run.acc),
    "bwt": _Column("BWT", lambda run: run.bwt),
    "capacity": _Column("Capacity (%)", lambda run: run.capacity[-1], 0),
    "memory": _Column("Final memory (M)", lambda run: run.memory[-1] / 1e6, 2),
    "mean_memory": _Column("Mean memory (M)", lambda run: run.memory.mean() / 1e6, 2),
    "added": _Column("Added parameters (M)", lambda run: run.series("added_parameters")[-1] / 1e6, 2),
}


def _plain_need(row: Published, scale: str) -> Need:
    one_seed = scale != "paper" and row.method in SLOW
    return Need(row.method, row.benchmark, row.settings, one_seed)


def _ablation_need(row: Published, scale: str) -> Need:
    return variant(scale, row.method, row.benchmark, **row.settings)


def _named(label: str, runs: Runs) -> str:
    return f"{label} ({runs.earlier.partition(' ')[2]})" if runs.earlier else label


def _extent(runs: Runs) -> str:
    return f"{len(runs)} × {len(runs[0].tasks)}" if runs else ""


def _table(
    paper: str, number: int, title: str, look_for: str, need: Callable[[Published, str], Need] = _plain_need
) -> Exhibit:
    rows = published_table(paper, number)
    measures = [name for name in COLUMNS if rows[0].printed[name]]

    def needs(scale: str) -> Needs:
        return {(row.benchmark, row.label): need(row, scale) for row in rows}

    def build(found: Found) -> Table:
        header = [f"{COLUMNS[name].heading}, {whose}" for whose in ("ours", "published") for name in measures]
        mixed = tested_differently(run for runs in found.values() for run in runs)
        lines = []
        for row in rows:
            runs = found[row.benchmark, row.label]
            ours = ["not run"] * len(measures)
            if runs:
                columns = [COLUMNS[name] for name in measures]
                ours = [spread([column.measure(run) for run in runs], column.digits) for column in columns]
            theirs = [row.printed[name].replace("±", " ± ").replace("-", "−") for name in measures]
            lines.append([runs.place, _named(row.label, runs), _extent(runs), *ours, *theirs])
            if mixed:
                lines[-1].append((runs and runs[0].statistics) or "")
        if mixed:
            header.append("Our BatchNorm statistics")
        return Table(["Benchmark", "Method", "Seeds × tasks", *header], lines, ["Our ± is the standard deviation."])

    return Exhibit(f"{paper}_table{number}", title, look_for, needs, build)


_TIMINGS = {(row.benchmark, row.method): row for row in published_table("sd", 3)}


@exhibit(
    "sd_table3",
    "Training time, on an idle machine",
    "SD should add about a tenth to the time of the method that it builds on.",
    {(benchmark, method): Need(method, benchmark, timed=True) for benchmark, method in _TIMINGS},
)
def training_time(found: Found) -> Table:
    """Machines and scales differ, so each time is also given over that of the same method without SD."""
    seconds = {key: training_seconds(runs[0]) for key, runs in found.items() if runs}
    hours = {key: row.value("hours") for key, row in _TIMINGS.items()}

    def cells(times: dict[tuple[str, str], float], key: tuple[str, str], digits: int) -> list[str]:
        base = key[0], key[1].removesuffix("+sd")
        ratio = number(times[key] / times[base], 2) if key != base and {key, base} <= times.keys() else ""
        return [number(times[key], digits) if key in times else "not run", ratio]

    rows = [
        [runs.place, _named(key[1], runs), _extent(runs), *cells(seconds, key, 1), *cells(hours, key, 2)]
        for key, runs in found.items()
    ]
    header = ["Seconds, ours", "With SD ÷ without, ours", "Hours, published", "With SD ÷ without, published"]
    machines = sorted({runs[0].provenance["hardware"] for runs in found.values() if runs})
    notes = [f"Timed on {each}." for each in machines] + _timing_noise(found)
    return Table(["Benchmark", "Method", "Seeds × tasks", *header], rows, notes)


def _timing_noise(found: Found) -> list[str]:
    first = {key: runs[0].series("seconds_train")[0] for key, runs in found.items() if runs}
    pairs = [((place, name), (place, f"{name}+sd")) for place, name in first]
    gaps = [abs(first[with_sd] / first[base] - 1) for base, with_sd in pairs if with_sd in first]
    if not gaps:
        return []
    noise = f"{100 * max(gaps):.0f} %"
    return [f"Task 1 trains alike with and without SD, yet its times differ by up to {noise}: the machine's noise."]


API_TABLES = (
    _table("api", 1, "API and its rivals", "API should have the highest ACC, and DualGPM should match GPM."),
    _table("api", 2, "Methods that grow, on CIFAR100-sup", "API should be the most accurate, and grow the least."),
    _table("api", 3, "API on GPM's memory and on DualGPM's", "The accuracy should be the same, and the memory not."),
    _table("api", 4, "Adaptive and equal growth", "Equal growth should need more parameters for the same ACC."),
    _table("api", 8, "More methods that grow", "API should be the most accurate, and grow the least."),
    _table("api", 9, "API and RGO", "RGO should be about as accurate on CIFAR-100, with far more memory."),
)
SD_TABLES = (
    _table(
        "sd",
        1,
        "Space Decoupling and its rivals",
        "Each method should gain from SD. The published rows mix networks: GPM and TRGP use AlexNet on CIFAR-100, and "
        "most others a ResNet-18.",
    ),
    _table(
        "sd",
        2,
        "SD's two halves",
        "The cuts alone (soften=false) and the leaks alone (approximate=false) should each help, and both most.",
        _ablation_need,
    ),
    training_time,
)
