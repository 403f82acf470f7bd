"""One download."""

from pathlib import Path

from cltoolkit.progress import progress

TIMEOUT = 8.0  # seconds without a byte


def download(url: str, path: Path, checksum: str | None) -> None:
    """Write `url` to `path`. `checksum` is "md5:…" or "sha256:…"."""
    import pooch

    pooch.get_logger().setLevel("WARNING")  # below that, it gives advice meant for programmers
    with progress(path.name, total=1, unit="B", unit_scale=True) as bar:  # pooch sets the total
        downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=2**14, timeout=TIMEOUT)
        pooch.retrieve(url, checksum, path.name, path.parent, downloader=downloader)
