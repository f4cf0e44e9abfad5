import struct

import h5py
import laspy
import numpy as np
import pytest
import torch
import trimesh
from pypcd4 import Encoding, PointCloud
from scipy.stats import kstest

import pointprobe as pp
from pointprobe.data.formats import meshes

POINTS = np.array([[1.5, -2, 3], [0.25, 5, -6], [7, 8, 0.5], [2, 2, 2.5]], np.float32)
ROWS = ["1.5 -2 3", "0.25 5 -6", "7 8 0.5", "2 2 2.5"]


def rows(separator=" ", decimal=".", before="", after=""):
    lines = (row.replace(" ", separator).replace(".", decimal) for row in ROWS)
    return "".join(f"{before.format(i)}{line}{after}\n" for i, line in enumerate(lines))


TEXTS = {
    "plain.xyz": rows(),
    "UPPER.TXT": rows(",").replace("\n", "\r\n"),
    "spaced.csv": rows(", "),
    "count.pts": "4\n" + rows(after=" 255 0 0"),
    "excel.csv": "\ufeffScan of 2026;;\n;;\nX;Y;Z\n" + rows(";", ",") + ";;\n",
    "decimal commas.txt": rows(" ", ","),
    "tabs.tsv": rows("\t", ",").strip(),
    "cloudcompare.txt": "//X Y Z Intensity\n" + rows(after=" 7"),
    "columns.csv": "name,x [m],y [m],z [m]\n" + rows(",", before="p{},"),
    "pandas.csv": ",0,1,2\n" + rows(",", before="{},"),
    "unnamed.csv": "0,1,2\n" + rows(","),
    "quoted.csv": '"x","y","z"\n' + rows('","', before='"', after='"'),
    "holes.asc": rows() + "nan nan nan\n",
    "units.csv": "depth,x,y,z\nm,m,m,m\n" + rows(",", before="9.5,"),
    "comments.xyz": "# 1 2 3\n" + rows() + "\n# end\n",
}


@pytest.mark.parametrize("name", TEXTS)
def test_text_as_people_save_it(name, tmp_path):
    (tmp_path / name).write_bytes(TEXTS[name].encode())
    np.testing.assert_array_equal(pp.load_points(tmp_path / name), POINTS)


@pytest.mark.parametrize("name", ["plain.xyz", "decimal commas.txt"])
def test_long_text_is_read_to_its_end(name, tmp_path):
    (tmp_path / name).write_text("\ufeff" + TEXTS[name] * 9000, encoding="utf-8")
    np.testing.assert_array_equal(pp.load_points(tmp_path / name), np.tile(POINTS, (9000, 1)))


def write_las(path):
    las = laspy.create(point_format=0)
    las.x, las.y, las.z = POINTS.T
    las.write(path)


def write_hdf5(path):
    with h5py.File(path, "w") as file:
        file["data"] = POINTS[None]


WIDE = np.hstack([POINTS, np.ones((4, 1), np.float32)])
HOLED = np.vstack([POINTS, np.full((1, 3), np.nan, np.float32)])
WRITERS = {
    "a.npy": lambda path: np.save(path, WIDE.astype(">f8")),
    "b.npy": lambda path: np.save(path, np.asfortranarray(POINTS)),
    "a.npz": lambda path: np.savez(path, scan=POINTS),
    "a.h5": write_hdf5,
    "a.bin": WIDE.tofile,
    "a.las": write_las,
    "a.laz": write_las,
    "a.ply": lambda path: trimesh.PointCloud(POINTS).export(path),
    "a.obj": lambda path: path.write_text(rows(before="v ")),
    "a.pcd": lambda path: PointCloud.from_xyz_points(HOLED).save(path),
    "b.pcd": lambda path: PointCloud.from_xyz_points(POINTS).save(path, Encoding.ASCII),
}


@pytest.mark.parametrize("name", WRITERS)
def test_a_cloud_is_read_as_stored(name, tmp_path):
    WRITERS[name](tmp_path / name)
    points = pp.load_points(tmp_path / name)
    assert points.dtype == torch.float32
    np.testing.assert_array_equal(points, POINTS)


@pytest.mark.parametrize("suffix", ["off", "ply", "obj", "stl"])
def test_a_mesh_is_sampled_by_area(suffix, tmp_path):
    trimesh.creation.box([2, 4, 8]).export(tmp_path / f"box.{suffix}")
    points = pp.load_points(tmp_path / f"box.{suffix}", 20_000).numpy() / [1, 2, 4]
    on_face = np.isclose(np.abs(points), 1)
    assert on_face.any(axis=1).all()
    np.testing.assert_allclose(on_face.mean(axis=0), np.array([32, 16, 8]) / 56, atol=0.015)
    assert kstest(points[on_face[:, 0], 1], "uniform", (-1, 2)).pvalue > 0.001


def test_a_sampled_mesh_is_cached_by_its_contents(tmp_path, monkeypatch):
    path = tmp_path / "box.off"
    trimesh.creation.box().export(path)
    first = pp.load_points(path)
    with monkeypatch.context() as patch:
        patch.delitem(meshes.PARSERS, ".off")
        assert torch.equal(pp.load_points(path), first)
    trimesh.creation.box([2, 2, 2]).export(path)
    assert pp.load_points(path).max() == 1


def test_samples_do_not_outlive_the_reader_that_drew_them(tmp_path, monkeypatch):
    trimesh.creation.box().export(tmp_path / "box.off")
    source = tmp_path / "reader.py"
    monkeypatch.setattr(meshes, "_SOURCES", [source])
    monkeypatch.setattr(meshes, "_reader_version", meshes._reader_version.__wrapped__)
    for value, (code, library) in enumerate([("a", "1"), ("b", "1"), ("b", "2")]):
        source.write_text(code)
        monkeypatch.setattr(meshes, "version", lambda name, library=library: library)
        monkeypatch.setattr(meshes, "sample_surface", lambda *_, v=value: np.full((4, 3), v))
        assert pp.load_points(tmp_path / "box.off").max() == value


def test_map_coordinates_keep_their_shape(tmp_path):
    far = POINTS.astype(float) / 100 + [665187, 5648349, 241]
    np.savetxt(tmp_path / "far.xyz", far)
    np.savetxt(tmp_path / "near.xyz", POINTS)
    np.testing.assert_array_equal(pp.load_points(tmp_path / "far.xyz"), far)
    torch.testing.assert_close(
        *(pp.load_data(tmp_path / f"{n}.xyz").points for n in ("far", "near"))
    )


PLY = (
    "ply\nformat {} 1.0\nelement vertex {}\n"
    + "property float x\nproperty float y\nproperty float z\nend_header\n"
)
PCD = "VERSION {}\nFIELDS x y z\nSIZE 4 4 4\nTYPE F F F\nCOUNT 1 1 1\n"
PCD += "WIDTH {n}\nHEIGHT 1\nPOINTS {n}\nDATA ascii\n"
BROKEN = {
    "empty.xyz": ("", "it is empty"),
    "prose.txt": ("Nothing here", "three numbers"),
    "short.xyz": (rows() + "1 2\n", "line 5 is not a point"),
    "first.xyz": ("1 oops 3\n" + rows(), "line 1 is not a point"),
    "formula.csv": (rows(",") + "#DIV/0!,1,2\n", "line 5 is not a point"),
    "gap.csv": (",1,2,3\n" + rows(",", after=",1"), "line 1 is not a point"),
    "late.csv": (rows(";", ",") * 40 + "1;2", "line 161 is not a point"),
    "nan.xyz": (rows() + "1 nan 3\n", "NaN"),
    "numbered.csv": (rows(",", before="{},"), "row numbers"),
    "marks.csv": ("1.234,5;2;3\n" + rows(";", ","), "decimal mark|not a point"),
    "thousands.csv": (rows(",") + '1,2,"1,234.5"', "line 5 has a comma within a number"),
    "cut.bin": ("12345", "float32"),
    "huge.ply": (PLY.format("binary_little_endian", 10**9), "claims 1,000,000,000"),
    "cut.ply": (PLY.format("ascii", 9) + rows(), "cut.ply"),
    "huge.off": ("OFF1000000000 5 0\n", "claims 1,000,000,000"),
    "cut.off": ("OFF\n4 3 0\n" + rows() + "3 0 1 2\n", "3 faces, but it holds fewer"),
    "flat.off": ("OFF\n4 1 0\n" + rows() + "3 0 0 1\n", "no area"),
    "huge.stl": (bytes(80) + struct.pack("<I", 10**9), "claims 1,000,000,000"),
    "huge.pcd": (PCD.format(".7", n=10**9), "claims 1,000,000,000"),
    "cut.pcd": (PCD.format(".7", n=9) + rows(), "claims 9 points"),
    "stray.obj": (rows(before="v ") + "f 1 2 5", "not among its 4"),
    "pointer.ply": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "junk.h5": ("junk", "not in the .h5 format"),
    "junk.npz": ("junk", "junk.npz"),
    "junk.las": ("junk", "junk.las"),
    "a.docx": ("junk", "known formats"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_broken_file_is_named_with_its_fault(name, tmp_path):
    content, message = BROKEN[name]
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(pp.InputError, match=message) as raised:
        pp.load_points(tmp_path / name)
    assert name in str(raised.value)
    assert "\n" not in str(raised.value)


def test_arrays_that_are_pickled_or_claim_too_much_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", points=np.array([{}]))
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("data", (10**9, 1024, 3), "f4", chunks=(1, 1024, 3))
    for name, message in (("a.npz", "pickled objects"), ("a.h5", "the limit is")):
        with pytest.raises(pp.InputError, match=message):
            pp.load_points(tmp_path / name)


def test_real_files_read_as_their_sources_say(real_data):
    lines = (real_data / "samples" / "SOURCES.tsv").read_text().splitlines()[1:]
    assert lines
    for name, *_, reading in (line.split("\t") for line in lines):
        path, (count, unit, *_) = real_data / "samples" / name, reading.split()
        assert len(pp.load_points(path)) == (1024 if unit.startswith("faces") else int(count)), name
        if unit.startswith("faces"):
            assert len(meshes.PARSERS[path.suffix](path).triangles()) == int(count), name
