"""How the robust classifier is trained: on new shapes made from the old, under every threat."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from .. import geometry
from ..attacks import L2, Budget, Linf, Points
from ..data import Dataset
from ..models import adapt
from .classifiers import AccuracyRecipe, Shift, Smoothing
from .density_attack import Threat, density_attack
from .hardening import Hardening, resized
from .optimiser import Muon
from .recipe import (
    BatchSize,
    LearningRate,
    Share,
    Step,
    TurnedShare,
    Weight,
    WeightDecay,
    labelled,
    uniform,
    with_clouds,
)

# How many clouds of a batch each kind of budget gets, in proportion. L∞ is the hardest to learn.
_EMPHASIS: dict[type[Budget], int] = {Linf: 5, L2: 3, Points: 2}
_ANCHORS = 4
# A quick attack does less with a number of points than a patient one, so it gets more.
_MORE_POINTS = 1.3


class RobustRecipe(AccuracyRecipe):
    """Cross-entropy on clouds that are warped, mixed, turned and then attacked.

    None of ModelNet-C's corruptions is used: no noise, tilt, thinning, holes or random points.
    """

    hardens = True

    learning_rate: LearningRate = 4e-3
    batch_size: BatchSize = 96
    weight_decay: WeightDecay = 0.1
    label_smoothing: Smoothing = 0.0
    turned_share: TurnedShare = 0.4
    shift: Shift = 0.03
    warp: Weight = Field(default=0.7, description="How far the parts of a cloud stretch and move.")
    warped_share: Share = Field(default=0.7, description="The share of clouds that are warped.")
    mixed_share: Share = Field(
        default=0.15, description="The share of clouds that get a patch of another."
    )
    attacked_share: Share = Field(default=0.85, description="The share of clouds attacked.")
    one_step_until: Share = Field(
        default=0.4, description="Up to this share of training, attack in one step, not two."
    )

    def continued(self) -> "RobustRecipe":
        return self.changed(learning_rate=self.learning_rate / 2, one_step_until=0)

    def optimisers(self, model: Any) -> list[torch.optim.Optimizer]:
        *hidden, output = (weight for weight in model.parameters() if weight.ndim > 1)
        others = [output, *(weight for weight in model.parameters() if weight.ndim == 1)]
        adam = torch.optim.AdamW(others, weight_decay=0, fused=True)
        return [Muon(hidden, self.weight_decay), adam]

    def loss(self, model: Any, batch: Dataset, step: Step) -> Tensor:
        assert step.hardening is not None
        points, labels = labelled(batch)
        clouds = _with_features(model, batch, self._augmented(points))
        targets = F.one_hot(labels, model.output.out_features).to(points)
        count = round(self.attacked_share * len(batch))
        if step.hardening.corruptions:
            count = 2 * count // 3 if step.hardening.budgets else 0
            for row in range(count, round(self.attacked_share * len(batch))):
                features: Any = batch.features
                own = with_clouds(batch, clouds[..., :3], features).select([row])
                damaged = model.standardised(step.hardening.corrupted(adapt(model), own))
                clouds[row] = resized(damaged, clouds.shape[1])
        _mix(clouds, targets, (torch.rand(len(batch)) < self.mixed_share).nonzero()[:, 0])
        if threats := _threats(step.hardening, batch.metres[:count]):
            steps = 1 if step.progress < self.one_step_until else 2
            clouds[:count] = density_attack(model, clouds[:count], labels[:count], threats, steps)
        return F.cross_entropy(model.compute(clouds), targets, label_smoothing=self.label_smoothing)

    def withstands(self, model: Any, data: Dataset, hardening: Hardening, budget: Budget) -> Tensor:
        points, labels = labelled(data)
        threat = Threat(budget, slice(None), budget.limits(data.metres).to(points))
        with geometry.low_precision():
            model.train()  # Which here changes only how the convolutions are worked out.
            clouds = density_attack(model, _with_features(model, data, points), labels, [threat], 4)
            with torch.no_grad():
                return (model.compute(clouds).argmax(dim=1) == labels).cpu()

    def _augmented(self, points: Tensor) -> Tensor:
        """In either frame: centred on the bounding box, or turned and centred on the centroid."""
        count = len(points)
        strength = self.warp * (torch.rand(count, 1, 1) < self.warped_share).to(points)
        axes = _warped(points, strength)
        is_turned = torch.rand(count, 1, 1).to(points) < self.turned_share
        middle = (axes.amax(dim=2, keepdim=True) + axes.amin(dim=2, keepdim=True)) / 2
        axes = axes - torch.where(is_turned, axes.mean(dim=2, keepdim=True), middle)
        radius = axes.square().sum(dim=1, keepdim=True).amax(dim=2, keepdim=True).sqrt()
        heading = is_turned[:, 0] * torch.randint(4, (count, 1)).to(points) * math.pi / 2
        mirror = F.pad(uniform(points, count, 1, 1).sign(), (0, 0, 0, 2), value=1)
        maps = mirror * geometry.rotations(F.pad(heading, (2, 0))) / radius.clamp(min=1e-6)
        return torch.baddbmm(self.shift * uniform(points, count, 1, 3), axes.mT, maps)


def _with_features(model: Any, batch: Dataset, points: Tensor) -> Tensor:
    if model.channels == 3:
        return points
    return model.standardised(adapt(model).origin(batch).with_features(points))


def _threats(hardening: Hardening, metres: Tensor) -> list[Threat]:
    """Deals the clouds out among the budgets. Where the shares are not whole, chance decides."""
    shares = torch.tensor([0, *(_EMPHASIS.get(type(b), 3) for b in hardening.budgets)]).cumsum(0)
    ends = (shares * len(metres) / shares[-1].clamp(min=1) + torch.rand(())).int().tolist()
    threats = []
    for budget, start, end in zip(hardening.budgets, ends, ends[1:], strict=False):
        limits = budget.limits(metres[start:end]).float()
        if isinstance(budget, Points):
            budget = Points(round(_MORE_POINTS * budget.count))
        threats += [Threat(budget, slice(start, end), limits)] * bool(len(limits))
    return threats


def _warped(points: Tensor, strength: Tensor) -> Tensor:
    """[B, 3, N]. As in PointWOLF (Kim et al. 2021), the part of a cloud around each of a few of its
    points stretches, turns and moves in its own way, and the parts are blended.
    """
    count = len(points)
    anchors = points[:, torch.randint(points.shape[1], (_ANCHORS,)).to(points.device), None]
    stretch = 0.3 * uniform(points, count, _ANCHORS, 3) + 0.25 * uniform(points, count, 1, 3)
    turns = geometry.rotations(strength * 0.25 * uniform(points, count, _ANCHORS, 3))
    maps = (strength * stretch).exp()[..., None] * turns
    moves = strength[..., None] * 0.15 * uniform(points, count, _ANCHORS, 1, 3)
    affine = torch.cat([maps, anchors - anchors @ maps + moves], dim=2).mT.flatten(1, 2)
    axes = F.pad(points, (0, 1), value=1).mT
    # The logarithm of a Gaussian of deviation 0.5, but for a term that all anchors share.
    nearness = torch.cat([4 * anchors, -2 * anchors.square().sum(dim=3, keepdim=True)], dim=3)
    weights = (nearness[:, :, 0] @ axes).softmax(dim=1)
    return ((affine @ axes).unflatten(1, (_ANCHORS, 3)) * weights[:, :, None]).sum(dim=1)


def _mix(clouds: Tensor, targets: Tensor, rows: Tensor) -> None:
    """As in RSMix (Lee et al. 2021), a patch of each of these clouds gives way to one of the next
    cloud's, and its label likewise.
    """
    size = clouds.shape[1]
    for row in rows.tolist():
        other, count = (row + 1) % len(clouds), int(torch.randint(size // 3 + 1, ())) + 1
        pair = clouds[[row, other]]
        centres = pair[:, int(torch.randint(size, ())), None, :3]
        gone, taken = (pair[..., :3] - centres).norm(dim=2).topk(count, largest=False).indices
        patch = pair[1, taken]
        patch[:, :3] += centres[0] - centres[1]
        clouds[row, gone] = patch
        targets[row] = targets[row].lerp(targets[other], count / size)
