"""One run: a method takes a network through a benchmark, task by task."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from cltoolkit import migrate
from cltoolkit.checks import check_count
from cltoolkit.data.benchmark import Benchmark, Outline, Split
from cltoolkit.devices import full_precision, own_random_stream
from cltoolkit.models import build_network
from cltoolkit.models.own import MakeBody, adopt, check_steady, held_share
from cltoolkit.results import Result
from cltoolkit.settings import Settings, settings_of
from cltoolkit.storage import FileFormatError, decode_checkpoint, encode_checkpoint, pack
from cltoolkit.trainers import provenance
from cltoolkit.trainers.evaluation import accuracies, accuracies_without_task
from cltoolkit.trainers.method import DivergenceError, Method
from cltoolkit.trainers.statistics import Moments, following_drift
from cltoolkit.trainers.task import TrainingTask

STATISTICS_IMAGES = 512  # from which a task's BatchNorm statistics are stored


class Learner:
    """A method and its network. That is all that a checkpoint needs to be opened, so it takes no data."""

    def __init__(
        self,
        method: Method,
        outline: Outline,
        settings: Settings,
        seed: int,
        device: torch.device,
        make_body: MakeBody | None,
    ) -> None:
        self.method, self.outline, self.settings, self.seed, self.device = method, outline, settings, seed, device
        self.show_progress: Callable[[str], None] = lambda text: None
        self._measured: dict[str, Any] = {}
        with own_random_stream(device, seed):
            if make_body is None:
                self.network = build_network(settings, tuple(outline.shape), outline.class_counts).to(device)
            else:
                self.network = adopt(make_body, settings, outline.probe(), outline.class_counts).to(device)
            if self.network.norms and settings.batch_size < 2:
                raise ValueError(f"{settings.network!r} has BatchNorm, so batch_size must be at least 2.")
            self._first_size = self._network_size()
            method.network, method.settings, method.record = self.network, settings, self._record
            method.show_progress = lambda text: self.show_progress(text)
            method.setup()

    def restore(self, state: dict[str, Any], source: object) -> None:
        """Take the method's state and the weights from a decoded checkpoint."""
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

    @torch.no_grad()
    def witness(self, task: int) -> torch.Tensor:
        """The logits for some fixed noise. By them `load_model` knows that it was given the code that made a file."""
        inputs = self.outline.probe().to(self.network.heads[0].get_parameter("weight").dtype).to(self.device)
        with self.network.undisturbed(training=False), full_precision(self.device), own_random_stream(self.device, 0):
            return self.network(inputs, task).cpu().nan_to_num(0.0, 0.0, 0.0)

    def _record(self, **values: Any) -> None:
        self._measured |= {name: _rounded(value) for name, value in values.items()}

    def _network_size(self) -> int:
        return sum(parameter.numel() for parameter in self.network.parameters())


class Trainer(Learner):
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
        *,
        class_incremental: bool = False,  # whether to test without the task too, after the last one
        suspects: Mapping[str, Any] | None = None,  # the user's own settings, which a divergence is put down to
        facts: Mapping[str, Any] | None = None,  # for the result's provenance
    ) -> None:
        self.length = settings.tasks or len(benchmark)
        check_count(f"tasks, for {benchmark.name!r},", self.length, 1, len(benchmark))
        if make_body is not None and method.reshapes_network:
            raise ValueError(f"{name!r} reshapes the network, so it cannot train your own. Choose one of ours by name.")
        if settings.augment and benchmark.input_kind != "images":
            raise ValueError("augment shifts and flips images, but these inputs are vectors. Pass augment=False.")
        self.benchmark, self.class_incremental, self.suspects = benchmark, class_incremental, suspects or {}
        self._held_out: list[tuple[Split, Split]] = []  # the test and validation images of each task so far
        self._moments: list[Moments] = []  # of the old tasks' inputs, under norm="refreshed"
        self._half_done = False
        method.task_at = self.task
        super().__init__(method, benchmark.outline, replace(settings, tasks=self.length), seed, device, make_body)

        known = provenance.describe(benchmark, device) | dict(facts or {})
        if make_body is not None:
            check_steady(self.network, self.outline.probe().to(device))
            known |= {"held_share": share} if (share := held_share(self.network)) else {}
        if "code" in known:
            known["start"] = provenance.sketches(method)
        every, layers = settings_of(self.settings) | settings_of(method), list(self.network.layers)
        self.result = Result(name, benchmark.name, scale, seed, every, layers, self._first_size, known, [])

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
        state: dict[str, Any] = {"result": self.result.to_dict(), "method": self.method.state_dict()}
        if self.result.tasks:
            state["witness"] = self.witness(len(self.result.tasks) - 1)
        state["data"] = pack(self.outline._asdict(), "The benchmark")
        return encode_checkpoint(state | {"network": pack(self.network.state_dict(), "The network")})

    def resume(self, content: bytes, source: object = "The checkpoint") -> None:
        """Go on from a checkpoint of this same run."""
        if self.result.tasks or self._half_done:
            raise ValueError("Only a run that has not started can resume. Prepare a new one.")
        state = decode_checkpoint(content, source)
        saved = Result.from_dict(state.get("result"), source, origin="live")
        if differences := provenance.differences(provenance.identity(saved), provenance.identity(self.result)):
            raise FileFormatError(
                f"{source} belongs to another run ({'; '.join(differences)}). "
                + migrate.on_corrected_reading(saved, self.benchmark)
                + "It was left as it is. Use its settings, data and code, or another checkpoint file."
            )
        self._half_done = True
        self.restore(state, source)
        facts = provenance.resumed(self.result.provenance, saved.provenance, len(saved.tasks))
        self.result, self._half_done = replace(self.result, tasks=saved.tasks, provenance=facts), False
        self._test_without_task()

    def _refreshing(self, task: TrainingTask) -> AbstractContextManager[None]:
        if self.settings.norm != "refreshed" or not self.network.norms:
            return nullcontext()
        self._moments += [Moments.of(self.task(old).train) for old in range(len(self._moments), task.index)]
        kept = [self.method.kept_inputs(old) for old in range(task.index)]  # now, since training evicts some
        return following_drift(
            self.network, task.index, lambda old: self._moments[old].stand_ins(task.train, kept[old])
        )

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
            self._record(**{name: accuracies(self.network, splits, self.settings)})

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
