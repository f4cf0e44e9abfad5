"""Tables, figures and the HTML page."""

from .report import Report

__all__ = ["Report"]
