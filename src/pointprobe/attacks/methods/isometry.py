"""The isometry attacks (Zhao et al. 2020). They fit no budget."""

from typing import Any, Literal

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from ... import geometry
from ..core.attack import Attack
from ..core.task import Task
from ..engine import fields
from ..engine.iterative import Steps
from ..engine.parametrised import ParametrisedAttack

_CELLS = 4


def rotation(angles: np.ndarray) -> np.ndarray:
    """About x, then y, then z, for rows multiplied from the right."""
    from scipy.spatial.transform import Rotation  # SciPy is slow to import.

    return Rotation.from_euler("xyz", angles).as_matrix().T


class _Isometry(Attack):
    budget_kinds = ()

    draws: int = Field(default=50, ge=1, description="The most rotations to try.")
    sampler: Literal["own", "shared"] = Field(
        default="own",
        description="shared: as in the paper, each cloud tries first what fooled the model on "
        "those before it in its batch. own: a random search, which depends on no other cloud.",
    )

    def control(self, clean: Tensor, points: Tensor, random: np.random.Generator) -> Tensor:
        return clean @ torch.from_numpy(rotation(random.uniform(-np.pi, np.pi, 3))).to(clean)

    @property
    def control_draws(self) -> int:
        return self.draws

    @property
    def is_batch_invariant(self) -> bool:
        return super().is_batch_invariant and self.sampler == "own"

    @torch.no_grad()
    def best_rotations(self, task: Task) -> Tensor:
        """[B, 3, 3]: the first that succeeds, or else the one that comes nearest."""
        count, is_shared = len(task), self.sampler == "shared"
        randoms = [task.random(row) for row in range(count)]
        # One more than each cell's successes and failures: the parameters of its Beta posterior.
        tallies = [np.ones((2, _CELLS**3))] * count if is_shared else np.ones((count, 2, _CELLS**3))
        best = torch.eye(3).to(task.points).repeat(count, 1, 1)
        gaps = task.shortfall(task.points)
        # Clouds that share a sampler take turns, so that each learns from those before it.
        for group in torch.arange(count).to(gaps.device).split(1 if is_shared else count):
            for _ in range(self.draws):
                rows = group[gaps[group] >= 0]
                if not len(rows):
                    break
                cells, matrices = zip(
                    *(_drawn(randoms[row], tallies[row]) for row in rows.tolist()), strict=True
                )
                drawn = torch.from_numpy(np.stack(matrices)).to(best)
                found = task.shortfall(geometry.matmul(task.points[rows], drawn), rows)
                for row, cell, gap in zip(rows.tolist(), cells, found.tolist(), strict=True):
                    tallies[row][int(gap >= 0), cell] += 1
                better = found < gaps[rows]
                best[rows[better]], gaps[rows[better]] = drawn[better], found[better]
        return best


def _drawn(random: np.random.Generator, tally: np.ndarray) -> tuple[int, np.ndarray]:
    """A cell of Euler angles by Thompson sampling, and a rotation within it."""
    cell = int(random.beta(*tally).argmax())
    place = np.unravel_index(cell, [_CELLS] * 3) + random.random(3)
    return cell, rotation((2 * place / _CELLS - 1) * np.pi)


class TSI(_Isometry):
    """Searches for a rotation that fools the model, without gradients (Zhao et al. 2020).

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.TSI()
        >>> attack(model, data.points, data.labels).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "tsi"

    def propose(self, task: Task, budget: Any) -> Tensor:
        return geometry.matmul(task.points, self.best_rotations(task))

    def typical_passes(self) -> float:
        return self.draws / 10


class CTRI(_Isometry, ParametrisedAttack):
    """TSI, then gradient steps on its matrix that keep it near an isometry (Zhao et al. 2020).

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.CTRI()
        >>> attack(model, data.points, data.labels).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "ctri"

    steps: Steps = 50
    rounds: fields.RoundCount = 1
    loss: fields.Loss = "lead"
    kappa: fields.Kappa = 0.0
    learning_rate: fields.LearningRate = 5e-4
    keep: fields.Keep = "strongest"
    penalty_weight: fields.PenaltyWeight = 1000.0

    def start(self, task: Task, budget: Any) -> Tensor:
        return self.best_rotations(task)

    def build(self, variables: Tensor, clean: Tensor) -> Tensor:
        return geometry.matmul(clean, variables)

    def size(self, variables: Tensor, start: Tensor, clean: Tensor) -> Tensor:
        skew = geometry.matmul(variables.mT, variables) - torch.eye(3, device=variables.device)
        return torch.linalg.matrix_norm(skew, ord=2)
