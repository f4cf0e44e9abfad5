import hashlib
from dataclasses import replace

import h5py
import laspy
import numpy as np
import pytest
import torch

import pointprobe as pp

POINTS = np.array([[1.5, -2, 3], [0.25, 5, -6], [7, 8, 0.5], [2, 2, 2.5]], np.float32)
VALUES = np.array([[9, 10, 20, 30], [8, 40, 50, 60], [7, 70, 80, 90], [6, 1, 2, 255]], np.float32)
TABLE = np.hstack([POINTS, VALUES])
NAMED = ("intensity", "red", "green", "blue")
UNNAMED = ("column 4", "column 5", "column 6", "column 7")


def text(header, table=TABLE, **settings):
    return lambda path: np.savetxt(path, table, "%.10g", header=header, comments="", **settings)


def write_las(path):
    las = laspy.create(point_format=2)
    las.x, las.y, las.z = POINTS.T
    las.intensity, las.red, las.green, las.blue = VALUES.T.astype(np.uint16)
    las.write(path)


HOLED = np.insert(TABLE.astype(float), 1, [np.nan, np.nan, np.nan, 0, 0, 0, 0], axis=0)
PACKED = np.column_stack([HOLED[:, :4], HOLED[:, 4:] @ [65536, 256, 1], np.ones(5)])
PCD = "VERSION 0.7\nFIELDS x y z intensity rgb label\nSIZE 4 4 4 4 4 4\nTYPE F F F F U U\n"
PCD += "COUNT 1 1 1 1 1 1\nWIDTH 5\nHEIGHT 1\nPOINTS 5\nDATA ascii"
PLY = "ply\nformat ascii 1.0\nelement vertex 5\n"
PLY += "".join(f"property float {name}\n" for name in ("x", "y", "z", "scalar_Intensity"))
PLY += "".join(f"property uchar {name}\n" for name in NAMED[1:]) + "end_header"
FILES = {
    "a.xyz": (text(""), UNNAMED),
    "a.csv": (text("X,Y,Z,Intensity,R,G,B,label", np.c_[TABLE, 0:4], delimiter=","), NAMED),
    "a.pts": (text("4"), NAMED),
    "a.pcd": (text(PCD, PACKED), NAMED),
    "a.ply": (text(PLY, HOLED), NAMED),
    "a.las": (write_las, NAMED),
    "a.bin": (lambda path: TABLE[:, :4].tofile(path), NAMED[:1]),
    "a.npy": (lambda path: np.save(path, TABLE), UNNAMED),
    "a.npz": (
        lambda p: np.savez(p, points=POINTS, intensity=VALUES[:, 0], rgb=VALUES[:, 1:]),
        NAMED,
    ),
}


@pytest.mark.parametrize("name", FILES)
def test_features_are_read_as_stored_under_their_usual_names(name, tmp_path):
    write, names = FILES[name]
    write(tmp_path / name)
    data = pp.load_data(tmp_path / name, normalise=False)
    assert (data.feature_names, data.features.dtype) == (names, torch.float32)
    np.testing.assert_array_equal(data.features[0], VALUES[:, : len(names)])
    np.testing.assert_array_equal(data.points[0], POINTS)
    np.testing.assert_array_equal(pp.load_points(tmp_path / name), POINTS)


def test_a_feature_that_a_row_lacks_is_nan(tmp_path):
    (tmp_path / "a.csv").write_text("1,2,3,4\n5,6,7,\n9,8,7,6\n")
    np.testing.assert_array_equal(pp.load_data(tmp_path / "a.csv").features, [[[4], [np.nan], [6]]])


@pytest.mark.parametrize("points", [3, 9])
def test_features_follow_their_points_and_only_shared_ones_are_kept(points, tmp_path):
    text("x y z red intensity", np.c_[POINTS, 0:4, POINTS[:, 0]])(tmp_path / "a.txt")
    text("x y z intensity", np.c_[POINTS * 2, POINTS[:, 0] * 2][:3])(tmp_path / "b.txt")
    data = pp.load_data(tmp_path, points=points, normalise=False).select([1, 0])
    assert data.feature_names == ("intensity",)
    assert torch.equal(data.features, data.points[..., :1])


@pytest.mark.parametrize("name", ["set.npz", "set.h5", "ply"])
@pytest.mark.parametrize("original", [True, False])
def test_normals_turn_upright_and_back(name, original, tmp_path):
    (tmp_path / "in").mkdir()
    for size in (3, 4):
        table = np.c_[POINTS, np.tile([0, 0.6, 0.8, 200], (4, 1))][:size]
        text("x y z nx ny nz red", table)(tmp_path / "in" / f"{size}.txt")
    data = pp.load_data(tmp_path / "in", up="y")
    torch.testing.assert_close(data.features[1][0], torch.tensor([0, -0.8, 0.6, 200]))
    attacked = replace(
        data,
        points=[cloud[:2] for cloud in data.points],
        features=[rows[:2] for rows in data.features],
        clean=data.points,
        clean_features=data.features,
    )
    pp.save_set(attacked, tmp_path / name, original=original)
    back = pp.load_data(tmp_path / name)
    assert back.feature_names == ("nx", "ny", "nz", "red")
    torch.testing.assert_close(list(back.features), attacked.features)
    if name != "ply":
        torch.testing.assert_close(back.clean_features, data.features)
    if name == "set.h5" and original:
        with h5py.File(tmp_path / name) as file:
            np.testing.assert_allclose(file["features"][0, 0], [0, 0.6, 0.8, 200])


def test_features_enter_the_digest_only_when_present():
    plain = pp.Dataset(torch.from_numpy(POINTS)[None])
    assert plain.digest() == hashlib.sha256(POINTS.tobytes()).hexdigest()
    dark, bright = (replace(plain, features=torch.full((1, 4, 1), value)) for value in (0.0, 1.0))
    assert len({plain.digest(), dark.digest(), bright.digest()}) == 3
    with pytest.raises(pp.InputError, match="one row a point"):
        replace(plain, features=torch.zeros(1, 3, 1))
