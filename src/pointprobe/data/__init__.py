"""Readers, data sets, frames and the built-in shapes."""

from .dataset import Dataset
from .loading import load_data, load_points
from .saving import save_set

__all__ = ["Dataset", "load_data", "load_points", "save_set"]
