"""One run, described: a method, a benchmark, a scale, a seed and whatever departs from the preset."""

import copy
import hashlib
import json
import os
import re
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from cltoolkit import data
from cltoolkit.checks import check_count, check_name
from cltoolkit.devices import choose_device
from cltoolkit.experiments.own_code import code_digest
from cltoolkit.experiments.presets import PROTOCOLS, choose_scale, preset, protocol_for
from cltoolkit.experiments.registry import METHODS, nearest_name
from cltoolkit.files import command_line
from cltoolkit.models import NETWORKS
from cltoolkit.settings import Settings, chosen_in, is_ours, plain, settings_of, with_settings
from cltoolkit.trainers import Method, Trainer

MethodLike = str | Method | type[Method]
# A preset gives these for its own network, so they lapse when another network is asked for.
_NETWORK_SPECIFIC = ("widths", "dropout", "layer_samples")
_ARGUMENTS = {"seed": "cl.run (cl.grid takes seeds)", "seeds": "cl.grid", "device": "cl.run and cl.sweep"}


@dataclass
class Job:
    """Making one checks every name and value, before any data is loaded."""

    method: MethodLike
    benchmark: str | data.Benchmark
    scale: str | None = None
    seed: int = 0
    settings: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.benchmark, data.Benchmark):
            named = isinstance(self.benchmark, str) and self.benchmark in data.BENCHMARKS
            if not named and os.path.isdir(os.path.expanduser(str(self.benchmark))):
                raise ValueError(f"To learn from a folder, pass cl.data.from_folder({str(self.benchmark)!r}).")
            check_name("benchmark", self.benchmark, data.BENCHMARKS)
        self.scale = choose_scale(self._protocol, self.scale)
        check_count("seed", self.seed, 0)
        self.seed = int(self.seed)
        unset = {name for name in ("tasks", "epochs") if self.settings.get(name) is None}
        self.settings = {name: plain(value) for name, value in self.settings.items() if name not in unset}
        self.configured()

    @property
    def method_name(self) -> str:
        return self.method if isinstance(self.method, str) else type(self._template()).__name__

    @property
    def benchmark_name(self) -> str:
        return self.benchmark if isinstance(self.benchmark, str) else self.benchmark.name

    @property
    def all_settings(self) -> dict[str, Any]:
        method, settings = self.configured()
        return settings_of(settings) | settings_of(method)

    @property
    def preset_name(self) -> str:
        """Whose presets the method takes."""
        return self.method if isinstance(self.method, str) else nearest_name(self._template())

    @property
    def code(self) -> str | None:
        """A digest of the method's code, unless its name says what that is."""
        template = self._template()
        return None if isinstance(self.method, str) and is_ours(type(template)) else code_digest(self.configured()[0])

    @property
    def name(self) -> str:
        """A file name that differs between jobs whose settings, data or code differ."""
        return self.name_for(self.code)

    def name_for(self, code: str | None) -> str:
        fingerprint = None if isinstance(self.benchmark, str) else self.benchmark.fingerprint
        settings = {name: float(v) if type(v) is int else v for name, v in self.all_settings.items()}  # K=10 is K=10.0
        text = json.dumps([settings, fingerprint], sort_keys=True, default=repr)
        digest = hashlib.sha256(text.encode()).hexdigest()[:8] + f"-{code}" * bool(code)
        words = f"{self.benchmark_name}_{self.scale}_{self.method_name}_{digest}_seed{self.seed}"
        return re.sub(r"[^\w+-]", "-", words)

    @property
    def command(self) -> str:
        """The command line that makes this run."""
        words = ["cltoolkit", "run", self.method_name, self.benchmark_name, "--scale", str(self.scale)]
        words += ["--seed", str(self.seed)] + ["--set"] * bool(self.settings)
        return command_line(words + [f"{name}={_typed(value)}" for name, value in self.settings.items()])

    def configured(self) -> tuple[Method, Settings]:
        """A fresh method and the training settings, with the preset and this job's own values applied."""
        template = self._template()
        known = settings_of(Settings()) | settings_of(template)
        for name in self.settings:
            if name in _ARGUMENTS and name not in known:
                raise ValueError(f"{name} is not a setting, but an argument of {_ARGUMENTS[name]}.")
            owners = [other for other, method in METHODS.items() if name in settings_of(method)]
            if name not in known and owners:
                raise ValueError(f"{self.method_name!r} has no setting {name!r}. It belongs to {', '.join(owners)}.")
            check_name("setting", name, known)
        values = self._preset(self.preset_name, self._protocol)
        check_name("network", (values | self.settings)["network"], NETWORKS)
        chosen = set() if isinstance(self.method, str) else chosen_in(template)
        for_method = {name: value for name, value in values.items() if name not in chosen}
        return with_settings(template, for_method | self.settings), with_settings(Settings(), values | self.settings)

    def as_released(self) -> "Job":
        """This job with the settings that release 0.1 gave it, under which its files of that time go on.

        There a method given as an object took no method's presets, and a benchmark's name alone chose its protocol.
        """
        named, template = isinstance(self.method, str), self._template()
        if self.scale not in PROTOCOLS.get(self.benchmark_name, [self.scale]):
            return self
        values = self._preset(self.method_name if named else "", self.benchmark_name)
        then = settings_of(with_settings(Settings(), values | self.settings))
        then |= settings_of(with_settings(template, (values if named else {}) | self.settings))
        changed = {name: value for name, value in then.items() if value != self.all_settings[name]}
        return replace(self, settings=self.settings | (then if "network" in changed else changed))

    def prepare(self, device: str | torch.device = "auto") -> Trainer:
        chosen = choose_device(device)
        benchmark = data.load(self.benchmark) if isinstance(self.benchmark, str) else self.benchmark
        (method, settings), code = self.configured(), self.code
        own = set() if isinstance(self.method, str) else chosen_in(self._template())
        trainer = Trainer(method, benchmark, settings, self.seed, chosen, self.method_name, str(self.scale))
        suspects = (own | set(self.settings)) - {"tasks", "epochs"}
        trainer.suspects = {name: value for name, value in trainer.result.settings.items() if name in suspects}
        trainer.result.provenance.update({"preset": self.preset_name, "code": code} if code else {})
        return trainer

    @property
    def _protocol(self) -> str:
        return protocol_for(self.benchmark_name, getattr(self.benchmark, "source", None))

    def _preset(self, method: str, protocol: str) -> dict[str, Any]:
        values = preset(method, protocol, str(self.scale))
        if self.settings.get("network", values["network"]) == values["network"]:
            return values
        return {name: value for name, value in values.items() if name not in _NETWORK_SPECIFIC}

    def _template(self) -> Method:
        if isinstance(self.method, Method):
            return copy.deepcopy(self.method)
        if isinstance(self.method, type) and issubclass(self.method, Method):
            return self.method()
        if not isinstance(self.method, str):
            raise ValueError(
                f"method must be a name such as 'dualgpm', or a subclass of cl.Method, not {self.method!r}."
            )
        check_name("method", self.method, METHODS)
        return copy.deepcopy(METHODS[self.method])


def _typed(value: Any) -> str:
    """A value as `--set` reads it, without the brackets and quotes that shells treat in different ways."""
    if isinstance(value, tuple):
        return ",".join(map(_typed, value)) + "," * (len(value) < 2)
    return str(value)
