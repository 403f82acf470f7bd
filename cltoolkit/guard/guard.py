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
from cltoolkit.guard.enforcement import Enforcement, stepped_by
from cltoolkit.guard.held import Held, WeightMemory
from cltoolkit.guard.hooks import Hooks, unwrapped
from cltoolkit.guard.inventory import IDLE, NAMED, UNSEEN, Item
from cltoolkit.guard.report import Report, Row, row_for
from cltoolkit.memories import GPM, Decoupling, DualGPM, Memory, SpaceDecoupling
from cltoolkit.models.inputs import check_whole

MEMORIES: dict[str, Callable[[int], Memory]] = {"dualgpm": DualGPM, "gpm": GPM, "sd": SpaceDecoupling}
MemoryLike = str | Decoupling | Callable[[int], Memory]


def protect(
    model: nn.Module,
    optimizer: Optimizer,
    epsilon: float = 0.97,
    exclude: str | Iterable[str] = (),
    *,
    memory: MemoryLike = "dualgpm",
    freeze: str | Iterable[str] = (),
) -> "Guard":
    """Keep a model from forgetting. Train as usual, and call `guard.remember(loader)` after each task.

    From then on, each step of the optimiser is projected for linear and convolution weights, and undone for every other
    parameter and buffer. `exclude` names the modules or tensors that stay free, such as a head for each task, and
    `freeze` the layers to fix and not project. `memory` is "dualgpm", "gpm", "sd", SD's settings as a `Decoupling`,
    or the class of a memory of your own.
    """
    return Guard(model, optimizer, epsilon, exclude, memory, freeze)


class Guard(Enforcement):
    """`cl.protect` makes one."""

    def __init__(
        self,
        model: nn.Module,
        optimizer: Optimizer,
        epsilon: float,
        exclude: str | Iterable[str],
        memory: MemoryLike,
        freeze: str | Iterable[str],
    ) -> None:
        if not isinstance(model, nn.Module) or any(isinstance(m, torch.jit.ScriptModule) for m in model.modules()):
            raise ValueError("model must be an nn.Module, with no TorchScript part, since those take no hooks.")
        check_epsilon(epsilon)
        self._make = _maker(memory)
        model = getattr(model, "_original_module", model)  # what Fabric has wrapped,
        model = getattr(model, "_orig_mod", model)  # and torch.compile
        check_whole(model)
        super().__init__(model, inventory.checked_patterns("exclude", exclude, model))
        self.epsilon, self._removed = float(epsilon), False
        self._freeze = inventory.checked_patterns("freeze", freeze, self.model)
        self._check_optimizer(optimizer)
        self._plan(self._included(), unwrapped(optimizer))  # refuses a layer that is too wide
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
        exclude = self._excluded + inventory.checked_patterns("exclude", names, self.model)
        guarded = inventory.without_excluded(inventory.take_inventory(self.model), exclude)
        self._excluded = exclude
        self._hold({name: held for name, held in self._held.items() if name in guarded}, self.tasks)

    def admit(self, *names: str) -> None:
        """Let what no old task has used learn freely, until the next `remember` protects it: a new task's adapter.

        That is every tensor that was added since `remember`, or has seen no input; or those of them that are named.
        The old tasks are safe only if they run without these tensors.
        """
        self._check_present()
        patterns = inventory.checked_patterns("admit", names, self.model)
        if not self.tasks:
            return
        items, held = self._included(), dict(self._held)
        for old in held.keys() - items.keys():  # wrapping a layer in an adapter renames its weight, which is not new
            if new := next((name for name in items if name not in held and held[old].holds(items[name].tensor)), None):
                held[new] = held.pop(old)
        unused = {name for name in items if name not in held or held[name].reason == UNSEEN}
        for pattern in patterns:
            if not any(items[name].named_by([pattern]) for name in unused):
                raise ValueError(
                    f"{pattern!r} names nothing that is new or unused. To free it although the old tasks depend on it, "
                    f"call guard.exclude({pattern!r})."
                )
        chosen = {name for name in unused if not patterns or items[name].named_by(patterns)}
        self._hold({name: each for name, each in held.items() if name not in chosen}, self.tasks)
        self._admitted |= chosen

    @torch.inference_mode(False)
    def remember(
        self,
        batches: Iterable[Any],
        epsilon: float | None = None,
        *,
        forward: passes.BatchFunction | None = None,
        mask: passes.BatchFunction | None = None,
    ) -> None:
        """Protect a finished task, given some of its batches: inputs, (inputs, labels), or dicts of arguments.

        `forward(batch)` calls the model, if `model(inputs)` will not do. `mask(batch)` is true at real tokens and false
        at padding, if a dict's `attention_mask` does not say so. An error or an interrupt changes nothing.
        """
        self._check_present()
        epsilon = self.epsilon if epsilon is None else epsilon
        check_epsilon(epsilon)
        check_whole(self.model)
        self._notice_strays(self._guarded())
        items = self._included()
        reasons = self._plan(items, self._hooks.optimizers)
        memories = {name: self._memory(name, items[name]) for name, reason in reasons.items() if not reason}
        summaries = {name: memory.summaries() for name, memory in memories.items()}
        seen, used_elsewhere = passes.collect_inputs(self.model, items, summaries, batches, forward, mask)
        fed = used_elsewhere or any(parts[0].count for parts in summaries.values())
        if (items and not seen) or (seen & memories.keys() and not fed):
            raise ValueError(
                "No layer saw an input. The batches are empty or all padding, or `forward` does not call this model."
            )

        seen |= {name for name, each in self._held.items() if each.reason != UNSEEN}
        held = {name: Held(reason=why if name in seen or why == NAMED else UNSEEN) for name, why in reasons.items()}
        for name, memory in memories.items():
            inputs, known = summaries.pop(name), name in self._held and self._held[name].memory
            if name in used_elsewhere:
                held[name] = Held(reason="used outside its layer's forward")
            elif inputs[0].count:
                held[name] = Held(memory.updated(inputs, epsilon))
            else:
                held[name] = Held(memory) if known else Held(reason=UNSEEN)
        if not any(each.memory for each in held.values()):
            warnings.warn(
                "No layer is projected, so only what is excluded can learn. See guard.report().", stacklevel=3
            )
        self._hold({name: each.accept(items[name].tensor) for name, each in held.items()}, self.tasks + 1)
        self._admitted, self._just_loaded = set(), False
        for optimizer in self._hooks.optimizers:
            if isinstance(optimizer, torch.optim.LBFGS):  # its history would lead the line search where it may not go
                optimizer.state.clear()

    @torch.inference_mode(False)
    def report(self, batches: Iterable[Any] | None = None, *, loss: passes.BatchFunction | None = None) -> Report:
        """Each tensor's treatment, rank, memory and leak. With the next task's batches, each layer's GRR too.

        GRR is that of the model's own `.loss`, or else of the cross-entropy, unless `loss(batch)` gives another.
        """
        self._check_present()
        items = self._guarded()
        self._notice_strays(items)
        memories = {name: held.memory for name, held in self._held.items() if held.memory and name in items}
        if batches is not None and not self.tasks:
            raise ValueError("GRR is measured against a memory. Call guard.remember on a finished task first.")
        grr = {} if batches is None else passes.measure_retention(self.model, memories, batches, loss)
        free = self._included()
        rows = [
            row_for(name, item, self._held[name], not self._just_loaded, grr.get(name))
            if name in items and self.tasks
            else Row(name, "free" if name in free else "excluded")
            for name, item in inventory.take_inventory(self.model).items()
        ]
        return Report(tuple(rows), self.tasks)

    def state_dict(self) -> dict[str, Any]:
        """The memories and treatments, without the model's weights, as a restricted `torch.load` accepts them."""
        return state.encode(self.epsilon, self.tasks, self._held, self._admitted)

    @torch.inference_mode(False)
    def load_state_dict(self, saved: dict[str, Any]) -> None:
        """Take over a saved state, before or after the model takes its own. An error changes nothing."""
        self._check_present()
        everything = inventory.take_inventory(self.model)
        items = inventory.without_excluded(everything, self._excluded)
        epsilon, tasks, held, admitted = state.decode(saved, items, everything.keys() - items.keys(), self._make)
        self._hold(held, tasks)
        self.epsilon, self._admitted, self._just_loaded = epsilon, admitted, True

    def remove(self) -> None:
        """Take every hook off, which leaves the model unprotected. `state_dict` still works."""
        self._hooks.remove()
        self._removed = True

    def _hold(self, held: dict[str, Held], tasks: int) -> None:
        self._check_present()
        self._held, self.tasks = held, tasks
        self._hooks.hold_statistics(held)
        self._hooks.harmless.clear()
        self._explained.clear()

    def _plan(self, items: dict[str, Item], optimizers: Iterable[Optimizer]) -> dict[str, str]:
        """Why each tensor must be frozen, or "" if it can be projected."""
        stepped = {name for optimizer in optimizers for name in stepped_by(items, optimizer)}
        idle = {name: IDLE for name, item in items.items() if not item.tensor.requires_grad and name not in stepped}
        # Inputs that were not remembered cannot be made up for, and a memory that exists is kept up to date.
        earlier = {name: held.reason for name, held in self._held.items() if held.reason != UNSEEN}
        return inventory.reasons_to_freeze(items, self._freeze, idle | earlier)

    def _memory(self, name: str, item: Item) -> WeightMemory:
        known = self._held[name].memory if name in self._held else None
        return known or WeightMemory.empty(item, self._make)

    def _check_optimizer(self, optimizer: Optimizer) -> None:
        self._check_present()
        if not unwrapped(optimizer):
            raise ValueError(f"optimizer must be a torch.optim.Optimizer, not a {type(optimizer).__name__}.")
        if not stepped_by(inventory.take_inventory(self.model), unwrapped(optimizer)[-1]):
            raise ValueError("This optimiser holds none of the model's parameters. Make it from model.parameters().")

    def _check_present(self) -> None:
        if self._removed:
            raise RuntimeError("This guard was removed. Make another with cl.protect, and load this one's state_dict.")


def _maker(memory: MemoryLike) -> Callable[[int], Memory]:
    if isinstance(memory, Decoupling):
        return partial(SpaceDecoupling, settings=memory)
    if isinstance(memory, Memory):
        raise ValueError(f"Each layer needs a memory of its own, so pass the class: memory={type(memory).__name__}.")
    if not callable(memory):
        check_name("memory", memory, MEMORIES)
        return MEMORIES[memory]
    if not isinstance(memory(1), Memory):
        raise ValueError(f"memory must make a cl.memories.Memory from a layer's input size, but {memory!r} does not.")
    return memory
