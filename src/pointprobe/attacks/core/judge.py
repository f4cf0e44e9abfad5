"""An attack proposes; the judge enforces the budget, measures and decides."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from ... import geometry
from ...data import Dataset
from ...errors import InputError
from ...geometry import Clouds
from ...geometry.distances import chamfer_and_hausdorff
from ...models import Classifier
from .budgets import Budget
from .criteria import Criterion, padded

# Column name -> distance from the adversarial cloud to the clean one.
PAIRED_DISTANCES = {"l2": geometry.l2, "linf": geometry.linf, "point_l2": geometry.point_l2}
_SET_DISTANCES = ("chamfer", "hausdorff", "changed_points")
# With more clouds than this share standing behind a masked gradient, no figure is given.
_MOST_MASKED = 0.1


class Proposal(NamedTuple):
    """One entry a cloud, as in ``Result``."""

    points: Clouds
    steps: Tensor
    masked: Tensor | None = None

    @staticmethod
    def joined(parts: Sequence["Proposal"], rows: Sequence[list[int]]) -> "Proposal":
        """The proposals for groups of ``rows``, in the order of the rows."""
        order = torch.tensor([row for group in rows for row in group]).argsort()
        clouds = [cloud for part in parts for cloud in part.points]
        masked = [torch.zeros_like(p.steps).bool() if p.masked is None else p.masked for p in parts]
        return Proposal(
            [clouds[place] for place in order.tolist()],
            torch.cat([part.steps for part in parts]).cpu()[order],
            torch.cat(masked).cpu()[order],
        )


@dataclass(frozen=True, eq=False)
class Result:
    """What an attack achieved, with one entry a cloud.

    Attributes:
        points: The float32 adversarial clouds: [B, N, 3], or a list if they were given as one or
            differ in size.
        success: Whether each meets the criterion [B].
        predictions: The model's class for each [B], or a segmenter's for each point [B, N].
        distances: To the clean clouds [B], by name. NaN where a distance needs points to
            correspond, and they do not.
        steps: The gradient steps spent on each [B].
        masked: Whether the standard suite found the model's gradient misleading there [B].

    Example:
        >>> import pointprobe as pp
        >>> model, data = pp.load_model("pointnet"), pp.load_data("shapes", limit=2)
        >>> result = pp.attacks.IFGM()(model, data.points, data.labels, budget=pp.L2(1))
        >>> result.points.shape, result.steps
        (torch.Size([2, 1024, 3]), tensor([10, 10]))
    """

    points: Clouds
    success: Tensor
    predictions: Tensor
    distances: dict[str, Tensor]
    steps: Tensor
    masked: Tensor


def enforced(
    data: Dataset, proposed: Clouds, budget: Budget | None, criterion: Criterion | None = None
) -> Clouds:
    """An attack's proposal as float32 clouds within the budget, held as those of ``data`` are.

    The points that the ``criterion`` holds still are put back.
    """
    clean, metres = data.points, data.metres
    if criterion is not None and criterion.is_graded:
        if [own.shape for own in proposed] != [own.shape for own in clean]:
            raise InputError("an attack on a segmenter may move points, but not add or drop any")
        if criterion.movable is not None:
            proposed = [
                torch.where(may[: len(before), None].to(before.device), after.to(before), before)
                for may, after, before in zip(criterion.movable, proposed, clean, strict=True)
            ]
    if all(cloud.ndim == 2 for cloud in proposed) and isinstance(clean, Tensor):
        proposed = geometry.stacked(proposed)
    if isinstance(proposed, Tensor) and isinstance(clean, Tensor):
        spans = geometry.spans(len(clean), 64)
        return torch.cat([_enforced(clean[s], proposed[s], budget, metres[s]) for s in spans])
    rows = zip(clean, proposed, metres.split(1), strict=True)
    return [_enforced(before[None], after[None], budget, own)[0] for before, after, own in rows]


def _enforced(clean: Tensor, points: Tensor, budget: Budget | None, metres: Tensor) -> Tensor:
    points = points.detach().to(clean.device, torch.float32)
    if points.ndim != 3 or points.shape[2] != 3 or not points.numel():
        raise InputError(f"the attack returned {list(points.shape[1:])} for a cloud, not [M, 3]")
    if not points.isfinite().all():
        raise InputError("the attack returned NaN or infinity")
    return points if budget is None else budget.enforce(clean, points, budget.limits(metres))


def distances(clean: Clouds, points: Clouds, *, paired: bool = True) -> dict[str, Tensor]:
    """Every reported distance, in float64. ``paired`` says that points correspond by index."""

    def measure(index: int) -> list[float]:
        after, before = points[index][None].cpu(), clean[index][None].cpu()
        corresponds = paired and after.shape == before.shape
        as_sets = (*chamfer_and_hausdorff(after, before), geometry.changed_points(after, before))
        return [
            distance(after.double(), before.double()).item() if corresponds else torch.nan
            for distance in PAIRED_DISTANCES.values()
        ] + [distance.item() for distance in as_sets]

    table = torch.tensor(geometry.parallel_map(measure, range(len(clean))), dtype=torch.float64)
    return dict(zip([*PAIRED_DISTANCES, *_SET_DISTANCES], table.T, strict=True))


def judge(
    classifier: Classifier,
    data: Dataset,
    criterion: Criterion,
    proposal: Proposal,
    budget: Budget | None,
    seed: int,
    *,
    paired: bool,
) -> Result:
    """Enforce the budget, then classify exactly what is returned."""
    assert proposal.masked is not None
    points = enforced(data, proposal.points, budget, criterion)
    logits, device = classifier.verdict_logits(points, data, seed), points[0].device
    measured = distances(data.points, points, paired=paired)
    dtype = geometry.widened(points[0]).dtype
    return Result(
        points,
        criterion.is_met(padded(logits)).to(device),
        geometry.map_sizes(lambda x: x.argmax(dim=-1).to(device), logits),
        {name: values.to(device, dtype) for name, values in measured.items()},
        proposal.steps.to(device),
        proposal.masked.to(device),
    )


def masking_doubt(is_hidden: Tensor) -> str | None:
    """``is_hidden`` marks the clouds that stand where the gradient is masked.

    Each of them might fall to a better attack, so their share bounds the error of the figure.
    """
    if is_hidden.sum() <= _MOST_MASKED * len(is_hidden):
        return None
    return (
        f"masks its gradients: they do not predict its outputs at {int(is_hidden.sum())} of "
        f"{len(is_hidden)} clouds, where a better attack may do far more harm, so its "
        "robustness cannot be measured. Give its voxels, or other steps outside autograd, a "
        "straight-through gradient"
    )
