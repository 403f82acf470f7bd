"""One run: a method takes a network through a benchmark, task by task."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch

from cltoolkit.checks import check_count
from cltoolkit.data import Benchmark, Split
from cltoolkit.data.reading import outline, probe
from cltoolkit.devices import full_precision, own_random_stream
from cltoolkit.files import FileFormatError
from cltoolkit.models import build_network
from cltoolkit.models.own import MakeBody, adopt
from cltoolkit.packing import pack
from cltoolkit.results import Result
from cltoolkit.settings import Settings, settings_of
from cltoolkit.trainers import checkpoint
from cltoolkit.trainers.evaluation import accuracies_without_task, evaluate
from cltoolkit.trainers.method import DivergenceError, Method
from cltoolkit.trainers.provenance import provenance, resumed
from cltoolkit.trainers.statistics import Moments, following_drift
from cltoolkit.trainers.task import TrainingTask

STATISTICS_IMAGES = 512  # from which a task's BatchNorm statistics are stored


class Trainer:
    """`cl.prepare` makes one. Call `learn_task` to go on, and look at `network`, `method` and `result` in between.

    Each task draws its random numbers from the seed and its own index alone, so a resumed run repeats an unbroken one.
    """

    def __init__(
        self,
        method: Method,
        benchmark: Benchmark,
        settings: Settings,
        seed: int,
        device: torch.device,
        name: str,
        scale: str,
        make_body: MakeBody | None = None,
    ) -> None:
        self.length = settings.tasks or len(benchmark)
        check_count(f"tasks, for {benchmark.name!r},", self.length, 1, len(benchmark))
        self.settings = settings = replace(settings, tasks=self.length)
        self.method, self.benchmark, self.seed, self.device = method, benchmark, seed, device
        self.show_progress: Callable[[str], None] = lambda text: None
        self.suspects: dict[str, Any] = {}  # the settings that the user chose, which a divergence is put down to
        self.class_incremental = False  # whether to test without the task too, after the last one
        self._measured: dict[str, Any] = {}
        self._held_out: list[tuple[Split, Split]] = []  # the test and validation images of each task so far
        self._moments: list[Moments] = []  # of the old tasks' inputs, under norm="refreshed"
        self._half_done = False

        if make_body is not None and method.reshapes_network:
            raise ValueError(f"{name!r} reshapes the network, so it cannot train your own. Choose one of ours by name.")
        if settings.augment and benchmark.input_kind != "images":
            raise ValueError("augment shifts and flips images, but these inputs are vectors. Pass augment=False.")
        with own_random_stream(device, seed):
            if make_body is None:
                self.network = build_network(settings, benchmark.input_shape, benchmark.class_counts).to(device)
            else:
                self.network = adopt(make_body, settings, probe(benchmark), benchmark.class_counts).to(device)
            if self.network.norms and settings.batch_size < 2:
                raise ValueError(f"{settings.network!r} has BatchNorm, so batch_size must be at least 2.")
            size = self._network_size()
            method.network, method.settings, method.record = self.network, settings, self._record
            method.show_progress = lambda text: self.show_progress(text)
            method.task_at = self.task
            method.setup()
        all_settings = settings_of(settings) | settings_of(method)
        facts = provenance(benchmark, device)
        self.result = Result(name, benchmark.name, scale, seed, all_settings, [*self.network.layers], size, facts, [])

    @property
    def finished(self) -> bool:
        return len(self.result.tasks) == self.length

    def task(self, index: int) -> TrainingTask:
        """The training and validation images of any task, counted from 0, as this run splits them."""
        return TrainingTask.cut(self.benchmark.tasks[index].train, index, self.settings, self.seed, self.device)

    def learn_task(self) -> Result:
        """Learn the next task, test all tasks so far, and return the result up to here."""
        if self.finished:
            raise ValueError(f"All {self.length} tasks of this run are learned. Prepare a new run to start again.")
        if self._half_done:
            raise ValueError(
                "This run was stopped inside a task, so it cannot go on; its result is still good. To start afresh, "
                "prepare a new run: in a notebook, run the cell that calls `prepare` again, and those after it."
            )
        task, method = self.task(len(self.result.tasks)), self.method
        self._measured, self._half_done = {}, True
        with own_random_stream(self.device, self.seed, task.index), full_precision(self.device), torch.enable_grad():
            with self._refreshing(task):
                with self._timed("before"):
                    method.before_task(task)
                with self._timed("train"), self._naming_suspects():
                    method.learn(task)
            with self._timed("after"):
                if self.settings.norm in ("stored", "refreshed") and self.network.norms:
                    self.network.store_statistics(task.train.sample(STATISTICS_IMAGES)[0], task.index)
                self.network.eval()
                method.after_task(task)
            with self._timed("test"):
                self._test(task)
        self._record(store=method.stored_scalars(), added_parameters=self._network_size() - self.result.parameters)
        if images := method.stored_image_count():
            self._record(stored_images=images)
        self.result, self._half_done = replace(self.result, tasks=[*self.result.tasks, self._measured]), False
        self._test_without_task()
        return self.result

    def checkpoint(self) -> bytes:
        """The run's whole state after its last finished task."""
        state = {"result": self.result.to_dict(), "method": self.method.state_dict(), "data": self._outline}
        witness = {"witness": self.witness(len(self.result.tasks) - 1)} if self.result.tasks else {}
        return checkpoint.encode(state | witness | {"network": pack(self.network.state_dict(), "The network")})

    @torch.no_grad()
    def witness(self, task: int) -> torch.Tensor:
        """The logits for some fixed noise. By them `load_model` knows that it was given the code that made a file."""
        inputs = probe(self.benchmark).to(self.network.heads[0].get_parameter("weight").dtype).to(self.device)
        with self.network.undisturbed(training=False), full_precision(self.device), own_random_stream(self.device, 0):
            return self.network(inputs, task).cpu().nan_to_num(0.0, 0.0, 0.0)

    def resume(self, content: bytes, source: object = "The checkpoint") -> None:
        """Go on from a checkpoint of this same run."""
        if self.result.tasks or self._half_done:
            raise ValueError("Only a run that has not started can resume. Prepare a new one.")
        state = checkpoint.decode(content, source)
        saved = Result.from_dict(state.get("result"), source, origin="live")
        if differences := _differences(saved, self.result):
            raise FileFormatError(
                f"{source} belongs to another run ({'; '.join(differences)}). "
                "It was left as it is. Use its settings, or another checkpoint file."
            )
        self.restore(state, source)
        facts = resumed(self.result.provenance, saved.provenance, len(saved.tasks))
        self.result = replace(self.result, tasks=saved.tasks, provenance=facts)
        self._test_without_task()

    def restore(self, state: dict[str, Any], source: object) -> None:
        """Take the method's state and the weights from a decoded checkpoint."""
        self._half_done = True
        try:
            with own_random_stream(self.device):
                self.method.load_state_dict(state["method"])
            self.network.load_state_dict(state["network"])
        except (AttributeError, LookupError, RuntimeError, ValueError) as error:
            raise FileFormatError(
                f"{source} is damaged, or its method or network has changed since it was saved ({error!r:.200}). "
                "It was left as it is. Move or delete it to start the run afresh."
            ) from error
        self.network.eval()
        self._half_done = False

    @cached_property
    def _outline(self) -> dict[str, Any]:
        return pack(outline(self.benchmark), "The benchmark")

    def _refreshing(self, task: TrainingTask) -> AbstractContextManager[None]:
        if self.settings.norm != "refreshed" or not self.network.norms:
            return nullcontext()
        self._moments += [Moments.of(self.task(old).train) for old in range(len(self._moments), task.index)]
        return following_drift(self.network, self._moments, task.train)

    def _test_without_task(self) -> None:
        if not (self.class_incremental and self.finished) or self.result.class_incremental_acc is not None:
            return
        tasks = [self.benchmark.tasks[index] for index in range(self.length)]
        splits, labels = [task.test.to(self.device) for task in tasks], [task.own_labels for task in tasks]
        with own_random_stream(self.device, self.seed), full_precision(self.device):
            scores = _rounded(accuracies_without_task(self.network, splits, labels, self.settings))
        *earlier, last = self.result.tasks
        self.result = replace(self.result, tasks=[*earlier, last | {"class_incremental": scores}])

    def _test(self, task: TrainingTask) -> None:
        for index in range(len(self._held_out), task.index + 1):
            validation = (task if index == task.index else self.task(index)).validation
            self._held_out.append((self.benchmark.tasks[index].test.to(self.device), validation))
        for name, splits in zip(("accuracy", "validation"), zip(*self._held_out, strict=True), strict=True):
            scores = [
                evaluate(self.network, split, index, self.settings)[0] if len(split) else None
                for index, split in enumerate(splits)
            ]
            self._record(**{name: scores})

    def _record(self, **values: Any) -> None:
        self._measured |= {name: _rounded(value) for name, value in values.items()}

    def _network_size(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())

    @contextmanager
    def _naming_suspects(self) -> Iterator[None]:
        try:
            yield
        except DivergenceError as error:
            chosen = ", ".join(f"{name}={value!r}" for name, value in self.suspects.items())
            first = f" Suspect first what you chose: {chosen}." if chosen else ""
            error.args = (f"{error}{first} Lower lr (now {self.settings.lr:g}), and check that the images are finite.",)
            raise

    @contextmanager
    def _timed(self, stage: str) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self._record(**{f"seconds_{stage}": round(time.perf_counter() - start, 4)})


def _rounded(value: Any) -> Any:
    """A measurement as JSON can hold it: six digits are more than float32 training can mean, and NaN is null."""
    if isinstance(value, torch.Tensor | np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple):
        return [_rounded(item) for item in value]
    if isinstance(value, float):
        return float(f"{value:.6g}") if np.isfinite(value) else None
    return value


def _differences(saved: Result, wanted: Result) -> list[str]:
    def identity(result: Result) -> dict[str, Any]:
        run = {"method": result.method, "benchmark": result.benchmark, "seed": result.seed}
        return {**run, "data fingerprint": result.provenance.get("fingerprint"), **result.settings}

    there, here = identity(saved), identity(wanted)
    return [
        f"{name} is {there[name]!r}, not {here[name]!r}" for name in there if there[name] != here.get(name, there[name])
    ]
