"""Places that cannot be written, before the work and after it, and files that must not be replaced."""

import errno
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from core_tools import job, measured, run

import cltoolkit as cl
from cltoolkit import cli
from cltoolkit.experiments import sweeps
from cltoolkit.trainers import Trainer

SHORT = "finetune rotated-fashion --tasks 1 --epochs 1 --device cpu"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("work", "home"):
        (tmp_path / name).mkdir()
    monkeypatch.chdir(tmp_path / "work")
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def lock(monkeypatch):
    """Makes folders called "locked" refuse new files. Permissions would not stop the superuser."""

    def refusing(function):
        def call(path, *arguments, **options):
            if path.parent.name == "locked" and path.suffix == ".partial":
                raise PermissionError(errno.EACCES, "Permission denied")
            return function(path, *arguments, **options)

        return call

    return lambda: [monkeypatch.setattr(Path, name, refusing(getattr(Path, name))) for name in ("touch", "open")]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (f"run {SHORT} --out locked/result.json", "locked.result.json cannot be written"),
        (f"run {SHORT} --checkpoint locked/run.ckpt", "locked.run.ckpt cannot be written"),
        (f"sweep {SHORT} --out locked", "cannot be written"),
        ("figures api_fig05 --retrain --scale quick --out locked", "cannot be written"),
        (f"run {SHORT} --out {'x' * 250}.json", "cannot be written"),
        (f"run {SHORT} --out=~/file/result.json", "a file is in the way"),
        (f"run {SHORT} --out=~/one --checkpoint ../home/one", "one file"),
        ("run finetune nowhere", "no folder of that name"),
    ],
)
def test_a_bad_place_is_refused_before_training(monkeypatch, capsys, home, lock, line, message):
    (home / "file").touch()
    monkeypatch.setattr(Trainer, "learn_task", None)
    lock()
    assert cli.main(line.split()) == 2
    assert re.search(message, capsys.readouterr().err)


def test_every_path_option_understands_a_tilde(home):
    assert cli.main(f"run {SHORT} --out=~/a/result.json --checkpoint=~/b/run.ckpt".split()) == 0
    assert cli.main(["figures", "api_table3", "--runs=~/a", "--out=~/c"]) == 0
    assert not list(Path().iterdir())
    assert all((home / name).is_file() for name in ("a/result.json", "b/run.ckpt", "c/api_table3.md"))


@pytest.fixture
def locked_after_one_task(monkeypatch, lock):
    learn = Trainer.learn_task
    monkeypatch.setattr(Trainer, "learn_task", lambda trainer: (learn(trainer), lock())[0])


def rescued(message):
    return cl.load_result(re.search(r"it is in (.*)", message)[1])


def test_a_result_that_cannot_be_saved_after_all_is_kept_elsewhere(locked_after_one_task, capsys):
    assert cli.main(f"run {SHORT} --out locked/result.json".split()) == 2
    assert rescued(capsys.readouterr().err) == cl.last_result()


def test_a_run_outlives_its_checkpoints_folder(locked_after_one_task):
    with pytest.warns(UserWarning, match="goes on"):
        assert len(run("gpm", checkpoint="locked/run.ckpt").tasks) == 3


def test_a_sweep_outlives_its_folder(locked_after_one_task, monkeypatch):
    monkeypatch.setattr(sweeps, "SECONDS_PER_TRIP", 0)
    with ThreadPoolExecutor(1) as thread, pytest.warns(UserWarning, match="goes on"):
        report = cl.sweep([job("gpm"), job("api")], "locked", executor=thread, device="cpu")
    assert [measured(rescued(reason)) for _, reason in report.failures] == [measured(run("gpm")), measured(run("api"))]


@pytest.mark.parametrize("options", ["--seeds 77", "--epochs 1", "--scale quick --seeds 77", "--runs ."])
def test_options_that_match_no_runs_replace_no_figure_or_table(options, capsys):
    line = "figures api_fig10 api_table3 --out kept "
    assert cli.main(line.split()) == 0
    before = {path: path.read_bytes() for path in Path("kept").rglob("*.*")}
    cli.main((line + options).split())
    assert {path: path.read_bytes() for path in Path("kept").rglob("*.*")} == before
    assert capsys.readouterr().out.count("Add --retrain") == 2


def test_a_folder_with_a_benchmarks_name_is_pointed_out(capsys):
    Path("rotated-fashion").mkdir()
    assert cli.main(f"run {SHORT}".split()) == 0
    assert "./rotated-fashion" in capsys.readouterr().err
