"""The papers' tables. Each has the rows that its paper prints, with our numbers beside the published ones."""

from collections.abc import Callable
from typing import NamedTuple

from cltoolkit.experiments import METHODS
from cltoolkit.experiments.studies import SLOW
from cltoolkit.figures.api_figures import training_seconds
from cltoolkit.figures.exhibit import Exhibit, Found, Needs
from cltoolkit.figures.published import Published, published_table
from cltoolkit.figures.sd_figures import variant
from cltoolkit.figures.sources import TITLES, Need
from cltoolkit.figures.table import Table, spread
from cltoolkit.results import Result


class _Column(NamedTuple):
    heading: str
    measure: Callable[[Result], float]
    digits: int = 1


_COLUMNS = {
    "acc": _Column("ACC (%)", lambda run: run.acc),
    "bwt": _Column("BWT", lambda run: run.bwt),
    "capacity": _Column("Capacity (%)", lambda run: run.capacity[-1], 0),
    "memory": _Column("Final memory (M)", lambda run: run.memory[-1] / 1e6, 2),
    "mean_memory": _Column("Mean memory (M)", lambda run: run.memory.mean() / 1e6, 2),
    "added": _Column("Added parameters (M)", lambda run: run.series("added_parameters")[-1] / 1e6, 2),
    "hours": _Column("Training (hours)", lambda run: training_seconds(run) / 3600, 3),
}


def _plain_need(row: Published, scale: str) -> Need:
    one_seed = scale != "paper" and (row.method in SLOW or bool(row.settings))
    return Need(row.method, row.benchmark, row.settings, one_seed, timed=bool(row.printed["hours"]))


def _ablation_need(row: Published, scale: str) -> Need:
    return variant(scale, row.method, row.benchmark, **row.settings)


def _table(
    paper: str, number: int, title: str, look_for: str, need: Callable[[Published, str], Need] = _plain_need
) -> Exhibit:
    rows = published_table(paper, number)
    measures = [name for name in _COLUMNS if rows[0].printed[name]]

    def needs(scale: str) -> Needs:
        return {(row.benchmark, row.label): need(row, scale) for row in rows if row.method in METHODS}

    def build(found: Found) -> Table:
        places = {benchmark: runs.place for (benchmark, _), runs in found.items()}
        header = [f"{_COLUMNS[name].heading}, {whose}" for whose in ("ours", "published") for name in measures]
        lines = []
        for row in rows:
            runs = found.get((row.benchmark, row.label))
            ours, made = ["published only" if runs is None else "not run"] * len(measures), ""
            if runs:
                columns = [_COLUMNS[name] for name in measures]
                ours = [spread([column.measure(run) for run in runs], column.digits) for column in columns]
                made = f"{len(runs)} × {len(runs[0].tasks)}"
            theirs = [row.printed[name].replace("±", " ± ").replace("-", "−") for name in measures]
            lines.append([places.get(row.benchmark, TITLES[row.benchmark]), row.label, made, *ours, *theirs])
        return Table(["Benchmark", "Method", "Seeds × tasks", *header], lines, ["Our ± is the standard deviation."])

    return Exhibit(f"{paper}_table{number}", title, look_for, needs, build)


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
    _table("sd", 3, "Training time, on an idle machine", "SD should add about a tenth. Compare ratios, not hours."),
)
