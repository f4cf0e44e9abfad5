"""Against a server on loopback."""

import hashlib
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import h5py
import numpy as np
import pytest

import pointprobe as pp
from pointprobe.data import download
from pointprobe.files import cache_folder


@pytest.fixture
def server(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "test.h5", "w") as file:
        file["data"], file["label"] = np.random.rand(3, 2048, 3), [0, 1, 2]
    with zipfile.ZipFile(tmp_path / "archive.zip", "w") as archive:
        archive.write(tmp_path / "test.h5", "modelnet40_ply_hdf5_2048/ply_data_test0.h5")
    whole = (tmp_path / "archive.zip").read_bytes()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.server.requests += 1
            if self.server.requests <= self.server.outages or self.path in self.server.missing:
                self.send_error(404 if self.path in self.server.missing else 503)
                return
            self.send_response(200)
            self.send_header("Content-Length", str(len(whole)))
            self.end_headers()
            self.wfile.write(self.server.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.requests = whole, 0
        server.outages, server.missing = 0, ()
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}/{name}" for name in ("first", "second")]
        monkeypatch.setattr(download, "URLS", urls)
        monkeypatch.setattr(download, "PAUSES", (0, 0, 0))
        monkeypatch.setattr(download, "SHA256", hashlib.sha256(whole).hexdigest())
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.chdir(tmp_path)
        yield server
        server.shutdown()


def test_the_archive_is_downloaded_once(server):
    for _ in range(2):
        assert pp.load_data("modelnet40").points.shape == (3, 1024, 3)
    assert server.requests == 1


def test_the_second_address_is_tried_and_tried_again(server):
    server.missing, server.outages = ["/first"], 2
    assert len(pp.load_data("modelnet40")) == 3
    assert server.requests == 4


def test_each_address_has_its_own_cause(server):
    server.missing, server.outages = ["/first"], 99
    with pytest.raises(pp.InputError, match=r"HTTP 404 Not Found; .*HTTP 503"):
        pp.load_data("modelnet40")


@pytest.mark.parametrize(
    ("damage", "message"),
    [(lambda body: body[:1000], "broke off"), (lambda body: body[::-1], "wrong checksum")],
)
def test_a_bad_download_leaves_nothing_and_can_be_retried(damage, message, server):
    whole, server.body = server.body, damage(server.body)
    with pytest.raises(pp.InputError, match=message):
        pp.load_data("modelnet40")
    assert not list(cache_folder().iterdir())
    server.body = whole
    assert len(pp.load_data("modelnet40")) == 3


def test_offline_it_says_where_to_put_the_file(server):
    server.shutdown()
    server.server_close()
    place = cache_folder() / "modelnet40_ply_hdf5_2048.zip"
    with pytest.raises(pp.InputError, match=f"refused.* as {place}"):
        pp.load_data("modelnet40")
    place.write_bytes(b"something else")
    with pytest.raises(pp.InputError, match="wrong checksum"):
        pp.load_data("modelnet40")
    place.write_bytes(server.body)
    assert len(pp.load_data("modelnet40")) == 3
