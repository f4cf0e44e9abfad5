"""One resumable loop, and a recipe for each trainable part."""

from .loop import plan, train

__all__ = ["plan", "train"]
