"""The built-in networks, each written once in the operations of `geometry`."""

from .capabilities import Capabilities
from .gan import GAN
from .registry import ARCHITECTURES

__all__ = ["ARCHITECTURES", "GAN", "Capabilities"]
