"""Sliders that train. A task is learned whenever the kernel has nothing else to do, so no cell is ever disturbed."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any

from cltoolkit import plots
from cltoolkit.course.controls import Row, choice, slider
from cltoolkit.course.explorer import Explorer
from cltoolkit.course.lesson import Lesson
from cltoolkit.course.replay import SIZE, draw_stream, frame_stream
from cltoolkit.data import Benchmark
from cltoolkit.experiments import Job
from cltoolkit.experiments.studies import PLANE
from cltoolkit.results import Result
from cltoolkit.trainers import Trainer
from cltoolkit.trainers.provenance import differences, identity

EPSILONS, RHOS, _ = PLANE["quick"]
PAUSE, STEP = "Pause", "One more task"
_DIALS = {"finetune": (), "api": ("epsilon", "rho"), "gpm+sd": ("epsilon",)}  # the sliders that each method has
_NAMES = {"fine-tuning": "finetune", "API": "api", "GPM+SD": "gpm+sd"}
_PRESETS: dict[str, dict[str, Any]] = {
    "The paper's values": {"method": "api", "epsilon": 0.97, "rho": 0.5},
    "Too lax": {"method": "api", "epsilon": 0.5, "rho": 0.5},
    "No room": {"method": "api", "epsilon": 0.999, "rho": 0.0},
    "Too greedy": {"method": "api", "epsilon": 0.97, "rho": 1.0},
}
# In seconds. The kernel reads its messages in these pauses, and the first lets a drag go on before any training.
_AFTER_A_MOVE, _BETWEEN_TASKS = 0.06, 0.005


class Playground(Explorer):
    """Move ε or ρ, and watch that run learn. `settings` are those of `cl.run`, and hold for every run.

    `benchmark` is a name or your own, and runs at its default scale. Without one it is the bundled `rotated-fashion`.
    """

    size = SIZE

    def __init__(self, lesson: Lesson, benchmark: str | Benchmark | None = None, **settings: Any) -> None:
        if taken := settings.keys() & {"epsilon", "rho"}:
            raise ValueError(f"The playground has a slider for {min(taken)}. Move it with playground.set(...).")
        self.benchmark = lesson.quick.benchmark if benchmark is None else benchmark
        self.lesson, self.fixed = replace(lesson, scale=str(Job("api", self.benchmark).scale)), settings
        self._known = {name: Job(name, self.benchmark).all_settings.keys() for name in _DIALS}
        self.on_change: list[Callable[[], object]] = []  # called when the finished runs have changed
        self.previous: Result | None = None  # the last other setting that was seen to its end
        self._trainer: Trainer | None = self._prepared("api", _PRESETS["The paper's values"])
        self.result = self._trainer.result  # of the setting on the controls, as far as it has come
        self.length, self.shelf_name = self._trainer.length, f"Playground-{self.result.provenance['fingerprint']}"
        self._goal = 0  # the task that the picture is on its way to
        self._loop: asyncio.AbstractEventLoop | None = None
        self._turn = 0  # a task that was planned in an earlier turn is dropped
        super().__init__(
            _PRESETS,
            epsilon=slider("ε", EPSILONS, start=0.97),
            rho=slider("ρ", RHOS, start=0.5),
            method=choice("method", _NAMES, start="api"),
            task=slider("after task", range(1, self.length + 1), always=True),
        )
        self._score.layout.display = "none"  # the picture has the scores
        self._chosen = self._choice()
        self._look_up()
        self._go_to(self.length)

    def actions(self) -> dict[str, Callable[[], object]]:
        def pause_or_go_on() -> None:
            self._go_to(self._place if self.playing else self.length)

        actions = {PAUSE: pause_or_go_on, STEP: self.step, **super().actions()}
        del actions["Reset"]  # the paper's values are the first ones
        return actions

    @property
    def playing(self) -> bool:
        return len(self.result.tasks) < self._goal

    def step(self) -> None:
        """Show the next task, and pause there."""
        self._go_to(min(self._place + 1, self.length))

    def finish(self) -> Result:
        """Learn the rest of this run at once, as a cell would, and return it."""
        self._goal = self.length
        while self.playing:
            self._learn(draw=False)
        self._go_to(self.length)
        return self.result

    def set(self, **values: Any) -> None:
        self._put(values)
        self._take_controls(to_task="task" in values)

    def clear(self) -> None:
        self.previous = None
        super().clear()
        for listener in self.on_change:
            listener()

    def frame(self, figure: plots.Picture) -> Any:
        return frame_stream(figure, self.length, "the setting before")

    def draw(self, axes: Any, task: int, **_: Any) -> str:
        caption = draw_stream(axes, self.result, min(task, len(self.result.tasks)), self.previous)
        return caption if self.result.tasks else "Nothing is learned yet."

    def shown(self) -> list[Result]:
        return [run for run in (self.result, self.previous) if run is not None and run.tasks]

    def rows(self) -> list[Row]:
        return [
            {"method": run.method, **{name: run.settings.get(name) for name in ("epsilon", "rho", "ramp")}}
            | {"tasks": len(run.tasks), "seed": run.seed, "ACC": run.acc, "BWT": run.bwt}
            | {"validation ACC": round(run.validation_acc, 1), "mean memory": round(run.memory.mean())}
            for run in self.trained
        ]

    def _ipython_display_(self) -> None:
        super()._ipython_display_()
        with suppress(RuntimeError):  # outside a kernel nothing runs by itself, and `finish` does the work
            self._loop = asyncio.get_running_loop()
        self._plan(_AFTER_A_MOVE)

    @property
    def _place(self) -> int:
        """The task in the picture."""
        return min(self.controls["task"].value, len(self.result.tasks))

    def _choice(self) -> dict[str, Any]:
        values = self.values
        return {name: values[name] for name in ("method", *_DIALS[values["method"]])}

    def _prepared(self, method: str, values: dict[str, Any]) -> Trainer:
        """A fixed setting that only other methods of the menu have, such as K, is left out."""
        elsewhere = {name for each in self._known.values() for name in each} - self._known[method]
        settings = {name: value for name, value in self.fixed.items() if name not in elsewhere}
        return self.lesson.prepare(
            method, self.benchmark, **settings, **{dial: values[dial] for dial in _DIALS[method]}
        )

    def _look_up(self) -> None:
        """Take a finished run in place of the trainer's, if it is the very same run."""
        wanted = identity(self.result)
        for run in self.trained:
            if not differences(identity(run), wanted):
                self.result, self._trainer = run, None

    def _moved(self, change: Any) -> None:
        if not self._setting:
            with self._showing_errors():
                self._take_controls(to_task=change["owner"] is self.controls["task"])

    @plots.drawing()
    def _take_controls(self, to_task: bool) -> None:
        if (chosen := self._choice()) != self._chosen:
            trainer = self._prepared(chosen["method"], chosen)
            if len(self.result.tasks) == self.length:
                self.previous = self.result
            self._chosen, self._trainer, self.result = chosen, trainer, trainer.result
            self._look_up()
            for dial in ("epsilon", "rho"):
                self.controls[dial].disabled = dial not in chosen
        self._go_to(self.controls["task"].value if to_task else self.length, _AFTER_A_MOVE)

    def _go_to(self, task: int, delay: float = _BETWEEN_TASKS) -> None:
        """Show this task, or the last one that is learned, and go on learning until it is there."""
        self._goal, done = task, len(self.result.tasks)
        super().set(task=max(1, min(task, done)))
        self.buttons[PAUSE].description = PAUSE if self.playing else "Go on"
        self.buttons[PAUSE].disabled = self.buttons[STEP].disabled = self._place == self.length
        self._plan(delay)

    def _plan(self, delay: float) -> None:
        def take_turn(turn: int) -> None:
            if turn == self._turn:
                with self._showing_errors():
                    self._learn()

        self._turn += 1
        if self._loop and self.playing:  # a widget's message may come on another thread than the cells'
            self._loop.call_soon_threadsafe(self._loop.call_later, delay, take_turn, self._turn)

    def _learn(self, draw: bool = True) -> None:
        """One task. After an error or an interrupt the run has to begin again, so it waits at its start."""
        trainer = self._trainer
        assert trainer is not None
        try:
            result = trainer.learn_task()
        except BaseException:
            self._trainer = self._prepared(self._chosen["method"], self._chosen)
            self.result = self._trainer.result
            self._go_to(0)
            raise
        with plots.drawing():
            if trainer is not self._trainer:  # a control was moved meanwhile
                return
            self.result = result
            if draw or trainer.finished:
                self._go_to(self._goal)
            if trainer.finished:
                self._trainer = None
                try:
                    self.keep(result, self._chosen)
                finally:  # a run whose file could not be written is still shown
                    self._renew_still()
                    for listener in self.on_change:
                        listener()
