"""What a figure needs, and where its runs are found: among the shipped records, or in a folder."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import takewhile
from pathlib import Path
from typing import Any

from cltoolkit.checks import check_count, check_name, counted
from cltoolkit.experiments import Job
from cltoolkit.experiments.filing import files_named, free_name, numbered_names, released_files
from cltoolkit.experiments.presets import SCALES
from cltoolkit.experiments.records import RECORDS, SEEDS, record_of, records_of
from cltoolkit.experiments.studies import MORE_SEEDS, authors_choices
from cltoolkit.migrate import CHANGED_PROTOCOLS
from cltoolkit.results import Result, load_result
from cltoolkit.storage import command_line

CIFAR, CIFAR_10, SUPER, MINI, FIVE = (
    "split-cifar100",
    "split-cifar100-10",
    "cifar100-sup",
    "split-miniimagenet",
    "five-datasets",
)
TITLES = {
    CIFAR: "Split CIFAR-100",
    CIFAR_10: "10-task Split CIFAR-100",
    SUPER: "CIFAR100-sup",
    MINI: "Split Mini-ImageNet",
    FIVE: "5-Datasets",
}
_STAND_INS: dict[str, tuple[str, dict[str, Any]]] = {  # at quick scale
    CIFAR: ("rotated-fashion", {}),
    CIFAR_10: ("rotated-fashion", {"tasks": 10}),
    SUPER: ("permuted-fashion", {"tasks": 10}),
    MINI: ("split-fashion", {}),
    FIVE: ("split-fashion", {}),
}
_SMALL = {  # at laptop scale, as the benchmark whose name ends in "-small"
    MINI: "Small Mini-ImageNet has 150 training images a class, at 28×28 (Vinyals et al., 2016, from ImageNet).",
    FIVE: "Small 5-Datasets has 300 training images a class of CIFAR-10, MNIST, SVHN, Fashion-MNIST and notMNIST.",
}
_OUR_COPIES = "Our copies of these were partial, and not checked against the makers' files. docs/data.md credits them."
_USUAL_SEEDS = {"quick": (0,), "laptop": SEEDS, "paper": (0, 1, 2, 3, 4)}
TIMED = "timed"  # the subfolder for runs that had the machine to themselves
_TIMED_TASKS = 3  # below `paper` scale, so that the machine need not stand idle for hours
DERIVED = "derived"  # the origin of such a result
DERIVED_NOTE = (
    "GPM is derived from DualGPM's run: the same protected space, with a vector stored for each of its dimensions"
)


@dataclass(frozen=True)
class Need:
    """One method on one of the papers' benchmarks."""

    method: str
    benchmark: str = CIFAR
    settings: Mapping[str, Any] = field(default_factory=dict)
    one_seed: bool = False  # as for the points of a sweep
    timed: bool = False  # its seconds are shown, so it must run alone
    derivable: bool = False  # for "gpm": without runs of its own, DualGPM's will do
    close: bool = False  # three seeds could not decide its claim, so the usual ones at `laptop` scale become eight


class Runs(list[Result]):
    """What was found for a need: a result for each seed that has been run, and perhaps none."""

    def __init__(self, results: Iterable[Result], scale: str, place: str, command: str, earlier: str = "") -> None:
        super().__init__(results)
        self.scale = scale
        self.place = place  # the benchmark, as a title names it
        self.command = command  # that makes the missing runs
        self.earlier = earlier  # such as "api start=zero", if they were made under an earlier preset

    @property
    def derived(self) -> bool:
        return any(run.origin == DERIVED for run in self)

    def with_seeds(self, seeds: set[int]) -> "Runs":
        return Runs((run for run in self if run.seed in seeds), self.scale, self.place, self.command, self.earlier)


@dataclass(frozen=True)
class Source:
    scale: str = "laptop"
    seeds: tuple[int, ...] = ()  # empty for the scale's usual ones
    folder: Path = RECORDS
    epochs: int | None = None  # fewer than the presets', for a trial

    def __post_init__(self) -> None:
        check_name("scale", self.scale, SCALES)
        for seed in self.seeds:
            check_count("each of seeds", seed, 0)
        if self.epochs is not None:
            check_count("epochs", self.epochs)
        object.__setattr__(self, "seeds", tuple(dict.fromkeys(self.seeds)) or _USUAL_SEEDS[self.scale])
        object.__setattr__(self, "folder", Path(self.folder).expanduser())

    def _is_small(self, benchmark: str) -> bool:
        """A folder that was begun on the whole benchmark goes on with it."""
        return self.scale == "laptop" and benchmark in _SMALL and not any(self.folder.rglob(f"{benchmark}_laptop_*"))

    def _as_begun(self, jobs: list[Job]) -> list[Job]:
        """A folder that was begun under an earlier preset goes on with it. For a whole protocol, API's run tells."""
        if self.folder == RECORDS or not self.folder.is_dir():
            return jobs
        telling = list(jobs)
        if (jobs[0].benchmark_name, self.scale) in CHANGED_PROTOCOLS:
            telling += [replace(job, method="api") for job in jobs]
        for job in telling:
            for release, earlier in enumerate(job.as_released()):
                places = (self.folder, self.folder / TIMED) if earlier is not job else ()
                if any(released_files(place, earlier.name) for place in places):
                    return [each.as_released()[release] for each in jobs]
        return jobs

    def jobs(self, need: Need) -> list[Job]:
        benchmark, settings = _STAND_INS[need.benchmark] if self.scale == "quick" else (need.benchmark, {})
        if self._is_small(need.benchmark):
            benchmark += "-small"
        settings = {**settings, **need.settings, "epochs": self.epochs}
        if need.timed and self.scale != "paper":
            settings["tasks"] = _TIMED_TASKS
        seeds = self.seeds[:1] if need.one_seed or need.timed else self.seeds
        if need.close and (self.scale, seeds) == ("laptop", SEEDS):
            seeds = MORE_SEEDS
        jobs = [Job(need.method, benchmark, self.scale, seed, settings) for seed in seeds]
        choices = authors_choices(need.method, benchmark) if self.scale == "paper" else {}
        bare = self._as_begun(jobs)
        if not choices or any((self.folder_for(need) / f"{job.name}.json").exists() for job in bare):
            return bare  # a folder begun with the bare preset goes on with it, so that its seeds are alike
        return self._as_begun([replace(job, settings=choices | settings) for job in jobs])

    def folder_for(self, need: Need) -> Path:
        return self.folder / TIMED if need.timed else self.folder

    def results(self, need: Need) -> list[Result]:
        return self._results(self.jobs(need), self.folder_for(need))

    def _results(self, jobs: list[Job], folder: Path) -> list[Result]:
        if self.folder == RECORDS:
            return [result for result in records_of(jobs[0], folder) if result.seed in [job.seed for job in jobs]]
        return [load_result(path) for job in jobs if (path := _newest(job, folder))]

    def missing(self, need: Need) -> list[Job]:
        """The need's jobs that `--retrain` makes. In the user's folder, that includes those of code since edited."""
        jobs, folder = self.jobs(need), self.folder_for(need)
        if self.folder == RECORDS:
            return [job for job in jobs if not record_of(job, folder)]
        return [job for job in jobs if not (folder / f"{free_name(job, folder)}.json").exists()]

    def runs(self, need: Need, exhibit: str) -> Runs:
        """The need's results, or those that may stand in for them, as an exhibit of this name is given them."""
        jobs = self.jobs(need)
        results = self._results(jobs, self.folder_for(need))
        if need.derivable and not results:
            results = [as_gpm(run) for run in self.results(replace(need, method="dualgpm"))]
        asked = {*need.settings, "tasks", "epochs", *authors_choices(need.method, need.benchmark)}
        today = replace(jobs[0], settings={name: value for name, value in jobs[0].settings.items() if name in asked})
        kept = [f"{name}={value}" for name, value in jobs[0].unlike(today).items()]
        earlier = " ".join([need.method, *kept]) if results and kept else ""
        return Runs(results, self.scale, self.place(need.benchmark), self.command(exhibit), earlier)

    def command(self, name: str) -> str:
        """The command that makes an exhibit's missing runs."""
        words = ["cltoolkit", "figures", name, "--retrain", "--scale", self.scale]
        if self.seeds != _USUAL_SEEDS[self.scale]:
            words += ["--seeds", *map(str, self.seeds)]
        if self.epochs:
            words += ["--epochs", str(self.epochs)]
        if self.folder not in (RECORDS, Path("runs")):
            words += ["--runs", str(self.folder)]
        return command_line(words)

    def place(self, benchmark: str) -> str:
        if self.scale == "quick":
            return f"{_STAND_INS[benchmark][0]} (for {TITLES[benchmark]})"
        return f"{TITLES[benchmark]} (ours: small)" if self._is_small(benchmark) else TITLES[benchmark]

    def data_notes(self, found: Iterable[Runs]) -> list[str]:
        """What to know of the small benchmarks among these runs."""
        used = {run.benchmark for runs in found for run in runs}
        notes = [note for benchmark, note in _SMALL.items() if f"{benchmark}-small" in used]
        return [*notes, _OUR_COPIES] if notes and self.folder == RECORDS else notes

    def describe(self, found: Iterable[Runs]) -> str:
        """Such as "recorded, laptop scale, 3 seeds; task given"."""
        counts = sorted({len(runs) for runs in found if runs})
        if not counts:
            return f"not run at {self.scale} scale"
        origin = "recorded" if self.folder == RECORDS else "your own runs"
        epochs = f" cut to {counted(self.epochs, 'epoch')} a task" if self.epochs else ""
        span = f"{counts[0]} to {counts[-1]}" if len(counts) > 2 else " or ".join(map(str, counts))
        seeds = "1 seed" if counts == [1] else f"{span} seeds"
        return f"{origin}, {self.scale} scale{epochs}, {seeds}; task given"


def _newest(job: Job, folder: Path) -> Path | None:
    """A run may have been made again after an edit."""
    names = takewhile(partial(files_named, folder), numbered_names(job))
    return next((path for name in reversed(list(names)) if (path := folder / f"{name}.json").exists()), None)


def as_gpm(dualgpm: Result) -> Result:
    """GPM without a run of its own. DualGPM protects the same space, so only what is stored differs."""
    return replace(dualgpm, method="gpm", origin=DERIVED, tasks=[_storing_every_vector(task) for task in dualgpm.tasks])


def _storing_every_vector(task: dict[str, Any]) -> dict[str, Any]:
    scalars = [dim * rank for dim, rank in zip(task["dims"], task["ranks"], strict=True)]
    return task | {"stored": task["ranks"], "scalars": scalars, "store": sum(scalars)}
