"""Checked settings, with one-line errors."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict
from functools import wraps
from typing import Any, TypeVar, cast

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError, validate_call

from .errors import InputError, look_up

F = TypeVar("F", bound=Callable[..., None])


def _one_line(owner: str, error: ValidationError) -> InputError:
    first = error.errors()[0]
    if isinstance(cause := first.get("ctx", {}).get("error"), InputError):
        return cause  # Of settings inside these.
    if first["type"] == "missing":
        return InputError(f"{owner} needs {first['loc'][0]}")
    setting = f"{first['loc'][0]}={first['input']!r}: " if first["loc"] else ""
    return InputError(f"{owner}: {setting}{first['msg'].lower()}")


def checked_arguments(constructor: F) -> F:
    """The checks of ``Settings``, for the constructor of a class that cannot be one."""
    validated = validate_call(constructor)

    @wraps(constructor)
    def checked(self: Any, **settings: Any) -> None:
        try:
            validated(self, **settings)
        except ValidationError as error:
            raise _one_line(type(self).__name__, error) from None

    return cast(F, checked)


def changed_dataclass(
    instance: Any, settings: Mapping[str, Any], owner: str, fixed: Collection[str] = ()
) -> Any:
    """``dataclasses.replace``, with the checks of ``Settings``."""
    values = asdict(instance)
    for name in settings:
        look_up(f"{owner} setting", name, {key: 0 for key in values if key not in fixed})
    try:
        return TypeAdapter(type(instance)).validate_python({**values, **settings})
    except ValidationError as error:
        raise _one_line(owner, error) from None


class Settings(BaseModel):
    """Immutable and keyword-only. An unknown or invalid setting raises a one-line error."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, **settings: Any) -> None:
        owner = type(self).__name__
        for name in settings:
            look_up(f"{owner} setting", name, type(self).model_fields)
        try:
            super().__init__(**settings)
        except ValidationError as error:
            raise _one_line(owner, error) from None

    def changed(self, **settings: Any) -> Any:
        """A copy with other values, checked like the original's."""
        return type(self)(**{**dict(self), **settings})
