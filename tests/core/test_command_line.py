"""The `cltoolkit` command, and the progress bars."""

import io
import os
import platform
import runpy
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import IPython.display
import pytest
import tqdm
from core_tools import job, measured, run
from PIL import Image

import cltoolkit as cl
from cltoolkit import cli
from cltoolkit.experiments.studies import STUDIES, Study

SHORT = "rotated-fashion --tasks 2 --epochs 1 --device cpu"


@pytest.fixture
def command(monkeypatch, tmp_path, capsys):
    """Runs a command line in an empty folder, with a sweep's runs on a thread. Gives its status, output and errors."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)  # other tests load it, and it turns the bars on
    with ThreadPoolExecutor(1) as thread:
        monkeypatch.setattr(cl, "sweep", partial(cl.sweep, executor=thread))
        yield lambda line: (cli.main(shlex.split(line)), *capsys.readouterr())


def test_run_prints_and_saves_what_python_gives(command):
    status, output, errors = command(f"run api {SHORT} --seed 3 --set rho=0.9 widths=8,6 --out results/api.json")
    expected = cl.run("api", "rotated-fashion", seed=3, device="cpu", tasks=2, epochs=1, rho=0.9, widths=(8, 6))
    assert (status, errors) == (0, "")
    assert f"ACC {expected.acc:.1f} %" in output
    assert measured(cl.load_result("results/api.json")) == measured(expected)


def test_run_and_sweep_take_a_folder_of_images(command, tmp_path):
    for shade in range(4):
        (folder := tmp_path / "photos" / f"class {shade}").mkdir(parents=True)
        for number in range(10):
            Image.new("RGB", (12, 12), (60 * shade, 20 * number, 0)).save(folder / f"{number}.png")
    assert command("run dualgpm photos --tasks 2 --image-size 8 --epochs 1 --device cpu --out mine.json")[0] == 0
    assert cl.load_result("mine.json").accuracy.shape == (2, 2)
    status, output, _ = command("sweep gpm photos --tasks 2 --image-size 8 --epochs 1 --device cpu --vary epsilon=0.8")
    assert status == 0 and "epsilon=0.8" in output
    with pytest.raises(ValueError, match="your own"):
        cl.command_for(cl.load_result("mine.json"))


def test_the_package_runs_as_a_module(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["cltoolkit", "--version"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("cltoolkit", run_name="__main__")
    assert capsys.readouterr().out.strip() == cl.__version__


def test_an_interrupted_run_goes_on_when_the_command_is_repeated(command, monkeypatch):
    started = []

    def before_task(self, task):
        started.append(task.index)
        if started == [0, 1]:
            raise KeyboardInterrupt

    monkeypatch.setattr(cl.Method, "before_task", before_task)
    assert [command(f"run finetune {SHORT} --checkpoint run.ckpt")[0] for _ in range(2)] == [130, 0]
    assert started == [0, 1, 1]


def test_sweep_runs_a_grid_skips_it_the_second_time_and_reports_failures(command, tmp_path):
    line = f"sweep gpm dualgpm {SHORT} --seeds 0 1 --set widths=[4] --vary epsilon=0.51"
    status, output, _ = command(line)
    assert (status, output.count("epsilon=0.51")) == (0, 4)
    assert "4 run, 0 done before, 0 failed" in output
    assert len(list((tmp_path / "runs").glob("*.json"))) == 4
    assert "0 run, 4 done before" in command(line)[1]

    status, output, _ = command(f"sweep finetune {SHORT} --vary lr=1e9,0.01")
    assert status == 1
    assert "1 run, 0 done before, 1 failed\nFAILED cltoolkit run finetune" in output


def test_study_lists_the_studies_and_runs_one(command, monkeypatch):
    monkeypatch.setitem(STUDIES, "brief", Study("Short.", lambda on: cl.grid("finetune", on, tasks=1, epochs=1)))
    assert [line.split()[0] for line in command("study")[1].splitlines()] == list(STUDIES)
    assert "1 run, 0 done before" in command("study brief --device cpu")[1]
    assert "2 run, 1 done before" in command("study brief --device cpu --seeds 0 4 5 --workers 2")[1]
    assert sorted(cl.load_result(path).seed for path in Path("runs").iterdir()) == [0, 4, 5]


@pytest.mark.parametrize("words", [["study"], ["figures", "--list"]])
def test_greek_letters_do_not_stop_a_command_whose_output_has_a_windows_code_page(monkeypatch, words):
    monkeypatch.setattr(sys, "stdout", log := io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True))
    assert cli.main(words) == 0
    assert rb"\u03b6" in log.buffer.getvalue()


@pytest.mark.parametrize("milestones", [(), (2,), (2, 4)])
def test_a_printed_command_needs_no_quotes_and_means_its_job(milestones):
    settings = {"milestones": milestones, "measure": ("spectrum",), "grr_batches": None, "augment": True, "lr": 1e-5}
    line = cl.Job("gpm+sd", "rotated-fashion", settings=settings).command
    assert not set(line) & set("'\"[]()")
    read = cli.training._settings(cli.parser().parse_args(line.split()[1:]))
    assert cl.Job("gpm+sd", "rotated-fashion", settings=read).settings == settings


@pytest.mark.parametrize(
    ("text", "value", "varied"),
    [
        ("0.9", 0.9, 0.9),
        (".9", 0.9, 0.9),
        ("False", False, False),
        ("None", None, None),
        ("adam", "adam", "adam"),
        ("4,8", [4, 8], [4, 8]),
        ("(4, 8)", [4, 8], [4, 8]),
        ("[4,8]", [4, 8], [[4, 8]]),
        ("()", [], []),
        ("mlp,convnet", ["mlp", "convnet"], ["mlp", "convnet"]),
    ],
)
def test_values_are_read_as_a_person_would_mean_them(text, value, varied):
    assert cli.training._pairs([f"batch-size={text}"]) == {"batch_size": value}
    assert cli.training._pairs([f"a={text}"], several=True) == {"a": varied}


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("run gmp rotated-fashion", "Did you mean 'gpm'"),
        ("run gpm rotated-fashon", "Did you mean 'rotated-fashion'"),
        ("run gpm rotated-fashion --epsilon 0.9", "--set NAME=VALUE"),
        ("run gpm rotated-fashion --set epsilon", "NAME=VALUE"),
        ("run gpm rotated-fashion --set epsilon=97", "(0, 1]"),
        ("run gpm rotated-fashion --set milestones=4", "in brackets"),
        ("run gpm rotated-fashion --set seed=1", "seed is not a setting"),
        ("run gpm rotated-fashion --set lr=1e9", "diverged"),
        ("run gpm rotated-fashion --out .", "is a folder"),
        ("run gpm rotated-fashion --image-size 8", "for a folder of images"),
        ("sweep gpm rotated-fashion --set seeds=1,2", "seeds is not a setting"),
        ("sweep gpm rotated-fashion --vary epsilom=0.9,0.8", "Did you mean 'epsilon'"),
        ("study epsilom", "Did you mean 'epsilon'"),
    ],
)
def test_a_mistake_gets_one_line_and_status_2(command, line, message):
    status, output, errors = command(line)
    assert (status, output, errors.count("\n")) == (2, "", 1)
    assert message in errors


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.fixture
def errors_go_to(monkeypatch):
    def redirect(stream):
        monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
        monkeypatch.setattr(tqdm, "tqdm", partial(tqdm.std.tqdm, mininterval=0))
        monkeypatch.setattr(sys, "stderr", stream)
        return stream

    return redirect


def test_a_terminal_gets_a_bar_with_the_task_the_epoch_and_the_loss(errors_go_to):
    terminal = errors_go_to(Terminal())
    run("dualgpm")
    assert all(text in terminal.getvalue() for text in ("dualgpm", "1/3", "3/3", "epoch 1, loss"))


def test_a_sweep_gets_one_bar_for_all_its_runs(errors_go_to, tmp_path):
    terminal = errors_go_to(Terminal())
    with ThreadPoolExecutor(1) as thread:
        cl.sweep([job("gpm"), job("gpm", lr=1e9)], tmp_path, executor=thread, device="cpu")
    assert "2/2" in terminal.getvalue()
    assert "task" not in terminal.getvalue()


@pytest.mark.parametrize(("kind", "progress"), [(io.StringIO, True), (Terminal, False)])
def test_a_log_file_gets_no_bar_nor_does_anyone_who_asks_for_none(errors_go_to, kind, progress):
    stream = errors_go_to(kind())
    run("dualgpm", progress=progress)
    assert stream.getvalue() == ""


def test_a_notebook_gets_one_line_of_text_that_is_blank_at_the_end(monkeypatch):
    shown = []
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    monkeypatch.setattr(IPython, "get_ipython", object)

    def display(data, **_):
        shown.append(data)
        return SimpleNamespace(update=display)

    monkeypatch.setattr(IPython.display, "display", display)
    run("dualgpm")
    assert "0/3" in shown[0]["text/plain"] and shown[-1] == {"text/plain": ""}


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told to keep it")
def test_the_command_keeps_the_memory_that_a_step_frees():
    script = """
import pathlib, resource, torch
from cltoolkit import cli
def resident_megabytes():
    return int(pathlib.Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() // 2**20
def returned_by_a_step():
    tensors = [torch.ones(2**22) for _ in range(12)]  # 192 MB
    held = resident_megabytes()
    del tensors
    return held - resident_megabytes()
before = returned_by_a_step()
cli.main(["study"])
print(before, returned_by_a_step())
"""
    # Left to itself, glibc moves this threshold, and what it returns then depends on how the heap happens to lie.
    environment = {**os.environ, "MALLOC_MMAP_THRESHOLD_": str(2**20), "LD_PRELOAD": ""}
    said = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    before, after = map(int, said.stdout.split()[-2:])
    assert after < 20 and before > 170
