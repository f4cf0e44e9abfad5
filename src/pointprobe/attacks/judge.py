"""The one place where success is decided."""

from dataclasses import dataclass

import torch
from torch import Tensor

from .. import geometry
from ..errors import InputError
from ..geometry import Clouds
from ..models.victim import Victim
from .budgets import Budget

# Column name -> distance from the adversarial cloud to the clean one.
PAIRED_DISTANCES = {"l2": geometry.l2, "linf": geometry.linf, "point_l2": geometry.point_l2}
SET_DISTANCES = {
    "chamfer": geometry.chamfer,
    "hausdorff": geometry.hausdorff,
    "changed_points": geometry.changed_points,
}


@dataclass(frozen=True, eq=False)
class Result:
    """One entry a cloud. ``points`` is float32, and a list if the clouds were given as one."""

    points: Clouds
    success: Tensor
    predictions: Tensor
    # NaN where a distance needs a correspondence and the number of points has changed.
    distances: dict[str, Tensor]
    # Gradient steps spent on each cloud.
    steps: Tensor


def succeeded(predictions: Tensor, labels: Tensor, targets: Tensor | None) -> Tensor:
    return predictions != labels if targets is None else predictions == targets


def enforced(clean: Clouds, proposed: Clouds, budget: Budget | None) -> Clouds:
    """An attack's proposal as float32 clouds within the budget, held as ``clean`` is."""
    clouds = []
    for index, (before, after) in enumerate(zip(clean, proposed, strict=True)):
        after = after.detach().to(before.device, torch.float32)
        if after.ndim != 2 or after.shape[1] != 3 or not len(after) or not after.isfinite().all():
            raise InputError(f"the attack returned NaN or a wrong shape for cloud {index}")
        if budget is not None:
            after = budget.enforce(before[None], after[None])[0]
        clouds.append(after)
    stackable = isinstance(clean, Tensor) and len(geometry.indices_by_size(clouds)) == 1
    return torch.stack(clouds) if stackable else clouds


def distances(clean: Clouds, points: Clouds, *, paired: bool = True) -> dict[str, Tensor]:
    """Every reported distance, in float64. ``paired`` says that points correspond by index."""

    def measure(index: int) -> list[float]:
        after, before = points[index][None], clean[index][None]
        corresponds = paired and after.shape == before.shape
        return [
            distance(after.double(), before.double()).item() if corresponds else torch.nan
            for distance in PAIRED_DISTANCES.values()
        ] + [distance(after, before).item() for distance in SET_DISTANCES.values()]

    table = torch.tensor(geometry.parallel_map(measure, range(len(clean))), dtype=torch.float64)
    return dict(zip([*PAIRED_DISTANCES, *SET_DISTANCES], table.T, strict=True))


def judge(
    victim: Victim,
    proposed: Clouds,
    labels: Tensor,
    targets: Tensor | None,
    budget: Budget | None,
    steps: Tensor,
    paired: bool = True,
) -> Result:
    """Enforce the budget, then classify exactly what is returned."""
    points = enforced(victim.clean, proposed, budget)
    predictions = victim.predict(points)
    success = succeeded(predictions, labels, targets)
    device = points[0].device
    found = distances(victim.clean, points, paired=paired)
    measured = {name: values.to(device) for name, values in found.items()}
    return Result(points, success.to(device), predictions.to(device), measured, steps.to(device))
