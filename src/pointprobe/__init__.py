"""Shows how a 3D point-cloud classifier fails under attack, and helps harden it."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from . import attacks, defenses, geometry
    from .api import estimate_study, evaluate, load_run, run_study, score
    from .architectures import GAN, Capabilities
    from .attacks import L2, Linf, PointL2, Points
    from .auditing import audit
    from .corruptions import corrupt
    from .data import Dataset, load_data, load_points, save_set
    from .defenses import load_defense
    from .errors import InputError
    from .generating import generate
    from .models import Classifier, adapt, load_model
    from .reporting import Report
    from .training import train

__all__ = [
    "GAN",
    "L2",
    "Capabilities",
    "Classifier",
    "Dataset",
    "InputError",
    "Linf",
    "PointL2",
    "Points",
    "Report",
    "adapt",
    "attacks",
    "audit",
    "corrupt",
    "defenses",
    "estimate_study",
    "evaluate",
    "generate",
    "geometry",
    "load_data",
    "load_defense",
    "load_model",
    "load_points",
    "load_run",
    "run_study",
    "save_set",
    "score",
    "train",
]

# Cheapest to import first. Nothing is imported until it is used, so that `--help` is instant.
_HOMES = (
    "errors",
    "data",
    "corruptions",
    "architectures",
    "models",
    "defenses",
    "attacks",
    "training",
    "api",
    "auditing",
    "generating",
)


def __getattr__(name: str) -> Any:
    if name in ("attacks", "defenses", "geometry"):
        return import_module(f".{name}", __name__)
    if name in __all__:
        for home in _HOMES:
            if hasattr(module := import_module(f".{home}", __name__), name):
                return getattr(module, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
