"""One run, described: a method, a benchmark, a scale, a seed and whatever departs from the preset."""

import copy
import hashlib
import json
import os
import re
from dataclasses import dataclass, field, replace
from typing import Any

import torch

from cltoolkit import data, migrate
from cltoolkit.checks import check_count, check_flag, check_name
from cltoolkit.devices import choose_device
from cltoolkit.experiments.own_code import code_digest, network_digest
from cltoolkit.experiments.presets import (
    METHODS,
    PROTOCOLS,
    choose_scale,
    following,
    nearest_name,
    preset,
    protocol_for,
    usual_settings,
)
from cltoolkit.models import NETWORKS
from cltoolkit.models.own import MakeBody
from cltoolkit.settings import Settings, chosen_in, is_ours, plain, settings_of, with_settings
from cltoolkit.storage import command_line
from cltoolkit.trainers import Method, Trainer, provenance

MethodLike = str | Method | type[Method]
# A preset gives these for its own network, so they lapse when another network is asked for.
_NETWORK_SPECIFIC = ("widths", "dropout", "layer_samples")
_FOR_VECTORS = {"network": "mlp", "widths": (128, 128), "augment": False}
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
        check_flag("class_incremental", self.class_incremental)
        self.configured()

    @property
    def make_body(self) -> MakeBody | None:
        """The user's own network, if there is one."""
        return network if callable(network := self.settings.get("network")) else None

    @property
    def class_incremental(self) -> bool:
        """It changes no training, so it is none of a result's settings."""
        return self.settings.get("class_incremental", False)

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
        """A digest of the code of the method and the network, unless their names say what that is."""
        named = isinstance(self.method, str) and is_ours(type(self._template()))
        digests = [] if named else [code_digest(self.configured()[0])]
        return "-".join(digests + ([] if self.make_body is None else [network_digest(self.make_body)])) or None

    @property
    def name(self) -> str:
        """A file name that differs between jobs whose settings, data or code differ."""
        return self.name_for(self.code)

    def name_for(self, code: str | None) -> str:
        fingerprint = None if isinstance(self.benchmark, str) else self.benchmark.fingerprint
        settings = {name: float(v) if type(v) is int else v for name, v in self.all_settings.items()}  # K=10 is K=10.0
        # A setting that was added later is left out at its old value, so that files keep their names.
        settings = {
            name: value for name, value in settings.items() if (name, value) not in migrate.ADDED_SETTINGS.items()
        }
        text = json.dumps([settings, fingerprint], sort_keys=True, default=repr)
        digest = hashlib.sha256(text.encode()).hexdigest()[:8]
        if code:
            digest += f"-{code}"
        if self.class_incremental:
            digest += "-ci"
        words = f"{self.benchmark_name}_{self.scale}_{self.method_name}_{digest}_seed{self.seed}"
        return re.sub(r"[^\w+-]", "-", words)

    @property
    def command(self) -> str:
        """The command line that makes this run."""
        words = ["cltoolkit", "run", self.method_name, self.benchmark_name, "--scale", str(self.scale)]
        words += ["--seed", str(self.seed)]
        if self.settings:
            words.append("--set")
        return command_line(words + [f"{name}={_typed(value)}" for name, value in self._named(self.settings).items()])

    def configured(self, release: str | None = None) -> tuple[Method, Settings]:
        """A fresh method and the training settings, from the preset (of `release`) and this job's own values."""
        template = self._template()
        known = settings_of(Settings()) | settings_of(template)
        own = {name: value for name, value in self._named(self.settings).items() if name != "class_incremental"}
        for name in own:
            if name in _ARGUMENTS and name not in known:
                raise ValueError(f"{name} is not a setting, but an argument of {_ARGUMENTS[name]}.")
            owners = [other for other, method in METHODS.items() if name in settings_of(method)]
            if name not in known and owners:
                raise ValueError(f"{self.method_name!r} has no setting {name!r}. It belongs to {', '.join(owners)}.")
            check_name("setting", name, known)
        values = self._preset(self.preset_name, self._protocol, release)
        if self.make_body is None:
            if str(own.get("network")).startswith("own "):
                raise ValueError(f"{own['network']!r} only names your network. Pass the function that makes it.")
            check_name("network", (values | own)["network"], NETWORKS)
        chosen = set() if isinstance(self.method, str) else chosen_in(template)
        for_method = {name: value for name, value in values.items() if name not in chosen}
        method, settings = with_settings(template, for_method | own), with_settings(Settings(), values | own)
        if release:
            return method, settings
        usual = usual_settings(self.preset_name, values)
        followers = following(self.preset_name, self._protocol, usual, settings_of(settings) | settings_of(method))
        followers = {name: value for name, value in followers.items() if name not in chosen | own.keys()}
        return with_settings(method, followers), with_settings(settings, followers)

    def as_released(self) -> list["Job"]:
        """This job with the settings that each earlier release gave it, under which its files of that time go on."""
        jobs = []
        for then in (self._settings_of_release(release) for release in migrate.PRESETS):
            job = self
            while changed := {name: then[name] for name, now in job.all_settings.items() if then.get(name, now) != now}:
                job = replace(job, settings=job.settings | changed)  # and other settings may follow these
            jobs.append(job)
        return jobs

    def _settings_of_release(self, release: str) -> dict[str, Any]:
        """In 0.1 a method given as an object took no method's presets, and a benchmark's name chose its protocol."""
        if release != "0.1":
            method, settings = self.configured(release)
            return settings_of(settings) | settings_of(method)
        offered = PROTOCOLS.get(self.benchmark_name, [self.scale])
        if self.make_body is not None or self._has_vectors or self.scale not in offered:  # it had no such runs
            return {}
        named = isinstance(self.method, str)
        values = self._preset(self.method_name if named else "", self.benchmark_name, release)
        then = settings_of(with_settings(Settings(), values | self.settings))
        return then | settings_of(
            with_settings(self._template(), (values if named else migrate.ADDED_SETTINGS) | self.settings)
        )

    def prepare(self, device: str | torch.device = "auto", library: str | None = None) -> Trainer:
        """The run, not yet started. `library` is the digest that a sweep took of the package when it began."""
        benchmark = data.load(self.benchmark) if isinstance(self.benchmark, str) else self.benchmark
        method, settings = self.configured()
        facts: dict[str, Any] = {"library": library or provenance.library_digest()}
        if code := self.code:
            facts["code"] = code
        own = set(self.settings) | (set() if isinstance(self.method, str) else chosen_in(self._template()))
        suspects = {name: value for name, value in self.all_settings.items() if name in own - {"tasks", "epochs"}}
        if not (isinstance(self.method, str) and is_ours(type(method))):
            facts |= {"preset": self.preset_name, "chosen": sorted(suspects.keys() & settings_of(method).keys())}
        return Trainer(
            method,
            benchmark,
            settings,
            self.seed,
            choose_device(device),
            self.method_name,
            str(self.scale),
            self.make_body,
            class_incremental=self.class_incremental,
            suspects=suspects,
            facts=facts,
        )

    def identity(self) -> dict[str, Any]:
        """What a stored run must agree with. Your own code is run as far as its first task, since it may read files."""
        if self.code:
            return provenance.identity(self.prepare("cpu").result)
        settings = {name: value for name, value in self.all_settings.items() if (name, value) != ("tasks", None)}
        run = {"method": self.method_name, "benchmark": self.benchmark_name, "seed": self.seed, "settings": settings}
        digests = {} if isinstance(self.benchmark, str) else provenance.data_digests(self.benchmark)
        return run | digests | provenance.VERSIONS | {"library": provenance.library_digest()}

    def unlike(self, other: "Job") -> dict[str, Any]:
        """This job's settings, where they are not the other's."""
        theirs = other.all_settings
        return {name: value for name, value in self.all_settings.items() if value != theirs[name]}

    @property
    def _protocol(self) -> str:
        return protocol_for(self.benchmark_name, getattr(self.benchmark, "source", None))

    @property
    def _has_vectors(self) -> bool:
        return getattr(self.benchmark, "input_kind", None) == "vectors"

    def _named(self, settings: dict[str, Any]) -> dict[str, Any]:
        if (make := self.make_body) is None:
            return settings
        inner = getattr(make, "func", make)  # of a partial
        return settings | {"network": f"own {getattr(inner, '__name__', type(inner).__name__)}"}

    def _preset(self, method: str, protocol: str, release: str | None) -> dict[str, Any]:
        values = preset(method, protocol, str(self.scale), migrate.PRESETS[release] if release else ())
        if self._has_vectors:
            values = _without_network(values) | _FOR_VECTORS
        if release and self.make_body is not None and values.get("norm") == "batch":
            values = values | {"norm": "running"}
        return (
            values if self.settings.get("network", values["network"]) == values["network"] else _without_network(values)
        )

    def _template(self) -> Method:
        return template_of(self.method)


def template_of(method: MethodLike) -> Method:
    """A fresh method, from its name, its class or an object."""
    if isinstance(method, Method):
        return copy.deepcopy(method)
    if isinstance(method, type) and issubclass(method, Method):
        return method()
    if not isinstance(method, str):
        raise ValueError(f"method must be a name such as 'dualgpm', or a subclass of cl.Method, not {method!r}.")
    check_name("method", method, METHODS)
    return copy.deepcopy(METHODS[method])


def _without_network(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if name not in _NETWORK_SPECIFIC}


def _typed(value: Any) -> str:
    """A value as `--set` reads it, without the brackets and quotes that shells treat in different ways."""
    if isinstance(value, tuple):
        return ",".join(map(_typed, value)) + ("," if len(value) < 2 else "")
    return str(value)
