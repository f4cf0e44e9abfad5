"""The searches of PyTorch3D, and its Chamfer loss."""

from . import loss, ops

__all__ = ["loss", "ops"]
