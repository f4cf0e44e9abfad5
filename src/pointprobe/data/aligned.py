"""The orientation-aligned ModelNet40 of ajhamdi/AdvPC, on which our figures were measured."""

import hashlib
import re
import tempfile
from pathlib import Path
from zipfile import ZipFile

import h5py
import numpy as np

from ..errors import InputError
from ..files import cache_folder, check_writable, reading
from .download import download
from .formats import read_file
from .modelnet import CLASS_NAMES

NAME, ATTACK_SET = "modelnet40-aligned", "attack-set"
_COMMIT = "c0f0d4425ad34cddde76efa28763254909cf55a7"
URLS = (f"https://github.com/ajhamdi/AdvPC/archive/{_COMMIT}.zip",)
# Of the clouds and their names, since the host may compress the same commit differently.
SHA256 = "39d991c8c6436fdb2992d07318dc92c7eb1c403fb38074efbe44da3d0c7de64a"
_CLOUD = re.compile(r"[^/]+/data/aligned_ModelNet40_pc/\w+/(train|test)/(\w+_\d+)\.ply")

Split = dict[str, np.ndarray]


def aligned_folder() -> Path:
    """The HDF5 files in the cache, downloaded, converted and verified if they are not there yet."""
    cache = cache_folder()
    folder, archive = cache / NAME, cache / f"{NAME}.zip"
    if folder.is_dir():
        return folder
    check_writable(cache)
    if is_downloaded := not archive.exists():
        download(URLS, None, archive)
    try:
        with tempfile.TemporaryDirectory(dir=cache) as scratch, reading(archive):
            splits = _read_clouds(archive, Path(scratch))
            if digest(splits) != SHA256:
                raise InputError(f"it does not hold the clouds of {URLS[0]}")
            _write(splits, Path(scratch, NAME)).rename(folder)
    except InputError:
        if not folder.is_dir():  # Otherwise another run has just made it.
            raise
    finally:
        if is_downloaded:
            archive.unlink(missing_ok=True)
    return folder


def attack_set_file() -> Path:
    return aligned_folder() / f"{ATTACK_SET}.h5"


def attack_set_ids() -> list[str]:
    """25 test clouds of each of the AdvPC paper's ten classes. Any first 10k are balanced."""
    return Path(__file__).with_name("attack_set.txt").read_text().split()


def digest(splits: dict[str, Split]) -> str:
    total = hashlib.sha256()
    for split, clouds in sorted(splits.items()):
        for name, points in sorted(clouds.items()):
            total.update(f"{split}/{name}".encode() + points.astype("<f4").tobytes())
    return total.hexdigest()


def _read_clouds(archive: Path, scratch: Path) -> dict[str, Split]:
    splits: dict[str, Split] = {"train": {}, "test": {}}
    with ZipFile(archive) as members:
        for found in filter(None, map(_CLOUD.fullmatch, sorted(members.namelist()))):
            (file := scratch / "cloud.ply").write_bytes(members.read(found[0]))
            splits[found[1]][found[2]] = read_file(file, points_only=True).points[0]
    return splits


def _write(splits: dict[str, Split], folder: Path) -> Path:
    folder.mkdir()
    (folder / "shape_names.txt").write_text("\n".join(CLASS_NAMES))
    sets = {f"ply_data_{split}0": clouds for split, clouds in splits.items()}
    sets[ATTACK_SET] = {name: splits["test"][name] for name in attack_set_ids()}
    for stem, clouds in sets.items():
        with h5py.File(folder / f"{stem}.h5", "w") as file:
            file["data"] = np.stack(list(clouds.values())).astype(np.float32)
            file["label"] = [CLASS_NAMES.index(name.rpartition("_")[0]) for name in clouds]
            file["id"], file.attrs["up"] = np.array(list(clouds), "S"), "z"
    return folder
