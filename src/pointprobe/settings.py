"""The base of every object that holds settings only."""

from typing import Any

from pydantic import BaseModel, ConfigDict, ValidationError

from .errors import InputError, look_up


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
            first = error.errors()[0]
            setting = f"{first['loc'][0]}={first['input']!r}: " if first["loc"] else ""
            raise InputError(f"{owner}: {setting}{first['msg'].lower()}") from None

    def changed(self, **settings: Any) -> Any:
        """A copy with other values, checked like the original's."""
        return type(self)(**{**dict(self), **settings})
