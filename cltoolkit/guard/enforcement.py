"""What a guard does at each step of an optimiser."""

import warnings
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from cltoolkit.guard import inventory
from cltoolkit.guard.held import Held
from cltoolkit.guard.inventory import IDLE, UNSEEN, Item

# Users expect such tensors to learn, so they are told once a task that they do not.
_SURPRISES = {
    UNSEEN: "If the old tasks run without it, as with an adapter for a new task, call guard.admit().",
    IDLE: "To keep such a weight able to learn, have it in an attached optimiser before guard.remember.",
}


class Enforcement:
    """The half of a `Guard` that the optimisers call."""

    tasks = 0  # how many are remembered

    def __init__(self, model: nn.Module, exclude: tuple[str, ...]) -> None:
        self.model, self._excluded = model, exclude
        self._held: dict[str, Held] = {}
        self._admitted: set[str] = set()  # free until the next `remember`
        self._explained: set[str] = set()
        self._just_loaded = False

    def _included(self) -> dict[str, Item]:
        """All that is not excluded. It is looked up by name each time, since a model may replace its tensors."""
        return inventory.without_excluded(inventory.take_inventory(self.model), self._excluded)

    def _guarded(self) -> dict[str, Item]:
        """All that is neither excluded nor admitted."""
        items = {name: item for name, item in self._included().items() if name not in self._admitted}
        for name, item in items.items() if self.tasks else ():
            if name not in self._held or self._held[name].shape != item.tensor.shape:
                part = name.rpartition(".")[0] or name
                admit = (
                    "guard.admit() to let all new tensors learn the next task, or " if name not in self._held else ""
                )
                raise RuntimeError(
                    f"{name} was added or reshaped after guard.remember, so it cannot be protected. If the old tasks "
                    f"do not depend on it, call {admit}guard.exclude({part!r}) to leave it free for good."
                )
        return items

    @torch.no_grad()
    def _before_step(self, optimizer: Optimizer, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self.tasks:
            return None
        items = self._guarded()
        stepped = stepped_by(items, optimizer)
        touched = {name: i for name, i in items.items() if not i.is_buffer and self._held[name].touched(i.tensor)}
        if self._notice_strays(touched):
            for name, item in items.items():
                self._held[name].accept(item.tensor)
        for name, item in touched.items():
            self._held[name].stamp(item.tensor)
        for name, item in stepped.items():
            self._held[name].expect_step(item.tensor)
        self._just_loaded = False

        # Protection comes from restricting the step. Restricting the gradient as well keeps Adam or L-BFGS from being
        # steered by directions that they may not take. SGD is linear in the gradient, so there it would add nothing.
        @torch.no_grad()
        def restrict_gradients() -> None:
            for name, item in stepped.items():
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
        stepped = stepped_by(items, optimizer)
        for name, item in items.items():
            if item.is_buffer or name in stepped:
                self._held[name].restrict_step(item.tensor)
        for name, item in stepped.items():
            reason = self._held[name].reason
            if reason in _SURPRISES and reason not in self._explained and item.tensor.grad is not None:
                self._explained.add(reason)
                warnings.warn(f"{name} is frozen, since it {reason}. {_SURPRISES[reason]}", stacklevel=4)

    def _refuse_stranger(self, optimizer: Optimizer) -> None:
        if not self.tasks:
            return
        items = stepped_by(inventory.take_inventory(self.model), optimizer)
        if names := [name for name in inventory.without_excluded(items, self._excluded) if name not in self._admitted]:
            raise RuntimeError(
                f"This {type(optimizer).__name__} would change {names[0]} without the guard, so the step was not "
                "taken. Call guard.attach(optimizer) for each new optimiser, or guard.remove() to stop protecting."
            )

    def _notice_strays(self, items: dict[str, Item]) -> bool:
        """Warn if something other than a guarded step has moved what is protected."""
        names = [name for name, item in items.items() if self.tasks and self._held[name].strayed(item.tensor)]
        if names and not self._just_loaded:  # the model's own state may have been loaded after ours
            changed = f"{names[0]} and {len(names) - 1} more" if len(names) > 1 else names[0]
            warnings.warn(
                f"{changed} changed outside a step of an attached "
                "optimiser, so the old tasks' outputs may have moved. If you loaded other weights, load the guard's "
                "state that goes with them. If this tensor should be free, exclude it.",
                stacklevel=4,
            )
        return bool(names)


def stepped_by(items: dict[str, Item], optimizer: Optimizer) -> dict[str, Item]:
    own = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    return {name: item for name, item in items.items() if id(item.tensor) in own}
