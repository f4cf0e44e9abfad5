import json
from dataclasses import replace

import h5py
import numpy as np
import pytest
import torch

import pointprobe as pp
from pointprobe.data.loading import load_splits

# Tall along y, and normalised.
TOWER = np.stack([np.zeros(2048), np.linspace(1, -1, 2048), np.zeros(2048)], axis=1)
TOWER = TOWER[np.random.default_rng(0).permutation(2048)].astype(np.float32)
UPRIGHT = torch.from_numpy(TOWER[:, [0, 2, 1]])


def write_hdf5(path, points, labels, **attributes):
    with h5py.File(path, "w") as file:
        file["data"], file["label"] = points, np.array(labels, np.uint8)[:, None]
        file.attrs.update(attributes)


def write_text(path, points=TOWER[:50], **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    np.savetxt(path, points, **settings)


def names(data):
    return [data.class_names[label] for label in data.labels]


def test_the_usual_archive_is_turned_upright_and_cut_to_its_first_points(tmp_path):
    for name, label in (("test10", 2), ("test2", 1), ("train0", 0)):
        write_hdf5(tmp_path / f"ply_data_{name}.h5", TOWER[None], [label])
    (tmp_path / "shape_names.txt").write_bytes(b"a\r\nb\r\nc\r\n")
    data = pp.load_data(tmp_path)
    assert names(data) == ["b", "c"]
    assert torch.equal(data.points[0], UPRIGHT[:1024])


def test_a_file_that_states_its_up_axis_is_believed_unless_overruled(tmp_path):
    write_hdf5(tmp_path / "a.h5", TOWER[None], [0], up="z")
    assert torch.equal(pp.load_data(tmp_path / "a.h5").points[0], torch.from_numpy(TOWER))
    assert torch.equal(pp.load_data(tmp_path / "a.h5", up="y").points[0], UPRIGHT)


def test_scanobjectnn_has_its_names_and_its_variants_are_not_mixed(tmp_path):
    for name in ("test_objectdataset", "test_objectdataset_augmentedrot_scale75"):
        write_hdf5(tmp_path / f"{name}.h5", TOWER[None] * 3 + 1, [4])
    data = pp.load_data(tmp_path / "test_objectdataset.h5")
    assert names(data) == ["chair"]
    torch.testing.assert_close(data.points[0], UPRIGHT)
    with pytest.raises(pp.InputError, match="several sets"):
        pp.load_data(tmp_path)


def test_a_scanobjectnn_variant_gives_both_its_splits(tmp_path):
    (tmp_path / "main_split").mkdir()
    for label, suffix in enumerate(("", "_augmentedrot", "_augmentedrot_scale75")):
        for split, count in (("training", 3), ("test", 1)):
            path = tmp_path / "main_split" / f"{split}_objectdataset{suffix}.h5"
            write_hdf5(path, np.tile(TOWER, (count, 1, 1)), np.full(count, label))
    plain = path.with_name("training_objectdataset.h5")
    for source, name in ((tmp_path, "box"), (path.parent, "box"), (plain, "bag")):
        splits = load_splits(source)
        assert (names(splits["train"]), names(splits["test"])) == ([name, name, name], [name])


def test_labels_that_start_at_one_even_in_a_split_without_the_last_class(tmp_path):
    (tmp_path / "shape_names.txt").write_text("a\nb\nc\n")
    write_hdf5(tmp_path / "train.h5", np.tile(TOWER, (3, 1, 1)), [1, 2, 3])
    write_hdf5(tmp_path / "test.h5", np.tile(TOWER, (2, 1, 1)), [1, 2])
    assert names(pp.load_data(tmp_path, "train")) == list("abc")
    assert names(pp.load_data(tmp_path)) == list("ab")
    write_hdf5(tmp_path / "train.h5", np.tile(TOWER, (3, 1, 1)), [0, 1, 2])
    assert names(pp.load_data(tmp_path)) == list("bc")


def test_resampled_modelnet(tmp_path):
    for shape in ("tv_stand_0001", "tv_stand_0002"):
        write_text(tmp_path / "tv_stand" / f"{shape}.txt", np.tile(TOWER, 2), delimiter=",")
    (tmp_path / "modelnet40_shape_names.txt").write_text("bed\ntv_stand\n")
    (tmp_path / "modelnet40_test.txt").write_text("tv_stand_0002\n")
    data = pp.load_data(tmp_path)
    assert (data.ids, data.labels.tolist()) == (("tv_stand_0002",), [1])
    assert data.feature_names == ("nx", "ny", "nz")
    assert torch.equal(data.features, data.points)
    assert torch.equal(data.points[0], UPRIGHT[:1024])


@pytest.mark.parametrize("file", ["0437/abc.txt", "0437/points/abc.pts"])
def test_shapenet_part(file, tmp_path):
    write_text(tmp_path / file, TOWER)
    (tmp_path / "synsetoffset2category.txt").write_text("Airplane\t0269\nTable\t0437\n")
    (tmp_path / "train_test_split").mkdir()
    listing = tmp_path / "train_test_split" / "shuffled_test_file_list.json"
    listing.write_text(json.dumps(["shape_data/0437/abc"]))
    data = pp.load_data(tmp_path)
    assert names(data) == ["Table"]
    assert torch.equal(data.points[0], UPRIGHT)


@pytest.mark.parametrize("pattern", ["{name}/{split}/{split}.xyz", "{split}/{name}/{split}.XYZ"])
def test_class_folders_ignore_strays_and_name_a_broken_file(pattern, tmp_path):
    for name, split in (("bed", "train"), ("cup", "train"), ("cup", "test")):
        path = tmp_path / pattern.format(name=name, split=split)
        write_text(path)
        for stray in (".DS_Store", "._a.xyz", "Thumbs.db", "README.txt"):
            (path.parent / stray).write_text("junk")
    test = pp.load_data(tmp_path)
    assert (test.ids, test.labels.tolist(), test.class_names) == (("test",), [1], ("bed", "cup"))
    assert names(pp.load_data(tmp_path, "train")) == ["bed", "cup"]
    path.write_text("junk")
    with pytest.raises(pp.InputError, match=f"cannot read {path}"):
        pp.load_data(tmp_path)


def test_unequal_clouds_stay_unequal_unless_resampled(tmp_path):
    write_text(tmp_path / "a" / "1.xyz", TOWER[:50])
    write_text(tmp_path / "b" / "1.xyz", TOWER[:90])
    assert [len(cloud) for cloud in pp.load_data(tmp_path).points] == [50, 90]
    resampled = pp.load_data(tmp_path, points=64).points
    assert [len(cloud.unique(dim=0)) for cloud in resampled] == [50, 64]
    assert "test" not in load_splits(tmp_path)  # Neither cloud can be spared.


@pytest.fixture
def sorted_set(tmp_path):
    labels = np.repeat([0, 1, 2], [200, 47, 3])
    np.savez(
        tmp_path / "set.npz",
        points=np.random.rand(250, 4, 3),
        labels=labels,
        class_names=list("abc"),
    )
    return tmp_path / "set.npz"


def test_a_limit_is_balanced_and_seeded(sorted_set):
    data = pp.load_data(sorted_set, limit=23)
    assert data.labels.bincount().tolist() == [10, 10, 3]
    assert data.ids == pp.load_data(sorted_set, limit=23).ids
    assert data.ids != pp.load_data(sorted_set, limit=23, seed=1).ids
    assert set(names(pp.load_data(sorted_set, classes=["B", "c"]))) == {"b", "c"}


def test_a_source_without_splits_keeps_a_fifth_of_each_class_from_training(sorted_set):
    splits = load_splits(sorted_set, seed=5)
    assert splits["test"].labels.bincount().tolist() == [40, 9, 1]
    assert len(splits["validation"]) == 8
    assert splits["train"].ids == pp.load_data(sorted_set, "train").ids
    everything = [name for data in splits.values() for name in data.ids]
    assert sorted(everything) == sorted(pp.load_data(sorted_set).ids)


@pytest.mark.parametrize(("count", "trained"), [(1, 1), (2, 2), (3, 2), (5, 4)])
def test_a_tiny_source_still_trains(count, trained, tmp_path):
    np.save(tmp_path / "a.npy", np.random.rand(count, 4, 3))
    assert len(load_splits(tmp_path / "a.npy")["train"]) == trained


@pytest.fixture
def folders(tmp_path):
    for index in range(10):
        write_text(tmp_path / "in" / "ab"[index % 2] / f"{index}.xyz", np.random.rand(9, 3))
    return tmp_path / "in"


@pytest.mark.parametrize("source", ["sorted_set", "folders"])
def test_clouds_that_were_trained_on_are_left_out_before_the_limit(source, request):
    source = request.getfixturevalue(source)
    splits = load_splits(source, points=3, up="y")
    seen = splits["train"].fingerprints
    unseen = pp.load_data(source, limit=2, exclude=seen)
    assert (len(unseen), unseen.excluded) == (2, len(seen))
    assert not set(unseen.ids) & set(splits["train"].ids)
    assert unseen.select([1]).fingerprints == unseen.fingerprints[1:]
    with pytest.raises(pp.InputError, match="trained on all"):
        pp.load_data(source, exclude=pp.load_data(source).fingerprints)


def test_a_mesh_keeps_its_fingerprint_under_another_name_and_size(tmp_path):
    for name in "ab":
        (tmp_path / f"{name}.off").write_text("OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n")
    first, second = pp.load_data(tmp_path / "a.off"), pp.load_data(tmp_path / "b.off", points=9)
    assert len(first.fingerprints) == 1
    assert first.fingerprints == second.fingerprints


def test_if_defenses_file_has_two_splits(tmp_path):
    clouds = np.tile(TOWER, (3, 1, 1))
    path = tmp_path / "MN40_random_2048.npz"
    np.savez(path, train_pc=clouds, train_label=[0, 1, 2], test_pc=clouds[:1], test_label=[8])
    splits = load_splits(path, points=1024)
    assert splits["train"].points.shape == (3, 1024, 3)
    assert (names(splits["test"]), splits["test"].fingerprints) == (["chair"], ())


def test_shards_are_read_by_their_own_names_and_axes(tmp_path):
    for name, classes, up in (("train0", "ab", "y"), ("train1", "ca", "z"), ("test0", "ba", "y")):
        cloud = TOWER if up == "y" else UPRIGHT.numpy()
        arrays = {"points": [cloud, cloud], "labels": [0, 1], "class_names": list(classes)}
        np.savez(tmp_path / f"{name}.npz", up=up, **arrays)
    splits = load_splits(tmp_path)
    assert names(splits["train"]) == list("abca")
    assert torch.equal(splits["train"].points, UPRIGHT.expand(4, -1, -1))
    assert splits["test"].labels.tolist() == [1, 0]


@pytest.mark.parametrize("pattern", ["{name}/{split}", "{split}/{name}", "{name}"])
def test_a_class_may_be_called_train(pattern, tmp_path):
    for name in ("bus", "car", "train"):
        for split in ("train", "test"):
            write_text(tmp_path / pattern.format(name=name, split=split) / "1.xyz")
    assert names(pp.load_data(tmp_path)) == ["bus", "car", "train"]


def test_exported_classes_keep_apart_whatever_their_names(tmp_path):
    classes = ("size<5", "size>5", "unused", "Cup", "cup")
    pp.save_set(pp.Dataset(torch.rand(4, 5, 3), [0, 1, 3, 4], class_names=classes), tmp_path)
    assert len({path.parent.name.lower() for path in tmp_path.rglob("*.ply")}) == 4
    back = pp.load_data(tmp_path)
    assert back.class_names == classes
    assert dict(zip(back.ids, back.labels.tolist(), strict=True)) == {
        "0": 0,
        "1": 1,
        "2": 3,
        "3": 4,
    }


def test_an_argument_acts_or_is_refused(folders, shapes, tmp_path):
    saved, labels = tmp_path / "saved.npz", tmp_path / "labels.npy"
    pp.save_set(shapes, saved)
    np.save(labels, np.ones(10, int))
    for source, settings in [
        ("shapes", {"up": "y"}),
        ("shapes", {"labels": labels}),
        (saved, {"up": "y"}),
        (saved, {"points": 8}),
        (folders / "a", {"classes": ["a"]}),
    ]:
        with pytest.raises(pp.InputError):
            pp.load_data(source, **settings)
    assert names(pp.load_data(folders, limit=3, labels=labels)) == list("bbb")
    for source, settings, size in [
        (saved, {"default_points": 8}, 256),
        (folders, {"default_points": 8}, 8),
        (folders, {"default_points": 8, "points": 5}, 5),
        (folders, {"default_points": 8, "normalise": False}, 9),
        (folders, {"points": 8, "normalise": False}, 8),
    ]:
        assert pp.load_data(source, **settings).points.shape[1] == size


def test_npy_takes_its_labels_from_a_second_file(tmp_path):
    np.save(tmp_path / "x.npy", np.random.rand(2, 5, 3))
    np.save(tmp_path / "y.npy", [3, 1])
    assert pp.load_data(tmp_path / "x.npy").labels is None
    assert pp.load_data(tmp_path / "x.npy", labels=tmp_path / "y.npy").labels.tolist() == [3, 1]


@pytest.mark.parametrize("name", ["set.npz", "set.h5", "ply"])
@pytest.mark.parametrize("sizes", [(30, 30), (30, 41)])
def test_an_export_is_in_the_users_units_and_reads_back_unmoved(name, sizes, tmp_path):
    originals = [np.random.rand(size, 3) * 80 + [665187, 5648349, 241] for size in sizes]
    for folder, cloud in zip(("bed", "tv stand"), originals, strict=True):
        write_text(tmp_path / "in" / folder / "é.xyz", cloud)
    clean = pp.load_data(tmp_path / "in", up="y")
    lifted = [cloud + torch.tensor([0, 0, 0.5]) for cloud in clean.points]
    pp.save_set(replace(clean, points=lifted, clean=clean.points), tmp_path / name)

    stored = pp.load_points(sorted((tmp_path / name).rglob("*.ply"))[0]) if name == "ply" else None
    if stored is not None:
        np.testing.assert_allclose(
            stored, originals[0] + [0, 0.5 * clean.frame.scales[0], 0], atol=1e-4, rtol=0
        )
    back = pp.load_data(tmp_path / name, default_points=16)
    assert (back.ids, back.labels.tolist()) == (("é", "é"), [0, 1])
    torch.testing.assert_close(list(back.points), lifted, atol=1e-9, rtol=0)
    np.testing.assert_allclose(back.frame.leave(clean.points)[1], originals[1], atol=1e-4, rtol=0)
    with pytest.raises(pp.InputError, match="already exists"):
        pp.save_set(clean, tmp_path / name)


def test_a_set_from_a_later_format_is_refused(shapes, tmp_path):
    pp.save_set(replace(shapes, provenance={"format_version": 3}), tmp_path / "set.npz")
    with pytest.raises(pp.InputError, match="newer pointprobe"):
        pp.load_data(tmp_path / "set.npz")


def test_built_in_shapes_vary_by_seed_and_split_and_fill_the_sphere():
    data = pp.load_data("shapes", limit=20)
    assert data.synthetic
    assert data.labels.unique().tolist() == [0, 2, 4, 5, 8, 22, 30, 33, 35, 37]
    torch.testing.assert_close(data.points.norm(dim=2).amax(1), torch.ones(20))
    assert torch.equal(pp.load_data("shapes", limit=3).points, data.points[:3])
    for other in (pp.load_data("shapes", limit=20, seed=1), pp.load_data("shapes", "train", 20)):
        assert not torch.equal(other.points, data.points)


def test_modelnet40_is_read_exactly_and_split_as_documented(real_data):
    splits = load_splits(real_data / "modelnet40")
    assert [len(data) for data in splits.values()] == [9443, 400, 2468]
    assert not set(splits["train"].ids) & set(splits["validation"].ids)
    with h5py.File(real_data / "attack_set.h5") as file:
        attack_set = pp.load_data(real_data / "attack_set.h5")
        np.testing.assert_array_equal(attack_set.points, file["data"])
    assert names(attack_set) == [name.rpartition("_")[0] for name in attack_set.ids]
