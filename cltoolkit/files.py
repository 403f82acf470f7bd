"""What every stored file shares: atomic writing, a format version, and the user's cache folder."""

import os
import shlex
import subprocess
import tempfile
import uuid
from contextlib import suppress
from pathlib import Path

import platformdirs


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
