"""The one decoder of inputs. Files, pictures, tensors and arrays all become (channels, height, width) arrays."""

import io
import math
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from PIL import Image, ImageOps

from cltoolkit.data import scales
from cltoolkit.data.benchmark import Label, Outline, Reading
from cltoolkit.data.labels import as_label, some
from cltoolkit.data.tables import Rows, in_column_order
from cltoolkit.progress import progress

Size = tuple[int, int]  # height, width
Side = tuple[np.ndarray, list[Label]]  # the inputs of a training or a test set, and their labels
File = str | os.PathLike | io.IOBase

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # told by content, whatever the extension says


class UnreadableFile(ValueError):
    """It holds no picture that can be used."""


@dataclass
class Decoder:
    size: Size | None = None  # None leaves each image's own
    colours: int = 3  # the channels that a picture is given
    channels: str | None = None  # "first" or "last" in an array; None to tell by its shape
    columns: tuple[str, ...] = ()
    depths: scales.Depths = field(default_factory=scales.Depths)

    def __call__(self, sample: Any) -> np.ndarray:
        """An image as uint8 if it was, and as float32 otherwise. A vector is float64, of shape (d, 1, 1)."""
        if isinstance(sample, File):
            try:
                with Image.open(cast(Any, sample), formats=FORMATS) as picture:
                    picture.draft(None, self.size and (4 * max(self.size),) * 2)  # JPEG can skip the finest detail
                    return self._picture(picture)
            except Exception as error:  # Pillow's decoders share no type of error
                raise UnreadableFile(f"{sample} is not a readable image ({str(error).rstrip('.')}).") from error
        if isinstance(sample, Image.Image):
            return self._picture(sample)
        if isinstance(sample, torch.Tensor):
            sample = sample.detach().cpu().to_dense()
            sample = (sample if sample.dtype == torch.uint8 else sample.double()).numpy()
        array = np.asarray(in_column_order(sample, self.columns))
        if array.ndim not in (1, 2, 3) or array.dtype.kind not in "buif" or not array.size:
            raise ValueError(
                "An image must hold numbers, in the shape (height, width), (channels, height, width) or "
                f"(height, width, channels), or be a vector of them, but it is {array.dtype} of shape {array.shape}."
            )
        return self._vector(array) if array.ndim == 1 else self._array(array)

    def _picture(self, picture: Image.Image) -> np.ndarray:
        """Upright, 8 bits a channel, on white where it was transparent. A plain `convert` does none of these."""
        picture = self.depths.to_8_bits(picture)
        if picture.mode in ("RGBA", "LA", "PA", "P") or "transparency" in picture.info:
            picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
        planes = np.atleast_3d(np.asarray(picture.convert("RGB" if self.colours == 3 else "L")))
        return self._resized(planes.transpose(2, 0, 1))

    def _array(self, array: np.ndarray) -> np.ndarray:
        if array.dtype != np.uint8 and not np.isfinite(array := array.astype(np.float32)).all():
            raise ValueError("The image holds NaN or infinity. Remove it, or fill in its missing values.")
        if array.ndim == 3 and (self.channels or guess_channels(array.shape)[0]) == "last":
            array = array.transpose(2, 0, 1)
        return self._resized(array if array.ndim == 3 else array[None])

    def _vector(self, array: np.ndarray) -> np.ndarray:
        if self.size is not None:
            raise ValueError("size is for images, and these are vectors. Leave it out, or reshape them into images.")
        if not (finite := np.abs(array := array.astype(np.float64)) < np.finfo(np.float32).max).all():
            place = int(finite.argmin())
            name = repr(self.columns[place]) if len(self.columns) == len(array) else place
            raise ValueError(f"Column {name} holds {array[place]}. Fill in the missing value, or drop its row.")
        return array[:, None, None]

    def _resized(self, planes: np.ndarray) -> np.ndarray:
        """The largest central part with the shape of `size`, scaled to it."""
        if self.size is None or planes.shape[1:] == self.size:
            return planes
        fitted = (ImageOps.fit(Image.fromarray(plane), self.size[::-1], Image.Resampling.LANCZOS) for plane in planes)
        return np.stack([np.asarray(plane) for plane in fitted])


def guess_channels(shape: Sequence[int]) -> tuple[str, bool]:
    """Where the channels are, and whether that is sure. Images tend to be square, and channels to be few."""
    first, middle, last = shape
    by_square = "last" if first == middle != last else "first" if first != middle == last else None
    if min(first, last) <= 4 < max(first, last) or first == 1:
        by_count = "last" if last <= 4 < first else "first"
        return by_count, by_square in (by_count, None) or min(first, last) == 1
    if by_square:
        return by_square, True
    return "last" if 2 * last <= min(first, middle) else "first", 2 * min(first, last) <= sorted(shape)[1]


@contextmanager
def naming(place: str) -> Iterator[None]:
    """Errors from within the block say where in the user's data they arose."""
    try:
        yield
    except ValueError as error:
        error.args = (f"In {place}: {error}",) if place else error.args
        raise


def read_sides(datasets: Sequence[Any], decode: Decoder, places: Sequence[str] = ()) -> list[Side]:
    """Decode data sets of (input, label). Deep pictures are decoded again, once all have been seen and have a scale."""
    sides, deep, skipped = [], [], []
    for dataset, place in zip(datasets, places or [""] * len(datasets), strict=True):
        stack, labels, unread = np.empty(0), list[Label](), {}
        for index in progress("Reading", range(len(dataset))):
            with naming(f"{place}, row {index} (counted from 0)".lstrip(", ")):
                sample, label, *_ = dataset[index]  # other libraries add the task's number
                try:
                    array = decode(sample)
                except UnreadableFile as error:
                    unread[label] = error
                    skipped.append("/".join(Path(str(sample)).parts[-2:]) + (" (NaN)" if "NaN" in str(error) else ""))
                    continue
                if not labels:
                    stack = np.empty((len(dataset), *array.shape), array.dtype)
                if (array.shape, array.dtype) != (stack.shape[1:], stack.dtype):
                    raise ValueError(
                        f"The input is {array.dtype} of shape {array.shape}, but the first is {stack.dtype} of shape "
                        f"{stack.shape[1:]}. Give them one type and number of channels, and pass size=32 if their "
                        "sizes differ."
                    )
                stack[len(labels)] = array
                if isinstance(sample, File | Image.Image) and decode.depths.last_was_deep:
                    deep.append((stack[len(labels)], dataset, index))
                labels.append(as_label(label))
        if lost := sorted(unread.keys() - set(labels)):
            raise ValueError(
                f"No file of class {some(lost)} can be read: {unread[lost[0]]} Convert the files to PNG or JPEG. "
                "For other formats or more channels, load them and call from_arrays."
            )
        sides.append((stack[: len(labels)], labels))
    decode.depths.choose()
    for row, dataset, index in progress("Scaling to 8 bits", deep):
        row[:] = decode(dataset[index][0])
    if skipped:
        warnings.warn(f"Skipped {len(skipped)} file(s) that hold no readable image: {some(skipped)}.", stacklevel=4)
    return sides


def read_later(inputs: Any, known: Outline, values_at_once: int = 2**24) -> Iterator[torch.Tensor]:
    """One input or many, read as the benchmark's own were, in batches as a `Split` would hold them."""
    shape, reading = tuple(known.shape), Reading(**known.reading)
    if _is_one(inputs := Rows.if_table(inputs, reading.columns), shape):
        inputs = [inputs]
    elif hasattr(inputs, "iloc"):  # by position, whatever the index says
        inputs = list(inputs)
    if not hasattr(inputs, "__getitem__") or not hasattr(inputs, "__len__") or isinstance(inputs, Mapping):
        raise ValueError(f"inputs must be an array, a table, a list or a data set, not a {type(inputs).__name__}.")
    count = -(-len(inputs) // max(64, values_at_once // math.prod(shape)))  # batches of even size
    for rows in np.array_split(np.arange(len(inputs)), count) if count else ():
        batch = np.empty((len(rows), *shape), np.float32)
        for index, row in zip(rows.tolist(), batch, strict=True):
            with naming(f"row {index} (counted from 0)"):
                row[:] = _read_one(inputs[index], known, reading)
        yield torch.from_numpy(batch)


def _is_one(inputs: Any, shape: tuple[int, ...]) -> bool:
    if isinstance(inputs, File | Image.Image):
        return True
    if len(shape) == 1:
        return getattr(inputs, "ndim", None) == 1 or (isinstance(inputs, list) and np.isscalar((inputs or [[]])[0]))
    found = tuple(getattr(inputs, "shape", ()))
    return len(found) == 2 or (len(found) == 3 and (shape[0] > 1 or found[2] == 1 < shape[2]))


def _read_one(sample: Any, known: Outline, reading: Reading) -> np.ndarray:
    if isinstance(sample, tuple | list) and len(sample) > 1 and not isinstance(sample[0], int | float | np.number):
        is_pair = isinstance(sample[0], File | Image.Image) or np.ndim(sample[0]) != np.ndim(sample[1])
        sample = sample[0] if is_pair else sample
    (depth, *size), is_picture = known.shape, isinstance(sample, File | Image.Image)
    ends = {} if is_picture else {"first": np.shape(sample)[:1], "last": np.shape(sample)[-1:]}
    fitting = [place for place, count in ends.items() if tuple(count) == (depth,)]
    decode = Decoder(
        (size[0], size[1]) if size and (is_picture or reading.resizes) else None,
        depth,
        fitting[0] if len(fitting) == 1 else reading.channels,
        reading.columns,
        scales.Depths(reading.scales),
    )
    array = decode(Path(sample).expanduser() if isinstance(sample, str | Path) else sample)
    if (found := array.shape if size else (array.size,)) != tuple(known.shape):
        raise ValueError(f"The input has the shape {found}, but this model was trained on {tuple(known.shape)}.")
    if size:
        return scales.match_scale(array, *known.range, known.bytes)
    return array.ravel() - (reading.offsets or 0)
