"""Loading models, ours and the user's, and making each a `Classifier`."""

from .classifier import Classifier
from .loading import load_model
from .probing import adapt

__all__ = ["Classifier", "adapt", "load_model"]
