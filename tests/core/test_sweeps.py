"""Sweeps on threads, on spawned processes and on a local Dask cluster."""

import os
import signal
import sys
import tempfile
import threading
import time
import types
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from core_tools import job, measured, run, tiny_benchmark
from simulated_gpu import in_child_processes, simulated_gpu

import cltoolkit as cl
from cltoolkit.experiments import executors, sweeps
from cltoolkit.methods import Projection
from cltoolkit.trainers import Trainer

needs_sigkill = pytest.mark.skipif(os.name != "posix", reason="needs SIGKILL")


@pytest.fixture
def on_threads(tmp_path):
    with ThreadPoolExecutor(2) as threads:
        yield lambda jobs: cl.sweep(jobs, tmp_path, executor=threads, device="cpu")


@pytest.fixture
def learned(monkeypatch):
    """The (seed, task) of each task that this process learns."""
    learn_task, tasks = Trainer.learn_task, []

    def noting(trainer):
        tasks.append((trainer.seed, len(trainer.result.tasks)))
        return learn_task(trainer)

    monkeypatch.setattr(Trainer, "learn_task", noting)
    return tasks


def test_a_grid_has_every_combination_once():
    jobs = cl.grid(["api", "api-gpm"], "rotated-fashion", seeds=[3, 4], vary={"rho": [0.1, 0.2], "K": [5]}, tasks=2)
    found = [(each.method, each.seed, each.settings) for each in jobs]
    methods, rest = ("api", "api-gpm"), {"K": 5, "tasks": 2}
    assert found == [(name, seed, {"rho": rho, **rest}) for name in methods for seed in (3, 4) for rho in (0.1, 0.2)]
    assert len({each.name for each in jobs}) == 8


def test_a_jobs_name_follows_its_settings_and_not_their_spelling():
    assert job("api", K=7, widths=[4, 4]).name == job("api", widths=(4, 4), K=7.0).name != job("api", K=7).name


@pytest.mark.parametrize("seconds", [0, 1000])
def test_a_sweep_gives_what_single_runs_do_in_the_order_of_its_jobs(monkeypatch, on_threads, tmp_path, seconds):
    monkeypatch.setattr(sweeps, "SECONDS_PER_TRIP", seconds)
    cases = [("api", 1), ("trgp", 0), ("finetune", 2)]
    report = on_threads([job(method, "convnet", seed=seed) for method, seed in cases])
    expected = [measured(run(method, "convnet", seed=seed)) for method, seed in cases]
    assert [measured(result) for result in report.results] == expected
    assert [path.suffix for path in tmp_path.iterdir()] == [".json"] * 3


def test_a_sweep_skips_what_is_done_and_resumes_what_is_begun(on_threads, tmp_path, learned):
    jobs = [job("api", seed=seed) for seed in range(3)]
    on_threads(jobs[:1])
    begun = jobs[1].prepare("cpu")
    begun.learn_task()
    (tmp_path / f"{jobs[1].name}.ckpt").write_bytes(begun.checkpoint())
    learned.clear()
    report = on_threads(jobs)
    assert sorted(learned) == [(1, 1), (1, 2), (2, 0), (2, 1), (2, 2)]
    assert repr(report) == "2 run, 1 done before, 0 failed"
    assert measured(report.results[1]) == measured(run("api", seed=1))


def test_a_sweep_carries_on_past_failures_and_reports_them(on_threads, tmp_path):
    jobs = [job("gpm", lr=1e9), job("gpm", seed=1), job("gpm", seed=2), job("gpm", seed=3)]
    damaged = [tmp_path / f"{jobs[1].name}.ckpt", tmp_path / f"{jobs[2].name}.json"]
    for path in damaged:
        path.write_text("half a file")
    report = on_threads(jobs)
    assert [result.seed for result in report.results] == [3]
    assert [failed for failed, _ in report.failures] == jobs[:3]
    for (_, reason), word in zip(report.failures, ("diverged", "damaged", "damaged"), strict=True):
        assert word in reason
        assert reason in repr(report)
    assert [path.read_text() for path in damaged] == ["half a file"] * 2


def test_a_job_that_kills_every_worker_is_given_up(tmp_path):
    class Deadly(ThreadPoolExecutor):
        attempts = 0

        def submit(self, *arguments):
            self.attempts += 1
            future = Future()
            future.set_exception(BrokenExecutor("the worker died"))
            return future

    with Deadly(1) as executor:
        report = cl.sweep([job("gpm")], tmp_path, executor=executor)
    assert executor.attempts == 3
    assert all(text in report.failures[0][1] for text in ("the worker died", "fewer workers", "__main__"))


def test_a_method_from_a_notebook_is_sent_to_threads_and_not_to_processes(monkeypatch, on_threads, tmp_path):
    monkeypatch.setitem(sys.modules, "__main__", types.ModuleType("__main__"))
    jobs = [job(type("Mine", (cl.Method,), {"__module__": "__main__"}))]
    with pytest.raises(ValueError, match=r"defined in a notebook.*ThreadPoolExecutor"):
        cl.sweep(jobs, tmp_path)
    assert [result.method for result in on_threads(jobs).results] == ["Mine"]


@pytest.mark.parametrize(
    ("scale", "device", "gigabytes", "workers", "count", "threads"),
    [
        ("laptop", "auto", 80, None, 8, 2),
        ("laptop", "auto", 16, None, 4, 4),
        ("laptop", "auto", 6, None, 2, 8),
        ("laptop", "cuda:1", 80, None, 4, 4),
        ("laptop", "cpu", 80, 2, 2, 8),
        ("quick", "auto", 80, None, 16, 1),
        ("quick", "cuda", 80, 3, 3, 5),
    ],
)
def test_local_workers_fill_the_cards_or_the_cores(monkeypatch, scale, device, gigabytes, workers, count, threads):
    started = []

    class Pool:
        def __init__(self, count, context, initializer, arguments):
            self._processes = {}
            started.append((count, context.get_start_method(), *arguments))

        def shutdown(self, **options):
            pass

    monkeypatch.setattr(executors, "ProcessPoolExecutor", Pool)
    monkeypatch.setattr(executors, "available_cores", lambda: 16)
    monkeypatch.setattr(torch, "ones", None)  # the client must not try a card, which may admit only one process
    card = types.SimpleNamespace(total_memory=gigabytes * 10**9)
    with simulated_gpu(count=2), patch("torch.cuda.get_device_properties", lambda device: card):
        jobs = [cl.Job("gpm", tiny_benchmark(), scale)] * 20
        with executors.workers_for(jobs, device, workers, None, None) as pool:
            assert started == [(1, "spawn", threads)] * count
            assert pool.device == ("cpu" if (scale, device) == ("quick", "auto") else device)


@dataclass
class NotesItsGPU(cl.Method):
    """It leaves a file named after its worker and its GPU. The first trip waits until all workers have begun."""

    folder: str = ""
    workers: int = 2

    def setup(self):
        sweeps.SECONDS_PER_TRIP = 0
        Path(self.folder, f"{os.getpid()}-{threading.get_ident()} {self.network.device.index}").touch()
        deadline = time.monotonic() + 120
        while len(list(Path(self.folder).iterdir())) < self.workers and time.monotonic() < deadline:
            time.sleep(0.05)


@pytest.mark.parametrize("kind", ["local", "dask"])
def test_worker_processes_spread_over_the_gpus_and_each_keeps_to_one(monkeypatch, tmp_path, kind):
    (notes := tmp_path / "notes").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # so that the workers of other tests do not count
    jobs, options = [job(NotesItsGPU(str(notes)), seed=seed) for seed in range(2)], {"workers": 2}
    with ExitStack() as stack:
        stack.enter_context(in_child_processes(count=2))
        if kind == "dask":  # and the client sees no GPU
            options["scheduler"] = stack.enter_context(local_cluster(tmp_path, 2)).scheduler_address
        report = cl.sweep(jobs, tmp_path / "runs", device="auto" if kind == "dask" else "cuda", **options)
    assert [result.provenance["device"] for result in report.results] == ["cuda"] * 2
    assert sorted(path.name[-1] for path in notes.iterdir()) == ["0", "1"]


def test_several_workers_share_a_gpu_and_a_named_one_is_kept(monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    all_begun = threading.Barrier(4)

    def choose(_):
        all_begun.wait(60)
        return executors.own_device("cuda"), executors.own_device("auto"), executors.own_device("cuda:1")

    with simulated_gpu(count=2), ThreadPoolExecutor(4) as threads:
        chosen = sorted(threads.map(choose, range(4)))
    assert chosen == [("cuda:0", "cuda:0", "cuda:1")] * 2 + [("cuda:1", "cuda:1", "cuda:1")] * 2


def local_cluster(folder, workers, **options):
    return pytest.importorskip("distributed", reason="needs the dask extra").LocalCluster(
        n_workers=workers,
        threads_per_worker=1,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        local_directory=str(folder / "dask"),
        **options,
    )


@dataclass
class KillsItsWorkerOnce(Projection):
    """DualGPM, which notes where it learns each task, and kills its process the first time it has trained the third."""

    log: str = ""
    client: int = 0

    def setup(self):
        super().setup()
        assert os.getpid() != self.client
        sweeps.SECONDS_PER_TRIP = 0  # in this worker, so that every task ends with a checkpoint

    def after_task(self, task):
        with open(self.log, "a", encoding="utf-8") as log:
            print(task.index, os.getpid(), Path.cwd(), file=log)
        if len(Path(self.log).read_text(encoding="utf-8").splitlines()) == 3:
            os.kill(os.getpid(), signal.SIGKILL)
        super().after_task(task)


def survive_a_killed_worker(monkeypatch, tmp_path, **options):
    """Returns the folders that the workers were in."""
    log = tmp_path / "log"
    (tmp_path / "client").mkdir()
    monkeypatch.chdir(tmp_path / "client")
    jobs = [job(KillsItsWorkerOnce(log=str(log), client=os.getpid())), job("api", seed=1)]
    report = cl.sweep(jobs, "runs", device="cpu", workers=1, **options)

    assert not report.failures
    assert [measured(result) for result in report.results] == [measured(run(Projection)), measured(run("api", seed=1))]
    assert [path.suffix for path in Path("runs").iterdir()] == [".json"] * 2
    tasks, processes, folders = zip(*(line.split(maxsplit=2) for line in log.read_text().splitlines()), strict=True)
    # Dask may also repeat the trip before, whose result the dead worker still held.
    assert "".join(tasks) in ("0122", "01212" if "scheduler" in options else None)
    assert processes[2] != processes[3]
    return set(folders)


@needs_sigkill
def test_local_processes_survive_a_killed_worker_and_leave_none_behind(monkeypatch, tmp_path):
    survive_a_killed_worker(monkeypatch, tmp_path)
    for line in (tmp_path / "log").read_text().splitlines():
        with pytest.raises(ProcessLookupError):
            os.kill(int(line.split()[1]), 0)  # signal 0 only asks whether it exists


@needs_sigkill
def test_a_dask_cluster_survives_a_killed_worker_and_needs_no_shared_folder(monkeypatch, tmp_path):
    (far := tmp_path / "worker").mkdir()
    with local_cluster(tmp_path, 1, preload=[f"import os\nos.chdir({str(far)!r})"]) as cluster:
        folders = survive_a_killed_worker(monkeypatch, tmp_path, scheduler=cluster.scheduler_address)
    assert folders == {str(far.resolve())}
    assert not list(far.iterdir())


def test_two_methods_of_one_class_and_the_same_settings_are_kept_apart_and_a_repeated_one_runs_once(on_threads):
    for name in ("api", "api-gpm"):
        report = on_threads([job(cl.METHODS[name])])
        assert not report.skipped and measured(report.results[0]) == measured(run(name))
    assert len(on_threads([job(Projection()), job(Projection())]).results) == 1


def test_an_executor_that_is_broken_fails_the_runs_and_not_the_sweep(tmp_path):
    class Broken(ThreadPoolExecutor):
        def submit(self, *arguments):
            raise BrokenExecutor("a process died")

    report = cl.sweep([job("gpm"), job("api")], tmp_path, executor=Broken(1), device="cpu")
    assert len(report.failures) == 2 and "a process died" in report.failures[0][1]


def test_a_tilde_is_the_home_folder(monkeypatch, tmp_path):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    with ThreadPoolExecutor(1) as thread:
        (result,) = cl.sweep([job("gpm")], "~/runs", executor=thread, device="cpu").results
    result.save("~/mine.json")
    assert sorted(path.name for path in tmp_path.iterdir()) == ["mine.json", "runs"]
    assert cl.load_result("~/mine.json") == result
