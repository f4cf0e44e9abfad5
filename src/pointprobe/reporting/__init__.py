"""Tables, figures and the HTML page."""

from .comparison import Comparison
from .loading import load_run
from .report import Report

__all__ = ["Comparison", "Report", "load_run"]
