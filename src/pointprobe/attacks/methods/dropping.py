"""Attacks that drop points. Each stops as soon as it has succeeded."""

from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor

from ... import geometry
from ..core.attack import Attack
from ..core.budgets import Points
from ..core.task import Task


class _Dropping(Attack):
    budget_kinds = (Points,)

    def propose(self, task: Task, budget: Points) -> list[Tensor]:
        def attack(row: int) -> Tensor:
            cloud = task.points[row]
            return cloud[self.kept(_Cloud(task, row), min(budget.count, len(cloud) - 1))]

        rows = range(len(task))
        return (
            geometry.parallel_map(attack, rows)
            if task.classifier.capabilities.thread_safe
            else list(map(attack, rows))
        )

    def kept(self, cloud: "_Cloud", most: int) -> Tensor:
        """The indices that remain, in order, after dropping up to ``most``."""
        raise NotImplementedError


class _Cloud:
    """The model's view of subsets of one cloud, each given as indices."""

    def __init__(self, task: Task, row: int) -> None:
        self.task, self.points = task, task.points[row]
        self.row = torch.tensor([row], device=self.points.device)
        self.everything = torch.arange(len(self.points), device=self.points.device)

    def gaps(self, subsets: Tensor) -> Tensor:
        """How far each of ``subsets`` [S, M] is from fooling the model; negative once it does."""
        return self.task.shortfall(self.points[subsets], self.row.expand(len(subsets)))

    def gap(self, kept: Tensor) -> float:
        return self.gaps(kept[None]).item()

    def gradient(self, kept: Tensor) -> Tensor:
        return self.task.gradient(self.points[kept][None], self.row)[0]

    def drop_greedily(self, most: int, stride: int, rank: Callable[[Tensor], Tensor]) -> Tensor:
        """``rank`` gives places in the kept indices, those to drop first."""
        kept = self.everything
        while (left := most - (len(self.points) - len(kept))) and self.gap(kept) >= 0:
            kept = kept[~torch.isin(kept, kept[rank(kept)[: min(stride, left)]])]
        return kept


def saliency(points: Tensor, gradient: Tensor, alpha: float = 1.0) -> Tensor:
    """For ``points`` [..., N, 3], and the gradient of the loss that the attack lowers: [..., N]."""
    radial = points - points.median(dim=-2, keepdim=True).values
    return radial.norm(dim=-1) ** alpha * (radial * gradient).sum(dim=-1)


class Saliency(_Dropping):
    """Saliency dropping (Zheng et al. 2019): the points whose move inwards would hurt most.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.Saliency()
        >>> attack(model, data.points, data.labels, budget=pp.Points(5)).points.shape
        torch.Size([1, 1019, 3])
    """

    name = "saliency"

    stride: int = Field(default=5, ge=1, description="How many points go at a time.")
    alpha: float = Field(default=1.0, description="The power of a point's radius in its saliency.")

    def kept(self, cloud: _Cloud, most: int) -> Tensor:
        def rank(kept: Tensor) -> Tensor:
            scores = saliency(cloud.points[kept], cloud.gradient(kept), self.alpha)
            return scores.argsort(descending=True, stable=True)

        return cloud.drop_greedily(most, self.stride, rank)

    def typical_passes(self) -> float:
        return 150 / self.stride


class Detach(_Dropping):
    """Point detachment (Yang et al. 2019): the critical points that are missed the most.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.Detach()
        >>> attack(model, data.points, data.labels, budget=pp.Points(5)).points.shape
        torch.Size([1, 1019, 3])
    """

    name = "detach"

    stride: int = Field(default=5, ge=1, description="How many points go at a time.")
    candidates: int = Field(default=20, ge=1, description="How many points are tried each time.")

    def kept(self, cloud: _Cloud, most: int) -> Tensor:
        def rank(kept: Tensor) -> Tensor:
            lengths = cloud.gradient(kept).norm(dim=1)
            places = lengths.argsort(descending=True, stable=True)[: self.candidates]
            subsets = torch.stack([kept[kept != kept[place]] for place in places])
            return places[cloud.gaps(subsets).argsort(stable=True)]

        return cloud.drop_greedily(most, self.stride, rank)

    def typical_passes(self) -> float:
        return 70 * self.candidates / self.stride


class Occlusion(_Dropping):
    """Critical-point occlusion (Wicker and Kwiatkowska 2019): one at a time, loneliest first.

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=1)
        >>> attack = pp.attacks.Occlusion()
        >>> attack(model, data.points, data.labels, budget=pp.Points(5)).points.shape
        torch.Size([1, 1019, 3])
    """

    name = "occlusion"

    candidates: int = Field(
        default=100, ge=1, description="How many points count as critical at a time."
    )

    def kept(self, cloud: _Cloud, most: int) -> Tensor:
        kept, gap = cloud.everything, cloud.gap(cloud.everything)
        dropped: list[Tensor] = []
        tried_all_at = -1
        while gap >= 0 and tried_all_at < len(dropped) < most:
            tried_all_at = len(dropped)
            critical = cloud.gradient(kept).norm(dim=1).argsort(descending=True, stable=True)
            critical = critical[: self.candidates]
            spacing = geometry.neighbour_distances(cloud.points[kept][None], 1)[0, critical, 0]
            for point in kept[critical[spacing.argsort(descending=True, stable=True)]]:
                if gap < 0 or len(dropped) == most:
                    break
                if (without := cloud.gap(kept[kept != point])) <= gap:
                    kept, gap = kept[kept != point], without
                    dropped.append(point)
        for point in dropped if gap < 0 else ():
            restored = torch.cat([kept, point[None]]).sort().values
            kept = restored if cloud.gap(restored) < 0 else kept
        return kept

    def typical_passes(self) -> float:
        return 200
