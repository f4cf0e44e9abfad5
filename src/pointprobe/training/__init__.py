"""One resumable loop, and a recipe for each trainable part."""

from .entry import plan, train

__all__ = ["plan", "train"]
