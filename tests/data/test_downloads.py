"""Downloads, against a server of our own on the loopback address."""

import gzip
import hashlib
import socket
import struct
import threading
import warnings
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

import cltoolkit as cl
from cltoolkit.data import formats, public
from cltoolkit.data.formats import Content
from cltoolkit.data.sources import DataSet, Remote, Source

IMAGES = np.random.default_rng(0).integers(0, 256, (100, 1, 28, 28), np.uint8)
RAW_IMAGES = gzip.compress(struct.pack(">4i", 2051, 100, 28, 28) + IMAGES.tobytes())
RAW_LABELS = gzip.compress(struct.pack(">2i", 2049, 100) + bytes([0, 1] * 50))
FILES = {"a.gz": RAW_IMAGES, "b.gz": RAW_LABELS, "c.gz": RAW_IMAGES, "d.gz": RAW_LABELS}


class Handler(BaseHTTPRequestHandler):
    """Serves /BEHAVIOUR/FILE. Only the third file misbehaves, so that a source fails half way through."""

    def do_GET(self):
        self.server.requests.append(self.path)
        self.server.agents.add(self.headers["User-Agent"])
        _, behaviour, name = self.path.split("/")
        behaviour = behaviour if name == "c.gz" else "good"
        body = b"<html>Please sign in</html>" if behaviour == "page" else FILES[name]
        if behaviour == "silent":
            self.server.finished.wait()
            return
        crowded = behaviour == "crowded" and self.server.requests.count(self.path) == 1
        self.send_response(429 if crowded else {"busy": 503, "gone": 404}.get(behaviour, 200))
        self.send_header("Retry-After", "7")
        if behaviour != "unannounced-cut":
            self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        with suppress(OSError):  # the client hangs up
            self.wfile.write(body[:40000] if behaviour in ("stall", "cut", "unannounced-cut") else body)
        if behaviour == "stall":
            self.server.finished.wait()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("CLTOOLKIT_OFFLINE")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr(public, "time", SimpleNamespace(sleep=(waits := []).append))
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.agents, server.waits, server.finished = [], set(), waits, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.finished.set()
        server.shutdown()


def dataset(*urls, checksums=True):
    def remote(url, name):
        return Remote(name, f"{url}/{name}", f"sha256:{hashlib.sha256(FILES[name]).hexdigest()}" if checksums else None)

    mirrors = [tuple(remote(url, name) for name in FILES) for url in urls]
    found = tuple(Source("IDX", formats.idx, ("toy",), tuple(FILES), remotes) for remotes in mirrors)
    return DataSet("Toy", Content((1, 28, 28), ("even", "odd"), (100, 100)), found)


def cached(tmp_path):
    return sorted(path.name for path in (tmp_path / "cache").rglob("*"))


def assert_is_the_toy(fetched):
    [((_, test), _)] = fetched
    assert sorted(map(bytes, test.images[test.labels == 1])) == sorted(map(bytes, IMAGES[1::2]))


def test_a_download_happens_once_and_leaves_only_the_decoded_copy(server, tmp_path):
    for _ in range(2):
        assert_is_the_toy(public.fetch(dataset(f"{server.url}/good")))
    assert len(server.requests) == 4
    assert cached(tmp_path) == ["decoded", "toy.npz"]


def test_a_download_for_a_few_images_serves_the_whole_data_set_too(server):
    toy = dataset(f"{server.url}/good")
    for _ in range(2):
        [(pair, _)] = public.fetch(toy, per_class=(5, 3))
        assert [np.bincount(side.labels).tolist() for side in pair] == [[5, 5], [3, 3]]
    assert_is_the_toy(public.fetch(toy))
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("behaviour", "checksums", "reason"),
    [
        ("silent", True, "timed out"),
        ("stall", True, "timed out"),
        ("busy", True, "503"),
        ("cut", False, "Connection broken"),
        ("unannounced-cut", True, "does not match the known hash"),
        ("unannounced-cut", False, "not a readable copy"),
        ("page", True, "does not match the known hash"),
        ("page", False, "not a readable copy"),
    ],
)
def test_a_broken_download_is_explained_and_leaves_nothing(server, tmp_path, monkeypatch, behaviour, checksums, reason):
    if reason == "timed out":
        monkeypatch.setattr(public, "TIMEOUT", 0.7)
        monkeypatch.setattr(public, "ATTEMPTS", 1)
    with pytest.raises(FileNotFoundError, match=reason):
        public.fetch(dataset(f"{server.url}/{behaviour}", checksums=checksums))
    monkeypatch.setattr(public, "TIMEOUT", 8)
    assert server.requests[2] == f"/{behaviour}/c.gz"
    assert cached(tmp_path) == []
    assert_is_the_toy(public.fetch(dataset(f"{server.url}/good")))


@pytest.mark.parametrize(("behaviour", "waits"), [("crowded", [7]), ("busy", [7, 7]), ("cut", [2, 4]), ("gone", [])])
def test_only_a_passing_error_is_tried_again_after_the_wait_that_the_host_asks_for(server, behaviour, waits):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        assert_is_the_toy(public.fetch(dataset(f"{server.url}/{behaviour}", f"{server.url}/good")))
    assert (server.waits, server.requests.count(f"/{behaviour}/c.gz")) == (waits, len(waits) + 1)
    assert any("another source" in str(each.message) for each in said) == (behaviour != "crowded")
    assert server.agents == {f"cltoolkit/{cl.__version__}"}


def test_files_from_the_hub_come_from_the_users_mirror(server, monkeypatch):
    monkeypatch.setattr(public, "HUB", "http://127.0.0.1:1")
    monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/")
    assert_is_the_toy(public.fetch(dataset("http://127.0.0.1:1/good")))


def test_the_second_source_takes_over(server):
    with pytest.warns(UserWarning, match="another source in place of .*/page/"):
        assert_is_the_toy(public.fetch(dataset(f"{server.url}/page", f"{server.url}/good")))


def test_an_interrupt_is_not_swallowed_and_leaves_nothing(server, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("tqdm.tqdm.update", interrupt)  # called after each piece that is written
    with pytest.raises(KeyboardInterrupt):
        public.fetch(dataset(f"{server.url}/good", f"{server.url}/good"))
    assert cached(tmp_path) == []


def test_with_no_connection_the_advice_names_files_and_folder_and_works(server, data_folder):
    with socket.socket() as closed:  # bound, but not listening
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(FileNotFoundError, match="Failed to establish a new connection") as error:
            public.fetch(dataset(url))
    assert f"For Toy, put in {data_folder / 'toy'}:\n  a.gz from {url}/a.gz\n" in str(error.value)
    (data_folder / "toy").mkdir()
    for name, raw in FILES.items():
        (data_folder / "toy" / name).write_bytes(raw)
    assert_is_the_toy(public.fetch(dataset(f"{server.url}/good")))
    assert server.requests == []


def test_nothing_is_requested_when_offline(server, monkeypatch):
    monkeypatch.setenv("CLTOOLKIT_OFFLINE", "1")
    with pytest.raises(FileNotFoundError, match="CLTOOLKIT_OFFLINE"):
        public.fetch(dataset(f"{server.url}/good"))
    assert server.requests == []
