"""A faster equivalent of the user's own model, for attacks to search on."""

from .equivalent import Equivalent, faster_equivalent

__all__ = ["Equivalent", "faster_equivalent"]
