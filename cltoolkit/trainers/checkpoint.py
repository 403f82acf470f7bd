"""A run's state between two tasks, as a file that loads without executing code (docs/formats.md)."""

import io
import zipfile
from typing import Any

import torch

from cltoolkit.files import FileFormatError, check_header, header

FORMAT_VERSION = 1


def encode(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save({**header("checkpoint", FORMAT_VERSION), **state}, buffer)
    return buffer.getvalue()


def decode(content: bytes, source: object) -> dict[str, Any]:
    try:
        if damaged := zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch.load does not check the checksums
            raise ValueError(f"bad checksum in {damaged}")
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive can fail in almost any way
        raise FileFormatError(
            f"{source} is damaged, or is not a checkpoint ({type(error).__name__}). "
            "It was left as it is. Move or delete it to start the run afresh."
        ) from error
    check_header(state, "checkpoint", FORMAT_VERSION, source)
    return state
