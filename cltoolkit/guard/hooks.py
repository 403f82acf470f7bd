"""Where a guard meets PyTorch: hooks on the model, on its optimisers, and one that watches all other optimisers."""

from collections.abc import Callable, Container
from typing import Any, ClassVar, cast
from weakref import WeakKeyDictionary, WeakSet

from torch import nn
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook
from torch.utils.hooks import RemovableHandle


class Hooks:
    _watchers: ClassVar[WeakSet["Hooks"]] = WeakSet()  # weak, so that a guard lives only as long as its model
    _watch: ClassVar[RemovableHandle | None] = None

    def __init__(self, model: nn.Module, on_stranger: Callable[[Optimizer], None]) -> None:
        if any(isinstance(hook, _ModuleHook) for part in model.modules() for hook in part._forward_pre_hooks.values()):
            raise ValueError(
                "This model has a guard already. For a new optimiser, call guard.attach(optimizer). "
                "To start again, call guard.remove() first."
            )
        self.model, self.on_stranger = model, on_stranger
        self.optimizers: WeakKeyDictionary[Optimizer, list[RemovableHandle]] = WeakKeyDictionary()
        # Optimisers found harmless, and how many parameters they had then. Looking at every step would slow them all.
        self.harmless: WeakKeyDictionary[Optimizer, int] = WeakKeyDictionary()
        self._modules: dict[nn.Module, _ModuleHook] = {model: _ModuleHook(model, self)}
        self.hold_statistics(())
        Hooks._watchers.add(self)
        Hooks._watch = Hooks._watch or register_optimizer_step_pre_hook(_watch_step)

    def attach(self, optimizer: Optimizer, before: Callable[..., Any], after: Callable[..., None]) -> None:
        for each in unwrapped(optimizer):
            if each not in self.optimizers:
                self.optimizers[each] = [each.register_step_pre_hook(before), each.register_step_post_hook(after)]

    def hold_statistics(self, frozen: Container[str]) -> None:
        """Keep the norm layers whose running statistics are in `frozen` in eval mode, whatever `model.train()` says."""
        for name, module in self.model.named_modules():
            if isinstance(module, nn.modules.batchnorm._NormBase):
                if module not in self._modules:
                    self._modules[module] = _ModuleHook(module, self)
                self._modules[module].hold(module, f"{name}.running_mean".lstrip(".") in frozen)

    def remove(self) -> None:
        for module, hook in self._modules.items():
            hook.hold(module, False)
            hook.handle.remove()
        for handles in self.optimizers.values():
            for handle in handles:
                handle.remove()
        Hooks._watchers.discard(self)
        if Hooks._watch and not Hooks._watchers:
            Hooks._watch.remove()
            Hooks._watch = None


def unwrapped(optimizer: object) -> list[Optimizer]:
    """The optimisers that take this one's steps. Accelerate, Lightning and Fabric keep the real one as `.optimizer`,
    and have no hooks of their own. A wrapper that has, such as a Lookahead, may write to the weights too."""
    inner = getattr(optimizer, "optimizer", None)
    within = [] if inner is None or inner is optimizer else unwrapped(inner)
    own = isinstance(optimizer, Optimizer) and "_optimizer_step_pre_hooks" in vars(optimizer)
    return ([cast(Optimizer, optimizer)] if own else []) + within


class _ModuleHook:
    def __init__(self, module: nn.Module, hooks: Hooks) -> None:
        self.hooks, self.holding, self.overruled = hooks, False, False
        self.handle = module.register_forward_pre_hook(self)

    def __call__(self, module: nn.Module, arguments: tuple[Any, ...]) -> None:
        if self.holding and module.training:
            module.training, self.overruled = False, True

    def hold(self, module: nn.Module, holding: bool) -> None:
        if self.overruled and not holding:
            module.training, self.overruled = self.hooks.model.training, False
        self.holding = holding

    def __reduce__(self) -> tuple[Any, ...]:
        # A copied or saved model is not guarded, and loads without cltoolkit: it gets {}.get as its hook, and
        # {}.get(module, arguments) returns the arguments as they are.
        return getattr, ({}, "get")


def _watch_step(optimizer: Optimizer, args: Any, kwargs: Any) -> None:
    size = sum(len(group["params"]) for group in optimizer.param_groups)
    for hooks in list(Hooks._watchers):
        if optimizer not in hooks.optimizers and hooks.harmless.get(optimizer) != size:
            hooks.on_stranger(optimizer)
            hooks.harmless[optimizer] = size
