"""The user's own code: finding it, and importing it apart from any other project's."""

from .references import import_object, imported, parse_arguments

__all__ = ["import_object", "imported", "parse_arguments"]
