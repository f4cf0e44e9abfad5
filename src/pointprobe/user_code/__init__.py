"""The user's own code: finding it, importing it apart from any other project's, and running it."""

from .arguments import parse_arguments
from .references import import_object, imported, is_reference

__all__ = ["import_object", "imported", "is_reference", "parse_arguments"]
