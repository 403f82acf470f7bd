"""A digest of a user's method or network, which gives the files of each version of it their own name.

It is made from compiled code, since a class in a notebook has no source file, and so ignores comments and layout. It
follows the code to every function, class, module and value that it names, and stops at installed libraries.
"""

import dis
import hashlib
import importlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import numpy as np
import torch

from cltoolkit.settings import is_ours, settings_of


def code_digest(method: object) -> str:
    """It covers all that makes up the method but its settings, which a job's name holds already."""
    packages = {_package(kind) for kind in type(method).__mro__[:-1] if not is_ours(kind)} - sys.stdlib_module_names
    return hashlib.sha256(repr(_Reader(packages).parts(method)).encode()).hexdigest()[:8]


def network_digest(make_body: object) -> str:
    """It covers a network's code, and any weights that the code holds or names."""
    return hashlib.sha256(repr(_Reader(set()).read(make_body)).encode()).hexdigest()[:8]


def _package(thing: Any) -> str:
    name = thing.__name__ if isinstance(thing, ModuleType) else str(thing.__module__)
    return name.partition(".")[0]


def _steps(code: CodeType) -> Iterator[dis.Instruction]:
    """Its instructions, and those of the functions that it defines."""
    yield from dis.get_instructions(code)
    for inner in code.co_consts:
        yield from _steps(inner) if isinstance(inner, CodeType) else ()


def _names(code: CodeType, *operations: str) -> set[str]:
    """Those that these operations take."""
    return {step.argval for step in _steps(code) if step.opcode in dis.hasname and step.opname.startswith(operations)}


def _options(part: torch.nn.Module) -> dict[str, Any]:
    public = {name: each for name, each in vars(part).items() if name[0] != "_" and name != "training"}
    return {name: each for name, each in public.items() if not isinstance(each, torch.Tensor)}


def _logs(code: CodeType, outside: Mapping[str, Any]) -> Iterator[object]:
    """The very lists that the code appends to, as in `LOG.append(x)` or `LOGS["loss"].append(x)`."""
    reached: Any = None
    for step in _steps(code):
        if step.argval == "append" and isinstance(reached, list):
            yield reached
        if step.opname in ("LOAD_GLOBAL", "LOAD_DEREF"):
            reached = outside.get(step.argval)
        elif step.opname == "LOAD_CONST" and isinstance(reached, dict):
            reached = reached.get(step.argval)
        elif step.opname == "LOAD_ATTR":
            reached = inspect.getattr_static(reached, step.argval, None)
        elif step.opname != "BINARY_SUBSCR" and step.argrepr != "[]":
            reached = None


class _Reader:
    def __init__(self, packages: set[str]) -> None:
        self.packages = packages  # the method's own, which count as the user's even where they are installed
        self.seen: dict[int, object] = {}
        self.logs: set[int] = set()  # lists that the code writes, and that are no input to it

    def parts(self, whole: object) -> Any:
        """A method, or a dataclass inside one."""
        settings = settings_of(whole).keys() | {"_given"}
        return self.read(type(whole)), [
            (name, self.parts(value) if is_dataclass(value) and not isinstance(value, type) else self.read(value))
            for name, value in sorted(getattr(whole, "__dict__", {}).items())
            if name not in settings or callable(value)
        ]

    def is_users(self, thing: Any) -> bool:
        package = _package(thing)
        if package in self.packages or package in ("__main__", "__mp_main__"):
            return True
        if package in ("torch", "torchvision", "numpy"):  # on a cluster, they may lie in a folder of any name
            return False
        file = getattr(sys.modules.get(package), "__file__", None) or ""
        return package not in ("cltoolkit", *sys.stdlib_module_names) and not re.search(r"(site|dist)-packages", file)

    def read(self, value: Any, names: frozenset[str] = frozenset()) -> Any:
        """`value` as plain values that are the same in every process. `names` are those that its user's code has."""
        if isinstance(value, bool | int | float | str | bytes | None):
            return value
        if isinstance(value, torch.Tensor):
            return self.read(value.detach().cpu().double().numpy())
        if isinstance(value, np.ndarray) and value.dtype != object:
            return hashlib.sha256(value.tobytes()).hexdigest()
        if isinstance(value, CodeType):
            return value.co_code, value.co_names, self.read(value.co_consts)
        if isinstance(value, tuple):
            return [self.read(each, names) for each in value]
        if isinstance(value, ModuleType):
            used = sorted(names & vars(value).keys()) if self.is_users(value) else []
            return value.__name__, [self.read(vars(value)[name], names - {name}) for name in used]
        if isinstance(value, type | FunctionType) and not self.is_users(value):
            return _package(value), value.__qualname__
        if id(value) in self.seen:
            return "again"
        self.seen[id(value)] = value
        return self._contents(value, names)

    def _contents(self, value: Any, names: frozenset[str]) -> Any:
        if isinstance(value, FunctionType):
            code = value.__code__
            outside = {name: value.__globals__.get(name) for name in sorted(_names(code, "LOAD_GLOBAL"))}
            cells = zip(code.co_freevars, value.__closure__ or (), strict=True)
            outside |= {name: cell.cell_contents for name, cell in cells if "empty>" not in repr(cell)}
            for name in sorted(_names(code, "IMPORT_NAME")):
                with suppress(ImportError, ValueError):  # a relative import, or one that the code can do without
                    if self.is_users(module := importlib.import_module(name)):
                        outside[f"import {name}"] = module
            self.logs.update(map(id, _logs(code, outside)))
            names = frozenset(_names(code, "LOAD", "IMPORT_FROM"))
            own = self.read((code, value.__defaults__, value.__kwdefaults__), names)
            return own + [self.read(each, names) for each in outside.values()]
        if isinstance(value, type):
            members = {name: each for name, each in vars(value).items() if name[:2] != "__" or callable(each)}
            return self.read((value.__bases__, members))
        if isinstance(value, torch.nn.Module):  # in whichever mode, and whatever it was last called with
            parts = [(type(part), _options(part)) for part in value.modules()]
            return self.read((parts, value.state_dict(), [each.requires_grad for each in value.parameters()]))
        if id(value) in self.logs:
            return "log"
        if isinstance(value, Mapping | list):
            return self.read(tuple(value.items() if isinstance(value, Mapping) else value), names)
        if isinstance(value, set | frozenset):
            return sorted(repr(self.read(each)) for each in value)
        if isinstance(value, partial):
            return self.read((value.func, value.args, value.keywords))
        if isinstance(value, MethodType | staticmethod | classmethod | property):
            return self.read(value.fget if isinstance(value, property) else value.__func__)
        if wrapped := inspect.getattr_static(value, "__wrapped__", None):  # as by functools.cache
            return self.read(wrapped)
        if self.is_users(type(value)) and hasattr(value, "__dict__"):
            return self.read((type(value), vars(value)))
        return re.sub(r" at 0x\w+", "", repr(value))
