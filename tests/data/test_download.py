"""Against a server on loopback."""

import hashlib
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import h5py
import numpy as np
import pytest

import pointprobe as pp
from pointprobe.data import aligned, download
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
            self.send_header("Content-Length", str(self.server.length))
            self.end_headers()
            self.wfile.write(self.server.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.body, server.length, server.requests = whole, len(whole), 0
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


@pytest.fixture
def repository(server, tmp_path, monkeypatch):
    """Serves a small archive in the aligned set's layout, and gives its clouds."""
    names = {"train": ["bed_0001", "tv_stand_0001"], "test": ["bed_0516", "tv_stand_0268"]}
    clouds = {
        split: {name: np.random.uniform(-0.5, 0.5, (16, 3)).astype("<f4") for name in own}
        for split, own in names.items()
    }
    header = "ply\nformat binary_little_endian 1.0\nelement vertex 16\n"
    header += "".join(f"property float {axis}\n" for axis in "xyz") + "end_header\n"
    with zipfile.ZipFile(tmp_path / "aligned.zip", "w") as archive:
        archive.writestr("AdvPC-0/data/other_0001.ply", "not of the set")
        for split, own in clouds.items():
            for name, points in reversed(own.items()):
                place = f"AdvPC-0/data/aligned_ModelNet40_pc/{name[:-5]}/{split}/{name}.ply"
                archive.writestr(place, header.encode() + points.tobytes())
    server.body = (tmp_path / "aligned.zip").read_bytes()
    server.length = len(server.body)
    monkeypatch.setattr(aligned, "URLS", download.URLS)
    monkeypatch.setattr(aligned, "SHA256", aligned.digest(clouds))
    monkeypatch.setattr(aligned, "attack_set_ids", lambda: names["test"][::-1])
    return clouds


def test_the_aligned_set_is_converted_once_and_holds_the_attack_set(server, repository):
    for source, step in (("modelnet40-aligned", 1), ("attack-set", -1)):
        data = pp.load_data(source, normalise=False)
        assert list(data.ids) == ["bed_0516", "tv_stand_0268"][::step]
        assert data.labels.tolist() == [2, 36][::step]
        np.testing.assert_array_equal(data.points, [repository["test"][name] for name in data.ids])
    assert list(pp.load_data("modelnet40-aligned", "train").ids) == ["bed_0001", "tv_stand_0001"]
    assert server.requests == 1
    assert [path.name for path in cache_folder().iterdir()] == ["modelnet40-aligned"]


def test_other_clouds_than_the_pinned_ones_are_refused(server, repository, monkeypatch):
    repository["train"]["bed_0001"][7, 1] += 1e-6
    monkeypatch.setattr(aligned, "SHA256", aligned.digest(repository))
    with pytest.raises(pp.InputError, match="does not hold the clouds"):
        pp.load_data("attack-set")
    assert not list(cache_folder().iterdir())


def test_the_shipped_ids_are_those_of_the_attack_set(real_data):
    assert aligned.attack_set_ids() == list(pp.load_data(real_data / "attack_set.h5").ids)
