"""From pixels, (height, width, 4), to bytes and files."""

import io
import itertools
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from cltoolkit.checks import check_name
from cltoolkit.storage import write_atomically


def png(pixels: np.ndarray, effort: int = 6) -> bytes:
    """An `effort` of 1 is the quickest, and 9 the smallest."""
    return _encoded(pixels, "PNG", compress_level=effort)


def jpeg(pixels: np.ndarray) -> bytes:
    """For the frames of a drag: it takes a quarter of the quickest PNG's time. Colour is kept for every pixel."""
    return _encoded(pixels, "JPEG", quality=92, subsampling=0)


def save_as(pixels: np.ndarray, path: str | os.PathLike[str]) -> Path:
    """In the format that the name ends in."""
    path, encoders = Path(path).expanduser(), {".png": png, ".jpg": jpeg, ".jpeg": jpeg, ".pdf": _pdf}
    check_name("ending of a picture's name", path.suffix.lower(), encoders)
    write_atomically(path, encoders[path.suffix.lower()](pixels))
    return path


def save_numbered(pixels: np.ndarray, stem: str) -> Path:
    """As the first of stem-1.png, stem-2.png, ... that is not yet in the current folder."""
    content, numbers = png(pixels), itertools.count(1)
    while True:
        path = Path.cwd() / f"{stem}-{next(numbers)}.png"
        with suppress(FileExistsError), path.open("xb") as file:
            file.write(content)
            return path


def _pdf(pixels: np.ndarray) -> bytes:
    return _encoded(pixels, "PDF", resolution=120, quality=95, subsampling=0)


def _encoded(pixels: np.ndarray, kind: str, **options: Any) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).convert("RGB").save(buffer, kind, **options)
    return buffer.getvalue()
