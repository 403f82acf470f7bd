"""The scale of an image's values: more than 8 bits become 8, and 0 to 1 is told from 0 to 255."""

import warnings
from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageOps

from cltoolkit.data.labelled import normalisation

Scale = tuple[float, float]  # the values of black and of white

FULL_SCALE: dict[str, Scale] = {"I": (0, 65535), "F": (0, 1)}  # by the first letter of Pillow's mode
ENOUGH_LEVELS = 65  # more than 14-bit values have on the 16-bit scale


def is_deep_colour(picture: Image.Image) -> bool:
    """Of such a file Pillow reads only the top 8 bits. It tells only until the pixels are loaded."""
    return picture.mode[0] not in FULL_SCALE and ";16" in str(getattr(picture, "tile", ""))


class Depths:
    """Brings deep pictures to 8 bits. It notes the values that it meets, so that `choose` finds one scale for all."""

    def __init__(self, chosen: Mapping[str, Scale] | None = None) -> None:
        self.chosen, self.last_was_deep = dict(chosen or {}), False
        self._samples: dict[str, list[np.ndarray]] = {}
        self._colour_levels: set[int] = set()

    def to_8_bits(self, picture: Image.Image) -> Image.Image:
        """The picture is also turned upright."""
        if is_deep_colour(picture):
            self._colour_levels.update(np.unique(np.asarray(picture)[..., :3]).tolist())
        picture, kind = ImageOps.exif_transpose(picture) or picture, picture.mode[0]
        self.last_was_deep = kind in FULL_SCALE
        if not self.last_was_deep:
            return picture
        if not np.isfinite(values := np.asarray(picture, dtype=np.float32).ravel()).all():
            raise ValueError("The image holds NaN or infinity. Remove it, or fill in its missing values.")
        self._samples.setdefault(kind, []).append(np.r_[values[:: 1 + values.size // 61], values.min(), values.max()])
        return Image.fromarray(_to_bytes(np.asarray(picture), self.chosen.get(kind, FULL_SCALE[kind])))

    def choose(self) -> None:
        if 0 < len(self._colour_levels) < ENOUGH_LEVELS:
            raise ValueError(
                f"Only the top 8 bits of 16-bit colour files can be read, and these leave {len(self._colour_levels)} "
                "levels of 256. To keep their detail, load the files with another reader, and call from_arrays."
            )
        for kind, samples in self._samples.items():
            self.chosen[kind] = _choose_scale(np.unique(np.concatenate(samples)), FULL_SCALE[kind])


def _to_bytes(values: np.ndarray, scale: Scale) -> np.ndarray:
    black, white = scale
    return np.rint(255 * ((values - float(black)) / (white - black))).clip(0, 255).astype(np.uint8)


def _choose_scale(values: np.ndarray, full: Scale) -> Scale:
    """We try the range of the file type, the bits in use, and the values' own, and take the first that keeps detail."""
    low, high = float(values[0]), float(values[-1])
    bulk = np.quantile(values, (0.02, 0.98), method="nearest")  # of distinct values, so a plain background counts once
    step = 2 ** max(0, int(high).bit_length() - 8)  # 16 for 12 bits: the scale below drops the last four
    scales = [full] if full[0] <= low and high <= full[1] else []
    scales += [((step - 1) / 2, (step - 1) / 2 + 255 * step)] if low >= 0 else []
    for scale in [*scales, (low, high + (high == low))]:
        if np.ptp(_to_bytes(bulk, scale)) > ENOUGH_LEVELS or len(np.unique(_to_bytes(values, scale))) == len(values):
            return scale
    if bulk[0] == bulk[1] or np.ptp(bulk) > (high - low) / 4:
        return low, high
    warnings.warn(
        f"The images' values range from {low:g} to {high:g}, but nearly all lie from {bulk[0]:g} to {bulk[1]:g}. The "
        "rest were clipped, to keep the detail in 8 bits. from_arrays keeps every value.",
        stacklevel=2,
    )
    return float(bulk[0]), float(bulk[1])


def match_scale(images: np.ndarray, low: float, high: float, are_bytes: bool) -> np.ndarray:
    """Images on the scale of training images that range from `low` to `high`. Only a factor of 255 is put right."""
    least, most, is_bytes = float(images.min()), float(images.max()), images.dtype == np.uint8
    if are_bytes:
        if not is_bytes and _are_fractions(least, most) and high > 1:
            return np.rint(images * np.float32(255))
        fits = is_bytes or (least > -most / 8 and most < 300)  # resizing overshoots a little
    elif _are_fractions(low, high):
        if is_bytes or (most > 16 and _are_fractions(least / 255, most / 255)):
            return images / np.float32(255)
        fits = least > -0.4 and most < 16
    else:
        fits = low > -high / 8 and high > 16 if is_bytes else max(most - high, low - least) < 10 * (high - low)
    if not fits:
        raise ValueError(
            f"These are different scales: training values range from {low:.3g} to {high:.3g}, and these {images.dtype} "
            f"values from {least:.3g} to {most:.3g}. Prepare the inputs as you prepared those for training."
        )
    return images


def _are_fractions(low: float, high: float) -> bool:
    return low > -0.25 and high < 1.25


def like_training(train: np.ndarray, other: np.ndarray) -> np.ndarray:
    """A whole set of images, on the training images' scale and in their type."""
    if not _alike(train, other):
        low, high = float(train.min()), float(train.max())
        other = match_scale(other, low, high, train.dtype == np.uint8 or (low > -high / 8 and 128 < high < 300))
    if not _alike(train, other):
        warnings.warn(
            f"These seem to be different scales: training values range from {train.min():.3g} to {train.max():.3g}, "
            f"and the others from {other.min():.3g} to {other.max():.3g}. Scale and normalise them alike.",
            stacklevel=5,
        )
    rounded = np.rint(other).clip(0, 255) if train.dtype == np.uint8 != other.dtype else other
    return rounded.astype(train.dtype, copy=False)


def _alike(train: np.ndarray, test: np.ndarray) -> bool:
    """Uneven classes move the mean and spread, and outliers move the range. Another scale moves both."""
    ranges = np.array([(side.min(), side.max()) for side in (train, test)], dtype=float)
    if np.ptp(ranges, axis=0).max() <= np.ptp(ranges) / 4:
        return True
    (mean, std), (test_mean, test_std) = (np.ravel(normalisation(x.reshape(len(x), 1, 1, -1))) for x in (train, test))
    limit = 1.3 + max(6 / len(side) + 100 / side.size for side in (train, test))  # a few values say little
    return bool(1 / limit < std / test_std < limit and abs(mean - test_mean) < limit * min(std, test_std))
