"""How things are stored: atomic writing, format versions, and states that load without executing code."""

import copy
import io
import os
import shlex
import subprocess
import tempfile
import uuid
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
import torch
from torch import Tensor, nn

CHECKPOINT_VERSION = 1
_OBJECT = "state of an object"  # the key that marks one


class FileFormatError(ValueError):
    """A stored file is damaged, is of another kind, or comes from a newer release."""


def cache_folder() -> Path:
    """Where downloads, decoded data and automatic checkpoints go. CLTOOLKIT_CACHE overrides it."""
    return Path(os.environ.get("CLTOOLKIT_CACHE") or platformdirs.user_cache_dir("cltoolkit")).expanduser()


def make_folder(path: Path) -> None:
    try:
        path.mkdir(parents=True, exist_ok=True)
    except (FileExistsError, NotADirectoryError):
        raise NotADirectoryError(f"{path} cannot be a folder, since a file is in the way. Choose another.") from None


def check_writable(path: Path) -> None:
    """Refuse a file that could not be written, before the work whose result it is to hold."""
    temporary = _temporary_for(path)
    try:
        temporary.touch()
        temporary.unlink()
    except OSError as error:
        raise type(error)(f"{path} cannot be written ({error.strerror}). Choose another place.") from None


def write_atomically(path: Path, content: bytes) -> None:
    """A reader finds the old file or the new one, never half of either, even after a kill."""
    temporary = _temporary_for(path)
    try:
        with temporary.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write_or_rescue(path: Path, content: bytes) -> None:
    """If the file cannot be written, the error says where a copy went."""
    try:
        write_atomically(path, content)
    except OSError as error:
        for folder in (cache_folder() / "rescued", Path(tempfile.gettempdir())):
            with suppress(OSError):
                write_atomically(spare := folder / f"{uuid.uuid4().hex[:8]}-{path.name[-100:]}", content)
                break
        else:
            raise
        raise type(error)(f"{path} could not be written ({error}). Nothing is lost: it is in {spare}") from error


def _temporary_for(path: Path) -> Path:
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Give the name of a file.")
    make_folder(path.parent)
    return path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")


def command_line(words: list[str]) -> str:
    """Quoted for this system's shell."""
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def header(kind: str, version: int) -> dict[str, object]:
    return {"format": f"cltoolkit-{kind}", "version": version}


def check_header(content: object, kind: str, newest: int, source: object) -> None:
    """Refuse `content` unless it carries the `header` of this kind, in a version that we can read."""
    if not isinstance(content, dict) or content.get("format") != f"cltoolkit-{kind}":
        raise FileFormatError(f"{source} is not a cltoolkit {kind}. Check that it is the one you meant.")
    version = content.get("version")
    if not isinstance(version, int) or version < 1:
        raise FileFormatError(f"{source} is damaged: its format version is {version!r}.")
    if version > newest:
        raise FileFormatError(
            f"{source} is a {kind} in format version {version}, but this cltoolkit reads up to version {newest}. "
            "Update cltoolkit to open it."
        )


def encode_checkpoint(state: dict[str, Any]) -> bytes:
    buffer = io.BytesIO()
    torch.save({**header("checkpoint", CHECKPOINT_VERSION), **state}, buffer)
    return buffer.getvalue()


def decode_checkpoint(content: bytes, source: object) -> dict[str, Any]:
    try:
        if damaged := zipfile.ZipFile(io.BytesIO(content)).testzip():  # torch.load does not check the checksums
            raise ValueError(f"bad checksum in {damaged}")
        state = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged archive can fail in almost any way
        raise FileFormatError(
            f"{source} is damaged, or is not a checkpoint ({type(error).__name__}). "
            "It was left as it is. Move or delete it to start the run afresh."
        ) from error
    check_header(state, "checkpoint", CHECKPOINT_VERSION, source)
    return state


def pack(value: Any, name: str) -> Any:
    """`value` as tensors and built-in values alone, which is all that a restricted load accepts."""
    if isinstance(value, nn.Parameter):
        return nn.Parameter(value.detach().cpu(), value.requires_grad)
    if isinstance(value, Tensor):
        return value.detach().cpu()
    if isinstance(value, np.generic):
        return value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, dict):
        return {pack(key, name): pack(item, name) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(pack(item, name) for item in value)
    if hasattr(value, "state_dict"):
        return {_OBJECT: pack(value.state_dict(), name)}
    raise TypeError(
        f"{name} holds a {type(value).__name__}, which a checkpoint cannot store. Keep tensors, numbers, lists and "
        "dicts there, or start its name with an underscore if it need not outlive a task."
    )


def unpack(saved: Any, present: Any, device: torch.device) -> Any:
    """Undo `pack`. Tensors go to `device`, and an object's state goes into its counterpart in `present`."""
    if isinstance(saved, nn.Parameter):
        if isinstance(present, nn.Parameter) and present.shape == saved.shape:  # it may be one of the network's own
            present.detach().copy_(saved.detach())
            return present
        return nn.Parameter(saved.detach().to(device), saved.requires_grad)
    if isinstance(saved, Tensor):
        return saved.to(device)
    if isinstance(saved, dict) and _OBJECT in saved:
        if not hasattr(present, "load_state_dict"):
            raise TypeError("To resume, a method must create its objects that have a state_dict in setup().")
        present.load_state_dict(saved[_OBJECT])
        return present
    if isinstance(saved, dict):
        present = present if isinstance(present, dict) else {}
        restored = copy.copy(present)  # a defaultdict stays one
        restored.clear()
        for key, item in saved.items():
            restored[key] = unpack(item, present.get(key), device)
        return restored
    if isinstance(saved, list | tuple):
        present = dict(enumerate(present)) if isinstance(present, list | tuple) else {}
        return type(saved)(unpack(item, present.get(index), device) for index, item in enumerate(saved))
    return saved
