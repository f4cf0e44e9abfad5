import json

import h5py
import laspy
import numpy as np
import pytest
import torch

import pointprobe as pp
from pointprobe.corruptions.registry import CORRUPTIONS

POINTS = np.random.default_rng(0).normal(size=(6, 3)).astype("f4")


def names_of(data, cloud=0):
    return [data.point_class_names[n] if n >= 0 else None for n in data.point_labels[cloud]]


@pytest.mark.parametrize("layout", ["pts", "txt"])
def test_shapenet_part_folders(layout, tmp_path):
    (tmp_path / "synsetoffset2category.txt").write_text("Airplane\t02691156\nChair\t03001627\n")
    (tmp_path / "train_test_split").mkdir()
    index = tmp_path / "train_test_split" / "shuffled_test_file_list.json"
    index.write_text(json.dumps(["shape_data/03001627/a"]))
    folder, own = tmp_path / "03001627", np.array([1, 1, 2, 3, 4, 4])
    (folder / "points").mkdir(parents=True)
    if layout == "pts":
        (folder / "points_label").mkdir()
        np.savetxt(folder / "points" / "a.pts", POINTS)
        np.savetxt(folder / "points_label" / "a.seg", own, "%d")
    else:
        np.savetxt(folder / "a.txt", np.column_stack([POINTS, POINTS, own + 11]))
    data = pp.load_data(tmp_path)
    assert data.point_labels.tolist() == [[12, 12, 13, 14, 15, 15]]  # The chair's are 12 to 15.
    assert data.parts(data.point_class_names)[0].nonzero().flatten().tolist() == [12, 13, 14, 15]


def test_shapenet_part_archives_are_known_by_their_labels(tmp_path):
    with h5py.File(tmp_path / "test0.h5", "w") as file:
        file["data"], file["label"], file["seg"] = POINTS[None], [[15]], [[47, 47, 48, 49, 49, 49]]
    data = pp.load_data(tmp_path)
    assert data.parts(data.point_class_names)[0].nonzero().flatten().tolist() == [47, 48, 49]


def test_labels_follow_their_points_and_may_be_ignored(tmp_path):
    points = np.random.default_rng(0).normal(size=(2, 50, 3))
    labels = np.where(points[..., 0] > 1, 255, points[..., 2] > 0)
    np.savez(tmp_path / "a.npz", points=points, labels=labels, class_names=["low", "high"])
    data = pp.load_data(tmp_path / "a.npz", points=20, normalise=False, ignore=["low"])
    is_high = (data.points[..., 2] > 0) & (data.points[..., 0] <= 1)
    assert torch.equal(data.point_labels, torch.where(is_high, 1, -1))
    assert data.labels is None


def test_a_file_of_labels_may_have_one_a_point(tmp_path):
    np.save(tmp_path / "a.npy", POINTS)
    np.save(tmp_path / "labels.npy", [0, 0, 1, 2, 2, 7])
    data = pp.load_data(tmp_path / "a.npy", labels=tmp_path / "labels.npy", ignore=[0])
    assert data.point_labels.tolist() == [[-1, -1, 1, 2, 2, 7]]


def test_ply(tmp_path):
    header = "".join(f"property float {name}\n" for name in ("x", "y", "z", "scalar_Label"))
    rows = "".join(f"{x} {y} {z} {n % 2}\n" for n, (x, y, z) in enumerate(POINTS))
    text = f"ply\nformat ascii 1.0\nelement vertex 6\n{header}end_header\n{rows}"
    (tmp_path / "a.ply").write_text(text)
    assert pp.load_data(tmp_path / "a.ply").point_labels.tolist() == [[0, 1] * 3]


def test_las(tmp_path):
    file = laspy.create(point_format=6)
    file.x, file.y, file.z = 100 * POINTS.T
    file.classification = np.array([0, 2, 2, 6, 9, 64])
    file.write(tmp_path / "a.las")
    found = names_of(pp.load_data(tmp_path / "a.las"))
    assert found == [None, "ground", "ground", "building", "water", "64"]


def test_semantic_kitti(tmp_path):
    for sequence in ("00", "08"):
        folder = tmp_path / "sequences" / sequence
        for name in ("velodyne", "labels"):
            (folder / name).mkdir(parents=True)
        np.column_stack([POINTS, POINTS[:, 0]]).tofile(folder / "velodyne" / f"{sequence}.bin")
        words = np.array([0, 10 + (7 << 16), 252, 60, 81, 99], "<u4")
        words.tofile(folder / "labels" / f"{sequence}.label")
    data = pp.load_data(tmp_path)
    assert (data.ids, data.labels, data.feature_names) == (("08",), None, ("intensity",))
    assert names_of(data) == [None, "car", "car", "road", "traffic-sign", None]
    words[:5].tofile(folder / "labels" / "08.label")
    with pytest.raises(pp.InputError, match="one label for each"):
        pp.load_data(tmp_path)


@pytest.mark.parametrize("name", ["a.npz", "a.h5", "folder"])
def test_saved_sets_keep_their_labels(name, tmp_path):
    clouds, labels = [torch.rand(4, 3), torch.rand(2, 3)], [[0, 1, -1, 1], [1, 0]]
    data = pp.Dataset(clouds, point_labels=labels, point_class_names=("a", "b"))
    pp.save_set(data, tmp_path / name)
    again = pp.load_data(tmp_path / name)
    assert [own.tolist() for own in again.point_labels] == labels
    assert again.point_class_names == ("a", "b")


@pytest.mark.parametrize("labels", [[[0, 1]], [[0, 1, 2]], [[0, 0.5, 1]], [[0, -2, 1]]])
def test_wrong_labels_are_refused(labels):
    with pytest.raises(pp.InputError, match="point label"):
        pp.Dataset(torch.rand(1, 3, 3), point_labels=labels, point_class_names=("a", "b"))


@pytest.mark.parametrize("name", CORRUPTIONS)
def test_corruptions_score_each_clean_point_at_most_once(name):
    points, numbers = pp.load_data("shapes", limit=1, points=200).points, torch.arange(200)[None]
    data = pp.Dataset(points, point_labels=numbers, features=numbers[..., None].float())
    found = pp.corrupt(data, name)
    labels, is_scored = found.point_labels[0], found.point_labels[0] >= 0
    assert torch.equal(labels[is_scored], found.features[0][is_scored, 0].long())
    assert 0 < len(labels[is_scored].unique()) == is_scored.sum()
    if len(labels) > 200:
        assert is_scored.tolist() == [True] * 200 + [False] * (len(labels) - 200)
