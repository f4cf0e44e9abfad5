"""HiT-ADV, which bends the shape smoothly where it is most intricate."""

from dataclasses import asdict, dataclass
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from ... import geometry
from ..core.task import Task
from ..engine import fields
from ..engine.context import Context
from ..engine.iterative import Steps
from ..engine.parametrised import ParametrisedAttack
from ..engine.rounds import Rounds
from .curvature import curvatures, nearest_others
from .dropping import saliency

_NEIGHBOURS = 16
_NARROWEST, _WIDEST = 0.1, 1.2
# A width is held in this unit, so that it learns at this share of the shifts' rate.
_WIDTH_UNIT = 0.6
_SALIENCY_WEIGHT, _CHAMFER_WEIGHT = 1e-3, 1e-4


class Kernels(NamedTuple):
    """For M centres. Only the shifts and the widths are learned."""

    shifts: Tensor  # [B, M, 3]
    centres: Tensor  # [B, M, 3]
    widths: Tensor  # [B, M]
    bends: Tensor  # [B, M]: the curvature at each centre, from 0 for the least to 1.

    @classmethod
    def of(cls, variables: Tensor) -> "Kernels":
        shifts, centres, others = variables.chunk(3, dim=1)
        return cls(shifts, centres.detach(), _WIDTH_UNIT * others[..., 0], others[..., 1].detach())

    def variables(self) -> Tensor:
        """[B, 3 M, 3], which is the form that the loop works on."""
        others = F.pad(torch.stack([self.widths / _WIDTH_UNIT, self.bends], dim=2), (0, 1))
        return torch.cat([self.shifts, self.centres, others], dim=1)


@dataclass(frozen=True)
class _RandomKernels(Rounds):
    largest_shift: float = 0.0

    def first_offsets(self, context: Context) -> Tensor:
        start, draws = Kernels.of(context.clean), context.draws
        drawn = start._replace(
            shifts=draws.uniform(0, self.largest_shift, *start.shifts.shape[1:]),
            widths=draws.branch(1).uniform(_NARROWEST, _WIDEST, start.widths.shape[1]),
        )
        return drawn.variables() - context.clean


class HiTADV(ParametrisedAttack):
    """HiT-ADV (Lou et al. 2024): smooth bends, centred where the curvature varies most.

    Each point moves by a weighted mean of the centres' shifts. It needs no budget; given one, the
    whole bend shrinks to fit.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.HiTADV(steps=5, rounds=1)
        >>> attack(model, data.points, data.labels).points.shape
        torch.Size([1, 1024, 3])
    """

    name = "hit-adv"

    steps: Steps = 100
    rounds: fields.RoundCount = 10
    loss: fields.Loss = "lead"
    learning_rate: fields.LearningRate = 0.05
    penalty_weight: fields.PenaltyWeight = 10.0
    full_schedule: fields.FullSchedule = True
    centres: int = Field(default=192, ge=1, description="How many places the bends centre on.")
    largest_shift: float = Field(
        default=0.55, gt=0, description="The most that a centre moves along each axis."
    )
    recentre: bool = Field(
        default=False,
        description="Take out the shift of the whole cloud, which alone fools some models.",
    )

    @property
    def needs_budget(self) -> bool:
        return False

    def start(self, task: Task, budget: Any) -> Tensor:
        """The best-placed centres, with no shifts."""
        clean = task.points
        neighbours = nearest_others(clean, _NEIGHBOURS)
        bends = curvatures(clean, geometry.estimate_normals(clean), neighbours)
        spread = geometry.gather(bends[..., None], neighbours)[..., 0].std(dim=2, correction=0)
        scores = _rescaled(spread)
        scores += _SALIENCY_WEIGHT * _rescaled(saliency(clean, task.gradient(clean)))

        # Each of a third more seeds than centres gives way to the best point near it.
        seeds = geometry.gather(clean, geometry.farthest_points(clean, self.centres * 4 // 3))
        near = geometry.knn(clean, _NEIGHBOURS + 1, seeds)
        best, place = geometry.gather(scores[..., None], near)[..., 0].max(dim=2, keepdim=True)
        order = best[..., 0].argsort(dim=1, descending=True, stable=True)[:, : self.centres]
        chosen = near.gather(2, place)[..., 0].gather(1, order)

        centres, bends = geometry.gather(clean, chosen), _rescaled(bends.gather(1, chosen))
        return Kernels(
            torch.zeros_like(centres), centres, torch.ones_like(bends), bends
        ).variables()

    def round_rule(self) -> Rounds:
        return _RandomKernels(**asdict(super().round_rule()), largest_shift=self.largest_shift)

    def confine(self, offsets: Tensor, context: Context) -> Tensor:
        kernels = Kernels.of(context.clean + offsets)
        kernels = kernels._replace(
            shifts=kernels.shifts.clamp(-self.largest_shift, self.largest_shift),
            widths=kernels.widths.clamp(_NARROWEST, _WIDEST),
        )
        return kernels.variables() - context.clean

    def build(self, variables: Tensor, clean: Tensor) -> Tensor:
        shifts, centres, widths, _ = Kernels.of(variables)
        # As in the authors' code, the distance is not squared.
        distances = torch.cdist(clean, centres, compute_mode="donot_use_mm_for_euclid_dist")
        shares = (distances * (-0.5 / widths.square())[:, None]).softmax(dim=2)
        moves = geometry.matmul(shares, shifts)
        return clean + (moves - moves.mean(dim=1, keepdim=True) if self.recentre else moves)

    def size(self, variables: Tensor, start: Tensor, clean: Tensor) -> Tensor:
        shifts, _, widths, bends = Kernels.of(variables)
        size = (shifts.flatten(1).norm(dim=1) + (1 - widths).norm(dim=1)) / widths.shape[1]
        # Narrow bends belong where high curvature hides them.
        others = F.cosine_similarity(bends, widths - _NARROWEST)
        others = others + _CHAMFER_WEIGHT * geometry.chamfer(self.build(variables, clean), clean)
        # The other terms steer the search, but have no say in which iterate is the smallest.
        return size + (others - others.detach())


def _rescaled(values: Tensor) -> Tensor:
    """Each row from 0 to 1."""
    least, most = values.aminmax(dim=1, keepdim=True)
    return (values - least) / (most - least + 1e-7)
