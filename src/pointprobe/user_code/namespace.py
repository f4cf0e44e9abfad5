"""The settings object that a constructor gets for dotted arguments or a YAML file."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from ..errors import InputError, look_up
from ..files import reading


class Namespace(dict[Any, Any]):
    """Serves as an ``argparse.Namespace``, an ``EasyDict`` or a dict, and notes what is read.

    Args:
        fields: The values, by name.
        name: The argument that it is, for errors.
        file: Where the values came from. It serves as that path too, for code that opens it.
    """

    __slots__ = ("_file", "_name", "_read")

    def __init__(self, fields: Any = (), name: str = "NAME", file: Path | None = None) -> None:
        super().__init__(fields)
        for slot, value in (("_name", name), ("_file", file), ("_read", set())):
            object.__setattr__(self, slot, value)

    def __getattr__(self, field: str) -> Any:
        if field in Namespace.__slots__ or field.startswith("__"):
            raise AttributeError(field)
        if field not in self:
            raise AttributeError(f"it reads {self._name}.{field}, which was not given")
        return self[field]

    def __setattr__(self, field: str, value: Any) -> None:
        self[field] = value

    def __getitem__(self, field: Any) -> Any:
        self._read.add(field)
        return super().__getitem__(field)

    def get(self, field: Any, default: Any = None) -> Any:
        if field not in self:
            return default
        return self[field]

    def pop(self, field: Any, *default: Any) -> Any:
        self._read.add(field)
        return super().pop(field, *default)

    def __iter__(self) -> Iterator[Any]:
        # With its own iterator, `**` and `dict()` go through `__getitem__`.
        return super().__iter__()

    def items(self) -> Any:
        self._read.update(self)
        return super().items()

    def values(self) -> Any:
        self._read.update(self)
        return super().values()

    def copy(self) -> "Namespace":
        return Namespace(self.items(), self._name, self._file)

    @property
    def __dict__(self) -> dict[Any, Any]:  # type: ignore[override]
        return self

    def __fspath__(self) -> str:
        if self._file is None:
            raise TypeError(f"{self._name} is no file")
        return str(self._file)

    def __reduce__(self) -> tuple[Any, ...]:
        return Namespace, (dict(self), self._name, self._file)


def was_read(namespace: Namespace, field: str) -> bool:
    return field in namespace._read


def read_yaml(file: Path, section: str, name: str) -> Any:
    """The file, or its dotted ``section``, for the argument ``name``. Nothing in it is run."""
    with reading(file):
        found = yaml.safe_load(file.read_text("utf-8"))
        for key in filter(None, section.split(".")):
            if not isinstance(found, Mapping):
                raise InputError(f"it has no section {section!r}")
            found = look_up("section", key, {str(k): value for k, value in found.items()})
        return _nested(found, name, None if section else file)


def _nested(value: Any, name: str, file: Path | None = None) -> Any:
    if isinstance(value, list):
        return [_nested(item, name) for item in value]
    if isinstance(value, dict):
        return Namespace({k: _nested(v, f"{name}.{k}") for k, v in value.items()}, name, file)
    return value
