"""The one training loop. It saves a checkpoint after every epoch, and resumes from it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from .. import geometry
from ..data import Dataset
from ..data.drawing import grid
from ..data.frames import turned
from ..errors import InputError
from ..files import atomic
from ..models.modes import switch_mode
from ..randomness import reseed
from .hardening import Hardening, with_examples
from .recipe import Diverged, Recipe, Step, stacked
from .watching import Watch

# Called with the steps done, the steps in all and, when an epoch has ended, a line about it.
Progress = Callable[[int, int, str | None], None]
# How many grids of samples a generator's training saves.
_PICTURES = 10
_FORMAT_VERSION = 3
# How classifiers were trained before checkpoints recorded it, in format 1.
_UNRECORDED = {"label_smoothing": 0.2, "any_heading": False, "tilt": 0, "shift": 0.05, "jitter": 0}


@dataclass(frozen=True, eq=False)
class Run:
    model: nn.Module
    recipe: Recipe
    hardening: Hardening | None
    checkpoint: Path
    # All that must be the same for a checkpoint to be this run's, the "seed" included.
    settings: dict[str, Any]
    opponent: Any = None

    def fit_or_keep(
        self,
        data: Dataset,
        validation: Dataset | None,
        progress: Progress,
        save: Callable[[Path], None],
    ) -> None:
        """As ``fit``. If it diverges, the last good epoch's weights are given to ``save``."""
        try:
            self.fit(data, validation, progress)
        except Diverged as cause:
            message = f"{cause}; lower the learning rate or a loss's weight"
            if self.checkpoint.exists():
                saved = torch.load(self.checkpoint, "cpu", weights_only=True)
                self.model.load_state_dict(saved["states"][0])
                kept = self.checkpoint.with_suffix(f".epoch-{saved['epochs']}.safetensors")
                if not kept.exists():
                    save(kept)
                message += f". The last good weights are in {kept}"
            raise Diverged(message) from None

    def fit(self, data: Dataset, validation: Dataset | None, progress: Progress) -> None:
        """``data`` is stacked, and labelled in the model's own numbering."""
        recipe, seed = self.recipe, self.settings["seed"]
        hardening = self.hardening and self.hardening.ready_for(self.model, data)
        steppers = recipe.optimisers(self.model)
        parts: list[Any] = [self.model, *steppers]
        saved: dict[str, Any] = self._resume(parts) if self.checkpoint.exists() else {"epochs": 0}
        if self.hardening and self.hardening.form == "fixed":
            if "examples" not in saved:
                saved["examples"] = self.hardening.fixed_examples(self.model, data, seed)
                self._save(parts, saved)
            examples = saved["examples"]
            data = with_examples(data, examples["positions"].tolist(), examples["points"])
        watch = None
        if hardening and hardening.is_watched and hardening.budgets and validation is not None:
            watch = Watch(self.model, recipe, hardening, validation, saved.get("best"))
        batches = max(len(recipe.order(len(data))) // recipe.batch_size, 1)
        total = recipe.epochs * batches

        for epoch in range(saved["epochs"], recipe.epochs):
            sequence = np.random.SeedSequence([seed, epoch])
            reseed(int(sequence.generate_state(1)[0]))
            switch_mode(self.model, True)
            size = recipe.points(len(data.points[0]), epoch / recipe.epochs)
            losses = []
            for step, batch in enumerate(
                recipe.order(len(data)).tensor_split(batches), epoch * batches
            ):
                now = Step(step, (step + 0.5) / total, size, hardening, self.opponent)
                try:
                    losses.append(self._step(data.select(batch.numpy()), now, steppers))
                except Diverged as cause:
                    raise Diverged(f"training diverged in epoch {epoch + 1}: {cause}") from None
                progress(step + 1, total, None)

            recipe.after_epoch(self.model, data, now)
            under_attack = watch.after_epoch(epoch + 1) if watch else ""
            self._save(parts, saved | {"epochs": epoch + 1, "best": watch and watch.best})
            if (recipe.epochs - 1 - epoch) % -(-recipe.epochs // _PICTURES) == 0:
                self._draw(epoch + 1, data.class_names)
            line = f"epoch {epoch + 1}/{recipe.epochs}: {size} points, loss {np.mean(losses):.4g}"
            if validation is not None:
                line += ", validation {} {:.4g}".format(
                    *measure(self.model, recipe, validation, turn=False)
                )
            progress((epoch + 1) * batches, total, line + under_attack)
        if watch and (kept := watch.restore_best()):
            progress(total, total, f"Keeping epoch {kept}, the best on the validation clouds.")

    def _step(self, batch: Dataset, step: Step, steppers: list[Any]) -> float:
        rate, losses = self.recipe.rate(step.progress), []
        batch = replace(batch, points=stacked(batch).to(_device(self.model)))
        with geometry.low_precision():
            for loss, chosen in self.recipe.turns(self.model, batch, step):
                losses.append(loss.item())
                if not np.isfinite(losses[-1]):
                    raise Diverged("the loss is not finite")
                self.model.zero_grad()
                loss.backward()
                for stepper in steppers[chosen]:
                    for group in stepper.param_groups:
                        group["lr"] = rate * group.get("share", 1)
                    stepper.step()
        return losses[0]

    def _draw(self, epoch: int, names: Sequence[str]) -> None:
        switch_mode(self.model, False)
        if samples := self.recipe.samples(self.model, self.opponent):
            figure = grid({names[label]: clouds for label, clouds in samples.items()})
            with atomic(self.checkpoint.with_suffix(".samples") / f"{epoch:04}.png") as scratch:
                figure.savefig(scratch, format="png", dpi=90)

    def _save(self, parts: list[Any], progress: dict[str, Any]) -> None:
        states = [part.state_dict() for part in parts]
        with atomic(self.checkpoint) as scratch:
            record = {
                "format_version": _FORMAT_VERSION,
                "settings": self.settings,
                "states": states,
            }
            torch.save(progress | record, scratch)

    def _resume(self, parts: list[Any]) -> dict[str, Any]:
        saved = _read(self.checkpoint)
        theirs = saved["settings"]
        if "warm_up" in theirs and "passes" in self.settings:
            raise InputError(f"{self.checkpoint} resumes with `pointprobe train advgcgan-plus`")
        if differing := [key for key, value in self.settings.items() if theirs.get(key) != value]:
            raise InputError(
                f"{self.checkpoint} belongs to a run with different {' and '.join(differing)}; "
                "repeat that run's command, or choose another name"
            )
        for part, state in zip(parts, saved.pop("states"), strict=True):
            part.load_state_dict(state)
        return saved


def _read(checkpoint: Path) -> dict[str, Any]:
    """In the current format."""
    try:
        saved = torch.load(checkpoint, "cpu", weights_only=True)
        version, command = saved["format_version"], saved["settings"].get("command", "")
    except Exception as error:  # A damaged archive raises anything from EOFError to KeyError.
        raise InputError(f"{checkpoint} is not a readable training checkpoint") from error
    if version > _FORMAT_VERSION:
        raise InputError(f"the format of {checkpoint} needs a newer pointprobe")
    if "warm_up" in saved["settings"]:  # Up to 0.5.0, this recipe had the paper's name.
        saved["settings"]["command"] = command.replace("train advgcgan ", "train advgcgan-plus ")
    if version < 3:
        saved["hardens_as_released"] = True
    if version == 1:
        is_built_in = command.startswith("pointprobe")
        saved["kept"] = _UNRECORDED if is_built_in else {}
        own = {"label_smoothing": 0, "any_heading": True}
        saved["settings"] |= _UNRECORDED if is_built_in else _UNRECORDED | own
    return saved


def as_begun(recipe: Recipe, checkpoint: Path) -> tuple[Recipe, dict[str, Any]]:
    """A run that an earlier release began keeps that release's defaults. Also returns those."""
    kept = _read(checkpoint).get("kept", {}) if checkpoint.exists() else {}
    kept = {name: value for name, value in kept.items() if name in recipe.acting()}
    return recipe.changed(**kept), kept


def began_in_format_1(checkpoint: Path) -> bool:
    """Such a run holds no clouds out of a source without splits."""
    return checkpoint.exists() and "kept" in _read(checkpoint)


def hardens_as_released(checkpoint: Path) -> bool:
    """A run begun before format 3 is against one budget, and keeps its last epoch."""
    return checkpoint.exists() and "hardens_as_released" in _read(checkpoint)


def command_as_begun(command: str, checkpoint: Path) -> str:
    """For a run from bundled weights, whose own cycles another release may list differently."""
    begun = _read(checkpoint)["settings"].get("command", "") if checkpoint.exists() else ""
    return begun if begun.rpartition(" && ")[2] == command.rpartition(" && ")[2] else command


def _device(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


@torch.no_grad()
def measure(model: nn.Module, recipe: Recipe, data: Dataset, *, turn: bool) -> tuple[str, float]:
    """The recipe's measure of quality, with clouds as they are or in the turned frame."""
    points = data.points
    assert isinstance(points, Tensor)
    if turn:
        points = turned(points, torch.Generator().manual_seed(0))
    switch_mode(model, False)
    scores = [
        recipe.score(model, points[rows].to(_device(model)), data.select(rows))
        for rows in geometry.spans(len(data), 32)
    ]
    return recipe.metric, torch.cat(scores).double().mean().item()
