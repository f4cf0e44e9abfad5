"""The AdvPC paper's fifth defence: the victim, fine-tuned on a mix with fixed 3D-Adv examples."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..attacks import Adv3D
from ..data import Dataset
from ..data.saving import file_name
from ..training import train
from .bench import Bench
from .identity import digest


@dataclass(frozen=True)
class Retraining:
    data: Dataset
    epochs: int
    examples: int

    def record(self) -> dict[str, Any]:
        return {"epochs": self.epochs, "examples": self.examples, "data_sha256": self.data.digest()}

    def passes(self) -> float:
        """In gradient passes of one cloud."""
        examples = min(self.examples, len(self.data))
        return examples * Adv3D().typical_passes() + 1.5 * self.epochs * (len(self.data) + examples)

    def weights(self, bench: Bench, name: str, folder: Path, note: Callable[[str], None]) -> Path:
        """The file of the hardened weights, trained now if it is not there."""
        path = folder / "weights" / f"{file_name(name)}_{digest(name)[:6]}.safetensors"
        if not path.exists():
            note(f"Training {name} adversarially.")
            train(
                bench.adapter(name),
                self.data,
                path,
                epochs=self.epochs,
                adversarial="fixed",
                examples=self.examples,
                progress=lambda _, __, line: note(line) if line else None,
            )
        return path
