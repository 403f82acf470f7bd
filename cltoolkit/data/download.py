"""One download, given up when it is silent, slow or wrong."""

import threading
import time
from pathlib import Path

from tqdm.auto import tqdm

TIMEOUT = 8.0  # seconds without a byte
MIN_SPEED, WINDOW = 50_000, 20.0  # bytes a second, averaged over this many seconds

REASONS = {  # for the errors of `requests`, whose own messages run to several lines
    "ConnectionError": "no connection",
    "ConnectTimeout": "no connection",
    "ProxyError": "no connection through the proxy",
    "SSLError": "its certificate could not be verified; check the clock and any proxy",
    "ChunkedEncodingError": "the transfer broke off",
}


def download(url: str, path: Path, checksum: str | None) -> None:
    """Write `url` to `path`, or raise OSError with the reason. `checksum` is "md5:…" or "sha256:…"."""
    import pooch

    errors: list[Exception] = []
    bar = tqdm(desc=path.name, total=1, unit="B", unit_scale=True, delay=1, leave=False)  # pooch sets the total
    with bar, path.open("wb") as file:

        def transfer() -> None:
            try:
                pooch.HTTPDownloader(progressbar=bar, chunk_size=2**14, timeout=2 * TIMEOUT)(url, file, None)
            except Exception as error:
                errors.append(error)

        # A socket's time-out covers neither a name look-up that hangs nor a trickle, so we watch from outside.
        # A transfer that we give up ends by itself, when it times out or finds the file closed.
        worker = threading.Thread(target=transfer, daemon=True)
        worker.start()
        _watch(worker, path)
    if errors:
        raise OSError(REASONS.get(type(errors[0]).__name__, str(errors[0]))) from errors[0]
    if checksum:
        algorithm, expected = checksum.split(":")
        if pooch.file_hash(str(path), algorithm) != expected:
            raise OSError(f"what arrived as {path.name} has the wrong checksum")


def _watch(worker: threading.Thread, path: Path) -> None:
    size = size_at_window = 0
    last_byte = window_start = time.monotonic()
    while True:
        worker.join(0.05)
        if not worker.is_alive():
            return
        now, before, size = time.monotonic(), size, path.stat().st_size
        if size > before:
            last_byte = now
        if now - last_byte > TIMEOUT:
            raise TimeoutError(f"no data for {TIMEOUT:g} seconds")
        if now - window_start > WINDOW:
            if size - size_at_window < MIN_SPEED * (now - window_start):
                raise TimeoutError(f"slower than {MIN_SPEED / 1000:g} kB/s")
            window_start, size_at_window = now, size
