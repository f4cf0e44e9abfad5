"""Why hardening did not take hold, and what to try next."""

from collections.abc import Mapping
from dataclasses import replace

from torch import nn

from ..architectures.robust import Robust
from ..attacks import Task, Untargeted
from ..data import Dataset
from ..models import adapt
from ..models.modes import frozen

# Hardening has not taken hold at a budget that leaves less than this share of clean accuracy.
_HELD = 0.4
# A few points decide where this share of them has over half of the squared gradient.
_FEW, _DECIDING = 0.05, 0.5
_CLOUDS = 16


def concentration(model: nn.Module, data: Dataset) -> float:
    """The share of a cloud's squared gradient that its most important 5% of points have."""
    part, classifier = data.select(slice(None, None, -(-len(data) // _CLOUDS))), adapt(model)
    with frozen(classifier.model):
        guesses = Untargeted(classifier.predict(part.points, part))
        task = Task.of(classifier, part, guesses, range(len(part)), 0)
        gradient = replace(task, needs_gradient=False).gradient(task.points, margin=True)
    energy = gradient.square().sum(dim=2)
    most = energy.topk(max(round(_FEW * energy.shape[1]), 1)).values
    return (most.sum(dim=1) / energy.sum(dim=1).clamp(min=1e-30)).mean().item()


def advice(
    model: nn.Module, data: Dataset, clean: float, attacked: Mapping[str, float], command: str
) -> str | None:
    """None if hardening held within every budget.

    Args:
        model, data: The hardened model, and the clouds of one size that it was measured on.
        clean, attacked: Its accuracy, and that within each budget.
        command: One that trains the robust design on the same data.
    """
    if not (weak := [budget for budget, accuracy in attacked.items() if accuracy < _HELD * clean]):
        return None
    text = f"Most of the model's accuracy is still lost within {', '.join(weak)}."
    is_robust = isinstance(adapt(model).model, Robust)
    if is_robust or (share := concentration(model, data)) <= _DECIDING:
        return f"{text} Try more epochs, more data or a smaller budget."
    return (
        f"{text} Its architecture is the likely limit: {_FEW:.0%} of a cloud's points hold "
        f"{share:.0%} of the squared gradient, so a few points decide, as they do in a max-pool. "
        f"The robust design sums over the points instead. To train it on this data:\n\n{command}"
    )
