"""From an image file, in whatever mode and size, to a (channels, height, width) array."""

from collections.abc import Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

from cltoolkit.data.depth import FULL_SCALE, Scale, to_bytes

if TYPE_CHECKING:
    from PIL.Image import Image as Picture
    from PIL.ImageFile import ImageFile

Size = tuple[int, int]  # height, width

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # told by content, whatever the extension says


def opened(file: Path | IO[bytes], size: Size | None) -> "ImageFile":
    """Pillow raises errors of many kinds on a damaged file, here or when the pixels are read."""
    from PIL import Image

    picture = Image.open(file, formats=FORMATS)
    if size:
        picture.draft(None, (4 * max(size),) * 2)  # JPEG can skip the detail that resizing would discard
    return picture


def read_image(
    file: Path | IO[bytes], size: Size | None, channels: int = 3, scales: Mapping[str, Scale] = FULL_SCALE
) -> np.ndarray:
    with opened(file, size) as picture:
        return to_array(picture, size, channels, scales)


def to_array(
    picture: "Picture", size: Size | None, channels: int = 3, scales: Mapping[str, Scale] = FULL_SCALE
) -> np.ndarray:
    """Upright, 8 bits a channel, on white where it was transparent. A plain `convert` does none of these."""
    from PIL import Image, ImageOps

    picture = ImageOps.exif_transpose(picture) or picture
    if scale := scales.get(picture.mode[0]):
        picture = Image.fromarray(to_bytes(np.asarray(picture), scale))
    if picture.mode in ("RGBA", "LA", "PA", "P") or "transparency" in picture.info:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    planes = np.atleast_3d(np.asarray(picture.convert("RGB" if channels == 3 else "L"))).transpose(2, 0, 1)
    return resized(planes, size)


def resized(planes: np.ndarray, size: Size | None) -> np.ndarray:
    """The largest central part with the shape of `size`, scaled to it. Takes uint8 or float32."""
    if size is None or planes.shape[1:] == size:
        return planes
    from PIL import Image, ImageOps

    fitted = (ImageOps.fit(Image.fromarray(plane), size[::-1], Image.Resampling.LANCZOS) for plane in planes)
    return np.stack([np.asarray(plane) for plane in fitted])
