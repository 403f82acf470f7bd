"""The papers' figures and tables: from the records, and from nothing."""

import csv
import math
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import scipy.stats
import torch
from PIL import Image

import cltoolkit as cl
from cltoolkit import cli, figures
from cltoolkit.devices import hardware_name
from cltoolkit.experiments.comparing import FAILS, HOLDS, ONE_SEED, UNCLEAR, UNPAIRED, Effect, paired
from cltoolkit.experiments.executors import workers_for
from cltoolkit.experiments.records import RECORDS
from cltoolkit.figures import cost, gallery, retraining
from cltoolkit.figures.published import published
from cltoolkit.figures.sources import Need, Runs, as_gpm

ROOT = Path(__file__).resolve().parents[2]
CIFAR = "split-cifar100"


@pytest.fixture
def command(monkeypatch, tmp_path, capsys):
    monkeypatch.chdir(tmp_path)
    with ThreadPoolExecutor(1) as thread:

        def on_a_thread(jobs, folder, workers, **options):
            return cl.sweep(jobs, folder, executor=thread, **options)

        monkeypatch.setattr(retraining, "sweep", on_a_thread)
        monkeypatch.setattr(retraining, "workers_for", lambda *given: workers_for(*given[:3], thread, None))
        yield lambda line: (cli.main(["figures", *shlex.split(line)]), *capsys.readouterr())


def test_everything_is_drawn_from_the_records_and_the_committed_copies_are_current(command, tmp_path):
    assert command("")[0] == 0
    numbers = {"api_fig": range(3, 12), "sd_fig": range(4, 9), "api_table": (1, 2, 3, 4, 8, 9), "sd_table": (1, 2, 3)}
    pictures = [f"{kind}{n:02}" for kind in ("api_fig", "sd_fig") for n in numbers[kind]]
    tables = [f"{kind}{n}" for kind in ("api_table", "sd_table") for n in numbers[kind]] + ["scoreboard"]
    expected = {f"{name}.{suffix}" for name in pictures for suffix in ("png", "pdf")}
    expected |= {f"{name}.{suffix}" for name in tables for suffix in ("md", "csv", "tex")}
    drawings = {f"{paper}_method.{suffix}" for paper in ("api", "sd") for suffix in ("png", "pdf")}
    out = tmp_path / "figures"
    assert {path.name for path in out.iterdir()} == expected | {"README.md", "paper"} | drawings
    for path in out.rglob("*.png"):
        assert Image.open(path).size == Image.open(ROOT / path.relative_to(tmp_path)).size
    for path in out.rglob("*.md"):
        assert path.read_bytes() == (ROOT / path.relative_to(tmp_path)).read_bytes(), "run cltoolkit figures"


def test_a_choice_of_seeds_leaves_the_usual_figures_alone(command, tmp_path):
    assert command("api_table2 --seeds 1")[0] == 0
    assert [path.name for path in tmp_path.iterdir()] == ["figures-laptop"]


def test_gpm_derived_from_dualgpm_stores_what_a_run_of_gpm_does():
    gpm, dual = (cl.run(name, "rotated-fashion", tasks=6, epochs=1, epsilon=0.995) for name in ("gpm", "dualgpm"))
    assert dual.memory[-1] < 0.9 * gpm.memory[-1]
    assert as_gpm(dual).memory == pytest.approx(gpm.memory, rel=0.02)
    assert np.abs(as_gpm(dual).stored - gpm.stored).max() <= 1


@pytest.fixture
def three_runs(tmp_path):
    """A folder of laptop records, filed as one seed of the papers' methods at `paper` scale."""
    for method in ("dualgpm", "api", "gpm+sd"):
        cl.recorded(method, CIFAR)[0].save(tmp_path / f"{cl.Job(method, CIFAR, 'paper').name}.json")
    return figures.Source("paper", folder=tmp_path)


@pytest.mark.parametrize("name", ["api_fig04", "api_fig05", "api_fig08", "api_fig10", "sd_fig06"])
def test_without_a_run_of_gpm_it_is_derived_and_the_figure_says_so(name, three_runs):
    picture = figures.make(name, three_runs)
    assert picture.axes[0].lines and "GPM is derived from DualGPM" in picture.get_supxlabel()
    assert "gpm" not in [line.get_label() for axes in picture.axes for line in axes.lines]
    missing = retraining.Missing([figures.EXHIBITS[name]], three_runs, [CIFAR]).jobs.values()
    assert ("gpm", 0) in [(job.method, job.seed) for job in missing]


def test_a_figure_leaves_out_a_seed_that_only_some_of_its_lines_have(three_runs):
    first, second, _ = cl.recorded("dualgpm", CIFAR)
    second.save(three_runs.folder / f"{cl.Job('dualgpm', CIFAR, 'paper', 1).name}.json")
    picture = figures.make("api_fig05", three_runs)
    lines = {line.get_label(): line.get_ydata() for line in picture.axes[1].lines}
    assert lines["dualgpm"] == pytest.approx(first.memory / 1e6) and ", 1 seed;" in picture.get_supxlabel()


def test_one_seed_gets_its_number_and_no_verdict_and_dualgpm_is_never_compared_with_itself(three_runs):
    table = figures.make("scoreboard", three_runs)
    ours = {row[0]: row[4:] for row in table.rows}
    assert ours["DualGPM is as accurate as GPM"][0] == "not run"
    api, dual = (cl.recorded(name, CIFAR)[0].acc for name in ("api", "dualgpm"))
    assert ours["API beats DualGPM"] == [f"{api - dual:+.1f}", "1 × 20", ONE_SEED]
    assert "GPM is derived" in table.markdown()


def test_the_scoreboards_interval_is_that_of_a_paired_t_test():
    api, dual = ([run.acc for run in cl.recorded(name, CIFAR)] for name in ("api", "dualgpm"))
    low, high = scipy.stats.ttest_rel(api, dual).confidence_interval()
    row = next(row for row in figures.make("scoreboard").rows if row[0] == "API beats DualGPM")
    assert row[4:6] == [f"{(low + high) / 2:+.1f} ± {(high - low) / 2:.1f}", f"{len(api)} × 20"]


def test_runs_of_one_seed_are_a_pair_on_any_machine():
    run, rival = (cl.recorded(method, CIFAR)[0] for method in ("gpm+sd", "dualgpm"))
    run = replace(run, provenance=run.provenance | {"threads": 64, "hardware": "another"})
    assert paired([run], [rival]) == [(run, rival)] and not paired([replace(run, seed=1)], [rival])


@pytest.mark.parametrize(("lead", "verdict"), [(0.0, ONE_SEED), (7.6, UNPAIRED)])
def test_a_single_pair_that_differs_on_the_first_task_is_called_none(three_runs, lead, verdict):
    (run,), (rival,) = (three_runs.results(Need(method)) for method in ("gpm+sd", "dualgpm"))
    first = run.tasks[0] | {"accuracy": [rival.accuracy[0, 0] + lead]}
    replace(run, tasks=[first, *run.tasks[1:]]).save(
        three_runs.folder / f"{cl.Job('gpm+sd', CIFAR, 'paper').name}.json"
    )
    assert {row[0]: row[-1] for row in figures.make("scoreboard", three_runs).rows}["SD helps GPM"] == verdict
    assert ("differ by 7.6 points on task 1" in figures.make("sd_fig06", three_runs).get_supxlabel()) == bool(lead)


def test_a_table_says_how_each_row_was_tested():
    table = figures.make("api_table1")
    tested = {
        row[1]: row[table.header.index("Our BatchNorm statistics")] for row in table.rows if row[0] == "Split CIFAR-100"
    }
    assert (tested["ewc"], tested["api"]) == ("batch", "stored")


def test_a_figure_whose_lines_share_no_seed_says_so(three_runs):
    assert "share no seed" not in figures.make("sd_fig06", three_runs).get_supxlabel()
    (three_runs.folder / f"{cl.Job('gpm+sd', CIFAR, 'paper').name}.json").unlink()
    cl.recorded("gpm+sd", CIFAR)[1].save(three_runs.folder / f"{cl.Job('gpm+sd', CIFAR, 'paper', 1).name}.json")
    assert "share no seed" in figures.make("sd_fig06", three_runs).get_supxlabel()
    assert {row[0]: row[-1] for row in figures.make("scoreboard", three_runs).rows}["SD helps GPM"] == UNPAIRED


def test_a_figure_names_the_earlier_preset_that_a_folder_was_begun_under(tmp_path):
    (run,) = cl.study("summed-history", CIFAR)
    run.save(tmp_path / f"{cl.Job('gpm+sd', CIFAR, 'paper', settings={'history': 'sum'}).name}.json")
    cl.recorded("dualgpm", CIFAR, "paper")[0].save(tmp_path / f"{cl.Job('dualgpm', CIFAR, 'paper').name}.json")
    picture = figures.make("sd_fig06", figures.Source("paper", folder=tmp_path))
    assert "earlier preset: gpm+sd history=sum" in picture.get_supxlabel()


def test_the_scoreboard_has_the_paper_scale_records_on_rows_of_their_own():
    rows = {row[0]: row for row in figures.make("scoreboard").rows}
    dual, api = cl.study("headline", "cifar100-sup")
    row = rows["API beats DualGPM on CIFAR100-sup, at paper scale"]
    assert row[4].replace("−", "-") == f"{api.acc - dual.acc:+.1f}" and row[5] == "1 × 20"


def test_a_folder_begun_without_the_authors_choices_is_drawn_and_continued_without_them(tmp_path):
    source, need = figures.Source("paper", folder=tmp_path), Need("api", "cifar100-sup")
    assert {job.all_settings["growing"] for job in source.jobs(need)} == {"convolutions"}
    bare = [cl.Job("api", "cifar100-sup", "paper", seed) for seed in range(5)]
    cl.recorded("api", "cifar100-sup")[0].save(tmp_path / f"{bare[0].name}.json")
    assert len(source.results(need)) == 1
    assert [job.name for job in source.jobs(need)] == [job.name for job in bare]


def test_a_figure_plots_the_records_own_numbers():
    picture = figures.make("api_fig04")
    assert [text.get_text() for text in picture.legends[0].texts] == ["API", "TRGP"]
    lines = {line.get_label(): line.get_ydata() for line in picture.axes[0].lines}
    api, gpm = (np.mean([run.accuracy[-1] for run in cl.recorded(name, CIFAR)], axis=0) for name in ("api", "gpm"))
    assert lines["api"] == pytest.approx(api - gpm)


@pytest.mark.parametrize(("name", "panels"), [("api_fig04", 1), ("api_fig08", 3), ("sd_fig06", 3), ("sd_fig08", 0)])
def test_a_panel_without_runs_is_left_out_and_a_line_gives_its_command(name, panels):
    picture = figures.make(name, figures.Source("paper"))
    assert len(picture.axes) == panels and all(axes.lines for axes in picture.axes)
    assert all(axes.get_gridspec().get_geometry() == (1, panels) for axes in picture.axes)
    assert picture.get_supxlabel().endswith(f"To make it:\ncltoolkit figures {name} --retrain --scale paper")
    assert picture.render().std() > 0


def test_the_gallery_leads_with_the_paper_scale_and_says_what_each_figure_shows():
    sections = (ROOT / "figures" / "README.md").read_text(encoding="utf-8").split("\n## ")
    for each in filter(lambda each: each.is_figure, figures.EXHIBITS.values()):
        (text,) = (section for section in sections if section.startswith(f"{each.label}:"))
        full = (ROOT / "figures" / "paper" / f"{each.name}.png").exists()
        assert re.findall(r"\.png\)\n\n\*\*At `(\w+)` scale", text) == (["paper", "laptop"] if full else ["laptop"])
    assert "**At" not in gallery.gallery(figures.EXHIBITS.values(), figures.Source(folder=Path("runs")))


def test_the_cost_needs_no_data_and_leaves_no_trace(command, monkeypatch, tmp_path):
    monkeypatch.setenv("CLTOOLKIT_DATA", str(tmp_path))
    state = torch.get_rng_state()
    status, said, _ = command("api_fig04 api_fig10 --cost --seeds 0 1 --device cpu")
    total, first, second, _, absent = said.splitlines()
    assert status == 0 and total.startswith("12 runs to make, in runs: roughly")
    assert re.fullmatch(r" +api_fig04 +12 runs .* CIFAR-100, Mini-ImageNet", first)
    assert re.fullmatch(r" +api_fig10 +4 runs .* CIFAR-100", second) and "CIFAR-100, Mini-ImageNet" in absent
    assert not any(tmp_path.iterdir()) and torch.equal(state, torch.get_rng_state())
    assert command("api_fig10 --cost --record")[1].startswith("0 runs to make")


@pytest.mark.parametrize("benchmark", [CIFAR, "cifar100-sup"])
def test_the_cost_counts_the_epochs_that_runs_really_take(benchmark):
    taken = np.mean([run.series("epochs") for run in cl.recorded("dualgpm", benchmark, "paper")])
    assert cost.expected_epochs(cl.Job("dualgpm", benchmark, "paper").configured()[1]) == pytest.approx(taken, rel=0.05)


def test_the_cost_is_timed_by_a_worker_so_this_process_needs_no_device(monkeypatch, tmp_path):
    monkeypatch.setattr(cost, "choose_device", lambda name: pytest.fail("the client chose a device"))
    missing = retraining.Missing([figures.EXHIBITS["api_fig10"]], figures.Source(folder=tmp_path))
    assert f"one after another on {hardware_name(torch.device('cpu'))}" in missing.estimate("cpu")


def test_the_cost_knows_how_many_tasks_each_recorded_benchmark_has():
    source = figures.Source()
    for benchmark in figures.sources.TITLES:
        job, (run, *_) = source.jobs(Need("gpm", benchmark))[0], source.results(Need("gpm", benchmark))
        first = replace(job, settings={"tasks": 1})
        whole, one = (cost.seconds(each, torch.device("cpu")) for each in (job, first))
        assert whole / one == pytest.approx(len(run.tasks))


def test_the_cost_grows_with_the_tasks_the_epochs_and_the_method():
    def seconds(method, **settings):
        return cost.seconds(cl.Job(method, CIFAR, settings=settings), torch.device("cpu"))

    assert seconds("api", tasks=5, epochs=10) == pytest.approx(seconds("api") / 2)
    assert seconds("fs-dgpm") > 3 * seconds("finetune")


def test_at_laptop_scale_the_large_benchmarks_are_small_and_the_figure_says_so():
    picture = figures.make("api_fig04")
    assert "small" in picture.axes[1].get_title() and picture.axes[1].lines
    assert "150 training images a class" in picture.get_supxlabel() and "partial" in picture.get_supxlabel()
    assert "partial" not in figures.make("api_fig05").get_supxlabel()


def test_a_folder_begun_on_a_whole_benchmark_goes_on_with_it(tmp_path):
    source, need = figures.Source(folder=tmp_path), Need("api", "five-datasets")
    assert {job.benchmark for job in source.jobs(need)} == {"five-datasets-small"}
    cl.recorded("api", CIFAR)[0].save(tmp_path / f"{cl.Job('api', 'five-datasets').name}.json")
    assert {job.benchmark for job in source.jobs(need)} == {"five-datasets"}
    assert len(source.results(need)) == 1 and source.place("five-datasets") == "5-Datasets"


def test_the_command_for_ones_own_missing_runs_names_their_seeds_epochs_and_folder():
    notes = figures.make("api_table3", figures.Source("quick", (4, 5), Path("my runs"), 2)).notes
    assert notes[-1].endswith("api_table3 --retrain --scale quick --seeds 4 5 --epochs 2 --runs 'my runs'`")


def test_a_table_keeps_ours_and_the_published_numbers_apart():
    table, at_paper_scale = (figures.make("api_table8", figures.Source(scale)) for scale in ("laptop", "paper"))
    rows = {(row["Benchmark"], row["Method"]): row for row in csv.DictReader(table.csv().splitlines())}
    scores = [run.acc for run in cl.recorded("api", CIFAR)]
    assert rows["Split CIFAR-100", "api"]["ACC (%), ours"] == f"{np.mean(scores):.1f} ± {np.std(scores, ddof=1):.1f}"
    assert rows["Split CIFAR-100", "api"]["ACC (%), published"] == "81.4 ± 0.4"
    assert rows["Split CIFAR-100", "rkr"]["ACC (%), ours"] == f"{cl.recorded('rkr', CIFAR)[0].acc:.1f}"
    assert ["Split Mini-ImageNet", "api", "", "not run"] in [row[:4] for row in at_paper_scale.rows]
    assert "full scale" in table.markdown()


def test_the_published_numbers_give_the_gains_that_sds_text_states():
    stated = {
        CIFAR: (3.18, 3.16, 0.69),
        "split-cifar100-10": (1.05, 1.04, 1.0),
        "split-miniimagenet": (1.98, 2.29, 1.31),
    }
    for benchmark, gains in stated.items():
        acc = partial(published, "sd", 1, measure="acc", benchmark=benchmark)
        assert [acc(f"{base}+sd") - acc(base) for base in ("gpm", "trgp", "adam-nscl")] == pytest.approx(gains)


def test_text_stays_text_in_every_form_of_a_table():
    table = figures.Table(["a|b"], [["<b>5% & $x_1 ± \\"]], title="t")
    assert "a\\|b" in table.markdown() and "&lt;b&gt;" in table._repr_html_()
    assert r"$<$b$>$5\% \& \$x\_1 $\pm$ \textbackslash{}" in table.latex()
    assert all(figures.make(name).latex().isascii() for name in ("scoreboard", "sd_table2", "api_table4"))


def test_a_small_figure_is_retrained_from_nothing_and_only_once(command, tmp_path):
    shipped = sorted(RECORDS.rglob("*"))
    status, said, _ = command("sd_fig04 --retrain --scale quick --epochs 1 --device cpu")
    assert status == 0 and said.startswith("3 runs to make, in runs: roughly")
    assert (tmp_path / "runs" / "figures-quick" / "sd_fig04.pdf").exists() and not (tmp_path / "figures").exists()
    assert sorted(RECORDS.rglob("*")) == shipped

    picture = figures.make("sd_fig04", figures.Source("quick", folder=tmp_path / "runs", epochs=1))
    assert "rotated-fashion" in picture.axes[0].get_title() and len(picture.axes[0].lines) == 3
    assert picture.get_supxlabel() == "your own runs, quick scale cut to 1 epoch a task, 1 seed; task given"
    next((tmp_path / "runs").glob("*.json")).unlink()
    assert command("sd_fig04 --retrain --scale quick --epochs 1 --device cpu")[1].startswith("1 run to make")


def test_a_missing_data_set_is_reported_before_any_training(command, monkeypatch, tmp_path):
    monkeypatch.setenv("CLTOOLKIT_DATA", str(tmp_path))
    status, said, _ = command("api_fig04 --retrain --benchmarks split-miniimagenet")
    assert status == 1 and "Not on this machine yet: Mini-ImageNet" in said and "Could not get Mini-ImageNet" in said
    assert not any((tmp_path / "runs").glob("*.json"))


@pytest.mark.parametrize("scale", ["quick", "laptop", "paper"])
def test_figures_share_their_runs_and_timed_ones_are_kept_apart(scale, tmp_path):
    source, chosen = figures.Source(scale, (0,), tmp_path), figures.EXHIBITS.values()
    jobs = retraining.Missing(chosen, source).jobs.items()
    ordinary, timed = ([job for path, job in jobs if path.parent == place] for place in (tmp_path, tmp_path / "timed"))
    assert len({job.name for job in ordinary}) == len(ordinary) < sum(len(each.needs(scale)) for each in chosen) / 1.5
    assert {job.scale for job in ordinary + timed} == {scale} and "fs-dgpm" in {job.method for job in timed}


def test_the_timing_figure_shows_training_without_testing():
    exhibit, (run, *_) = figures.EXHIBITS["api_fig09"], cl.recorded("api", CIFAR)
    seconds = {"seconds_before": 1.0, "seconds_train": 2.0, "seconds_after": 4.0, "seconds_test": 8.0}
    run = replace(run, tasks=[task | seconds for task in run.tasks])
    axes = exhibit.build({key: Runs([run], "laptop", "", "") for key in exhibit.needs("laptop")}).axes
    assert (axes[0].patches[0].get_height(), axes[3].patches[0].get_height()) == (20 * 7, 8000 / 20)


def test_the_timing_table_sets_each_method_with_sd_against_the_same_without():
    exhibit, (run, *_) = figures.EXHIBITS["sd_table3"], cl.recorded("api", CIFAR)
    found = {key: Runs([], "laptop", key[0], "") for key in exhibit.needs("laptop")}
    for method, training in (("gpm", 2.0), ("gpm+sd", 3.0), ("trgp+sd", 5.0)):
        seconds = {"seconds_before": 0.0, "seconds_train": training, "seconds_after": 0.0, "seconds_test": 8.0}
        found[CIFAR, method].append(replace(run, tasks=[task | seconds for task in run.tasks]))
    table = exhibit.build(found)
    rows = {row[1]: row[3:] for row in table.rows if row[0] == CIFAR}
    assert "differ by up to 50 %" in table.notes[-1]
    assert rows["gpm+sd"] == ["60.0", "1.50", "0.36", "1.16"]
    assert (rows["trgp"][:2], rows["trgp+sd"][:2]) == (["not run", ""], ["100.0", ""])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("api_fig3", "Did you mean 'api_fig03'"),
        ("--scale huge", "Unknown scale"),
        ("--record", "with --retrain"),
        ("--retrain --record --epochs 1", "no --runs or --epochs"),
        ("--runs nowhere", "Add --retrain"),
        ("--seeds -1", "each of seeds"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(command, tmp_path, line, message):
    status, _, complaint = command(line)
    assert status == 2 and message in complaint and not any(tmp_path.iterdir())


def test_the_gallery_never_replaces_someone_elses_readme(tmp_path):
    assert gallery.write_gallery([], figures.Source(), tmp_path) and gallery.write_gallery(
        [], figures.Source(), tmp_path
    )
    (tmp_path / "README.md").write_text("mine")
    assert not gallery.write_gallery([], figures.Source(), tmp_path) and (tmp_path / "README.md").read_text() == "mine"


def test_the_rule_for_verdicts():
    assert [Effect(value, 1).verdict(0, math.inf) for value in (1.1, 0.9, -0.9, -1.1)] == [
        HOLDS,
        UNCLEAR,
        UNCLEAR,
        FAILS,
    ]
    assert [Effect(value, 1).verdict(-1.5, 1.5) for value in (0.4, 2, -3)] == [HOLDS, UNCLEAR, FAILS]
    assert Effect.of([100.0]).verdict(0, math.inf) == ONE_SEED
    assert Effect.of([1.0, 2.0, 3.0]) == Effect(2.0, pytest.approx(4.303 / 3**0.5, rel=1e-3))
