"""The AdvPC paper's fifth defence: the victim, fine-tuned on a mix with fixed 3D-Adv examples."""

from dataclasses import dataclass
from pathlib import Path

from ..attacks import Adv3D
from ..data import Dataset
from ..data.saving import file_name
from ..models.checkpoints import read_state
from ..pipeline.costs import Costs
from ..pipeline.experiment import Observer, Preparation
from ..pipeline.identity import content_of, data_record, digest
from ..pipeline.manifest import Evaluator, PartRecord
from ..pipeline.parts import Parts
from ..training import train


@dataclass(frozen=True)
class Retraining:
    data: Dataset
    epochs: int
    examples: int

    def record(self) -> PartRecord:
        settings = {"epochs": str(self.epochs), "examples": str(self.examples)}
        return PartRecord(
            arguments=settings, state_sha256=digest(content_of(data_record(self.data)))
        )

    def preparation(self, parts: Parts, name: str) -> Preparation:
        """Gives ``parts`` the hardened weights of the model ``name``, trained if need be."""

        def run(folder: Path, observer: Observer) -> None:
            path = folder / "weights" / f"{file_name(name)}_{digest(name)[:6]}.safetensors"
            if not path.exists():
                observer.note(f"Training {name} adversarially.")
                train(
                    parts.classifier(Evaluator(name)),
                    self.data,
                    path,
                    epochs=self.epochs,
                    adversarial="fixed",
                    examples=self.examples,
                    device=parts.device,
                    progress=lambda _, __, line: observer.note(line) if line else None,
                )
            parts.hardened[name] = read_state(path)

        def seconds(costs: Costs) -> float:
            examples = min(self.examples, len(self.data))
            training = 1.5 * self.epochs * (len(self.data) + examples)
            return (examples * Adv3D().typical_passes() + training) * costs.gradient(
                Evaluator(name)
            )

        return Preparation(run, seconds)
