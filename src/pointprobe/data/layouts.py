"""Which files make up a split of a data set, in each layout that users have."""

import json
import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ..errors import InputError
from .features import NORMAL
from .formats import HDF5_SUFFIXES, SUFFIXES
from .formats.arrays import holds_both_splits
from .label_sets import KITTI_SPLITS
from .parsing import parsing

# In a folder of exported PLY files: the class that each subfolder stands for.
CLASS_INDEX = "pointprobe_classes.json"
_SPLIT_NAMES = {"train", "test", "val", "valid", "validation"}
_SCANOBJECTNN = (
    "bag", "bin", "box", "cabinet", "chair", "desk", "display", "door",
    "shelf", "table", "bed", "pillow", "sink", "sofa", "toilet",
)  # fmt: skip
# PB_T50_RS, on which papers report.
_HARDEST_SCANOBJECTNN = "objectdataset_augmentedrot_scale75"
_STRAY = re.compile(
    r"[.~]|__|(readme|licen[cs]e|notes?|metadata|filelist)\.(txt|csv)$", re.IGNORECASE
)


class EmptySplit(InputError):
    """The data has no clouds in the split that was asked for."""


@dataclass(frozen=True)
class Listing:
    files: list[Path]
    class_names: tuple[str, ...] | None = None
    # One a file, where each file is one cloud. Otherwise the files hold their own.
    labels: list[int] | None = None
    up: str | None = None
    # Whether the files are one split of several, and not all that there is.
    is_split: bool = True
    # In farthest-point order, so that the first points stand for the whole cloud.
    ordered: bool = False
    # What the layout defines the columns after x, y and z to be. Any further ones are dropped.
    feature_names: tuple[str, ...] = ()
    # Which of the folder's several sets this is.
    variant: str | None = None
    point_class_names: tuple[str, ...] = ()
    is_shapenet_part: bool = False
    # Whether each file is one scene, which has no class.
    are_scenes: bool = False

    @cached_property
    def label_of(self) -> dict[Path, int]:
        return dict(zip(self.files, self.labels or (), strict=True))


def list_files(path: Path, split: str) -> Listing:
    """The files of ``split`` ("train" or "test") at ``path``, a folder or a single file."""
    if not path.exists():
        raise InputError(f"{path} does not exist")
    if variant := _scanobjectnn(path, split):
        return variant
    if path.is_file():
        return _array_files([path], is_split=False)
    if (path / CLASS_INDEX).exists():
        return _exported_folders(path)
    if (path / "synsetoffset2category.txt").exists():
        return _shapenet_part(path, split)
    if (path / "modelnet40_shape_names.txt").exists():
        return _resampled_modelnet(path, split)
    if scans := _semantic_kitti(path, split):
        return scans
    folders, files = _entries(path)
    archives = [file for file in files if file.suffix.lower() in (*HDF5_SUFFIXES, ".npz")]
    if archives and (not folders or any(map(_names_a_split, archives))):
        return _archive(path, archives, split)
    if folders:
        return _class_folders(path, split)
    if not files:
        raise InputError(f"{path} holds no point clouds")
    return Listing(files, is_split=False)


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """A folder's subfolders and point-cloud files, sorted, without strays such as .DS_Store."""
    entries = sorted((e.name, e.is_dir()) for e in os.scandir(folder) if not _STRAY.match(e.name))
    return (
        [folder / name for name, is_folder in entries if is_folder],
        [
            folder / name
            for name, is_folder in entries
            if not is_folder and name.lower().endswith(SUFFIXES)
        ],
    )


def read_lines(path: Path) -> list[str]:
    with parsing(path, "UTF-8 text"):
        return [line.strip() for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def _names_a_split(file: Path) -> bool:
    return bool(re.search("train|test", file.stem.lower()))


def _scanobjectnn(path: Path, split: str) -> Listing | None:
    """Either file of a variant stands for both. A folder stands for its hardest variant."""
    if path.is_file():
        named = re.fullmatch(r"(?:training|test)_(objectdataset.*)\.h5", path.name)
        if not named:
            return None
        folder, variant = path.parent, named[1]
    else:
        folder = path / "main_split" if (path / "main_split").is_dir() else path
        variant = _HARDEST_SCANOBJECTNN
    files = {"train": folder / f"training_{variant}.h5", "test": folder / f"test_{variant}.h5"}
    if not all(file.exists() for file in files.values()):
        return None
    return replace(_array_files([files[split]], is_split=True), variant=variant)


def _archive(folder: Path, files: list[Path], split: str) -> Listing:
    is_split = any(map(_names_a_split, files))
    files = [file for file in files if split in file.stem.lower() or not is_split]
    if not files:
        raise EmptySplit(f"{folder} has no {split} files")
    if len({file.stem.rstrip("0123456789") for file in files}) > 1:
        raise InputError(f"{folder} holds several sets; name one file, such as {files[0]}")
    return _array_files(sorted(files, key=lambda file: (len(file.stem), file.stem)), is_split)


def _array_files(files: list[Path], is_split: bool) -> Listing:
    folder, stem, names = files[0].parent, files[0].stem, None
    if (folder / "shape_names.txt").exists():
        names = tuple(read_lines(folder / "shape_names.txt"))
    elif (folder / "all_object_categories.txt").exists():
        names = tuple(line.split()[0] for line in read_lines(folder / "all_object_categories.txt"))
    elif "objectdataset" in stem:
        names = _SCANOBJECTNN
    is_split = is_split or all(map(holds_both_splits, files))
    parts = folder / "part_names.txt"
    return Listing(
        files,
        names,
        is_split=is_split,
        ordered=stem.startswith("ply_data_"),
        point_class_names=tuple(read_lines(parts)) if parts.exists() else (),
    )


def _semantic_kitti(path: Path, split: str) -> Listing | None:
    """The whole data set, or one of its sequences."""
    root = next((own for own in (path / "dataset", path) if (own / "sequences").is_dir()), None)
    if root is None and not ((path / "velodyne").is_dir() and (path / "labels").is_dir()):
        return None
    sequences = [root / "sequences" / name for name in KITTI_SPLITS[split]] if root else [path]
    files = [file for own in sequences for file in sorted(own.glob("velodyne/*.bin"))]
    if not files:
        raise EmptySplit(f"{path} has no {split} scans; name the folder of one sequence")
    return Listing(files, labels=[0] * len(files), is_split=bool(root), are_scenes=True)


def _labelled(classes: dict[str, list[Path]], **details: object) -> Listing:
    files = [file for members in classes.values() for file in members]
    labels = [label for label, members in enumerate(classes.values()) for _ in members]
    return Listing(files, tuple(classes), labels, **details)  # type: ignore[arg-type]


def _resampled_modelnet(folder: Path, split: str) -> Listing:
    classes: dict[str, list[Path]] = {
        n: [] for n in read_lines(folder / "modelnet40_shape_names.txt")
    }
    index = folder / f"modelnet40_{split}.txt"
    for shape in read_lines(index):
        name = shape.rpartition("_")[0]
        if name not in classes:
            raise InputError(f"{index} lists {shape!r}, which is of no known class")
        classes[name].append(folder / name / f"{shape}.txt")
    return _labelled(classes, up="y", ordered=True, feature_names=NORMAL)


def _shapenet_part(folder: Path, split: str) -> Listing:
    index = folder / "train_test_split" / f"shuffled_{split}_file_list.json"
    with parsing(index, "a list of shapes of the known categories"):
        names = dict(
            line.split()[::-1] for line in read_lines(folder / "synsetoffset2category.txt")
        )
        classes: dict[str, list[Path]] = {name: [] for name in names.values()}
        for entry in sorted(json.loads(index.read_text())):
            *_, synset, shape = entry.split("/")
            bare = folder / synset / "points" / f"{shape}.pts"
            classes[names[synset]].append(
                bare if bare.exists() else folder / synset / f"{shape}.txt"
            )
    return _labelled(classes, up="y", feature_names=NORMAL, is_shapenet_part=True)


def _exported_folders(root: Path) -> Listing:
    with parsing(root / CLASS_INDEX, "an export's list of classes"):
        index = json.loads((root / CLASS_INDEX).read_text("utf-8"))
        names, numbers = tuple(index["class_names"]), dict(index["folders"])
    files, labels = [], []
    for folder in _entries(root)[0]:
        members = _entries(folder)[1]
        if members and folder.name not in numbers:
            raise InputError(f"{folder} is no class of this export; move it or {CLASS_INDEX} away")
        files += members
        labels += [numbers[folder.name] for _ in members]
    if not files:
        raise InputError(f"{root} holds no point clouds")
    return Listing(files, names or None, labels, is_split=False)


def _has_splits_above_classes(root: Path) -> bool:
    """A class may be called "train" too, so the name alone does not tell."""
    children = {folder.name.lower(): _entries(folder)[0] for folder in _entries(root)[0]}
    if not children.keys() & {"train", "test"}:
        return False
    if children.keys() <= _SPLIT_NAMES:
        return True
    below = {folder.name.lower() for name in ("train", "test") for folder in children.get(name, [])}
    return not below <= _SPLIT_NAMES


def _class_folders(root: Path, split: str) -> Listing:
    """``split/class/file``, ``class/split/file`` or ``class/file``."""

    def splits(folder: Path) -> dict[str, Path]:
        found = {child.name.lower(): child for child in _entries(folder)[0]}
        return found if found.keys() & {"train", "test"} else {}

    if _has_splits_above_classes(root):
        top = splits(root)
        # Every split's classes, so that the numbering is the same in each.
        names = sorted({folder.name for part in top.values() for folder in _entries(part)[0]})
        folders = {name: top.get(split, root / split) / name for name in names}
        is_split = True
    else:
        nested = {folder: splits(folder) for folder in _entries(root)[0]}
        is_split = any(nested.values())
        for folder, parts in nested.items():
            if is_split and not parts and _entries(folder)[1]:
                raise InputError(f"{folder} has no train or test folder, unlike the other classes")
        folders = {
            folder.name: parts.get(split, folder / split) if is_split else folder
            for folder, parts in nested.items()
            if parts or _entries(folder)[1]
        }
    classes = {
        name: _entries(folder)[1] if folder.is_dir() else [] for name, folder in folders.items()
    }
    if not any(classes.values()):
        kind = f"{split} clouds" if is_split else "clouds"
        raise EmptySplit(f"{root} has no {kind} in folders named after classes")
    return _labelled(classes, is_split=is_split)
