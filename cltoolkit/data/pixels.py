"""From an image file, in whatever mode and size, to a (channels, height, width) array."""

from pathlib import Path
from typing import IO, TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

Size = tuple[int, int]  # height, width

FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")  # told by content, whatever the extension says
FULL_SCALE = {"I": 65535, "F": 1}  # the value of white, by the first letter of Pillow's mode


def read_image(file: Path | IO[bytes], size: Size | None, channels: int = 3) -> np.ndarray:
    """Decode one file. Pillow raises errors of many kinds on a damaged one."""
    from PIL import Image

    with Image.open(file, formats=FORMATS) as picture:
        if size:
            picture.draft(None, (4 * max(size),) * 2)  # JPEG can skip the detail that resizing would discard
        return to_array(picture, size, channels)


def to_array(picture: "Picture", size: Size | None, channels: int = 3) -> np.ndarray:
    """Upright, 8 bits a channel, on white where it was transparent. A plain `convert` does none of these."""
    from PIL import Image, ImageOps

    picture = ImageOps.exif_transpose(picture) or picture
    if white := FULL_SCALE.get(picture.mode[0]):
        values = np.asarray(picture) / white
        if not 0 <= values.min() <= values.max() <= 1:
            raise ValueError(f"its values are not within 0 to {white}")
        picture = Image.fromarray(np.rint(255 * values).astype(np.uint8))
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
