"""A guard's state, as tensors and built-in values alone (docs/protect.md)."""

from collections.abc import Callable, Set
from typing import Any

from cltoolkit import migrate
from cltoolkit.guard.held import Held, WeightMemory
from cltoolkit.guard.inventory import Item
from cltoolkit.memories import Memory
from cltoolkit.storage import FileFormatError, check_header, header

FORMAT_VERSION = 2


def encode(epsilon: float, tasks: int, held: dict[str, Held], admitted: Set[str]) -> dict[str, Any]:
    tensors = {
        name: {"shape": list(each.shape)}
        | ({"memories": each.memory.state()} if each.memory else {"frozen": each.reason})
        for name, each in held.items()
    }
    content = {"epsilon": float(epsilon), "tasks": tasks, "tensors": tensors, "admitted": sorted(admitted)}
    return {**header("guard", FORMAT_VERSION), **content}


def decode(
    state: Any, guarded: dict[str, Item], excluded: Set[str], make: Callable[[int], Memory]
) -> tuple[float, int, dict[str, Held], set[str]]:
    """ε, the number of tasks, a treatment for each of the model's `guarded` tensors, and those admitted instead."""
    check_header(state, "guard", FORMAT_VERSION, "This state")
    epsilon, tasks, tensors = (state.get(key) for key in ("epsilon", "tasks", "tensors"))
    sound = isinstance(epsilon, float) and 0 < epsilon <= 1 and isinstance(tasks, int) and isinstance(tensors, dict)
    if not sound or tasks < bool(tensors):
        raise FileFormatError("This guard state is damaged: its epsilon, tasks or tensors are missing or wrong.")
    admitted = migrate.guard(state).get("admitted")
    if not isinstance(admitted, list) or not all(isinstance(name, str) and name not in tensors for name in admitted):
        raise FileFormatError("This guard state is damaged: its list of admitted tensors is missing or wrong.")
    if not tasks:
        return epsilon, 0, {}, set()
    if unknown := [name for name in tensors if name not in guarded and name not in excluded]:
        raise FileFormatError(f"This guard state belongs to another model: this one has no {unknown[0]}.")
    held = {name: _held(name, tensors.get(name), item, make) for name, item in guarded.items() if name not in admitted}
    return epsilon, tasks, held, set(admitted)


def _held(name: str, saved: Any, item: Item, make: Callable[[int], Memory]) -> Held:
    if not isinstance(saved, dict):
        raise FileFormatError(
            f"This guard state says nothing of {name}. If it was excluded then, exclude it now. "
            "If it is new, add it after loading."
        )
    if saved.get("shape") != (shape := list(item.tensor.shape)):
        raise FileFormatError(
            f"This guard state belongs to another model: {name} has shape {saved.get('shape')} there and {shape} here."
        )
    if isinstance(reason := saved.get("frozen"), str) and reason:
        return Held(reason=reason).accept(item.tensor)
    if obstacle := item.obstacle():
        raise FileFormatError(f"This guard state does not freeze {name}, which cannot be projected ({obstacle}).")
    memory = WeightMemory.empty(item, make)
    memory.load(saved.get("memories"), name)
    return Held(memory).accept(item.tensor)
