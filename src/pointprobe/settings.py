"""The one way to declare settings: checked fields, each with a description."""

import inspect
import textwrap
from contextlib import suppress
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import InputError, look_up


class Settings(BaseModel):
    """Immutable and keyword-only. A setting that is unknown, invalid or without effect is refused.

    A field's description is added to the class's docstring, where ``help`` shows it.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **settings: Any) -> None:
        owner, fields = type(self).__qualname__.removesuffix(".Options"), type(self).model_fields
        owner = owner.rpartition(".")[2]
        for name in settings:
            look_up(f"{owner} setting", name, fields)
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise _one_line(owner, error) from None
        for name, reason in self.inert().items():
            if getattr(self, name) != fields[name].default:
                raise InputError(f"{owner}: {name}={getattr(self, name)} has no effect {reason}")

    @classmethod
    def __pydantic_init_subclass__(cls, **keywords: Any) -> None:
        cls.__doc__ = with_settings(cls.__doc__, cls)

    def inert(self) -> dict[str, str]:
        """The settings that the others leave without effect, each with the condition."""
        return {}

    def acting(self) -> dict[str, Any]:
        """The settings that have an effect, and their values."""
        inert = self.inert()
        return {name: value for name, value in self if name not in inert}

    def changed(self, **settings: Any) -> Self:
        """A copy with other values, checked like the original's."""
        return type(self)(**{**dict(self), **settings})


def with_settings(docstring: str | None, kind: type[Settings]) -> str | None:
    """``docstring``, with the settings of ``kind`` that act by default put before any example."""
    fields = kind.model_fields
    with suppress(Exception):  # A subclass may be abstract, or need arguments.
        fields = {name: fields[name] for name in kind.model_construct().acting()}
    entries = [
        f"{name}{'' if field.is_required() else f'={field.default!r}'}: {field.description}"
        for name, field in fields.items()
        if field.description
    ]
    return with_section(docstring, "Args", entries) if docstring and entries else docstring


def with_section(docstring: str, title: str, entries: list[str]) -> str:
    text, heading, example = inspect.cleandoc(docstring).partition("\n\nExample:")
    lines = [
        textwrap.fill(e, 96, initial_indent=" " * 4, subsequent_indent=" " * 8) for e in entries
    ]
    return "\n".join([text, "", f"{title}:", *lines]) + heading + example


def _one_line(owner: str, error: ValidationError) -> InputError:
    first = error.errors()[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return cause  # Of settings inside these.
    if first["type"] == "missing":
        return InputError(f"{owner} needs {first['loc'][0]}")
    setting = f"{first['loc'][0]}={first['input']!r}: " if first["loc"] else ""
    return InputError(f"{owner}: {setting}{first['msg'].lower()}")
