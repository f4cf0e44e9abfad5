"""The attacks of the standard suite, in order. They were chosen on validation clouds.

Every setting is spelled out here, or is a default of ``Descent``. Any change to what a stage
does makes a new version of the suite.
"""

from math import inf
from typing import Any, Literal, NamedTuple

from ..core.attack import Attack
from ..core.budgets import Budget, Points
from ..methods.adding import AddPoints, Attach
from ..methods.dropping import Detach, Saliency
from .descent import Descent

# In logits: a bare success, and one that is to hold for other draws or on another model.
SMALL_LEAD, LARGE_LEAD = 0.2, 30.0
_ADDING: dict[str, Any] = {
    "rounds": 1,
    "random_start": False,
    "loss": "lead",
    "kappa": 0.0,
    "update": "adam",
    "momentum": 0.0,
    "decay": False,
    "keep": "strongest",
    "needs_every_view": False,
    "projection": "step",
    "penalty": None,
    "penalty_weight": None,
    "smallest_by": "penalty",
    "bisect_penalty": True,
    "shrink_budget": False,
    "relaxation": 1.0,
    "full_schedule": False,
    "low_precision": True,
}


class Stage(NamedTuple):
    attack: Attack
    # The rank of the wrong class that it aims at; 0 for none in particular.
    aim: int = 0
    # Whether it goes on from the best cloud so far, or from the result of the stage before it.
    start: Literal["afresh", "best", "previous"] = "afresh"
    # It skips a cloud with more margin left than this multiple of what has been taken from it.
    within: float = inf


def stages(budget: Budget, lead: float) -> list[Stage]:
    """``lead`` is the number of logits by which a success is enough."""
    return _changing_points(lead) if isinstance(budget, Points) else _moving_points(lead)


def _moving_points(lead: float) -> list[Stage]:
    def descent(steps: int, first_step: float, momentum: float, **settings: Any) -> Descent:
        settings = {"lead": lead} | settings
        return Descent(steps=steps, first_step=first_step, momentum=momentum, **settings)

    def aimed(rank: int, steps: int) -> Stage:
        return Stage(descent(steps, 0.8, 0.4, random_start=True), aim=rank)

    def restart(steps: int, **settings: Any) -> Stage:
        return Stage(descent(steps, 1.0, 0.5, knee=1, random_start=True, **settings))

    def resumed(steps: int, first_step: float, **settings: Any) -> Stage:
        return Stage(descent(steps, first_step, 0.3, return_every=6, **settings), start="best")

    smooth = {"softness": 0.2, "knee": 1.5, "smoothing": 0.7}
    # Random views shake a search off plateaus, where the cloud's own gradient is of no use.
    viewed = [
        Stage(descent(25, 0.7, 0.8, lead=None, softness=0.5, smoothing=0.7, warp=0.2)),
        Stage(descent(20, 0.5, 0.5, softness=0.3, knee=1), start="previous"),
    ]
    # By ``Stage.within``: the nearer a cloud is to falling, the more passes it gets.
    tiers = {
        inf: [
            Stage(descent(30, 0.7, 0.5, softness=1)),
            Stage(descent(35, 0.6, 0.3, return_every=8, **smooth)),
            Stage(descent(30, 0.4, 0.8, softness=2)),
            aimed(2, 15),
            aimed(3, 15),
            resumed(25, 1.0, knee=3),
        ],
        1.0: [Stage(descent(40, 0.25, 0.8))],
        0.5: [restart(60, softness=0.5), resumed(25, 0.2, knee=1)],
        0.2: [*viewed, resumed(60, 0.5, **smooth), aimed(4, 20), resumed(30, 0.2, knee=2)],
        0.08: [
            restart(100, softness=0.2, smoothing=0.5),
            restart(80),
            resumed(60, 0.8, knee=5),
            resumed(60, 0.1, knee=1),
        ],
    }
    return [stage._replace(within=within) for within, tier in tiers.items() for stage in tier]


def averaging_stages(budget: Budget) -> list[Stage]:
    """For a model that answers each pass differently. No lucky iterate is kept, but the last."""
    if isinstance(budget, Points):
        return [Stage(_far_points(steps, 0.05, LARGE_LEAD, "last")) for steps in (30, 150)]
    schedules = (15, 0.5, 0.7), (60, 0.3, 0.9), (200, 0.15, 0.95)
    return [
        Stage(Descent(steps=steps, first_step=first_step, momentum=momentum, lead=None))
        for steps, first_step, momentum in schedules
    ]


def transfer_attack(budget: Budget) -> Attack:
    """Makes, on another model, the cloud with which the victim's gradient is tested."""
    return averaging_stages(budget)[1 if isinstance(budget, Points) else 0].attack


def _changing_points(lead: float) -> list[Stage]:
    far = [_far_points(100, rate, lead, "strongest") for rate in (0.03, 0.1, 0.01)]
    steepest = {"loss": "cross-entropy", "update": "steepest", "learning_rate": 2.5}
    attach = _adding(Attach, steps=50, chamfer=0.01, **steepest)
    dropping = [Saliency(stride=5, alpha=1), Detach(stride=5, candidates=20)]
    penalised = {"loss": "margin", "keep": "smallest", "penalty_weight": 5000.0}
    near = _adding(AddPoints, steps=500, rounds=10, learning_rate=0.01, **penalised)
    return list(map(Stage, [*far, attach, *dropping, near]))


def _far_points(steps: int, learning_rate: float, lead: float, keep: str) -> Attack:
    """The budget only counts points, so no penalty holds these near the surface."""
    return _adding(AddPoints, steps=steps, learning_rate=learning_rate, kappa=lead, keep=keep)


def _adding(kind: type[AddPoints], **settings: Any) -> Attack:
    """Built unchecked, since the check of settings without effect goes by the defaults."""
    return kind.model_construct(**_ADDING | settings)
