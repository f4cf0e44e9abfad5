"""The release that is followed. A repository's own copy of the package imports this."""

__version__ = "3.0.0"
