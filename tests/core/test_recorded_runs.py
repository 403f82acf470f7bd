"""The shipped runs: complete, current, and the source of every table of results."""

import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest

import cltoolkit as cl
from cltoolkit import cli, figures
from cltoolkit.experiments.presets import BASELINES
from cltoolkit.experiments.records import RECORDS, records_of
from cltoolkit.experiments.studies import FORGETFUL, STUDIES
from cltoolkit.figures.published import published
from cltoolkit.figures.sources import TIMED

ROOT = Path(__file__).resolve().parents[2]
CIFAR, BUNDLED = "split-cifar100", "rotated-fashion"
TEN_TASKS, SUPER = "split-cifar100-10", "cifar100-sup"
SMALL = {"split-miniimagenet-small": 20, "five-datasets-small": 10}  # and the accuracy of a guess
SHIPPED = [
    *((name, CIFAR) for name in STUDIES if name != "constant-epsilon"),
    *((name, BUNDLED) for name in ("constant-epsilon", "epsilon-rho")),
    *((name, BUNDLED) for name in ("plasticity", "growth", "sd-dials", "gpm-dials", "baseline-settings")),
    ("sd-pairs", TEN_TASKS),
    ("rates", SUPER),
    ("api-rivals", SUPER),
    ("headline", SUPER),
    *(("forgetting", benchmark) for benchmark in SMALL),
]


def mean(method, score):
    runs = cl.recorded(method, CIFAR)
    assert [run.seed for run in runs] == [0, 1, 2]
    return np.mean([getattr(run, score) for run in runs])


def test_the_records_are_the_studies_and_what_the_figures_show():
    declared = {f"{job.name}.json" for name, benchmark in SHIPPED for job in STUDIES[name](benchmark)}
    shown = {
        f"{job.name}.json"
        for source in (figures.Source("laptop"), figures.Source("paper"))
        for each in figures.EXHIBITS.values()
        for need in each.needs(source.scale).values()
        for job in source.jobs(need)
    }
    shipped = {path.name for path in RECORDS.glob("*.json")}
    assert shipped <= declared | shown
    for name in shipped - declared:
        run = cl.load_result(RECORDS / name)
        assert len(run.tasks) == (run.settings["tasks"] or run.provenance["benchmark_tasks"])
        assert run.provenance["commit"] and "+changes" not in run.provenance["commit"]
    assert sum(path.stat().st_size for path in RECORDS.rglob("*.json")) < 12e6


def test_every_record_is_named_for_the_run_that_it_holds():
    for path in RECORDS.rglob("*.json"):
        run = cl.load_result(path)
        assert path.stem == cl.Job(run.method, run.benchmark, run.scale, run.seed, cl.experiments.departures(run)).name


def test_the_timed_records_are_those_that_the_figures_need_and_from_one_machine():
    needs = [need for each in figures.EXHIBITS.values() for need in each.needs("laptop").values() if need.timed]
    jobs = [job for need in needs for job in figures.Source().jobs(need)]
    assert {path.name for path in (RECORDS / TIMED).iterdir()} == {f"{job.name}.json" for job in jobs}
    runs = [cl.load_result(path) for path in (RECORDS / TIMED).iterdir()]
    ((_, commit),) = {(run.provenance["hardware"], run.provenance["commit"]) for run in runs}
    assert "+changes" not in commit


def test_every_run_that_a_laptop_figure_needs_has_a_record():
    needs = [need for each in figures.EXHIBITS.values() for need in each.needs("laptop").values()]
    assert [need for need in needs if not figures.Source().runs(need, "")] == []


def test_the_projection_methods_have_all_their_seeds_in_every_laptop_figure():
    source, needs = figures.Source(), [each.needs("laptop").values() for each in figures.EXHIBITS.values()]
    own = [need for group in needs for need in group if need.method not in BASELINES]
    assert [need for need in own if len(source.runs(need, "")) != len(source.jobs(need))] == []


def test_the_superclass_preset_is_its_best_schedule_on_validation_data():
    best = max(cl.study("rates", SUPER), key=lambda run: run.validation_acc)
    assert cl.experiments.departures(best) == {"tasks": 5}


@pytest.mark.parametrize(("name", "benchmark"), SHIPPED)
def test_each_run_of_a_study_is_whole_and_from_a_clean_commit(name, benchmark):
    for job, run in zip(STUDIES[name](benchmark), cl.study(name, benchmark), strict=True):
        assert (run.origin, run.method, run.seed) == ("recorded", job.method, job.seed)
        assert len(run.tasks) == (job.settings.get("tasks") or run.provenance["benchmark_tasks"])
        assert run.provenance["commit"] and "+changes" not in run.provenance["commit"]


def test_a_records_command_makes_it_again(tmp_path):
    """Another CPU rounds differently, and training amplifies that. A change to the method moves far more."""
    record = cl.recorded("api", BUNDLED, rho=0.7)[0]
    words = shlex.split(cl.command_for(record))[1:]
    assert cli.main([*words, "--tasks", "4", "--device", "cpu", "--out", str(tmp_path / "again.json")]) == 0
    again = cl.load_result(tmp_path / "again.json")
    assert again.provenance["fingerprint"] == record.provenance["fingerprint"]
    assert np.abs(again.accuracy[-1] - record.accuracy[3, :4]).mean() < 1.5
    assert np.abs(again.ranks - record.ranks[:4]).max() <= 2
    assert np.abs(again.grr - record.grr[:4]).max() < 0.03


def test_recording_a_study_skips_a_run_whose_record_measured_more(monkeypatch):
    asked = []
    monkeypatch.setattr(cli.training, "_run_jobs", lambda jobs, options: asked.extend(jobs) or 0)
    assert cli.main(["study", "headline", "--benchmark", CIFAR, "--seeds", "2", "7", "--record"]) == 0
    assert [job.seed for job in asked if job.method == "gpm+sd"] == [7]


def test_a_run_that_is_not_recorded_gives_the_command_that_makes_it():
    with pytest.raises(LookupError, match=r"cltoolkit run api split-cifar100 .*rho=0\.123"):
        cl.recorded("api", CIFAR, rho=0.123)


def test_laptop_dualgpm_learns_switches_and_keeps_some_room():
    assert mean("dualgpm", "acc") > 67 and mean("dualgpm", "bwt") > -2
    for run in cl.recorded("dualgpm", CIFAR):
        assert (run.stored < run.ranks).any()
        assert (run.ranks[-1] < 0.9 * run.series("dims")[-1]).any()


@pytest.mark.parametrize(("benchmark", "chance"), SMALL.items())
def test_a_small_benchmark_is_learned_and_forgotten(benchmark, chance):
    finetune, dualgpm = cl.study("forgetting", benchmark)
    assert finetune.accuracy.diagonal().mean() > 2 * chance and finetune.bwt < -20
    assert dualgpm.acc > finetune.acc + 5


def test_laptop_api_beats_dualgpm_without_forgetting():
    assert mean("api", "acc") - mean("dualgpm", "acc") >= 2.5
    assert mean("api", "bwt") > -1.5


@pytest.mark.parametrize("method", ["dualgpm", "api"])
def test_at_paper_scale_split_cifar_is_near_the_published_numbers(method):
    runs = records_of(cl.Job(method, CIFAR, "paper"))
    acc, bwt, memory = np.mean([(run.acc, run.bwt, run.memory.mean() / 1e6) for run in runs], axis=0)
    assert acc > published("api", 1, method, "acc") - 1.5
    assert bwt == pytest.approx(published("api", 1, method, "bwt"), abs=1)
    assert memory == pytest.approx(published("api", 9, method, "mean_memory"), rel=0.15)


def test_at_paper_scale_so_is_gpm_with_sd():
    acc, bwt = np.mean([(run.acc, run.bwt) for run in cl.recorded("gpm+sd", CIFAR, "paper")], axis=0)
    assert acc > published("sd", 1, "gpm+sd", "acc") - 1.5
    assert bwt == pytest.approx(published("sd", 1, "gpm+sd", "bwt"), abs=1)


def test_sd_stores_about_what_its_base_does_and_adam_nscl_protects_less_with_it():
    for base in ("gpm", "trgp"):
        for plain, decoupled in zip(*(cl.recorded(name, CIFAR) for name in (base, f"{base}+sd")), strict=True):
            assert decoupled.memory.mean() <= 1.1 * plain.memory.mean()
    for plain, decoupled in zip(*(cl.recorded(name, CIFAR) for name in ("adam-nscl", "adam-nscl+sd")), strict=True):
        assert decoupled.ranks[-1].sum() < plain.ranks[-1].sum()


@pytest.mark.parametrize("method", BASELINES)
def test_every_comparison_method_beats_fine_tuning_and_forgets_less(method):
    runs = cl.recorded(method, CIFAR)
    assert np.mean([run.acc for run in runs]) > mean("finetune", "acc") + 2
    assert np.mean([run.bwt for run in runs]) > mean("finetune", "bwt") + 2


@pytest.mark.parametrize("benchmark", [CIFAR, BUNDLED])
def test_each_comparison_methods_preset_is_within_a_point_of_its_best_candidate_on_validation_data(benchmark):
    runs = cl.study("baseline-settings", benchmark)
    for method in BASELINES:
        tried = [run for run in runs if run.method == method]
        trial = {"tasks": 5}
        if benchmark == CIFAR and method in FORGETFUL:
            tried, trial = [run for run in cl.study("long-stream", CIFAR) if run.method == method], {"validation": 0.1}
        (preset,) = (run for run in tried if cl.experiments.departures(run) == trial)
        assert len(tried) == 3 and preset.validation_acc > max(run.validation_acc for run in tried) - 1, method


def test_no_comparison_method_that_forgets_badly_was_tuned_on_five_tasks_alone():
    assert {method for method in BASELINES if cl.recorded(method, CIFAR)[0].validation_bwt < -10} <= set(FORGETFUL)


def test_the_further_seeds_come_with_their_study_and_leave_the_usual_three_in_line():
    assert [run.seed for run in cl.study("close-calls", CIFAR) if run.method == "api"] == list(range(8))
    assert [run.seed for run in cl.recorded("api", CIFAR)] == [0, 1, 2]


def test_the_tables_in_the_docs_are_those_of_the_records():
    script = runpy.run_path(str(ROOT / "scripts" / "tabulate_records.py"))
    for page in script["PAGES"]:
        text = page.read_text(encoding="utf-8")
        assert script["PLACE"].search(text)
        assert script["refreshed"](text) == text, "run scripts/tabulate_records.py"


def test_with_stored_statistics_no_threshold_gains_much_over_the_papers():
    runs = cl.study("thresholds", CIFAR)
    presets = {run.method: run.validation_acc for run in runs if cl.experiments.departures(run) == {"tasks": 10}}
    assert max(run.validation_acc - presets[run.method] for run in runs) < 1.5
