"""Saying why a file cannot be read, in words about the file and not about a parser."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..errors import InputError


@contextmanager
def parsing(path: Path, kind: str) -> Iterator[None]:
    """Parsers raise all kinds of errors on damaged input. ``kind`` is what the file should be."""
    try:
        yield
    except Exception as error:
        raise InputError(f"cannot read {path}: {_cause(error, kind)}") from error


def _cause(error: Exception, kind: str) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, MemoryError):
        return "it does not fit in memory; split it or thin it out"
    if isinstance(error, FileNotFoundError):
        return "there is no such file"
    if isinstance(error, IsADirectoryError):
        return "it is a folder"
    if isinstance(error, PermissionError):
        return "you have no permission to read it"
    if isinstance(error, BlockingIOError):
        return "another program has it open for writing"
    return f"it is damaged, or is not {kind}; save or copy it again"
