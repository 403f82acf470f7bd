"""Which rows of a layer's input are real tokens, and which are padding that need not be remembered."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from typing import Any, TypeGuard

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

from cltoolkit.models.inputs import tensors_in, tensors_read

_IGNORED_LABEL = -100  # torch's and transformers' mark for a position that has no loss


class Origins(TorchFunctionMode):
    """Knows, for each tensor, the last of some sources that it was computed from."""

    def __init__(self, sources: Mapping[int, Tensor]) -> None:
        super().__init__()
        self._numbers = WeakIdKeyDictionary()
        for number, source in sources.items():
            self._numbers.setdefault(source, number)  # a language model's labels may be its very inputs

    def of(self, tensor: Tensor) -> int:
        """The source's number, or 0 if there is none."""
        return self._numbers.get(tensor, 0)

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        name = getattr(function, "__name__", "")
        if number := max(map(self.of, tensors_read(name, args, kwargs)), default=0):
            for tensor in tensors_in(args[0] if name == "__setitem__" else result):
                self._numbers[tensor] = number
                if name in ("__setitem__", "copy_") and tensor._base is not None:  # written through a view
                    self._numbers[tensor._base] = max(number, self.of(tensor._base))
        return result


class Padding:
    """An encoder's and a decoder's masks can have one shape, and a decoder's cross-attention reads the encoder's
    tokens. So a layer is not given a mask by its shape or its name, but by the input that its tokens came from."""

    def __init__(self, explicit: bool) -> None:
        self._explicit = explicit  # the user's own masks are meant to reach a layer; a dict's `labels` need not
        self._masks: list[Tensor | None] = []
        self._origins = Origins({})
        self._padded = self._fitted = self._missed = False

    @property
    def unheeded(self) -> bool:
        """Whether there was padding, and sequences were remembered, but no mask ever fitted one."""
        return self._padded and self._missed and not self._fitted

    @contextmanager
    def following(self, masks: Any) -> Iterator[None]:
        """Around one forward pass. `masks` is None, one mask for all layers, or a list of (input, its mask)."""
        pairs = [(None, masks)] if masks is None or isinstance(masks, Tensor) else masks
        if not isinstance(pairs, list | tuple) or not all(map(_is_pair, pairs)):
            raise ValueError(
                "mask(batch) must return a tensor that is 1 or True at real tokens and 0 at padding, "
                "or a list of such masks with their inputs: [(source, source_mask), (target, target_mask)]."
            )
        sources = {number: source for number, (source, _) in enumerate(pairs, 1) if source is not None}
        general = next((mask for source, mask in pairs if source is None), None)
        self._masks = [None if mask is None else mask != 0 for mask in (general, *(mask for _, mask in pairs))]
        padded = any(mask is not None and not mask.all() for mask in self._masks)
        self._origins, self._padded = Origins(sources), self._padded or padded
        with self._origins if sources and padded else nullcontext():
            yield

    def real(self, layer: nn.Module, inputs: Tensor) -> Tensor:
        """A layer's input without its padding, if the mask fits it: with the batch or time first, or flattened.

        Where the shape fits both orders, a row is kept if it is real in either.
        """
        mask, shape = self._masks[self._origins.of(inputs)], inputs.shape[:-1]
        # A convolution carries padded positions into real ones, so it keeps them all.
        orders = [] if mask is None or layer.weight.ndim != 2 else [mask, mask.transpose(0, min(1, mask.ndim - 1))]
        if fitting := [each.reshape(shape) for each in orders if shape in (each.shape, (each.numel(),))]:
            self._fitted = True
            return inputs[torch.stack(fitting).any(0).to(inputs.device)]
        self._missed |= inputs.ndim > 2 and (self._explicit or mask is not None)
        return inputs


def masks_in(arguments: Any) -> list[tuple[Tensor | None, Tensor | None]]:
    """The masks in a dict of a model's arguments, by the names that transformers gives them."""
    given = arguments if isinstance(arguments, Mapping) else {}
    tensors = {key: value for key, value in given.items() if isinstance(value, Tensor) and value.ndim >= 2}
    first, second = (
        mask if _is_mask(mask := tensors.get(key)) and mask.ndim == 2 else None
        for key in ("attention_mask", "decoder_attention_mask")
    )
    if second is None and "labels" in tensors and tensors["labels"].ndim == 2:
        # A decoder looks back, so every position up to the last label counts.
        second = (tensors["labels"] != _IGNORED_LABEL).flip(1).cumsum(1).flip(1)
    tokens = tensors.get("input_ids", tensors.get("inputs_embeds"))
    targets = [tensors[key] for key in ("decoder_input_ids", "decoder_inputs_embeds", "labels") if key in tensors]
    return [(tokens, first), *((target, second) for target in targets)]


def _is_pair(pair: Any) -> bool:
    if not isinstance(pair, list | tuple) or len(pair) != 2:
        return False
    return isinstance(pair[0], Tensor | None) and (pair[1] is None or _is_mask(pair[1]))


def _is_mask(value: Any) -> TypeGuard[Tensor]:
    """A mask that is added to attention's scores is negative at the padding, and is not one of ours."""
    return isinstance(value, Tensor) and not (value < 0).any()
