"""The scorecard: a report's first screen, on the page and in the terminal."""

from .content import Scorecard
from .html import as_html
from .text import WIDTH, as_text, early_lines

__all__ = ["WIDTH", "Scorecard", "as_html", "as_text", "early_lines"]
