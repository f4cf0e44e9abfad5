"""Tables, figures and the HTML page."""

from .report import Report, load_run

__all__ = ["Report", "load_run"]
