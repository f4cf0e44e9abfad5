"""Architectures, their weights, and the adapter for users' models."""

from .gan import GAN
from .loading import load_model
from .probing import adapt
from .registry import ARCHITECTURES

__all__ = ["ARCHITECTURES", "GAN", "adapt", "load_model"]
