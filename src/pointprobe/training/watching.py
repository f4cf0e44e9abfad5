"""Following hardening on the validation clouds, and choosing the epoch to keep."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from .. import geometry
from ..data import Dataset
from ..models.modes import switch_mode
from ..randomness import seeded
from .hardening import Hardening
from .recipe import Recipe, stacked

_MOST_CLOUDS = 128


@dataclass(eq=False)
class Watch:
    """``best`` is the record of the best epoch so far, which a checkpoint holds."""

    model: nn.Module
    recipe: Recipe
    hardening: Hardening
    data: Dataset
    best: dict[str, Any] | None = None

    def __post_init__(self) -> None:
        order = torch.randperm(len(self.data), generator=torch.Generator().manual_seed(0))
        self.data = self.data.select(order[:_MOST_CLOUDS].numpy())

    def after_epoch(self, epoch: int) -> str:
        """Measures the model, notes whether it is the best so far, and says what was found."""
        with seeded(0):
            spans = geometry.spans(len(self.data), 64)
            right = torch.cat([self._right(self.data.select(span)) for span in spans]).double()
        # A cloud's merit: half for being right when clean, and half for the budgets together.
        merits = (right[:, 0] + right[:, 1:].mean(dim=1)) / 2
        if self.best is None or merits.mean() >= self.best["merits"].mean():
            state = copy.deepcopy(self.model.state_dict())
            self.best = {"epoch": epoch, "merits": merits, "state": state}
        self.best["latest"] = merits
        figures = zip(self.hardening.budgets, right[:, 1:].mean(dim=0).tolist(), strict=True)
        under = ", ".join(f"{value:.2f} at {budget}" for budget, value in figures)
        return f"; of {len(self.data)} clouds under quick attacks, {under}"

    def restore_best(self) -> int | None:
        """Goes back to the best epoch and gives its number, unless the last is as good.

        The best of many noisy figures is partly luck, so it must lead by as many standard errors
        as luck would give the best of that many epochs.
        """
        if self.best is None or len(self.data) < 2:
            return None
        leads = self.best["merits"] - self.best["latest"]
        luck = (2 * math.log(max(self.recipe.epochs, 2))) ** 0.5
        if leads.mean() <= luck * leads.std() / len(leads) ** 0.5:
            return None
        self.model.load_state_dict(self.best["state"])
        return self.best["epoch"]

    def _right(self, batch: Dataset) -> Tensor:
        """[B, 1 + budgets]: whether each cloud is right, or its IoU, clean and within each."""
        model, recipe = self.model, self.recipe
        batch = replace(batch, points=stacked(batch).to(next(model.parameters()).device))
        switch_mode(model, False)
        with torch.no_grad():
            clean = recipe.score(model, stacked(batch), batch)
        attacked = [
            clean.minimum(recipe.withstands(model, batch, self.hardening, budget))
            for budget in self.hardening.budgets
        ]
        return torch.stack([clean, *attacked], dim=1)
