"""Reading a torch data set's items, in whatever form their images and labels come."""

import math
from collections.abc import Sized
from numbers import Integral
from typing import Any

import numpy as np
import torch

from cltoolkit.data import pixels


def first_image(datasets: list[Any]) -> Any:
    if not all(isinstance(dataset, Sized) and hasattr(dataset, "__getitem__") and len(dataset) for dataset in datasets):
        raise ValueError("A data set must have a length, at least one item, and give (image, label) for an index.")
    if not isinstance(datasets[0][0], tuple | list) or len(datasets[0][0]) != 2:
        raise ValueError(f"An item must be a pair (image, label), but the first is a {type(datasets[0][0]).__name__}.")
    return datasets[0][0][0]


def read_items(
    datasets: list[Any], shape: pixels.Size | None, first: np.ndarray
) -> tuple[list[np.ndarray], list[list[str | int]]]:
    """Each data set's images and labels. Every image must have the shape and type of `first`."""
    stacks = [np.empty((len(dataset), *first.shape), first.dtype) for dataset in datasets]
    labels: list[list[str | int]] = [[] for _ in datasets]
    for dataset, stack, found in zip(datasets, stacks, labels, strict=True):
        for index in range(len(dataset)):
            image, label = dataset[index]
            planes = as_planes(image, shape)
            if (planes.shape, planes.dtype) != (first.shape, first.dtype):
                raise ValueError(
                    f"Image {index} is {planes.dtype} of shape {planes.shape}, but the first is {first.dtype} of shape "
                    f"{first.shape}. Give them one type and number of channels, and pass size=32 if their sizes differ."
                )
            stack[index] = planes
            found.append(_as_label(label))
    return stacks, labels


def is_picture(image: object) -> bool:
    from PIL import Image

    return isinstance(image, Image.Image)


def as_planes(image: Any, size: pixels.Size | None) -> np.ndarray:
    """One image as (channels, height, width): uint8 if it was, and float32 otherwise."""
    if is_picture(image):
        return pixels.to_array(image, size)
    if isinstance(image, torch.Tensor):
        image = image.detach().to("cpu", torch.uint8 if image.dtype == torch.uint8 else torch.float32).numpy()
    array = np.asarray(image)
    if array.ndim not in (2, 3) or array.dtype.kind not in "buif" or not array.size:
        raise ValueError(
            "An image must hold numbers, in the shape (height, width), (channels, height, width) or "
            f"(height, width, channels), but one is {array.dtype} of shape {array.shape}."
        )
    if array.dtype != np.uint8:
        array = array.astype(np.float32)
        if not np.isfinite(array).all():
            raise ValueError("An image holds NaN or infinity. Remove it, or fill in its missing values.")
    if array.ndim == 2:
        array = array[None]
    elif array.shape[2] <= 4 < array.shape[0]:
        array = array.transpose(2, 0, 1)
    return pixels.resized(array, size)


def _as_label(label: Any) -> str | int:
    if hasattr(label, "reshape") and math.prod(label.shape) == 1:
        label = label.item()
    if isinstance(label, str):
        return label
    if isinstance(label, Integral) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    raise ValueError(
        f"A label must be one whole number or a string, but one is {label!r}. If one-hot, take its argmax."
    )
