"""A layer's inputs as the rows whose span holds its weight gradient (API Proposition 1)."""

import sys
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from cltoolkit.models.layers import SharedLayer

_CHUNK_VALUES = 2**21  # patches repeat each pixel many times, so they are cut a few images at a time


def transposed_linears() -> tuple[type[nn.Module], ...]:
    """Layers that compute x W + b with W of shape (inputs, outputs): the `Conv1D` of transformers, which GPT-2 uses."""
    loaded = sys.modules.get("transformers.pytorch_utils")  # if nobody has imported it, no model can hold one
    return (loaded.Conv1D,) if loaded and hasattr(loaded, "Conv1D") else ()


def input_rows(layer: nn.Module, inputs: Tensor) -> Tensor:
    """What the rows of `layer.weight.flatten(1)` multiply: (n, d), one input or one patch a row.

    Patches follow the layer's own stride, padding and dilation, and are in the order (image, row, column). A grouped
    convolution gives all channels; its groups are consecutive blocks of columns.
    """
    if isinstance(layer, (nn.Linear, *transposed_linears())):
        rows = inputs.reshape(-1, inputs.shape[-1])
    elif isinstance(layer, nn.Conv1d | nn.Conv2d):
        rows = _patches(layer, inputs)
    else:
        raise ValueError(f"Inputs can be collected for Linear, Conv1d and Conv2d, not for {type(layer).__name__}.")
    return layer.input_map(rows, layer.task) if isinstance(layer, SharedLayer) else rows


@contextmanager
def watching_inputs(layers: Mapping[str, nn.Module], receive: Callable[[str, Tensor], object]) -> Iterator[None]:
    """Within the block, each call of a layer is reported as `receive(name, its input)`."""

    def report(name: str, layer: nn.Module, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        receive(name, (arguments[0] if arguments else next(iter(keywords.values()))).detach())

    with ExitStack() as hooks:
        for name, layer in layers.items():
            hooks.enter_context(layer.register_forward_pre_hook(partial(report, name), with_kwargs=True))
        yield


def input_chunks(layer: nn.Module, inputs: Tensor) -> Iterator[Tensor]:
    """`input_rows` in pieces of bounded size."""
    if not isinstance(layer, nn.Conv1d | nn.Conv2d) or inputs.ndim != layer.weight.ndim or not inputs.numel():
        yield input_rows(layer, inputs)
        return
    values_per_image = inputs[0].numel() * layer.weight[0, 0].numel()
    for images in inputs.split(max(1, _CHUNK_VALUES // values_per_image)):
        yield input_rows(layer, images)


def _patches(layer: nn.Conv1d | nn.Conv2d, inputs: Tensor) -> Tensor:
    if inputs.ndim < layer.weight.ndim:  # one input with no batch axis
        inputs = inputs[None]
    # torch has already worked out the margins, for padding="same" too.
    mode = "constant" if layer.padding_mode == "zeros" else layer.padding_mode
    windows = F.pad(inputs, layer._reversed_padding_repeated_twice, mode)
    for axis, (size, step, gap) in enumerate(zip(layer.kernel_size, layer.stride, layer.dilation, strict=True), 2):
        windows = windows.unfold(axis, gap * (size - 1) + 1, step)[..., ::gap]
    # (images, channels, *positions, *kernel) -> (images · positions, channels · kernel)
    axes = len(layer.kernel_size)
    return windows.movedim(1, 1 + axes).flatten(1 + axes).flatten(0, axes)


class Uses(TorchFunctionMode):
    """Counts the operations that read each weight. While it is on, torch also leaves its fused transformer path."""

    def __init__(self, names: dict[int, str]) -> None:
        super().__init__()
        self.names, self.counts = names, Counter[str]()

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        if next(tensors_in(result), None) is not None:
            self.counts.update(
                self.names[id(each)] for each in tensors_read(name, args, kwargs) if id(each) in self.names
            )
        return result


def tensors_read(name: str, args: Any, kwargs: Any) -> Iterator[Tensor]:
    """The tensors whose values an operation reads. From others it takes only a dtype, a device or a shape."""
    if name.startswith("new_") or name.endswith("_like"):
        return tensors_in((args[1:], kwargs)) if name == "new_tensor" else iter(())
    return tensors_in(args[0] if name in ("to", "type_as") else (args, kwargs))


def tensors_in(value: Any) -> Iterator[Tensor]:
    """Those in a nest of lists and dicts."""
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, list | tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from tensors_in(item)


def check_whole(model: nn.Module, in_own_loop: bool = True) -> None:
    """Refuse a model whose inputs, or whose weights, are not all here to be seen."""
    processes = (
        torch.distributed.is_available() and torch.distributed.is_initialized() and torch.distributed.get_world_size()
    )
    wrappers = [
        part for part in model.modules() if isinstance(part, nn.DataParallel | nn.parallel.DistributedDataParallel)
    ]
    copied = any(len(wrapper.device_ids or ()) > 1 for wrapper in wrappers)
    if copied or (processes > 1 and (in_own_loop or wrappers)):
        raise ValueError(
            "Under data parallelism each copy of the model would remember only its own share of the inputs, and the "
            "copies would drift apart. Train in one process, and without DataParallel."
        )
    hooks: list[Any] = [part._hf_hook for part in model.modules() if hasattr(part, "_hf_hook")]
    if any(type(hook).__name__ != "AlignDevicesHook" or hook.offload for hook in hooks):
        raise ValueError(
            "Accelerate has offloaded a part of this model, or put a hook of its own on it, so its weights cannot be "
            "protected. Load it with a device_map that keeps every layer on a device."
        )
