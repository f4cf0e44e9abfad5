"""Fetching the usual ModelNet40 archive, once."""

import shutil
import tempfile
from pathlib import Path

from ..errors import InputError
from ..files import cache_folder, reading

URL = (
    "https://huggingface.co/datasets/Msun/modelnet40/resolve/"
    "d5dc795541800feeb7a4b3bd3142729a0d2adf7a/modelnet40_ply_hdf5_2048.zip"
)
SHA256 = "f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7"
_NAME = "modelnet40_ply_hdf5_2048"


def modelnet40_folder() -> Path:
    """The unpacked archive in the cache, downloaded and verified if it is not there yet."""
    import pooch

    cache = cache_folder()
    folder, archive = cache / _NAME, cache / f"{_NAME}.zip"
    if folder.is_dir():
        return folder
    if archive.exists() and pooch.file_hash(str(archive)) != SHA256:
        raise InputError(f"{archive} has the wrong checksum; remove it to download it again")
    try:
        pooch.retrieve(URL, f"sha256:{SHA256}", archive.name, cache, progressbar=True)
    except (OSError, ValueError) as error:
        cause = "had the wrong checksum" if "hash" in str(error) else "failed"
        raise InputError(f"the download {cause}; try again, or save {URL} as {archive}") from error
    with reading(archive), tempfile.TemporaryDirectory(dir=cache) as scratch:
        shutil.unpack_archive(archive, scratch)
        next(Path(scratch).rglob("ply_data_test0.h5")).parent.rename(folder)
    return folder
