"""The one training loop. It saves a checkpoint after every epoch, and resumes from it."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import geometry
from ..data import Dataset
from ..data.frames import turned
from ..errors import InputError
from ..files import atomic
from ..models.borrowing import switch_mode
from .hardening import Hardening, with_examples
from .recipes import Recipe

# Called with the steps done, the steps in all and, when an epoch has ended, a line about it.
Progress = Callable[[int, int, str | None], None]


@dataclass(frozen=True, eq=False)
class Run:
    model: nn.Module
    recipe: Recipe
    hardening: Hardening | None
    checkpoint: Path
    # All that must be the same for a checkpoint to be this run's, the "seed" included.
    settings: dict[str, Any]

    def fit(self, data: Dataset, validation: Dataset | None, progress: Progress) -> None:
        """``data`` is stacked, and labelled in the model's own numbering."""
        recipe, seed = self.recipe, self.settings["seed"]
        steppers = recipe.optimisers(self.model)
        parts: list[Any] = [self.model, *steppers]
        saved: dict[str, Any] = self._resume(parts) if self.checkpoint.exists() else {"epochs": 0}
        if self.hardening and self.hardening.form == "fixed":
            if "examples" not in saved:
                saved["examples"] = self.hardening.fixed_examples(self.model, data, seed)
                self._save(parts, saved)
            examples = saved["examples"]
            data = with_examples(data, examples["positions"].tolist(), examples["points"])
        batches = max(len(data) // recipe.batch_size, 1)
        total = recipe.epochs * batches

        for epoch in range(saved["epochs"], recipe.epochs):
            sequence = np.random.SeedSequence([seed, epoch])
            torch.default_generator.manual_seed(int(sequence.generate_state(1)[0]))
            switch_mode(self.model, True)
            size = recipe.points(len(data.points[0]), epoch / recipe.epochs)
            losses = []
            for step, batch in enumerate(
                torch.randperm(len(data)).tensor_split(batches), epoch * batches
            ):
                rate = recipe.rate((step + 0.5) / total)
                losses.append(self._step(data.select(batch.numpy()), size, steppers, rate))
                if not np.isfinite(losses[-1]):
                    raise InputError(f"training diverged in epoch {epoch + 1}")
                progress(step + 1, total, None)

            self._save(parts, saved | {"epochs": epoch + 1})
            line = f"epoch {epoch + 1}/{recipe.epochs}: {size} points, loss {np.mean(losses):.4g}"
            if validation is not None:
                line += ", validation {} {:.4g}".format(
                    *measure(self.model, recipe, validation, turn=False)
                )
            progress((epoch + 1) * batches, total, line)

    def _step(self, batch: Dataset, size: int, steppers: list[Any], rate: float) -> float:
        with geometry.low_precision():
            loss = self.recipe.loss(self.model, batch, size, self.hardening)
            self.model.zero_grad()
            loss.backward()
            for stepper in steppers:
                for group in stepper.param_groups:
                    group["lr"] = rate * group.get("share", 1)
                stepper.step()
        return loss.item()

    def _save(self, parts: list[Any], progress: dict[str, Any]) -> None:
        states = [part.state_dict() for part in parts]
        with atomic(self.checkpoint) as scratch:
            record = {"format_version": 1, "settings": self.settings, "states": states}
            torch.save(progress | record, scratch)

    def _resume(self, parts: list[Any]) -> dict[str, Any]:
        try:
            saved = torch.load(self.checkpoint, weights_only=True)
            theirs = saved["settings"]
        except Exception as error:  # A damaged archive raises anything from EOFError to KeyError.
            raise InputError(f"{self.checkpoint} is not a readable training checkpoint") from error
        if differing := [key for key, value in self.settings.items() if theirs.get(key) != value]:
            raise InputError(
                f"{self.checkpoint} belongs to a run with different {' and '.join(differing)}; "
                "repeat that run's command, or choose another name"
            )
        for part, state in zip(parts, saved.pop("states"), strict=True):
            part.load_state_dict(state)
        return saved


@torch.no_grad()
def measure(model: nn.Module, recipe: Recipe, data: Dataset, *, turn: bool) -> tuple[str, float]:
    """The recipe's measure of quality, with clouds as they are or in the turned frame."""
    points = data.points
    assert isinstance(points, Tensor)
    if turn:
        points = turned(points, torch.Generator().manual_seed(0))
    switch_mode(model, False)
    scores = [
        recipe.score(model, points[start : start + 32], data.select(slice(start, start + 32)))
        for start in range(0, len(data), 32)
    ]
    return recipe.metric, torch.cat(scores).double().mean().item()
