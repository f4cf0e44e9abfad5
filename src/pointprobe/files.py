"""Where files go, writing them whole or not at all, and naming those that cannot be read."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_dir

from .errors import InputError, describe


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside ``path``, which takes its place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def exclusive(lock: Path, guarded: Path) -> Iterator[None]:
    """Hold the file ``lock`` while writing ``guarded``. The system frees it if the process dies."""
    lock.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(lock).acquire(timeout=0)
    except Timeout:
        raise InputError(f"another process is writing {guarded}") from None
    with held:
        yield


def check_unused(path: Path) -> None:
    """Results are never overwritten: ``path`` must be new, or an empty folder."""
    if path.exists() and not (path.is_dir() and not any(path.iterdir())):
        raise InputError(f"{path} already exists; choose another name")


def cache_folder() -> Path:
    return Path(os.environ.get("POINTPROBE_CACHE") or user_cache_dir("pointprobe"))


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Name the file in whatever goes wrong. Parsers raise all kinds of errors on damaged input."""
    try:
        yield
    except Exception as error:
        reason = str(error) if isinstance(error, InputError) else describe(error)
        raise InputError(f"cannot read {path}: {reason}") from error


def check_writable(folder: Path) -> None:
    """Find out before a long run, and without making it, that a folder cannot be made."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"cannot write to {folder}: {nearest} is not a writable folder")
