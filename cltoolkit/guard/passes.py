"""The guard's own passes over the user's batches: one collects the layers' inputs, and one measures GRR."""

import inspect
import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from cltoolkit.devices import random_state
from cltoolkit.diagnostics.retention import mean_retention, retained_share
from cltoolkit.guard.held import WeightMemory, overwrite
from cltoolkit.guard.inventory import Item, take_inventory
from cltoolkit.guard.padding import Padding, masks_in
from cltoolkit.memories import InputSummary, Memory
from cltoolkit.models.inputs import Uses, input_chunks, watching_inputs

BatchFunction = Callable[[Any], Any]
_LABEL_KEYS = ("label", "labels", "target", "targets", "y")
_OUTPUTS = ("loss", "logits")


def collect_inputs(
    model: nn.Module,
    items: dict[str, Item],
    summaries: dict[str, list[InputSummary]],
    batches: Iterable[Any],
    forward: BatchFunction | None,
    mask: BatchFunction | None,
) -> tuple[set[str], set[str]]:
    """Fill `summaries`. Returns the items that took part at all, and the weights that were also used outside their
    layers, on inputs that we cannot see."""
    layers = {f"{name}#{index}": layer for name in summaries for index, layer in enumerate(items[name].layers)}
    uses, calls = Uses({id(item.tensor): name for name, item in items.items()}), Counter[str]()
    padding, called, device = Padding(explicit=mask is not None), set[nn.Module](), next(model.parameters()).device

    def receive(key: str, inputs: Tensor) -> None:
        name = key.rpartition("#")[0]
        calls[name] += 1
        parts, counted = summaries[name], uses.counts[name]
        inputs = padding.real(layers[key], inputs)
        try:
            for rows in input_chunks(layers[key], inputs) if inputs.numel() else ():
                for summary, block in zip(parts, rows.chunk(len(parts), dim=1), strict=True):
                    summary.add(block.reshape(-1, summary.dim))  # groups that share a memory give a row each
        except ValueError as error:
            raise ValueError(f"Could not remember the inputs of {name}. {error}") from error
        uses.counts[name] = counted  # our own look at the weight is not the model's

    with _undisturbed(model), torch.no_grad(), ExitStack() as hooks:
        for owner in {layer for item in items.values() for layer in item.layers}:
            hooks.enter_context(owner.register_forward_pre_hook(lambda module, _: called.add(module)))
        for number, batch in enumerate(_each(batches)):
            if forward:
                inputs = batch[0] if isinstance(batch, list | tuple) and batch else batch
            else:
                inputs = _split(batch, "forward")[0]
            masks = mask(batch) if mask else masks_in(inputs if forward else _accepted(model, inputs))
            call, before = partial(forward, batch) if forward else partial(_call, model, inputs), random_state(device)
            with watching_inputs(layers, receive), padding.following(masks), uses:
                call()
            if not number and not all(map(torch.equal, before, random_state(device))):
                _refuse_randomness(layers, call)
    if padding.unheeded:
        warnings.warn(
            "The padding was remembered, since its mask fitted no linear layer's input. Pass mask=lambda batch: ... "
            "with the shape of those inputs but for their last axis, or mask=lambda batch: None to keep the padding.",
            stacklevel=4,
        )
    seen = {name for name, item in items.items() if uses.counts[name] or called.intersection(item.layers)}
    return seen, {name for name in summaries if uses.counts[name] > calls[name]}


def _refuse_randomness(layers: dict[str, nn.Module], call: Callable[[], object]) -> None:
    """For a model that draws random numbers in eval mode. Some only draw them, and do not use them."""
    first, second = passes = list[Tensor](), list[Tensor]()
    for seen in passes:
        with watching_inputs(layers, lambda _, inputs, seen=seen: seen.append(inputs.float().cpu())):  # type: ignore[misc]
            call()
    if [x.shape for x in first] != [x.shape for x in second] or not all(
        map(partial(torch.allclose, atol=1e-4), first, second)
    ):
        raise ValueError(
            "This model is random in eval mode, so no memory can hold its outputs. The usual cause is F.dropout "
            "without training=self.training. If the noise is meant, make it a part of each batch."
        )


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
            value = loss(batch) if loss else _usual_loss(model, batch)
            gradients = torch.autograd.grad(value, list(weights.values()), allow_unused=True)
            for name, gradient in zip(weights, gradients, strict=True):
                if gradient is not None:
                    ratios[name].append(retained_share(cast(Memory, memories[name]), gradient.flatten(1).float()))
    return {name: mean_retention(values) for name, values in ratios.items() if values}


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


def _accepted(model: nn.Module, inputs: Any) -> dict[str, Any]:
    """Those entries of a dict that the model takes by name."""
    if not isinstance(inputs, Mapping):
        return {}
    names = inspect.signature(model.forward).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in names.values())
    return {key: value for key, value in inputs.items() if takes_all or key in names}


def _call(model: nn.Module, inputs: Any) -> Any:
    device = next(model.parameters()).device

    def moved(value: Any) -> Any:
        return value.to(device) if isinstance(value, Tensor) else value

    try:
        if not isinstance(inputs, Mapping):
            return model(moved(inputs))
        values = {key: moved(value) for key, value in inputs.items()}
        if named := _accepted(model, values):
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


def _usual_loss(model: nn.Module, batch: Any) -> Tensor:
    """The model's own loss, if it returns one as those of transformers do. Otherwise the cross-entropy."""
    inputs, labels = _split(batch, "loss")
    output = _call(model, inputs)
    loss, logits = (output.get(key) if isinstance(output, Mapping) else getattr(output, key, None) for key in _OUTPUTS)
    if isinstance(loss, Tensor):
        return loss
    if isinstance(logits, Tensor) and logits.ndim == 2:  # a sequence's labels may need a shift that we cannot know
        output = logits
    if isinstance(labels, Tensor) and isinstance(output, Tensor):
        return F.cross_entropy(output, labels.to(output.device))
    raise ValueError(
        "GRR needs a loss. Give batches of (inputs, labels) for a model that returns logits, or dicts with `labels` "
        "for one that returns its own loss, or pass loss=lambda batch: ... to compute your own."
    )
