"""The gradient attacks of the standard suite, in order. They were chosen on validation clouds."""

from typing import Any, NamedTuple

from ..core.attack import Attack
from ..core.budgets import Budget, Points
from ..engine.gradient import GradientAttack
from ..methods.adding import AddPoints, Attach
from ..methods.advpc_plus import AdvPCPlus
from ..methods.dropping import Detach, Saliency
from ..methods.transformed import SSAttack

# In logits: a bare success, and one that is to hold for other draws or on another model.
SMALL_LEAD, LARGE_LEAD = 0.2, 30.0


class Stage(NamedTuple):
    attack: Attack
    # The rank of the wrong class that it aims at; 0 for none in particular.
    aim: int = 0


def _descent(steps: int, first_step: float, momentum: float, **settings: Any) -> GradientAttack:
    """``first_step`` is a share of the budget."""
    return GradientAttack(
        steps=steps,
        rounds=1,
        loss="lead",
        update="steepest",
        learning_rate=first_step * steps,
        momentum=momentum,
        decay=True,
        keep="strongest",
    ).changed(**settings)


def _adding(learning_rate: float, **settings: Any) -> GradientAttack:
    """The budget only counts points, so no penalty holds these near the surface."""
    free = AddPoints(steps=100, rounds=1, loss="lead", keep="strongest", penalty_weight=None)
    return free.changed(learning_rate=learning_rate, **settings)


def stages(budget: Budget, lead: float) -> list[Stage]:
    if isinstance(budget, Points):
        adding = [_adding(rate, kappa=lead) for rate in (0.03, 0.1, 0.01)]
        return list(map(Stage, [*adding, Attach(), Saliency(), Detach(), AddPoints()]))
    restart = _descent(40, 0.7, 0.7, random_start=True, kappa=lead)
    return [
        Stage(_descent(10, 0.5, 0.5, kappa=lead)),
        Stage(_descent(100, 0.15, 0.8, kappa=lead)),
        Stage(AdvPCPlus()),
        *(Stage(restart, aim) for aim in (1, 2, 3)),
        # Random views shake a search off plateaus, where the cloud's own gradient is of no use.
        Stage(AdvPCPlus(warp=0.3)),
        Stage(AdvPCPlus(warp=0.3, view_share=1, gamma=0.2, smoothing=0, cohesion=0)),
        Stage(_descent(60, 1.0, 0.5, random_start=True, rounds=3, kappa=lead)),
        Stage(SSAttack()),
    ]


def averaging_stages(budget: Budget) -> list[Stage]:
    """For a model that answers each pass differently. No lucky iterate is kept, but the last."""
    lasting: dict[str, Any] = {"keep": "last", "kappa": LARGE_LEAD}
    if isinstance(budget, Points):
        return [Stage(_adding(0.05, steps=steps, **lasting)) for steps in (30, 150)]
    schedules = (15, 0.5, 0.7), (60, 0.3, 0.9), (200, 0.15, 0.95)
    return [Stage(_descent(*schedule, **lasting)) for schedule in schedules]
