"""A user's own network, with its layers exchanged for ones that compute the same and know of tasks."""

import copy
from collections import Counter, OrderedDict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from cltoolkit.models.inputs import Uses, check_whole
from cltoolkit.models.layers import SharedConv2d, SharedLayer, SharedLinear
from cltoolkit.models.network import Network
from cltoolkit.models.norm import TaskNorm
from cltoolkit.settings import Settings

MakeBody = Callable[[], nn.Module] | nn.Module
_NORMS = (nn.BatchNorm1d, nn.BatchNorm2d)
_WAY_OUT = "Freeze it with requires_grad_(False), or train this network in your own loop with cl.protect."


def adopt(make_body: MakeBody, settings: Settings, inputs: Tensor, class_counts: Sequence[int]) -> Network:
    """A fresh network on the CPU: a copy of the user's body, tried on `inputs`, and a head for each task."""
    if settings.widths or settings.dropout:
        raise ValueError("widths and dropout shape our networks, and not your own. Leave them out.")
    with torch.device("cpu"):
        made = make_body if isinstance(make_body, nn.Module) else make_body()
        if not isinstance(made, nn.Module):
            raise ValueError(f"network must return an nn.Module, from inputs to features, but it returned {made!r}.")
        if any(hasattr(part, "_hf_hook") for part in made.modules()):
            raise ValueError("A run places its network itself. Load yours without Accelerate's device_map.")
        check_whole(made, in_own_loop=False)
        body = copy.deepcopy(made).cpu().float().eval()
        for part in body.modules():
            if isinstance(part, nn.Embedding):
                part.register_forward_pre_hook(_as_token_numbers)
        body = nn.Sequential(body) if not list(body.children()) else body  # so that a lone layer has a name
        features, called = _trace(body, inputs)
        new = {part: _counterpart(part, len(class_counts), settings.norm) for part in called}
        for owner in list(body.modules()):  # a layer may go by several names
            owner._modules.update({name: new[part] for name, part in owner._modules.items() if part in new})
        _fix_the_rest(body, inputs)
        order = [part for counterpart in new.values() for part in counterpart.modules()]
        network = Network(body, features, class_counts, order=order)
    if not network.layers:
        raise ValueError("Your network has no Linear, Conv1d or Conv2d layer that trains, so no method can act on it.")
    network.channels_last = False  # the user's code may call `view`
    return network.train()


def _is_exchanged(part: nn.Module) -> bool:
    if type(part) in _NORMS:
        return all(each.requires_grad for each in part.parameters())
    is_plain = type(part) in (nn.Linear, nn.Conv1d, nn.Conv2d) and getattr(part, "groups", 1) == 1
    is_watched = part._forward_hooks or part._forward_pre_hooks or "forward" in vars(part)  # as by pruning
    return is_plain and not is_watched and part.get_parameter("weight").requires_grad


def _trace(body: nn.Module, inputs: Tensor) -> tuple[int, list[nn.Module]]:
    """The number of features, and the layers to exchange in the order of their calls. Unused ones are frozen.

    A layer is exchanged only if all of its weight's gradient comes through one call, with the batch as the first axis.
    """
    plain = {part: name for name, part in body.named_modules() if _is_exchanged(part)}
    uses = Uses({id(each): name for part, name in plain.items() if (each := part.weight) is not None})
    calls: Counter[nn.Module] = Counter()

    def note(part: nn.Module, arguments: Any) -> None:
        calls[part] += 2 if arguments and len(arguments[0]) % len(inputs) else 1

    with ExitStack() as hooks, torch.enable_grad():
        for part in plain:
            hooks.enter_context(part.register_forward_pre_hook(note))
        with uses:
            features = _features(body, inputs)
        if features.requires_grad:
            features.sum().backward()

    def learns_alone(weight: Any) -> bool:
        return weight is None or (weight.grad is not None and uses.counts[uses.names[id(weight)]] == 1)

    called = [part for part, count in calls.items() if count == 1 and learns_alone(part.weight)]
    for part in set(body.modules()) - set(called):
        for parameter in part.parameters(recurse=False):
            parameter.requires_grad_(parameter.grad is not None)
    body.zero_grad()
    return features.shape[1], called


def _features(body: nn.Module, inputs: Tensor) -> Tensor:
    try:
        features = body(inputs.clone())
    except Exception as error:  # the user's code can fail in any way
        raise ValueError(
            f"Your network fails on a batch of this benchmark's inputs, which are floats of shape "
            f"{tuple(inputs.shape)}: {type(error).__name__}: {error}"
            + (". Token numbers need from_tasks(..., normalise=False)." if isinstance(error, IndexError) else "")
        ) from error
    if not isinstance(features, Tensor) or features.ndim != 2 or len(features) != len(inputs):
        found = f"shape {tuple(features.shape)}" if isinstance(features, Tensor) else f"a {type(features).__name__}"
        raise ValueError(
            f"Your network must return one tensor of shape (batch, features), but for a batch of {len(inputs)} it "
            f"gives {found}. End it with nn.Flatten(), or pick the features in its forward. We add the heads."
        )
    return features


def _counterpart(part: Any, tasks: int, policy: str) -> nn.Module:
    if isinstance(part, _NORMS):
        norm = TaskNorm(part.num_features, tasks, policy)
        norm.eps = part.eps
        if part.affine:
            norm.weight, norm.bias = part.weight, part.bias
        if part.running_mean is not None and part.running_var is not None:
            norm.mean[:], norm.variance[:] = part.running_mean, part.running_var
        return norm
    if isinstance(part, nn.Conv1d):  # a Conv2d on pictures that are one pixel high
        padding: Any = part.padding if isinstance(part.padding, str) else (0, *part.padding)
        kernel, stride, dilation = ((1, each[0]) for each in (part.kernel_size, part.stride, part.dilation))
        flat = nn.Conv2d(1, 1, kernel, stride, padding, dilation, padding_mode=part.padding_mode)
        flat.weight, flat.bias = nn.Parameter(part.weight.detach()[:, :, None].clone()), part.bias
        layers = OrderedDict(lift=nn.Unflatten(2, (1, -1)), conv=_counterpart(flat, tasks, policy), drop=nn.Flatten(2))
        return nn.Sequential(layers)
    outputs, inputs = part.weight.shape[:2]
    layer: SharedLayer = SharedLinear(inputs, outputs)
    if isinstance(part, nn.Conv2d):
        layer = SharedConv2d(inputs, outputs, 1)
        for name in (
            "kernel_size",
            "stride",
            "padding",
            "dilation",
            "padding_mode",
            "_reversed_padding_repeated_twice",
        ):
            setattr(layer, name, getattr(part, name))
    layer.weight, layer.bias = nn.Parameter(part.weight.detach().contiguous()), part.bias
    return layer


def _fix_the_rest(body: nn.Module, inputs: Tensor) -> None:
    """Frozen parameters become buffers, out of every method's reach. The others train on task 1, and are then held."""
    for name, part in body.named_modules():
        for attribute, parameter in dict(part.named_parameters(recurse=False)).items():
            if not parameter.requires_grad:
                delattr(part, attribute)
                part.register_buffer(attribute, parameter.detach())
        if isinstance(part, nn.modules.batchnorm._BatchNorm) and part.running_mean is None:
            raise ValueError(f"Layer {name!r} would use each test batch's statistics. Let it train, or track its own.")
        if getattr(part, "track_running_stats", False) and not list(part.parameters(recurse=False)):
            part.register_forward_pre_hook(_as_at_test_time)  # a frozen norm keeps its statistics too
        if isinstance(part, nn.TransformerEncoderLayer):  # unless it has a hook, it bypasses its layers at test time
            part.register_forward_pre_hook(lambda part, arguments: None)

    trial = copy.deepcopy(body).train()
    _features(trial, inputs)
    norms = tuple(f"{name}." for name, part in body.named_modules() if isinstance(part, TaskNorm))
    for (name, before), after in zip(body.named_buffers(), trial.buffers(), strict=False):
        if not name.startswith(norms) and not torch.equal(before, after):
            raise ValueError(
                f"{name!r} changes as the network trains, so each task would overwrite it. cl.run keeps such "
                f"statistics for plain BatchNorm1d and BatchNorm2d alone. {_WAY_OUT}"
            )


def _as_at_test_time(part: nn.Module, arguments: Any) -> None:
    part.training = False


def _as_token_numbers(part: nn.Module, arguments: Any) -> Any:
    return tuple(argument.long() for argument in arguments)


@torch.no_grad()
def check_steady(network: Network, inputs: Tensor) -> None:
    """Refuse a network whose features for an input depend, at test time, on chance or on the rest of the batch."""
    with network.undisturbed(training=False):
        network.store_statistics(inputs, 0)
        whole, again, part = (network.features(batch, 0) for batch in (inputs, inputs, inputs[4:]))
    tolerance = 1e-2 * float(whole.nan_to_num().abs().max())
    if not torch.allclose(again, whole, 0, tolerance / 10, equal_nan=True):
        raise ValueError(
            "Your network is random in eval mode, so neither its scores nor its old outputs can be kept. "
            "The usual cause is F.dropout without training=self.training."
        )
    if not torch.allclose(part, whole[4:], 0, tolerance, equal_nan=True):
        raise ValueError(
            "In eval mode, your network's output for an input depends on the rest of the batch. The usual cause is "
            "an attention or recurrent layer without batch_first=True."
        )


def held_share(network: Network) -> float:
    """The share of the body's parameters that no method can protect, or 0 if they are only biases and the like."""
    held = network.unprotectable
    if not any(each.squeeze().ndim > 1 for each in held):
        return 0.0
    return round(sum(each.numel() for each in held) / sum(each.numel() for each in network.body.parameters()), 4)
