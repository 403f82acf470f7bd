"""The guard's own passes over the user's batches: one collects the layers' inputs, and one measures GRR."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cltoolkit.diagnostics.retention import mean_retention, retained_share
from cltoolkit.guard.held import overwrite
from cltoolkit.guard.inventory import Item, take_inventory
from cltoolkit.guard.weight_memory import WeightMemory
from cltoolkit.memories import InputSummary, Memory
from cltoolkit.models.inputs import input_chunks, watching_inputs

BatchFunction = Callable[[Any], Any]
_LABEL_KEYS = ("label", "labels", "target", "targets", "y")


def collect_inputs(
    model: nn.Module,
    weights: dict[str, Item],
    summaries: dict[str, list[InputSummary]],
    batches: Iterable[Any],
    forward: BatchFunction | None,
) -> set[str]:
    """Fill `summaries`. Returns the weights that were also used outside their layers, on inputs that we cannot see."""
    layers = {f"{name}#{index}": layer for name, item in weights.items() for index, layer in enumerate(item.layers)}
    uses, calls = _Uses({id(item.tensor): name for name, item in weights.items()}), Counter[str]()

    def receive(key: str, inputs: Tensor) -> None:
        name = key.rpartition("#")[0]
        calls[name] += 1
        parts, counted = summaries[name], uses.counts[name]
        try:
            for rows in input_chunks(layers[key], inputs) if inputs.numel() else ():
                for summary, block in zip(parts, rows.chunk(len(parts), dim=1), strict=True):
                    summary.add(block.reshape(-1, summary.dim))  # groups that share a memory give a row each
        except ValueError as error:
            raise ValueError(f"Could not remember the inputs of {name}. {error}") from error
        uses.counts[name] = counted  # our own look at the weight is not the model's

    with _undisturbed(model), torch.no_grad(), watching_inputs(layers, receive):
        for batch in _each(batches):
            with uses:
                forward(batch) if forward else _call(model, _split(batch, "forward")[0])
    return {name for name in weights if uses.counts[name] > calls[name]}


def measure_retention(
    model: nn.Module,
    memories: dict[str, WeightMemory],
    batches: Iterable[Any],
    loss: BatchFunction | None,
) -> dict[str, float]:
    """Each trainable weight's GRR: the mean over the batches of ‖ĝ‖ / ‖g‖, as in the trainer."""
    items = take_inventory(model)
    weights = {name: items[name].tensor for name in memories if items[name].tensor.requires_grad}
    ratios: dict[str, list[Tensor]] = {name: [] for name in weights}
    with _undisturbed(model), torch.enable_grad():
        for module in model.modules():
            if isinstance(module, nn.RNNBase):  # cuDNN has no backward pass for these in eval mode
                module.training = True
        for batch in _each(batches) if weights else ():
            value = loss(batch) if loss else _cross_entropy(model, batch)
            gradients = torch.autograd.grad(value, list(weights.values()), allow_unused=True)
            for name, gradient in zip(weights, gradients, strict=True):
                if gradient is not None:
                    ratios[name].append(retained_share(cast(Memory, memories[name]), gradient.flatten(1).float()))
    return {name: mean_retention(values) for name, values in ratios.items() if values}


class _Uses(TorchFunctionMode):
    """Counts the operations that read each weight. While it is on, torch also leaves its fused transformer path."""

    def __init__(self, names: dict[int, str]) -> None:
        super().__init__()
        self.names, self.counts = names, Counter[str]()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        # These take only a dtype, a device or a shape from a weight.
        if any(_tensors(result)) and not name.startswith("new_") and not name.endswith("_like"):
            read = _tensors(args[0] if name in ("to", "type_as") else (args, kwargs))
            self.counts.update(self.names[key] for key in read if key in self.names)
        return result


def _tensors(value: Any) -> Iterator[int]:
    """The ids of the tensors in a nest of lists and dicts."""
    if isinstance(value, Tensor):
        yield id(value)
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _tensors(item)


@contextmanager
def _undisturbed(model: nn.Module) -> Iterator[None]:
    """Eval mode. Afterwards each module's mode is as it was, and so is anything that a forward pass wrote to."""
    modes = {module: module.training for module in model.modules()}
    saved = [(item, item.tensor.detach().clone()) for item in take_inventory(model).values() if _self_writing(item)]
    try:
        model.eval()
        with torch.compiler.set_stance("force_eager"):  # compiled code would not call our hooks
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode
        for item, value in saved:
            if item.tensor.shape == value.shape:
                overwrite(item.tensor, value)
            for name, owner in item.owners.items():
                setattr(owner, name.rpartition(".")[2], item.tensor)


def _self_writing(item: Item) -> bool:
    return item.is_buffer or any(getattr(layer, "max_norm", None) for layer in item.layers)


def _each(batches: Iterable[Any]) -> Iterator[Any]:
    if isinstance(batches, Tensor | Mapping):
        batches = [batches]
    elif isinstance(batches, torch.utils.data.Dataset) and not isinstance(batches, Iterable):
        raise ValueError("This is a data set of single samples. Pass DataLoader(dataset, batch_size=64) instead.")
    elif not isinstance(batches, Iterable):
        raise ValueError(f"batches must be a DataLoader, a list or another iterable, not a {type(batches).__name__}.")
    empty = True
    for batch in batches:
        empty = False
        yield batch
    if empty:
        raise ValueError("There were no batches. If this is an iterator, it may have been used up already.")


def _split(batch: Any, option: str) -> tuple[Any, Any]:
    """A batch's inputs, and its labels if it has any."""
    if isinstance(batch, Mapping):
        return batch, next((batch[key] for key in _LABEL_KEYS if key in batch), None)
    if not isinstance(batch, list | tuple):
        return batch, None
    if len(batch) not in (1, 2):  # a third part could be a mask that the model needs
        raise ValueError(
            f"A batch has {len(batch)} parts, so it is not clear which of them the model takes. "
            f"Give (inputs, labels), or pass {option}=lambda batch: ... to call the model yourself."
        )
    return batch[0], batch[1] if len(batch) == 2 else None


def _call(model: nn.Module, inputs: Any) -> Any:
    device = next(model.parameters()).device

    def moved(value: Any) -> Any:
        return value.to(device) if isinstance(value, Tensor) else value

    try:
        if not isinstance(inputs, Mapping):
            return model(moved(inputs))
        values = {key: moved(value) for key, value in inputs.items()}
        accepted = inspect.signature(model.forward).parameters
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
            return model(**values)
        if named := {key: value for key, value in values.items() if key in accepted}:
            return model(**named)
        others = [value for key, value in values.items() if key not in _LABEL_KEYS]
        return model(others[0] if len(others) == 1 else values)
    except Exception as error:
        error.add_note(
            "The guard takes a list or a loader of batches, each being inputs, (inputs, labels) or a dict of the "
            "model's arguments. For others, use remember(batches, forward=lambda batch: model(...)) and "
            "report(batches, loss=lambda batch: ...)."
        )
        raise


def _cross_entropy(model: nn.Module, batch: Any) -> Tensor:
    inputs, labels = _split(batch, "loss")
    if isinstance(labels, Tensor) and isinstance(logits := _call(model, inputs), Tensor):
        return F.cross_entropy(logits, labels.to(logits.device))
    raise ValueError(
        "GRR needs a loss. Give batches of (inputs, labels) for a model that returns logits, "
        "or pass loss=lambda batch: ... to compute your own."
    )
