"""`protect`, and the guard that it returns."""

import warnings
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NoReturn

import torch
from torch import nn
from torch.optim import Optimizer

from cltoolkit.checks import check_epsilon, check_name
from cltoolkit.guard import inventory, passes, state
from cltoolkit.guard.held import Held
from cltoolkit.guard.hooks import Hooks
from cltoolkit.guard.inventory import Item
from cltoolkit.guard.report import Report, Row, row_for
from cltoolkit.guard.weight_memory import WeightMemory
from cltoolkit.memories import GPM, Decoupling, DualGPM, Memory, SpaceDecoupling

MEMORIES: dict[str, Callable[[int], Memory]] = {"dualgpm": DualGPM, "gpm": GPM, "sd": SpaceDecoupling}
_UNSEEN = "saw no input"  # the one reason for freezing that a later task can lift


def protect(
    model: nn.Module,
    optimizer: Optimizer,
    epsilon: float = 0.97,
    exclude: str | Iterable[str] = (),
    *,
    memory: str | Decoupling = "dualgpm",
    freeze: str | Iterable[str] = (),
) -> "Guard":
    """Keep a model from forgetting. Train as usual, and call `guard.remember(loader)` after each task.

    From then on, each step of the optimiser is projected for linear and convolution weights, and undone for every other
    parameter and buffer. `exclude` names the modules or tensors that stay free, such as a head for each task, and
    `freeze` the layers to fix and not project. `memory` is "dualgpm", "gpm", "sd", or SD's settings as a `Decoupling`.
    """
    return Guard(model, optimizer, epsilon, exclude, memory, freeze)


class Guard:
    """`cl.protect` makes one."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer,
        epsilon: float,
        exclude: str | Iterable[str],
        memory: str | Decoupling,
        freeze: str | Iterable[str],
    ) -> None:
        if not isinstance(model, nn.Module) or any(isinstance(m, torch.jit.ScriptModule) for m in model.modules()):
            raise ValueError("model must be an nn.Module, with no TorchScript part, since those take no hooks.")
        check_epsilon(epsilon)
        if not isinstance(memory, Decoupling):
            check_name("memory", memory, MEMORIES)
        self.model: nn.Module = getattr(model, "_orig_mod", model)  # what torch.compile has wrapped
        self.epsilon, self.tasks = float(epsilon), 0
        self._make = partial(SpaceDecoupling, settings=memory) if isinstance(memory, Decoupling) else MEMORIES[memory]
        self._exclude = inventory.checked_patterns("exclude", exclude, self.model)
        self._freeze = inventory.checked_patterns("freeze", freeze, self.model)
        self._held: dict[str, Held] = {}
        self._just_loaded = self._removed = False
        self._plan(self._guarded())  # refuses a layer that is too wide
        self._check_optimizer(optimizer)
        self._hooks = Hooks(self.model, self._refuse_stranger)
        self.attach(optimizer)

    def __repr__(self) -> str:
        status = "removed" if self._removed else f"epsilon={self.epsilon:g}, tasks={self.tasks}"
        return f"Guard({type(self.model).__name__}, {status})"

    def __reduce__(self) -> NoReturn:
        raise TypeError("A guard cannot be copied or pickled. Save guard.state_dict(), and load it into a new guard.")

    def attach(self, optimizer: Optimizer) -> None:
        """Guard this optimiser's steps too. Earlier ones stay attached."""
        self._check_optimizer(optimizer)
        self._hooks.attach(optimizer, self._before_step, self._after_step)

    def exclude(self, *names: str) -> None:
        """Leave these modules or tensors free from now on, such as a head that was added after `protect`."""
        exclude = self._exclude + inventory.checked_patterns("exclude", names, self.model)
        guarded = inventory.without_excluded(inventory.take_inventory(self.model), exclude)
        self._exclude = exclude
        self._hold({name: held for name, held in self._held.items() if name in guarded}, self.tasks)

    @torch.inference_mode(False)
    def remember(
        self, batches: Iterable[Any], epsilon: float | None = None, *, forward: passes.BatchFunction | None = None
    ) -> None:
        """Protect a finished task, given some of its batches: inputs, (inputs, labels), or dicts of arguments.

        `forward(batch)` calls the model, if `model(inputs)` will not do. An error or an interrupt changes nothing.
        """
        self._check_present()
        epsilon = self.epsilon if epsilon is None else epsilon
        check_epsilon(epsilon)
        items = self._guarded()
        self._notice_strays(items)
        reasons = self._plan(items)
        memories = {name: self._memory(name, items[name]) for name, reason in reasons.items() if not reason}
        summaries = {name: memory.summaries() for name, memory in memories.items()}
        weights = {name: items[name] for name in memories}
        used_elsewhere = passes.collect_inputs(self.model, weights, summaries, batches, forward)
        if memories and not used_elsewhere and not any(parts[0].count for parts in summaries.values()):
            raise ValueError("No layer saw an input. The batches are empty, or `forward` does not call this model.")

        held = {name: Held(reason=reason) for name, reason in reasons.items()}
        for name, memory in memories.items():
            inputs, known = summaries.pop(name), name in self._held and self._held[name].memory
            if name in used_elsewhere:
                held[name] = Held(reason="used outside its layer's forward")
            elif inputs[0].count:
                held[name] = Held(memory.updated(inputs, epsilon))
            else:
                held[name] = Held(memory) if known else Held(reason=_UNSEEN)
        if not any(each.memory for each in held.values()):
            warnings.warn(
                "No layer is projected, so only what is excluded can learn. See guard.report().", stacklevel=3
            )
        self._hold({name: each.accept(items[name].tensor) for name, each in held.items()}, self.tasks + 1)
        self._just_loaded = False
        for optimizer in self._hooks.optimizers:
            if isinstance(optimizer, torch.optim.LBFGS):  # its history would lead the line search where it may not go
                optimizer.state.clear()

    @torch.inference_mode(False)
    def report(self, batches: Iterable[Any] | None = None, *, loss: passes.BatchFunction | None = None) -> Report:
        """Each tensor's treatment, rank, memory and leak. With the next task's batches, each layer's GRR too.

        GRR is that of the cross-entropy on batches of (inputs, labels), unless `loss(batch)` gives another loss.
        """
        self._check_present()
        items = self._guarded()
        self._notice_strays(items)
        memories = {name: held.memory for name, held in self._held.items() if held.memory and name in items}
        if batches is not None and not self.tasks:
            raise ValueError("GRR is measured against a memory. Call guard.remember on a finished task first.")
        grr = {} if batches is None else passes.measure_retention(self.model, memories, batches, loss)
        rows = [
            row_for(name, item, self._held[name], not self._just_loaded, grr.get(name))
            if name in items and self.tasks
            else Row(name, "free" if name in items else "excluded")
            for name, item in inventory.take_inventory(self.model).items()
        ]
        return Report(tuple(rows), self.tasks)

    def state_dict(self) -> dict[str, Any]:
        """The memories and treatments, without the model's weights, as a restricted `torch.load` accepts them."""
        return state.encode(self.epsilon, self.tasks, self._held)

    @torch.inference_mode(False)
    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Take over a saved state, before or after the model takes its own. An error changes nothing."""
        self._check_present()
        everything = inventory.take_inventory(self.model)
        items = inventory.without_excluded(everything, self._exclude)
        epsilon, tasks, held = state.decode(saved, items, everything.keys() - items.keys(), self._make)
        self._hold(held, tasks)
        self.epsilon, self._just_loaded = epsilon, True

    def remove(self) -> None:
        """Take every hook off, which leaves the model unprotected. `state_dict` still works."""
        self._hooks.remove()
        self._removed = True

    def _hold(self, held: dict[str, Held], tasks: int) -> None:
        self._check_present()
        self._held, self.tasks = held, tasks
        self._hooks.hold_statistics(held)
        self._hooks.harmless.clear()

    def _guarded(self) -> dict[str, Item]:
        """All that is not excluded. It is looked up by name each time, since a model may replace its tensors."""
        items = inventory.without_excluded(inventory.take_inventory(self.model), self._exclude)
        for name, item in items.items() if self.tasks else ():
            if name not in self._held or self._held[name].value.shape != item.tensor.shape:
                part = name.rpartition(".")[0] or name
                raise RuntimeError(
                    f"{name} was added or reshaped after guard.remember, so it cannot be protected. "
                    f"If the old tasks do not depend on it, call guard.exclude({part!r})."
                )
        return items

    def _plan(self, items: dict[str, Item]) -> dict[str, str]:
        """Why each tensor must be frozen, or "" if it can be projected."""
        earlier = {name: held.reason for name, held in self._held.items() if held.reason != _UNSEEN}
        reasons = inventory.reasons_to_freeze(items, self._freeze)
        return {name: reason or earlier.get(name, "") for name, reason in reasons.items()}

    def _memory(self, name: str, item: Item) -> WeightMemory:
        known = self._held[name].memory if name in self._held else None
        return known or WeightMemory.empty(item.tensor, item.groups, self._make)

    @torch.no_grad()
    def _before_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.tasks:
            return None
        items = self._guarded()
        touched = {name: i for name, i in items.items() if not i.is_buffer and self._held[name].touched(i.tensor)}
        if self._notice_strays(touched):
            for name, item in items.items():
                self._held[name].accept(item.tensor)
        self._just_loaded = False

        # Protection comes from restricting the step. Restricting the gradient as well keeps Adam or L-BFGS from being
        # steered by directions that they may not take. SGD is linear in the gradient, so there it would add nothing.
        @torch.no_grad()
        def restrict_gradients() -> None:
            for name, item in _stepped(items, optimizer).items():
                if item.tensor.grad is not None:
                    self._held[name].restrict_gradient(item.tensor.grad)

        if type(optimizer) is torch.optim.SGD:
            return None
        closure = kwargs.get("closure", args[1] if len(args) > 1 else None)  # args[0] is the optimiser
        if not callable(closure):
            return restrict_gradients()

        def restricted() -> Any:
            loss = closure()
            restrict_gradients()
            return loss

        if "closure" in kwargs:
            return args, {**kwargs, "closure": restricted}
        return (optimizer, restricted, *args[2:]), kwargs

    @torch.no_grad()
    def _after_step(self, optimizer: Optimizer, args: Any, kwargs: Any) -> None:
        items = self._guarded() if self.tasks else {}
        stepped = _stepped(items, optimizer)
        for name, item in items.items():
            if item.is_buffer or name in stepped:
                self._held[name].restrict_step(item.tensor)

    def _refuse_stranger(self, optimizer: Optimizer) -> None:
        if not self.tasks:
            return
        items = _stepped(inventory.take_inventory(self.model), optimizer)
        if names := list(inventory.without_excluded(items, self._exclude)):
            raise RuntimeError(
                f"This {type(optimizer).__name__} would change {names[0]} without the guard, so the step was not "
                "taken. Call guard.attach(optimizer) for each new optimiser, or guard.remove() to stop protecting."
            )

    def _notice_strays(self, items: dict[str, Item]) -> bool:
        """Warn if something other than a guarded step has moved what is protected."""
        names = [name for name, item in items.items() if self.tasks and self._held[name].strayed(item.tensor)]
        if names and not self._just_loaded:  # the model's own state may have been loaded after ours
            warnings.warn(
                f"{names[0]}{f' and {len(names) - 1} more' * (len(names) > 1)} changed outside a step of an attached "
                "optimiser, so the old tasks' outputs may have moved. If you loaded other weights, load the guard's "
                "state that goes with them. If this tensor should be free, exclude it.",
                stacklevel=4,
            )
        return bool(names)

    def _check_optimizer(self, optimizer: Optimizer) -> None:
        self._check_present()
        if not isinstance(optimizer, Optimizer):
            raise ValueError(f"optimizer must be a torch.optim.Optimizer, not a {type(optimizer).__name__}.")
        if not _stepped(inventory.take_inventory(self.model), optimizer):
            raise ValueError("This optimiser holds none of the model's parameters. Make it from model.parameters().")

    def _check_present(self) -> None:
        if self._removed:
            raise RuntimeError("This guard was removed. Make another with cl.protect, and load this one's state_dict.")


def _stepped(items: dict[str, Item], optimizer: Optimizer) -> dict[str, Item]:
    own = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    return {name: item for name, item in items.items() if id(item.tensor) in own}
