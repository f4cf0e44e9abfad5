"""Fetching an archive, and the usual one of ModelNet40, once."""

import shutil
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from ..errors import InputError
from ..files import cache_folder, check_writable

URLS = (
    "https://huggingface.co/datasets/Msun/modelnet40/resolve/"
    "d5dc795541800feeb7a4b3bd3142729a0d2adf7a/modelnet40_ply_hdf5_2048.zip",
    "https://github.com/ma-xu/pointMLP-pytorch/releases/download/"
    "Modenet40_dataset/modelnet40_ply_hdf5_2048.zip",
)
SHA256 = "f01b8189281fae5790e39deb9f3eca86e446b771bdc665c6ad05f28d039b20e7"
# Seconds to wait before each round of the addresses.
PAUSES = (0, 2, 5)
_NAME = "modelnet40_ply_hdf5_2048"


def modelnet40_folder() -> Path:
    """The unpacked archive in the cache, downloaded and verified if it is not there yet."""
    import pooch

    cache = cache_folder()
    folder, archive = cache / _NAME, cache / f"{_NAME}.zip"
    if folder.is_dir():
        return folder
    check_writable(cache)
    if not archive.exists():
        download(URLS, SHA256, archive)
    elif pooch.file_hash(str(archive)) != SHA256:
        raise InputError(f"{archive} has the wrong checksum; remove it to download it again")
    try:
        with tempfile.TemporaryDirectory(dir=cache) as scratch:
            shutil.unpack_archive(archive, scratch)
            next(Path(scratch).rglob("ply_data_test0.h5")).parent.rename(folder)
    except OSError as error:
        if not folder.is_dir():  # Otherwise another run has just unpacked it.
            raise InputError(f"cannot unpack {archive}: {_cause(error)}") from error
    return folder


def download(urls: Sequence[str], sha256: str | None, archive: Path) -> None:
    """Tries each address in turn, several times. Without a checksum, the caller must verify."""
    import pooch

    causes = {}
    for pause in PAUSES:
        time.sleep(pause)
        for url in urls:
            try:
                pooch.retrieve(url, sha256, archive.name, archive.parent, progressbar=True)
                return
            except (OSError, ValueError) as error:
                causes[url] = f"{urlsplit(url).hostname}: {_cause(error)}"
    raise InputError(
        f"the download failed ({'; '.join(causes.values())}); "
        f"try again, or save {urls[0]} as {archive}"
    )


def _cause(error: BaseException) -> str:
    """What the server or the system said, from beneath the libraries that wrap it."""
    response = getattr(error, "response", None)
    if response is not None and not response.ok:
        return f"HTTP {response.status_code} {response.reason}"
    if not isinstance(error, OSError):
        return "the file had the wrong checksum"
    while beneath := error.__cause__ or error.__context__:
        error = beneath
    if isinstance(error, TimeoutError):
        return "no answer in time"
    if isinstance(error, OSError):
        return error.strerror or str(error)
    return "the transfer broke off"
