"""Tables, figures and the HTML page."""

from .loading import load_run
from .report import Report

__all__ = ["Report", "load_run"]
