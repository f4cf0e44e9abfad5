"""Which files the user's code reads, so that a change to any of them is noticed."""

import hashlib
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from pathlib import Path
from types import FrameType
from typing import Any

from .. import user_code
from ..user_code.project import is_installed

_OURS, _IMPORTER = (str(Path(file).parent) for file in (Path(__file__).parent, user_code.__file__))
_SYSTEM = ("/proc/", "/sys/", "/dev/")
# Paths that were opened, and whether each was ever opened for writing.
_opened: ContextVar[dict[str, bool] | None] = ContextVar("opened", default=None)


@contextmanager
def watching_reads() -> Iterator[dict[str, str]]:
    """When the block ends, the dict holds a digest of each file that was only read, by path."""
    _listen()
    opened: dict[str, bool] = {}
    digests: dict[str, str] = {}
    token = _opened.set(opened)
    try:
        yield digests
    finally:
        _opened.reset(token)
    for path, is_written in opened.items():
        if not is_written and (found := file_digest(path)):
            digests[path] = found


def file_digest(path: str | Path) -> str | None:
    """None if there is no such file."""
    with suppress(OSError):
        if Path(path).is_file():
            with Path(path).open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return None


@cache
def _listen() -> None:
    sys.addaudithook(_on_event)


def _on_event(event: str, arguments: tuple[Any, ...]) -> None:
    if event != "open" or (opened := _opened.get()) is None or isinstance(arguments[0], int):
        return
    path = str(Path(os.fsdecode(arguments[0])).absolute())
    if not (path.startswith(_SYSTEM) or is_installed(path)) and _is_for_user(sys._getframe(1)):
        opened[path] = opened.get(path, False) or bool(arguments[2] & (os.O_WRONLY | os.O_RDWR))


def _is_for_user(frame: FrameType | None) -> bool:
    """Whether the user's code, or our import of it, is what asked for the file."""
    while frame:
        code = frame.f_code
        if code.co_filename.startswith(_OURS):
            return code.co_filename.startswith(_IMPORTER)
        # What a library reads as it is imported, or to print a warning, is read only once.
        if code.co_filename.startswith("<frozen"):
            if "importlib" in code.co_filename and code.co_name != "get_data":
                return False
        elif code.co_filename.endswith("linecache.py"):
            return False
        elif not is_installed(code.co_filename):
            return True
        frame = frame.f_back
    return False
